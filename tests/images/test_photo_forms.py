"""Every command sees the same picture in a file, whatever its form."""

import numpy as np
import pytest
from PIL import Image

from harness.findings.finding import HarnessError
from harness.images.decoding import decode
from harness.images.photos import find_photos, pixels_of, read_photo
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from tests.records.photo_forms import FORMS, GREY, UPRIGHT, tagged
from tests.records.support import write
from tests.support import SHARED, encode, needs_shared, run, with_image
from tests.tools.pack.support import pack_files, voc_text


def dataset_of(path):
    return Dataset([open_record_file(str(path))], None, 1)


def packed(folder, name, data, box, size=(0, 0)):
    """Gives the picture and the box, as left, top, right and bottom, that training would get."""
    pack_files(
        folder, {name: data, f"{name[: name.rindex('.')]}.xml": voc_text(name, [("a", *box)], size)}
    )
    dataset = dataset_of(folder / "out/a.record")
    corners = dataset.instances(0).boxes[0] * np.tile(dataset.size(0), 2)
    return dataset.pixels(0), tuple(corners[[1, 0, 3, 2]].round().tolist())


@pytest.mark.parametrize("name", FORMS)
def test_predict_pack_and_repair_see_one_picture(tmp_path, name):
    pixels, box = packed(tmp_path, name, FORMS[name], (16, 8, 40, 24))
    [photo] = find_photos([tmp_path / "data"], list)
    seen = [pixels, read_photo(photo.path, list)]
    if "12-bit-" not in name:  # Pillow itself keeps only 8 bits of 16-bit colour.
        with Image.open(photo.path) as image:
            seen.append(pixels_of(image, name))
    record = write(tmp_path / "b.record", [with_image(FORMS[name], label=[1])])
    run("repair", record, "--out", tmp_path / "mended", "--drawn_as=turned")
    seen.append(dataset_of(tmp_path / "mended/b.record").pixels(0))
    for picture in seen:
        np.testing.assert_allclose(picture, UPRIGHT, atol=2)
    assert box == (16, 8, 40, 24)


@needs_shared
@pytest.mark.parametrize("name", ["12in16.png", "16bit.pgm", "exif3.avif", "exif6.avif"])
def test_the_shared_forms(tmp_path, name):
    path = SHARED / "cases/misread-photo-forms" / name
    pixels, box = packed(tmp_path, name, path.read_bytes(), (12, 14, 52, 54), (128, 96))
    with Image.open(path.with_name("ref.png")) as expected, Image.open(path) as image:
        for picture in (pixels, read_photo(path, list), pixels_of(image, name)):
            np.testing.assert_array_equal(picture, expected)
    assert box == (12, 14, 52, 54)


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
@pytest.mark.parametrize(
    ("size", "drawn", "upright"),
    [
        ((48, 64), (8, 24, 24, 48), (16, 8, 40, 24)),  # labelled as stored
        ((0, 0), (8, 24, 24, 60), (4, 8, 40, 24)),  # likewise, as only the box shows
        ((48, 64), (16, 8, 60, 24), (16, 8, 60, 24)),  # labelled upright, whatever the size says
    ],
)
def test_pack_finds_the_picture_that_was_labelled(tmp_path, format, size, drawn, upright):
    pixels, box = packed(tmp_path, "a.jpg", tagged(UPRIGHT, 6, format), drawn, size)
    np.testing.assert_allclose(pixels, UPRIGHT, atol=4)
    assert box == upright


def test_a_dark_image_that_was_widened_from_8_bits_stays_dark():
    np.testing.assert_array_equal(decode(encode(GREY // 8 * np.uint16(257))), UPRIGHT // 8)


def test_pack_refuses_boxes_of_a_turn_that_the_image_has_lost(tmp_path):
    files = {"a.png": encode(UPRIGHT), "a.xml": voc_text("a.png", [("a", 8, 24, 24, 60)], (48, 64))}
    result = pack_files(tmp_path, files)
    assert (result.records, "fit only the image turned sideways" in result.said) == ([], True)


def test_pack_counts_in_the_real_size_where_only_that_holds_the_boxes(tmp_path):
    assert packed(tmp_path, "a.png", encode(UPRIGHT), (16, 8, 40, 24), (32, 24))[1] == (
        16,
        8,
        40,
        24,
    )


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (encode(np.float32(GREY) - 128, "TIFF"), "from -78 to 92"),
        (FORMS["255.pgm"][:-99], "a PGM, PPM or PBM image that cannot be read"),
        (b"II*\0" + bytes(20), "a TIFF image that is damaged"),
    ],
    ids=range(3),
)
def test_what_has_no_one_picture_is_refused(tmp_path, data, words):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(HarnessError, match=words):
        read_photo(tmp_path / "a", list)
