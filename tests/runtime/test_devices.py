import pytest

from harness.findings.finding import HarnessError
from harness.runtime.cluster import find_cluster
from harness.runtime.devices import Hardware, choose_devices, find_hardware, in_cluster, unseen_gpus
from tests.runtime.test_versions import install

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
def test_why_tensorflow_misses_a_gpu(monkeypatch, hardware, seen, cuda_build, words):
    monkeypatch.setattr("harness.runtime.devices.has_cuda_libraries", lambda: False)
    [finding] = unseen_gpus(hardware, 4, seen, cuda_build=cuda_build).findings
    assert words in finding.details[0]


def test_the_gpu_extra_is_not_advised_to_one_who_has_it(tmp_path, monkeypatch):
    for name in ("cudnn", "cublas", "cusolver"):
        install(tmp_path, f"nvidia_{name}_cu12", "1.0")
    monkeypatch.syspath_prepend(tmp_path)
    advice = str(unseen_gpus(FOUR, 4, 0, cuda_build=True))
    assert "does not load" in advice and "[gpu]" not in advice


@pytest.mark.parametrize(
    ("system", "machine", "words"),
    [
        ("Linux", "aarch64", "for aarch64 has none"),
        ("Linux", "x86_64", "tensorflow-cpu"),
        ("Windows", "AMD64", "WSL2"),
    ],
)
def test_the_way_to_cuda_suits_the_platform(monkeypatch, system, machine, words):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert words in unseen_gpus(FOUR, 4, 0, cuda_build=False).findings[0].details[1]


def gpus_of_task(task, tasks, wanted=None, shown="0,1,2,3", **slurm):
    """Its places among the GPUs that it is shown, on the second node of two."""
    slurm |= {"STEP_NUM_TASKS": 2 * tasks, "STEP_TASKS_PER_NODE": f"{tasks}(x2)", "JOB_ID": 1}
    slurm |= {"STEP_NODELIST": "node[1-2]", "NODEID": 1, "LOCALID": task, "GPUS_ON_NODE": 4}
    environment = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
    cluster = find_cluster(environment | {"CUDA_VISIBLE_DEVICES": shown})
    hardware = Hardware(4, 4, shown)
    devices = choose_devices(hardware, wanted, require_gpus=True)
    devices = in_cluster(devices, cluster, hardware, wanted)
    return list(range(devices.first_gpu, devices.first_gpu + devices.replicas))


def test_slurms_tasks_on_one_node_divide_its_gpus():
    assert [gpus_of_task(task, 4) for task in range(4)] == [[0], [1], [2], [3]]
    assert [gpus_of_task(task, 2) for task in range(2)] == [[0, 1], [2, 3]]
    assert gpus_of_task(1, 2, wanted=1) == [1]
    assert gpus_of_task(1, 2, GPUS_PER_TASK=2, GPU_BIND="none") == [2, 3]
    assert gpus_of_task(0, 1) == [0, 1, 2, 3]
    for tasks, wanted in [(4, 4), (8, None)]:
        with pytest.raises(HarnessError, match="have 4 between them"):
            gpus_of_task(0, tasks, wanted)


def test_a_task_that_is_shown_only_its_own_gpus_takes_them_all():
    assert gpus_of_task(3, 4, shown="3") == [0]
    assert gpus_of_task(1, 2, shown="2,3") == [0, 1]
    assert gpus_of_task(1, 2, GPUS_PER_TASK=4) == [0, 1, 2, 3]
