"""predict --to, around a stand-in model, and pack's reading of what it writes."""

import json
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import harness
from harness.annotations.formats import WRITERS
from harness.inference.runtimes import RUNTIMES
from harness.structures import Detections
from tests.exporting.support import noise
from tests.support import encode, run

FOUND = Detections(
    boxes=np.float32([[0.1, 0.25, 0.5, 1.2], [0.5, 0, 1, 0.5], [0, 0, 1, 1]]),
    classes=np.int32([3, 1, 1]),
    scores=np.float32([0.9, 0.8, 0.2]),
)


def use(detect, monkeypatch):
    stand_in = replace(RUNTIMES[0], load=lambda *_: detect)
    monkeypatch.setattr("harness.inference.loading.RUNTIMES", [stand_in])


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    """One lies on its side, two share a name, and the square one has no detection."""
    monkeypatch.chdir(tmp_path)
    use(lambda pixels: FOUND[: 3 * (len(pixels) != 24)], monkeypatch)
    for folder in ("export/saved_model", "in/day2"):
        Path(folder).mkdir(parents=True)
    Path("export/saved_model/saved_model.pb").touch()
    Path("export/label_map.pbtxt").write_text('item {id: 1 name: "cat"} item {id: 3 name: "a dog"}')
    exif = Image.Exif()
    exif[0x0112] = 6
    Path("in/a.jpg").write_bytes(encode(noise(20, 40), "JPEG", exif=exif))
    Path("in/day2/a.jpg").write_bytes(encode(noise(30, 60), "JPEG"))
    Path("in/empty.png").write_bytes(encode(noise(24, 24)))


def predict(*words):
    return run("predict", "--model=export", "in", "--out=out", *words)


def coco():
    [file] = Path("out").rglob("*.json")
    return json.loads(file.read_text())


@pytest.mark.parametrize("format", WRITERS)
def test_pack_reads_the_detections(format):
    assert predict(f"--to={format}").code == 0
    packed = harness.pack("out", out="a.record", label_map="export/label_map.pbtxt")
    assert (packed.records, packed.classes) == (3, {"cat": 2, "a dog": 2})


def test_boxes_are_clipped_and_in_pixels_of_the_upright_image():
    assert predict("--to=coco").code == 0
    sizes = {image["id"]: (image["width"], image["height"]) for image in coco()["images"]}
    dogs = {sizes[a["image_id"]]: a["bbox"] for a in coco()["annotations"] if a["category_id"] == 3}
    assert dogs == {(20, 40): [5, 4, 15, 16], (60, 30): [15, 3, 45, 12]}
    assert Path("out/images/a.jpg").read_bytes() == Path("in/a.jpg").read_bytes()


def test_masks_and_keypoints_are_written_and_what_cannot_be_is_counted(monkeypatch):
    found = Detections(
        boxes=np.float32([[0, 0, 0.5, 0.5], [0, 0, 1, 1], [0.5, 0.5, 0.5, 1]]),
        classes=np.int32([1, 2, 1]),
        scores=np.float32([0.9, 0.8, 0.7]),
        masks=np.ones((3, 4, 4), np.float32),
        keypoints=np.float32([[[0.25, 0.5], [2, 2]]] * 3),
        keypoint_scores=np.ones((3, 2), np.float32),
    )
    use(lambda _: found, monkeypatch)
    Path("export/export.json").write_text('{"keypoints": {"1": {"0": "nose", "1": "tail"}}}')
    outcome = run("predict", "--model=export", "in/empty.png", "--out=out", "--to=coco")
    [cat] = coco()["annotations"]
    assert (cat["keypoints"], bool(cat["segmentation"])) == ([12, 6, 2, 0, 0, 0], True)
    for told in ("class 2 has no name", "some area", "1 keypoint, because"):
        assert told in outcome.err


def test_a_bad_image_is_named_and_an_earlier_set_stays():
    Path("in/bad.jpg").write_text("<html>")
    outcome = predict("--to=coco")
    assert (outcome.code, "in/bad.jpg" in outcome.err, len(coco()["images"])) == (1, True, 3)
    before = coco()
    assert "output-exists" in predict("--to=coco", "--min_score=0").err
    again = run("predict", "--model=export", "out/images", "--out=out", "--to=coco", "--overwrite")
    assert ("also an input" in again.err, coco()) == (True, before)


def test_ctrl_c_keeps_the_images_so_far(monkeypatch):
    use(
        lambda pixels: signal.raise_signal(signal.SIGINT) if len(pixels) == 30 else FOUND,
        monkeypatch,
    )
    assert (predict("--to=coco").code, len(coco()["images"])) == (130, 2)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["in", "--to=coco"], "needs --out"),
        (["in", "--to=xml", "--out=out"], "--to must be one of 'coco'"),
        (["a.mp4", "--to=coco", "--out=out"], "is a video"),
    ],
)
def test_a_wrong_call_is_refused(words, told):
    outcome = run("predict", "--model=export", *words)
    assert (outcome.code, told in outcome.err, Path("out").exists()) == (2, True, False)
