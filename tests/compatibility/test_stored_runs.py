"""A run folder and an export that an earlier release wrote must go on working, as they did then."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.compatibility.support import (
    FLAGS,
    LAST_STEP,
    STOPPED_AT,
    expected_of,
    unpack,
)
from tests.support import run

pytestmark = pytest.mark.tensorflow


@pytest.fixture(params=[1, 2])
def version(request):
    return request.param


@pytest.fixture
def stored(version, tmp_path):
    return unpack(version, tmp_path)


@pytest.fixture
def expected(version):
    return expected_of(version)


def as_json(*words):
    outcome = run(*words, "--format=json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def assert_holds(actual, expected):
    """A later release may report more."""
    for name, value in expected.items():
        assert actual[name] == (value and pytest.approx(value, rel=1e-4)), name


def assert_detects(model, photo, expected):
    [image] = as_json("predict", "--model", model, "--min_score=0", photo)["images"]
    for found, wanted in zip(image["detections"], expected, strict=True):
        assert found["class_name"] == wanted["class_name"]
        assert found["score"] == pytest.approx(wanted["score"], abs=1e-4)
        assert found["box"] == pytest.approx(wanted["box"], abs=0.02)


def test_it_resumes_with_the_same_losses(stored, expected):
    earlier, untils = stored.log("metrics"), sorted(stored.run_folder.glob("*.until-*"))
    best = json.loads((stored.run_folder / "best/best.json").read_text())
    outcome = stored.train(*FLAGS)
    assert outcome.code == 0, outcome.err
    assert f"resuming at step {STOPPED_AT}" in outcome.err

    entries = stored.log("metrics")
    assert entries[: len(earlier)] == earlier
    *steps, evaluation = entries[len(earlier) :]
    *expected_steps, expected_evaluation = expected["resumed"]
    for step, wanted in zip(steps, expected_steps, strict=True):
        assert_holds(step, wanted)
    assert_holds(evaluation["metrics"], expected_evaluation["metrics"])

    # The skip is remembered, and neither the data nor the config is taken to have changed.
    found = [(entry["code"], entry.get("step")) for entry in stored.log("findings")]
    assert found.count(("image-undecodable", 1)) == 1
    assert [code for code, _ in found if code in ("run-data-differs", "record-changed")] == []
    assert "Skipped 1 of 24 training records" in outcome.out
    assert sorted(stored.run_folder.glob("*.until-*")) == untils
    assert [path.name for path in stored.run_folder.glob("best*")] == ["best"]
    is_better = evaluation["metrics"][best["metric"]] > best["value"]
    now = json.loads((stored.run_folder / "best/best.json").read_text())
    assert now["step"] == (LAST_STEP if is_better else best["step"])


def test_a_step_is_replayed(stored, expected, tmp_path):
    words = "--model_dir", stored.run_folder, "--step=301", "--out", tmp_path / "again"
    replayed = as_json("replay", *words)
    assert [number for _, number in replayed["records"]] == expected["replayed"]
    earlier = sorted((stored.folder / "replayed").iterdir())
    for paths in zip(replayed["pictures"], earlier, strict=True):
        now, then = (np.asarray(Image.open(path), float) for path in paths)
        assert np.abs(now - then).mean() < 0.5  # Pillow's releases draw the labels differently.


def test_it_is_scored_the_same(stored, expected):
    evaluation = as_json("eval", "--model_dir", stored.run_folder, "--gpus=0")
    assert_holds(evaluation["metrics"], expected["metrics"])


def test_its_best_checkpoint_is_exported_again(stored, expected):
    out = stored.folder / "export"
    outcome = run("export", "--model_dir", stored.run_folder, "--out", out, "--overwrite")
    assert outcome.code == 0, outcome.err
    assert not (out / "model.tflite").exists()  # which only the earlier export had
    assert_detects(out, stored.folder / "photo.jpg", expected["saved_model"])


@pytest.mark.parametrize(
    ("kind", "path"), [("saved_model", "saved_model"), ("tflite", "model.tflite")]
)
def test_its_export_predicts_the_same(stored, expected, kind, path):
    assert_detects(stored.folder / "export" / path, stored.folder / "photo.jpg", expected[kind])
