"""The threshold goes from evaluation to the export, and from there to predict."""

import json

import pytest

import harness
from harness.config.document import parse
from harness.inference.loading import logged_threshold
from harness.rules import engine
from tests.compatibility.support import unpack_format_1
from tests.support import run, slow

LOGGED = {"score": 0.42, "precision": 0.5, "recall": 0.5, "f1": 0.5}


def scores(stored, model, *words):
    outcome = run("predict", "--model", model, stored.folder / "photo.jpg", "--format=json", *words)
    assert outcome.code == 0, outcome.err
    return [found["score"] for found in json.loads(outcome.out)["images"][0]["detections"]]


@slow
@pytest.mark.tensorflow
def test_export_measures_one_and_predict_uses_it(tmp_path):
    stored, out = unpack_format_1(tmp_path), tmp_path / "new"
    best = harness.export(stored.run_folder, out=out).threshold
    assert best == pytest.approx(
        harness.evaluate(stored.run_folder, checkpoint=stored.run_folder / "best", gpus=0).threshold
    )
    manifest = json.loads((out / "export.json").read_text())
    assert manifest["threshold"] == best._asdict()

    model, photo = harness.load(out / "saved_model", gpus=0), tmp_path / "photo.jpg"
    every = model(photo, 0).scores
    assert model(photo, "best").scores.tolist() == every[every >= best.score].tolist()
    assert (model(photo).min_score, len(model(photo))) == (best.score, (every >= best.score).sum())
    manifest["thresholds"]["saved_model"]["score"] = float(every[1] + every[2]) / 2
    (out / "export.json").write_text(json.dumps(manifest))
    assert len(scores(stored, out, "--min_score=best")) == len(scores(stored, out)) == 2


def test_an_export_without_one_says_so(tmp_path):
    unpack_format_1(tmp_path)
    words = "predict", "--model", tmp_path / "export", tmp_path / "photo.jpg", "--min_score"
    outcome = run(*words, "best")
    assert (outcome.code, "threshold-unknown" in outcome.err) == (1, True)
    assert "--min_score must be a number" in run(*words, "good").err


def test_the_logged_one_holds_only_for_its_checkpoint_and_model(tmp_path):
    folder = unpack_format_1(tmp_path).run_folder
    with open(folder / "metrics.jsonl", "a") as file:
        print(json.dumps({"step": 300, "metrics": {}, "threshold": LOGGED}), file=file)

    def logged(name, *overrides):
        config = parse(engine.load(folder / "pipeline.config", overrides)).message
        return logged_threshold(folder / name, config)

    assert logged("best/ckpt-300")._asdict() == logged("ckpt-300")._asdict() == LOGGED
    assert logged("ckpt-302") is logged("best.earlier-1/ckpt-300") is None
    assert logged("ckpt-300", "model.ssd.image_resizer.fixed_shape_resizer.width=64") is None
