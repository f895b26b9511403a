"""predict's files and output, around a stand-in model. test_export.py runs real ones."""

import json
import signal
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness.api import predict as api
from harness.findings.reporter import SILENT
from harness.inference.predictor import Predictor
from harness.inference.runtimes import RUNTIMES
from harness.inference.runtimes.base import DetectionFailed
from harness.structures import Detections
from tests.exporting.support import empty_checkpoint, noise
from tests.support import encode, run

BOXES = np.float32([[0.1, 0.25, 0.5, 1], [0, 0, 1, 1]])


@pytest.fixture
def seen(tmp_path, monkeypatch):
    """The pixels that the model was given."""
    images = []

    def detect(pixels):
        if pixels.shape[0] == 1:
            raise DetectionFailed("too flat")
        images.append(pixels)
        return Detections(boxes=BOXES, classes=np.int32([1, 7]), scores=np.float32([0.9, 0.2]))

    monkeypatch.chdir(tmp_path)
    stand_in = replace(RUNTIMES[0], load=lambda *_: detect)
    monkeypatch.setattr("harness.inference.loading.RUNTIMES", [stand_in])
    put("export/saved_model/saved_model.pb", b"")
    put("export/label_map.pbtxt", rb'item { id: 1 name: "[red]{0}\033[2J" }')
    return images


def put(name, data=None):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(noise(20, 40)) if data is None else data)
    return path


def predict(*words):
    return run("predict", "--model=export", *words)


def test_text_is_thresholded_and_names_stay_text(seen):
    put("a\n[b].png")
    lines = predict("a\n[b].png").out.splitlines()
    assert len(lines) == 2
    assert lines[0].endswith("[b].png: 1 detection")
    assert lines[1].startswith("  [red]{0}")
    assert lines[1].endswith("0.90  x 10 to 40, y 2 to 10")
    assert "\033" not in lines[1]
    assert "class 7" in predict(".", "--min_score=0.2").out
    assert "0 detections; the best score is 0.900" in predict(".", "--min_score=0.95").out


def test_each_bad_image_is_named_and_the_rest_are_done(seen):
    whole = encode(noise(64, 64), "JPEG")
    bad = {"a.jpg": b"<html>", "b.jpg": b"<html>", "c.jpg": whole[:900], "d.png": b""}
    bad["e.png"] = encode(noise(1, 9))
    for name, data in (bad | {"f.jpg": whole, "g.xml": b"<a/>", "._f.jpg": b"junk"}).items():
        put(f"in/{name}", data)
    Path("empty").mkdir()
    outcome = predict("gone.jpg", "empty", "in", "in/f.jpg", "--format=json", "--out=out")
    results = json.loads(outcome.out)
    assert outcome.code == 1
    assert [image["file"] for image in results["images"]] == ["in/f.jpg"]
    named = ["gone.jpg", "empty", *(f"in/{name}" for name in bad)]
    assert [finding["file"] for finding in results["findings"]] == named
    assert all(name in outcome.err for name in named)
    assert json.loads(Path("out/detections.json").read_text()) == results


GREY = np.full((8, 8), 128, np.uint8)


@pytest.mark.parametrize(
    ("image", "format"),
    [
        *((Image.fromarray(GREY).convert(mode), "PNG") for mode in ("L", "LA", "RGBA", "P")),
        *((Image.fromarray(GREY).convert(mode), "JPEG") for mode in ("L", "CMYK")),
        *((Image.fromarray(GREY), format) for format in ("GIF", "BMP", "WEBP", "TIFF")),
        *((Image.fromarray(GREY.astype(np.uint16) * 257), format) for format in ("PNG", "TIFF")),
    ],
    ids=lambda value: getattr(value, "mode", value),
)
def test_every_kind_of_image_arrives_as_8_bit_rgb(seen, image, format):
    outcome = predict(put("image", encode(image, format)))
    assert (outcome.code, outcome.err.count("\n")) == (0, 1)
    assert "from 0.3, as its best threshold is not known" in outcome.err
    assert (seen[0].shape, seen[0].dtype) == ((8, 8, 3), np.uint8)
    np.testing.assert_allclose(seen[0], 128, atol=2)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_a_photograph_is_turned_as_its_exif_says(seen, format):
    stored = np.zeros((16, 32, 3), np.uint8)
    stored[:, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    outcome = predict(put("image", encode(stored, format, exif=exif)), "--format=json")
    [image] = json.loads(outcome.out)["images"]
    assert (image["height"], image["width"]) == (32, 16)
    np.testing.assert_allclose(seen[0], np.rot90(stored, -1), atol=3)


def test_pictures_are_named_after_the_inputs_and_never_collide(seen):
    for name in ("a/x.jpg", "a/x.png", "a/x.bmp", "a/deep/x.jpg", "b/X.JPG", "b/x-2.jpg"):
        put(name)
    images = json.loads(predict("a", "b", "--out=out", "--format=json").out)["images"]
    assert {image["file"]: image["picture"] for image in images} == {
        "a/x.bmp": "out/x.bmp.png",
        "a/x.jpg": "out/x.jpg",
        "a/x.png": "out/x.png",
        "a/deep/x.jpg": "out/deep/x.jpg",
        "b/X.JPG": "out/X-3.JPG",
        "b/x-2.jpg": "out/x-2.jpg",
    }
    assert [Image.open(f"out/x.{end}").format for end in ("jpg", "png")] == ["JPEG", "PNG"]


def test_the_longest_names_get_pictures_too(seen):
    assert predict(*(put("é" * 125 + end) for end in ("a.bmp", "b.bmp")), "--out=out").code == 0
    assert len(list(Path("out").glob("éé*.png"))) == 2


def test_boxes_are_drawn_where_they_were_found(seen):
    predict(put("black.png", encode(np.zeros((400, 400, 3), np.uint8))), "--out=out")
    rows, columns = np.nonzero(np.asarray(Image.open("out/black.png")).any(-1))
    assert (columns.min(), rows.max()) == (100, 200)


def files_in(results="out/detections.json"):
    return [image["file"] for image in json.loads(Path(results).read_text())["images"]]


def test_images_under_out_are_inputs_but_the_last_calls_pictures_are_not(seen):
    put("in/a.jpg"), put("in/out/mine.png")
    assert predict("in", "--out=in/out").code == 0
    again = predict("in", "--out=in/out", "--overwrite")
    assert (again.code, "Left out 2 pictures" in again.err) == (0, True)
    assert files_in("in/out/detections.json") == ["in/a.jpg", "in/out/mine.png"]
    assert "also an input" in predict("in/out/a.jpg", "--out=in/out", "--overwrite").err


def test_a_photograph_under_out_is_not_taken_for_its_namesakes_picture(seen):
    put("in/a.png")
    mine = put("in/day2/a.png", encode(noise(9, 9))).read_bytes()
    assert "also an input" in predict("in", "--out=in/day2", "--overwrite").err
    assert Path("in/day2/a.png").read_bytes() == mine


def test_a_call_that_reads_nothing_writes_nothing(seen):
    put("bad/a.png", b"<html>")
    assert (predict("bad", "--out=out").code, Path("out").exists()) == (1, False)
    assert predict(put("a.png"), "--out=out").code == 0
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    outcome = predict("bad", "--out=out", "--overwrite", "--format=json")
    assert (outcome.code, json.loads(outcome.out)["images"]) == (1, [])
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_the_file_is_whole_at_every_image_and_after_ctrl_c(seen, monkeypatch):
    names, on_disk = [str(put(f"{n}.png")) for n in range(5)], []

    def predict_one(*arguments):
        if seen:  # This is what a kill would leave.
            on_disk.append(json.loads(Path("out/detections.json").read_text()))
        if len(seen) == 3:
            signal.raise_signal(signal.SIGINT)
        return call(*arguments)

    call = Predictor.__call__
    monkeypatch.setattr(Predictor, "__call__", predict_one)
    outcome = predict(*names, "--out=out", "--format=json")
    assert [len(results["images"]) for results in on_disk] == [1, 2, 3]
    assert (outcome.code, files_in(), json.loads(outcome.out)) == (130, names[:3], on_disk[-1])
    assert [finding["code"] for finding in on_disk[0]["findings"]] == ["predict-unfinished"]


def test_memory_does_not_grow_with_the_detections(seen, monkeypatch):
    many = Detections(
        boxes=BOXES.repeat(25, 0), classes=np.ones(50, np.int32), scores=np.ones(50, np.float32)
    )
    stand_in = replace(RUNTIMES[0], load=lambda *_: lambda _: many)
    monkeypatch.setattr("harness.inference.loading.RUNTIMES", [stand_in])
    options = {"model": Path("export"), "out": None, "min_score": 0.3, "label_map": None}

    def peak(count):
        paths = [put(f"{n}.png") for n in range(count)]
        tracemalloc.start()
        try:
            api.predict(paths, **options, overwrite=False, gpus=0, on_json=len, reporter=SILENT)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr("harness.inference.streaming.read_photo", lambda *_: noise(4, 4))
    peak(1)  # for the imports
    assert peak(35) - peak(10) < 25 * 2000  # An image's JSON alone is 6,000 bytes.


def test_other_files_are_replaced_only_when_asked_and_inputs_never(seen):
    put("in/a.png"), put("out/a.png", b"mine")
    assert predict("in", "--out=out").code == 1
    assert Path("out/a.png").read_bytes() == b"mine"
    assert "also an input" in predict("in", "--out=in", "--overwrite").err
    assert not seen
    assert predict("in", "--out=out", "--overwrite").code == 0


def test_without_a_label_map_classes_go_by_number(seen):
    Path("export/label_map.pbtxt").rename("names.pbtxt")
    outcome = predict(put("a.png"))
    assert (outcome.code, "class 1" in outcome.out) == (0, True)
    assert "class-names-missing" in outcome.err
    assert "[red]" in predict("a.png", "--label_map=names.pbtxt").out


@pytest.mark.parametrize(
    ("model", "told"),
    [
        ("run", "harness export --model_dir run"),
        ("gone", "no exported model"),
        ("bad.tflite", "LiteRT cannot load"),
    ],
)
def test_what_is_not_an_export_is_refused(tmp_path, monkeypatch, model, told):
    monkeypatch.chdir(tmp_path)
    empty_checkpoint(Path("run/ckpt-1"))
    put("bad.tflite", b"<html>" * 9)
    outcome = run("predict", "--model", model, put("a.png"))
    assert (outcome.code, told in outcome.err) == (1, True)
