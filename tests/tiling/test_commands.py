"""One run with tiles, from training to prediction. Each command must keep its tiles."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import harness
from harness.evaluation.metrics.names import MAP
from harness.exporting.checks import FLOAT, agreement
from harness.findings.reporter import FindingLog
from harness.inference.loading import find_stored
from harness.inference.runtimes.base import read_outputs
from harness.inference.runtimes.saved_model import SavedModel
from harness.specs.tiles import Tiling
from harness.structures import Detections
from tests.exporting.support import noise, sets
from tests.support import Project, encode, run, slow
from tests.tiles import TILES, TILING, use_large

pytestmark = [pytest.mark.tensorflow, slow]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("tiles"))
    use_large(project, format="JPEG")
    outcome = project.train("--set", TILES, "--epochs", 1)  # The config itself has no tiles.
    assert outcome.code == 0, outcome.err
    assert "12 steps, 1.0 epochs" in outcome.err + outcome.out
    return project


def detected(model, pixels):
    found = model(pixels, min_score=0)
    boxes = found.boxes[:, [1, 0, 3, 2]] / np.tile(pixels.shape[:2], 2)
    return Detections(boxes=boxes, classes=found.classes, scores=found.scores)


def assert_agree(expected, found):
    same, total = agreement(expected, found, FLOAT, most=None)
    assert total > 100 and same > 0.97 * total


def test_evaluation_scores_what_prediction_gives(trained):
    evaluation = harness.evaluate(trained.run_folder, pipeline=trained.config)
    assert any("runs on tiles of 64 x 64" in each.message for each in evaluation.findings)
    image, model = evaluation.scored[0], harness.load(trained.run_folder)
    assert (evaluation.images, image.size, len(image.truth)) == (2, (160, 220), 30)
    assert model.tiles == TILING
    assert_agree(image.detections, detected(model, trained.job(TILES).eval_data.pixels(0)))


def test_replay_draws_the_tiles(trained):
    out = trained.folder / "replay"
    assert run("replay", "--model_dir", trained.run_folder, "--step", 3, "--out", out).code == 0
    assert len(set(Image.open(out / "000.png").size)) == 1


def test_init_keeps_the_tiles_of_the_checkpoint_that_it_starts_from(trained, tmp_path):
    options = {"label_map": trained.folder / "labels.pbtxt", "out": tmp_path / "new.config"}
    harness.init(
        trained.folder / "train.record", checkpoint=trained.run_folder / "ckpt-12", **options
    )
    assert f"tiles {TILING.block}" in options["out"].read_text()


@slow
def test_a_run_goes_on_with_other_tiles_and_each_checkpoint_keeps_its_own(trained, tmp_path):
    folder, other = shutil.copytree(trained.run_folder, tmp_path / "run"), TILES.replace("25", "3")
    words = "--pipeline", trained.config, "--model_dir", folder, "--set", other, "--steps", 13
    outcome = run("train", *words, "--set", "eval_input_reader=[]")
    assert "harness.tiles.overlap was 0.25, and is now 0.3" in outcome.err + outcome.out
    found = (find_stored(folder / f"ckpt-{n}", None, FindingLog(), use_gpu=False) for n in (12, 13))
    assert [each.tiling for each in found] == [TILING, Tiling(64, 64, 0.3)]


@pytest.fixture(scope="module")
def exported(trained):
    pytest.importorskip("tf2onnx")
    out, words = trained.folder / "export", ("--onnx", "--tflite", "int8", "--accept_accuracy_loss")
    outcome = run("export", "--model_dir", trained.run_folder, "--out", out, *words)
    assert outcome.code == 0 and "tflite-takes-tiles" in outcome.err + outcome.out, outcome.err
    return out


@slow
@pytest.mark.parametrize("name", ["saved_model", "model.onnx", "model.tflite"])
def test_each_file_keeps_its_tiles_when_it_is_copied_alone(trained, exported, tmp_path, name):
    (shutil.copy if "." in name else shutil.copytree)(exported / name, alone := tmp_path / name)
    assert json.loads((exported / "export.json").read_text())["tiles"] == vars(TILING)
    pixels, labels = noise(150, 100), trained.folder / "labels.pbtxt"
    model = harness.load(alone, label_map=labels)
    assert model.tiles == TILING
    assert_agree(detected(harness.load(exported / "checkpoint"), pixels), detected(model, pixels))
    assert harness.load(alone, label_map=labels, tile=96).tiles == Tiling(96, 96, 0.25)
    scored = harness.evaluate(model=alone, pipeline=trained.config)
    own = json.loads((exported / "export.json").read_text())["scores"]["checkpoint"]
    assert scored.metrics[MAP] == pytest.approx(own, abs=0.002)
    assert len(scored.scored[0].detections) > 100


def test_a_server_gets_each_image_of_a_batch_whole(trained, tmp_path):
    words = "--input_type", "encoded_image_string_tensor", *sets("harness.tiles.overlap=0.3")
    assert run("export", "--model_dir", trained.run_folder, "--out", tmp_path, *words).code == 0
    images, model = [noise(100, 150), noise(70, 120)], SavedModel(tmp_path / "saved_model")
    outputs = model.loaded(tf.constant(list(map(encode, images))))
    checkpoint = harness.load(trained.run_folder, tile_overlap=0.3)
    for row, pixels in enumerate(images):
        found = read_outputs({name: values[row : row + 1] for name, values in outputs.items()})
        assert_agree(detected(checkpoint, pixels), found)


@slow
def test_predict_and_report_take_whole_images(trained, exported, tmp_path):
    Image.fromarray(noise(1200, 1200)).save(photo := tmp_path / "photo.png")
    words = "predict", "--model", exported, photo
    outcome = run(*words, "--tile", 32, "--tile_overlap", 0.75)
    assert outcome.code and "too-many-tiles" in outcome.err
    Image.fromarray(noise(150, 200)).save(photo)
    assert run(*words, "--min_score", 0, "--out", tmp_path / "out").code == 0
    results = json.loads((tmp_path / "out/detections.json").read_text())
    assert results["tiles"] == vars(TILING) and len(results["images"][0]["detections"]) > 100
    assert Image.open(tmp_path / "out/photo.png").size == (200, 150)
    outcome = run("report", trained.run_folder, "--html", tmp_path / "report.html")
    assert outcome.code == 0, outcome.err
