import json
from dataclasses import replace

import pytest

import harness
from harness.planning.forecast import GIGABYTE, Footprint, Room, Speeds
from harness.runtime.devices import find_hardware
from tests.runtime.support import fake_nvidia_smi
from tests.runtime.test_versions import install
from tests.support import SHARED, codes, needs_shared, run, slow, small_config
from tests.training.support import flags, quick_project

FIGURES = "parameters", "memory_bytes", "images_per_second", "input_images_per_second", "seconds"


def checked(*words):
    outcome = run("doctor", "--format=json", *words)
    report = json.loads(outcome.out)
    return outcome.code, [finding["code"] for finding in report["findings"]], report


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr("harness.training.sizing._TIMED_SECONDS", 0)


@pytest.mark.tensorflow
def test_alone_it_tries_the_devices_and_knows_no_figures(monkeypatch):
    code, found, report = checked("--gpus=2")
    assert (code, found, report["devices"][0]["kind"]) == (0, ["gpus-missing"], "CPU")
    assert report["versions"]["tensorflow"].startswith("2.")
    assert [report[name] for name in FIGURES] == [None] * 5
    monkeypatch.setattr("tensorflow.sigmoid", abs)
    assert checked()[:2] == (1, ["gpu-failed"])


@pytest.mark.tensorflow
def test_cards_that_tensorflow_cannot_use_are_listed_with_their_faults(tmp_path, monkeypatch):
    cards = "Tesla V100, 16384, 580.1, 7.0", "NVIDIA GeForce RTX 5090, 32607, 580.1, 12.0"
    fake_nvidia_smi(tmp_path, monkeypatch, *cards)
    install(tmp_path, "nvidia_cudnn_cu12", "9.29.0.40")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("harness.api.doctor.find_hardware", find_hardware)
    monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda _kind: [])
    build = {"cuda_version": "12.5.1", "cuda_compute_capabilities": ["sm_70", "compute_90"]}
    monkeypatch.setattr("tensorflow.sysconfig.get_build_info", lambda: build)
    code, found, report = checked()
    assert (code, found) == (1, ["gpu-unsupported", "gpu-unsupported", "gpus-missing"])
    assert [card["capability"] for card in report["devices"]] == ["7.0", "12.0"]
    assert (report["versions"]["driver"], report["versions"]["cudnn"]) == ("580.1", "9.29.0.40")
    assert checked("--gpus=3")[:2] == (1, ["gpus-missing"])


@pytest.mark.tensorflow
def test_a_config_gets_figures_and_leaves_no_file(tmp_path, monkeypatch, briefly):
    project = quick_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.iterdir())
    overrides = {"train_config.num_steps": 100, "train_config.batch_size": 8}
    result = harness.doctor(project.config, gpus=2, set=overrides, reporter=harness.Reporter())
    assert {finding.severity for finding in result.findings} <= {"warning", "note"}
    assert 4 * 48 * 48 * 3 <= result.largest_tensor < result.memory_bytes
    assert result.parameters * 4 < result.memory_bytes < GIGABYTE
    each = 1 / result.images_per_second + 1 / result.input_images_per_second
    assert (result.seconds, result.timed_on) == (pytest.approx(800 * each), "CPU")
    assert "a replica's 4 images" in repr(result) and "CPU, and not a GPU" in repr(result)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.tensorflow
def test_a_batch_that_no_machine_could_hold_is_judged_and_the_remedy_fits(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.api.doctor.machine_memory", lambda: 1)  # so nothing is timed
    project = quick_project(tmp_path)
    words = f"--pipeline={project.config}", "--gpu_memory=20"
    words += tuple(flags("train_config.batch_size=256", "train_config.num_steps=0"))
    words += tuple(
        flags("model.ssd.image_resizer={ fixed_shape_resizer { height: 1024 width: 1024 } }")
    )
    code, found, report = checked(*words)
    assert (code, found[-1], report["images_per_second"]) == (1, "memory-too-small", None)
    setting = report["findings"][-1]["details"][0].split()[2]
    assert checked(*words, *flags(setting))[0] == 0


@pytest.mark.tensorflow
def test_a_faulty_config_is_a_finding_beside_the_machines(project):
    code, found, report = checked(f"--pipeline={project.folder / 'absent.config'}")
    assert (code, len(found), report["parameters"], len(report["devices"])) == (1, 1, None, 1)


@pytest.mark.quick
@pytest.mark.parametrize("size", ["0", "-1", "nan", "16000", "16GB"])
def test_wrong_calls(project, size):
    assert run("doctor", f"--pipeline={project.config}", f"--gpu_memory={size}").code == 2
    assert run("doctor", "--gpu_memory=16").code == 2


@pytest.mark.quick
def test_on_gpus_the_slower_of_input_and_steps_sets_the_pace():
    config, starved = small_config("train_config.num_steps=100"), Speeds(400, 100, 4, on_gpu=True)
    assert starved.seconds_for(config) == config.train_config.batch_size
    assert [(f.code, f.severity) for f in starved.findings()] == [("input-too-slow", "warning")]
    assert replace(starved, input=500).findings() == []
    assert starved.seconds_for(small_config("train_config.num_steps=0")) is None


@pytest.mark.quick
def test_no_micro_batch_is_offered_where_none_would_fit():
    needs = Footprint(1, 2, 2, (9, 9), variable_bytes=1, input_bytes=1, step_bytes=40 * GIGABYTE)
    assert "micro_batch_size=1 " in str(needs.too_large(Room.on_gpu(32 * GIGABYTE)).details)
    assert "micro_batch_size" not in str(needs.too_large(Room.on_gpu(16 * GIGABYTE)).details)


@needs_shared
@pytest.mark.tensorflow
@slow
def test_bccd_fits_16_gigabytes_and_64_large_images_do_not(briefly):
    config = SHARED / "bccd/ssd_fpnlite_256.config"
    assert codes(harness.doctor(config, gpu_memory=16).findings) == []
    large = {"train_config.batch_size": 64}
    large["model.ssd.image_resizer"] = "{ fixed_shape_resizer { height: 1024 width: 1024 } }"
    large["model.ssd.anchor_generator.multiscale_anchor_generator.anchor_scale"] = 10
    assert "memory-too-small" in codes(harness.doctor(config, gpu_memory=16, set=large).findings)
