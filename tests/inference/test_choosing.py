"""Which of an export's models runs, and that the shortcuts around it change no detection."""

import json
import shutil
import sys

import numpy as np
import pytest

import harness
from harness.exporting.publishing import write_manifest
from harness.findings.reporter import FindingLog
from harness.inference.loading import find_stored
from harness.inference.runtimes.base import network_input
from harness.inference.thinning import thinned
from harness.specs.resizers import Conditional, FixedShape, KeepAspectRatio, Resizer
from tests.compatibility.support import expected_of, unpack
from tests.exporting.support import noise, predicted

SCORES = {"saved_model": 0.5, "model.tflite": 0.5, "model.onnx": 0.5001}


@pytest.fixture
def export(tmp_path):
    """A stored export that also has files that must never be chosen."""
    folder = unpack(2, tmp_path).folder / "export"
    for name in ("model_int8.tflite", "detect.tflite", "detect_quant.tflite"):
        shutil.copy(folder / "model.tflite", folder / name)
    (folder / "model.onnx").touch()
    write_manifest(folder, {"scores": SCORES})
    return folder


def chosen(path, use_gpu=False):
    return find_stored(path, None, FindingLog(), use_gpu=use_gpu).path.name


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_export_runs_in_litert_with_the_saved_models_detections(tmp_path, version):
    folder = unpack(version, tmp_path).folder
    assert harness.load(folder / "export").path.name == "model.tflite"
    [image] = predicted(folder / "export", folder / "photo.jpg")
    scores = [row["score"] for row in expected_of(version)["saved_model"]]
    np.testing.assert_allclose([row["score"] for row in image["detections"]], scores, atol=1e-4)


def test_the_fastest_that_is_installed_runs(export, monkeypatch):
    pytest.importorskip("onnxruntime")
    assert (chosen(export), chosen(export / "saved_model")) == ("model.tflite", "saved_model")
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert chosen(export) == "model.onnx"
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert chosen(export) == "saved_model"


def test_a_gpu_counts(export, monkeypatch):
    monkeypatch.setattr("harness.inference.choosing._has_gpu", lambda: True)
    assert (chosen(export, use_gpu=True), chosen(export)) == ("saved_model", "model.tflite")


def test_without_a_saved_model_a_layout_still_comes_last(export):
    pytest.importorskip("onnxruntime")
    shutil.rmtree(export / "saved_model")
    (export / "model.tflite").unlink()
    assert chosen(export) == "model.onnx"


@pytest.mark.parametrize("fault", ["changed", "unchecked", "worse", "resizing", "other weights"])
def test_a_file_that_may_detect_otherwise_is_passed_over(export, fault):
    (export / "model.onnx").unlink()
    config, facts = export / "pipeline.config", json.loads((export / "export.json").read_text())
    if fault == "changed":
        (export / "model.tflite").write_text("other")
    elif fault == "unchecked":
        del facts["sha256"]["model.tflite"]
    elif fault == "worse":
        facts["scores"]["model.tflite"] = 0.48
    elif fault == "resizing":
        text = config.read_text().replace("shape_resizer {", "shape_resizer { resize_method: AREA")
        config.write_text(text)
    else:
        (export / "saved_model/variables/variables.index").write_text("other")
    (export / "export.json").write_text(json.dumps(facts))
    assert chosen(export) == "saved_model"


def test_thinning_keeps_the_networks_input():
    random, thinner = np.random.RandomState(0), 0
    for _ in range(60):
        pixels, (low, high) = noise(*random.randint(1, 400, 2)), sorted(random.randint(1, 50, 2))
        for resizer in (
            FixedShape(size=(low, high)),
            KeepAspectRatio(min_dimension=low, max_dimension=high, pad=True),
        ):
            thin, size = thinned(pixels, resizer), resizer.resized(pixels.shape[:2])
            thinner += thin.size < pixels.size
            assert resizer.resized(thin.shape[:2]) == size
            np.testing.assert_allclose(
                *(network_input(p, size, 3) for p in (thin, pixels)), atol=0.02
            )
    assert thinner > 60


def test_other_resizers_get_every_pixel():
    pixels, shrinks = noise(99, 99), Conditional(align_corners=True, threshold=9, shrinks=True)
    for resizer in (Resizer(), FixedShape("AREA", size=(9, 9)), shrinks):
        assert thinned(pixels, resizer) is pixels


def test_a_large_photograph_gives_the_same_detections(export, tmp_path):
    pixels, alone = noise(700, 1100), shutil.copy(export / "model.tflite", tmp_path)
    model, plain = harness.load(export), harness.load(alone)
    assert thinned(pixels, model._predictor.resizer).size < pixels.size / 4
    np.testing.assert_allclose(model(pixels, 0).scores, plain(pixels, 0).scores, atol=1e-4)
