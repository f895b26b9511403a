import pytest

from harness.findings.finding import HarnessError
from harness.runtime.devices import Hardware, choose_devices, find_hardware, unseen_gpus

FOUR = Hardware(on_bus=4, with_driver=4)


def test_gpus_are_counted_on_the_bus_and_by_the_driver(tmp_path, monkeypatch):
    cards = [("0x10de", "0x030200")] * 3 + [("0x10de", "0x040300"), ("0x8086", "0x030000")]
    for number, (vendor, kind) in enumerate(cards):
        (device := tmp_path / "pci" / str(number)).mkdir(parents=True)
        (device / "vendor").write_text(vendor)
        (device / "class").write_text(kind)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert find_hardware(tmp_path / "pci") == Hardware(on_bus=3)

    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A'\necho 'GPU 1: B'\n")
    tool.chmod(0o755)
    assert find_hardware(tmp_path / "pci") == Hardware(on_bus=3, with_driver=2)


@pytest.mark.parametrize(
    ("hardware", "wanted", "chosen", "warns"),
    [
        (FOUR, None, "4 GPUs", False),
        (FOUR, 2, "2 GPUs", False),
        (FOUR, 0, "1 CPU replica", False),
        (Hardware(4, 4, "1, 3"), None, "2 GPUs", False),
        (Hardware(4, 4, "0,9,1"), None, "1 GPU", False),
        (Hardware(4, 4, "-1"), None, "1 CPU replica", True),
        (Hardware(), None, "1 CPU replica", False),
        (Hardware(selection="0,1"), None, "1 CPU replica", False),
        (Hardware(), 4, "4 CPU replicas", True),
    ],
)
def test_the_choice_of_devices(hardware, wanted, chosen, warns):
    devices = choose_devices(hardware, wanted, require_gpus=False)
    assert (str(devices), bool(devices.warning)) == (chosen, warns)


@pytest.mark.parametrize(
    ("hardware", "wanted", "required", "words"),
    [
        (FOUR, 8, False, "needs 8 GPUs, but this machine has 4"),
        (Hardware(4, 4, "0"), 2, False, 'CUDA_VISIBLE_DEVICES="0" leaves 1'),
        (Hardware(4, 4, ""), None, True, 'CUDA_VISIBLE_DEVICES="" leaves 0'),
        (Hardware(4, 4, "gpu0"), None, False, "leaves 0"),
        (Hardware(), 2, True, "no NVIDIA GPU"),
        (Hardware(), None, True, "no NVIDIA GPU"),
    ],
)
def test_too_few_gpus_stop_the_run(hardware, wanted, required, words):
    with pytest.raises(HarnessError, match=words):
        choose_devices(hardware, wanted, require_gpus=required)


@pytest.mark.parametrize(
    ("hardware", "seen", "cuda_build", "words"),
    [
        (Hardware(on_bus=4), 0, True, "driver is missing"),
        (FOUR, 0, False, "no CUDA support"),
        (FOUR, 0, True, "CUDA libraries are missing"),
        (FOUR, 3, True, "too small or too old"),
    ],
)
def test_why_tensorflow_misses_a_gpu(hardware, seen, cuda_build, words):
    [finding] = unseen_gpus(hardware, 4, seen, cuda_build=cuda_build).findings
    assert words in finding.details[0]
