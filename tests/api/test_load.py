"""harness.load, on the run and the export that an earlier release wrote, and around a stand-in."""

import io
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import harness
from harness.inference.runtimes import RUNTIMES
from harness.structures import Detections
from tests.compatibility.support import expected_of_format_1, unpack_format_1
from tests.exporting.support import noise, predicted
from tests.support import codes, encode

FOUND = Detections(
    boxes=np.float32([[0.1, 0.25, 0.5, 1], [0, 0, 1, 1]]),
    classes=np.int32([1, 7]),
    scores=np.float32([0.9, 0.2]),
)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Without its records, and with the run moved away from the rest."""
    folder = unpack_format_1(tmp_path_factory.mktemp("stored")).folder
    for record in folder.glob("*.record"):
        record.unlink()
    (folder / "elsewhere").mkdir()
    (folder / "run").rename(folder / "elsewhere/run")
    return folder


def assert_detects(model, photo, kind):
    found, expected = model(photo, min_score=0), expected_of_format_1()[kind]
    assert found.names == [row["class_name"] for row in expected]
    np.testing.assert_allclose(found.scores, [row["score"] for row in expected], atol=1e-4)
    boxes = [[row["box"][key] for key in ("xmin", "ymin", "xmax", "ymax")] for row in expected]
    np.testing.assert_allclose(found.boxes, boxes, atol=0.02)


@pytest.mark.tensorflow
def test_an_export_detects_as_predict_did(stored):
    assert_detects(harness.load(stored / "export/saved_model"), stored / "photo.jpg", "saved_model")


@pytest.mark.tensorflow
def test_a_run_detects_as_its_export_does_and_is_traced_once(stored, monkeypatch):
    from harness.inputs.preprocess import Preprocessor

    model = harness.load(stored / "elsewhere/run")
    assert model.path.parent.name == "best"
    assert_detects(model, stored / "photo.jpg", "saved_model")
    monkeypatch.setattr(Preprocessor, "__call__", None)  # Tracing would call it.
    found = model([noise(30, 90), noise(200, 17)], min_score=0)
    assert [(each.width, len(each) > 0) for each in found] == [(90, True), (17, True)]


@pytest.mark.tensorflow
def test_predict_takes_a_run_folder(stored):
    [image] = predicted(stored / "elsewhere/run", stored / "photo.jpg")
    scores = [row["score"] for row in expected_of_format_1()["saved_model"]]
    np.testing.assert_allclose([row["score"] for row in image["detections"]], scores, atol=1e-4)


def test_which_checkpoint_and_names_a_run_gives(stored, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.inference.loading.StoredModel.load", lambda self: self)
    run = shutil.copytree(stored / "elsewhere/run", tmp_path / "run")
    shutil.rmtree(run / "best")
    assert harness.load(run).path == run / "ckpt-302"
    assert harness.load(run / "ckpt-300").path == run / "ckpt-300"

    config = run / "pipeline.config"
    config.write_text(config.read_text().replace("labels.pbtxt", "gone.pbtxt"))
    assert harness.load(run).class_names[2] == "square"  # as the checkpoint was trained
    assert harness.load(run, label_map=stored / "labels.pbtxt").class_names[2] == "square"


def test_tflite_runs_in_silence_and_without_tensorflow(stored):
    assert_detects(harness.load(stored / "export/model.tflite"), stored / "photo.jpg", "tflite")
    script = """
import sys, numpy, harness
sys.modules["tensorflow"] = None
model = harness.load("export/model.tflite")
print(len(model(["photo.jpg", numpy.zeros((9, 70, 3), "uint8"), "photo.jpg"])))
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=stored, capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("3\n", "")


@pytest.fixture
def seen(tmp_path, monkeypatch):
    """The pixels that a stand-in model was given."""
    images = []

    def detect(pixels):
        images.append(pixels)
        return FOUND

    stand_in = replace(RUNTIMES[0], load=lambda *_: detect)
    monkeypatch.setattr("harness.inference.loading.RUNTIMES", [stand_in])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "export/saved_model").mkdir(parents=True)
    for name in ("saved_model/saved_model.pb", "export.json", "mine.txt"):
        (tmp_path / "export" / name).touch()
    (tmp_path / "export/label_map.pbtxt").write_text(r'item { id: 1 name: "<b>\033[2J" }')
    return images


@pytest.fixture
def model(seen):
    return harness.load("export")


@pytest.mark.parametrize("name", ["saved_model/saved_model.pb", "export.json", "label_map.pbtxt"])
def test_any_file_of_an_export_stands_for_it(seen, name):
    assert harness.load(f"export/{name}").path.as_posix() == "export/saved_model"


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("gone", "path-not-found"),
        ("export/model_int8.tflite", "path-not-found"),
        (".", "export-unreadable"),
        ("export/mine.txt", "export-unreadable"),
        (None, "wrong-call"),
    ],
)
def test_what_is_no_model_is_refused(seen, path, code):
    with pytest.raises(harness.HarnessError) as caught:
        harness.load(path)
    assert codes(caught.value.findings) == [code]


def test_the_result_is_in_pixels_and_read_by_name(model):
    found = model(noise(20, 40))
    np.testing.assert_allclose(found.boxes, [[10, 2, 40, 10]])
    assert (len(found), found.classes.tolist(), found.names) == (1, [1], ["<b>\033[2J"])
    assert (found.masks, found.keypoints) == (None, None)
    assert repr(found).splitlines() == [
        "40 x 20 image: 1 detection",
        r"  <b>\x1b[2J  0.90  x 10 to 40, y 2 to 10",
    ]
    assert model(noise(20, 40), min_score=0.2).names[1] == "class 7"
    assert model(noise(20, 40), min_score=1).boxes.shape == (0, 4)
    assert model([]) == []


@pytest.mark.parametrize("size", [(1, 1), (40, 20), (2000, 900)])
def test_it_is_drawn_at_its_own_size_and_shown_at_a_screens(model, size):
    found = model(Image.new("RGB", size))
    assert (found.draw().size, found.draw().getbbox() is None) == (size, False)
    assert 320 <= Image.open(io.BytesIO(found._repr_png_())).width <= 800


def test_a_frame_that_is_written_over_is_drawn_as_it_was(model):
    found = model(frame := noise(20, 40), min_score=1)
    frame[:] = 0
    assert np.array_equal(found.draw(), noise(20, 40))


GREY = Image.new("L", (8, 6), 128)
MODES = "L LA P PA RGB RGBA RGBX CMYK YCbCr HSV I F"


@pytest.mark.parametrize(
    "image",
    [
        *(GREY.convert(mode) for mode in MODES.split()),
        GREY.convert("LA").convert("La"),
        GREY.convert("RGBA").convert("RGBa"),
        GREY.convert("RGB").convert("LAB"),
        *(Image.new(mode, (8, 6), 128 * 257) for mode in ("I;16", "I")),
        Image.new("F", (8, 6), 0.5),
    ],
    ids=lambda image: image.mode,
)
def test_every_mode_arrives_as_8_bit_rgb(model, seen, image):
    model(image)
    assert (seen[0].shape, seen[0].dtype) == ((6, 8, 3), np.uint8)
    np.testing.assert_allclose(seen[0], 128, atol=2)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_a_pil_image_is_turned_as_its_file_is(model, seen, tmp_path, format):
    stored = np.zeros((16, 32, 3), np.uint8)
    stored[:, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    (path := tmp_path / "image").write_bytes(encode(stored, format, exif=exif))
    with Image.open(path) as image:
        model([path, image, image])
    np.testing.assert_allclose(seen, [np.rot90(stored, -1)] * 3, atol=3)


CUT_SHORT = encode(noise(64, 64), "JPEG")[:900]


@pytest.mark.parametrize(
    ("image", "min_score", "told"),
    [
        ("gone.jpg", 0.3, "path-not-found.*gone.jpg"),
        ("export", 0.3, "this is a folder"),
        ("export/label_map.pbtxt", 0.3, "image-undecodable.*label_map.pbtxt"),
        (Image.open(io.BytesIO(CUT_SHORT)), 0.3, "image-undecodable"),
        (Image.new("RGB", (0, 0)), 0.3, "no pixels"),
        (noise(4, 4) / 255, 0.3, "not float64.*astype"),
        (noise(4, 4)[None], 0.3, r"list\(images\)"),
        (noise(4, 4).T, 0.3, "channels last"),
        ([noise(4, 4), noise(4, 4)[..., 0]], 0.3, r"image\[1\] must have the shape"),
        (None, 0.3, "not NoneType"),
        (CUT_SHORT, 0.3, "not bytes"),
        *((noise(4, 4), score, "min_score must be") for score in (30, "0.3", np.nan)),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_mistake_is_named_and_the_model_goes_on(model, image, min_score, told):
    with pytest.raises(harness.HarnessError, match=told):
        model(image, min_score=min_score)
    assert len(model(noise(4, 4))) == 1
