"""Each guide's commands, in order, on drawn data. A test has the name of its page."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from harness.evaluation.analysis.suspects import Suspect
from harness.models.build import build_model
from tests.annotations.writers import Picture, put, voc
from tests.docs import loop
from tests.docs.guide import GUIDES, Guide
from tests.models.weights.test_weights import TF1_DETECTOR, timm_resnet_18, write
from tests.support import (
    SHARED,
    Project,
    encode,
    example,
    full_run,
    needs_shared,
    slow,
    small_config,
    undecodable,
    with_image,
)
from tests.tiles import painted, scattered
from tests.training.support import flags, quick_project

pytestmark = pytest.mark.tensorflow

RATE = "train_config.optimizer.momentum_optimizer.learning_rate"


@pytest.fixture
def guide(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = request.node.name.removeprefix("test_").replace("_", "-")
    return Guide(GUIDES / f"{name}.md")


def named_as_in_the_guides(project):
    project.edit("labels.pbtxt", "label_map.pbtxt")
    project.edit("labels.pbtxt", "label_map.pbtxt")
    Path("labels.pbtxt").rename("label_map.pbtxt")
    project.config = project.config.rename(project.folder / "pipeline.config")
    return project


def read_json(path):
    return json.loads(Path(path).read_text())


def logged(run, key):
    """Returns a figure of `metrics.jsonl` by step."""
    entries = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return {entry["step"]: entry[key] for entry in entries if key in entry}


def classes_in(*files):
    """Returns each record's class names, as TensorFlow reads them."""
    records = map(tf.train.Example.FromString, tf.data.TFRecordDataset(files).as_numpy_iterator())
    texts = (record.features.feature["image/object/class/text"] for record in records)
    return [[name.decode() for name in text.bytes_list.value] for text in texts]


def drawn_picture(number):
    features = example(number)
    put(Path(f"my_data/images/{number}.jpg"), features["image/encoded"][0])
    [width], [height] = features["image/width"], features["image/height"]
    sides = (features[f"image/object/bbox/{key}"] for key in ("xmin", "ymin", "xmax", "ymax"))
    boxes = np.rint(np.array(list(sides)).T.reshape(-1, 2, 2) * [width, height]).astype(int)
    objects = zip(features["image/object/class/text"], boxes.tolist(), strict=True)
    return Picture(str(number), width, height, list(objects))


def test_every_guide_has_a_test():
    for page in GUIDES.glob("*.md"):
        assert f"test_{page.stem.replace('-', '_')}" in globals()


def test_first_detector(guide, tmp_path, monkeypatch):
    pictures = [drawn_picture(number) for number in range(15)]
    voc(Path("my_data"), pictures)
    for name in "ab":
        put(Path(f"photos/{name}.jpg"), example(ord(name))["image/encoded"][0])
    timm_resnet_18(weights := tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: weights)

    guide.run("pack")
    packed = classes_in("data/train.record", "data/eval.record")
    labelled = Counter(name for picture in pictures for name, _ in picture.objects)
    assert Counter(name for names in packed for name in names) == labelled
    guide.run("init")
    assert "resnet18" in Path("pipeline.config").read_text()
    assert f"15 records and {labelled.total()} boxes" in guide.run("scan")
    assert "<img" in Path("scan.html").read_text()
    guide.run("train", "--steps=2")
    assert read_json("runs/pipeline/best/best.json")["step"] == 2
    guide.run("report")
    assert all(name in Path("report.html").read_text() for name in labelled)
    guide.run("export")
    threshold = read_json("exported/export.json")["threshold"]
    assert threshold == logged("runs/pipeline", "threshold")[2]
    # Two steps teach it nothing, so perhaps no score reaches the threshold.
    guide.run("predict", "--min_score=0")
    images = read_json("detections/detections.json")["images"]
    assert [image["file"] for image in images] == ["photos/a.jpg", "photos/b.jpg"]
    for image in images:
        assert image["detections"][0]["class_name"] in labelled
        assert Image.open(image["picture"]).format == "JPEG"
    guide.finish()


@slow
def test_small_objects(guide, tmp_path, monkeypatch):
    size, pictures = (250, 1000), []
    for number in range(5):
        boxes = scattered(size, 30, 20, number)
        pixels = encode(painted(size, boxes), "JPEG")
        put(Path(f"annotations/images/{number}.jpg"), pixels)
        objects = [("part", [(left, top), (right, bottom)]) for top, left, bottom, right in boxes]
        pictures.append(Picture(str(number), *size[::-1], objects))
    voc(Path("annotations"), pictures)
    put(Path("photos/a.jpg"), pixels)
    timm_resnet_18(weights := tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: weights)

    guide.run("pack")
    assert "tiles of 128 x 128 pixels" in guide.run("init", "--image_size=128")
    guide.run("show")
    assert len(set(Image.open("tile.png").size)) == 1
    held_out = len(classes_in("data/eval.record"))
    assert f"Scored {held_out} image" in guide.run("train", "--steps=2")
    guide.run("export")
    guide.run("predict", "--min_score=0")
    results = read_json("detections/detections.json")
    assert results["tiles"] == read_json("exported/export.json")["tiles"]
    assert results["images"][0]["detections"][0]["class_name"] == "part"
    assert "tiles of 640 x 640 pixels" in guide.run("predict")
    guide.finish()


@slow
def test_improve_a_model(guide, tmp_path, monkeypatch):
    cells = dict(zip(("circle", "square", "triangle"), (*loop.OLD, loop.NEW), strict=True))
    pictures = [drawn_picture(number) for number in range(20)]
    for picture in pictures:
        picture.objects[:] = [(cells[name], points) for name, points in picture.objects]
    voc(data := Path("my_data"), pictures)
    pairs = [(data / f"images/{n}.jpg", data / f"annotations/{n}.xml") for n in range(20)]
    timm_resnet_18(weights := tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: weights)
    # One step teaches it too little to doubt a label, so the doubts are made up.
    doubt = Suspect(0, "unlabelled", (0.8, 0.8, 1, 1), 0, 2, 0.9, 0.9)
    monkeypatch.setattr("harness.tools.report.analysis.find_suspects", lambda *_: [doubt])
    cheap = {"init": ["--image_size=128"], "train": ["--steps=1"], "predict": ["--min_score=0"]}
    loop.go_round(guide, pairs, 15, **cheap)


@full_run
@needs_shared
@pytest.mark.timeout(7200)
def test_the_old_classes_of_bccd_keep_their_score_as_it_grows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide, data = Guide(GUIDES / "improve-a-model.md"), SHARED / "bccd/voc"
    images = sorted(data.glob("JPEGImages/*.jpg"))[:350]
    pairs = [(path, data / f"Annotations/{path.stem}.xml") for path in images]
    shorter = {"init": ["--epochs=5"], "train": ["--steps=150"]}
    loop.go_round(guide, pairs, 150, **shorter)
    before, after = loop.old_classes_at_the_first_step(guide)
    print(f"mAP of the old classes: {before:.3f}, and {after:.3f} at the first step")
    assert before > 0.3 and after >= 0.9 * before


@slow
def test_from_the_od_api(guide, tmp_path):
    project = named_as_in_the_guides(Project(tmp_path))
    extractor = "model.ssd.feature_extractor.type=ssd_mobilenet_v2_fpn"
    project.rewrite(extractor, "model.ssd.post_processing.score_converter=SOFTMAX")
    variables = build_model(small_config(extractor), seed=5).variables()
    Path("training").mkdir()
    write("training/ckpt-7", dict(zip(TF1_DETECTOR, variables.values(), strict=True)))
    before = project.config.read_text()

    assert "[score-converter]" in guide.run("lint")
    assert "+      score_converter: SIGMOID" in guide.run("lint")
    assert "Scored 6 images with training/ckpt-7" in guide.run("eval")
    still = f"{RATE}.constant_learning_rate.learning_rate=1e-9"  # so the old weights show through
    guide.run("train", "--steps=1", *flags(still))
    guide.run("export")
    exported = tf.train.load_checkpoint("exported/checkpoint/ckpt-0")
    for name in ("Conv1/kernel", "ClassPredictor/kernel"):
        np.testing.assert_allclose(exported.get_tensor(f"model/{name}"), variables[name], atol=1e-4)
    assert Path("exported/saved_model/saved_model.pb").is_file()
    assert project.config.read_text() == before
    guide.finish()


@slow
def test_before_a_long_run(guide, tmp_path, monkeypatch):
    named_as_in_the_guides(quick_project(tmp_path, evaluates=True))
    monkeypatch.setattr("harness.training.sizing._TIMED_SECONDS", 0)

    assert "error[" not in guide.run("lint")
    assert "Read 30 records" in guide.run("scan")
    assert "a convolution on 4 CPU replicas" in guide.run("doctor")
    assert "global 4 = 4 replicas x 1" in guide.run("train", "--steps=2", "--log_every=1")
    assert list(logged("runs/trial", "metrics")) == [2]
    guide.run("train", "--log_every=1", without=["--require_gpus"])
    losses = logged("runs/long", "loss")
    assert list(losses) == [1, 2, 3, 4, 5, 6]
    assert {step: losses[step] for step in (1, 2)} == logged("runs/trial", "loss")
    guide.finish()


@slow
def test_when_a_run_goes_wrong(guide, tmp_path):
    project = named_as_in_the_guides(quick_project(tmp_path, evaluates=True))
    project.write_train({17: with_image(b"<!DOCTYPE html>"), 30: undecodable()}, count=48)
    rates = "initial_learning_rate: 0.01 schedule { step: 1 learning_rate: 1e12 }"
    project.rewrite(f"{RATE}={{ manual_step_learning_rate {{ {rates} }} }}")
    project.rewrite("model.ssd.freeze_batchnorm=true")
    original = Path("train.record").read_bytes()
    failed = guide.aside("train", "--pipeline=pipeline.config", "--checkpoint_every_n=1", code=1)

    assert "harness repair" in guide.run("explain")
    assert "HTML page" in guide.run("show", code=1)
    guide.run("repair")
    assert len(classes_in("repaired/train.record")) == 46
    assert len(classes_in("repaired/quarantine/train.record.quarantine")) == 2
    assert Path("train.record").read_bytes() == original
    assert "Read 46 records" in guide.run("scan")

    replayed = [line.partition("  ")[2] for line in guide.run("replay").splitlines()]
    batch = [line for line in replayed if line.startswith("train.record, record")]
    assert len(batch) == 4 and all(record in failed for record in batch)
    assert Image.open("runs/pipeline/replay/step-3/batch.png").format == "PNG"

    project.edit("1e12", "0.001")
    project.edit('"train.record"', '"repaired/train.record"')
    guide.run("train", "--log_every=1")
    assert list(logged("runs/pipeline", "loss"))[-5:] == [2, 3, 4, 5, 6]
    guide.run("report")
    assert "Next steps" in Path("report.html").read_text()
    assert read_json("runs/pipeline/hardest.json")
    guide.finish()
