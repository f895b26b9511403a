import base64
import gzip
import hashlib
import json
import zlib

import numpy as np
import pytest
from PIL import Image

import harness
from harness.images.decoding import decode
from tests.records.support import (
    LABEL,
    MISTAKES,
    TEXT,
    as_json,
    boxes_of,
    converted,
    numbered_from,
    picture,
    read_back,
    with_orientation,
    write,
)
from tests.support import (
    SHARED,
    codes,
    encode,
    example,
    needs_shared,
    one_box,
    record_bytes,
    run,
    undecodable,
    with_image,
)

BOX = [0.125, 0.25, 0.5, 0.75]
GREY_16 = Image.fromarray(np.asarray(picture().convert("L")).astype(np.uint16) * 257)


@pytest.fixture
def repair(project):
    def repair(examples, *words):
        path = write(project.folder / "a.record", examples)
        words = (
            "--out",
            project.folder / "out",
            "--label_map",
            project.folder / "labels.pbtxt",
            *words,
        )
        code, result = as_json("repair", path, *words)
        copy = project.folder / "out" / "a.record"
        return code, result, read_back(copy) if copy.exists() else None

    return repair


def in_pixels(**changes):
    box = {"xmin": [8.0], "ymin": [12.0], "xmax": [32.0], "ymax": [36.0]}
    return with_image(encode(picture()), **(box | changes))


@needs_shared
@pytest.mark.parametrize("with_map", [True, False])
def test_no_planted_error_is_left(tmp_path, with_map):
    label_map = SHARED / "faults/label_map.pbtxt" if with_map else None
    words = "--out", tmp_path, *["--label_map", label_map] * with_map
    _, result = as_json("repair", SHARED / "faults/records/*.record", *words)
    assert len(result["files"]) == 34
    for file in result["files"]:
        report = harness.scan(file["copy"], label_map)
        assert report.records == 40 - file["quarantined"] >= 39
        assert "error" not in [finding.severity for finding in report.findings]


@pytest.mark.parametrize(
    ("record", "code", "box"),
    [
        (in_pixels(), "box-not-normalized", BOX),
        (in_pixels(xmin=[8], ymin=[12], xmax=[32], ymax=[36]), "feature-wrong-type", BOX),
        (one_box(xmin=[0.5], xmax=[0.125]), "box-inverted", BOX),
        (one_box(xmax=[1.25]), "box-out-of-range", [0.125, 0.25, 1, 0.75]),
        (one_box(text=[" Square"]), "label-unknown-text", BOX),
        (one_box(label=[1]), "label-id-mismatch", BOX),
        (one_box(width=[0]), "image-size-mismatch", BOX),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_has_one_reading_is_mended_and_listed(project, repair, record, code, box):
    status, result, [_, mended] = repair([example(1), record | {"camera/gain": [1.5]}])
    change = result["findings"][0]
    assert (status, change["code"], change["record"], change["severity"]) == (0, code, 1, "note")
    assert (boxes_of(mended), mended[TEXT], mended["camera/gain"]) == ([box], [b"square"], [1.5])
    with open(result["files"][0]["changes"]) as lines:
        assert list(map(json.loads, lines)) == result["findings"]
    assert harness.scan(result["files"][0]["copy"], project.folder / "labels.pbtxt").findings == []


@pytest.mark.parametrize(
    "record",
    [
        undecodable(),
        b"\xff\xff",
        one_box(xmax=[64.0]),
        in_pixels(xmax=[300.0]),
        in_pixels() | {"image/width": [128], "image/height": [96]},
        one_box(xmax=[float("nan")]),
        one_box(xmax=[0.5, 0.6]),
        one_box(text=["sqare"]),
        one_box(text=[], label=[0]),
        with_image(encode(np.float32(picture().convert("F")) - 128, "TIFF")),
    ],
    ids=range(10),
)
def test_the_rest_is_quarantined_byte_for_byte(project, repair, record):
    status, result, _ = repair([example(1), record, example(2)])
    [file] = result["files"]
    assert (status, file["kept"], file["quarantined"]) == (0, 2, 1)
    out = project.folder / "out"
    assert (out / "quarantine/a.record.quarantine").read_bytes() == record_bytes([record])
    assert (out / "a.record").read_bytes() == record_bytes([example(1), example(2)])


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encode(picture(), "TIFF"), picture()),
        (encode(picture().convert("RGBA")), picture()),
        (encode(picture(), "WEBP", lossless=True), picture()),
        (base64.b64encode(encode(picture())), picture()),
        (encode(GREY_16), picture().convert("L").convert("RGB")),
    ],
    ids=["TIFF", "RGBA", "WebP", "base64", "16-bit"],
)
def test_transcoding_keeps_the_pixels_and_updates_what_describes_them(repair, data, expected):
    described = {"image/format": ["jpeg"], "image/key/sha256": ["stale"]}
    [mended] = repair([with_image(data) | described])[2]
    [image] = mended["image/encoded"]
    assert np.array_equal(decode(image), expected)
    assert mended["image/format"] == [b"png"]
    assert mended["image/key/sha256"] == [hashlib.sha256(image).hexdigest().encode()]


def test_an_image_is_turned_only_if_the_declared_size_says_so(repair):
    data = with_orientation(picture(), 6)
    sizes = [(48, 64), (64, 48)]
    turned, kept = repair([one_box(encoded=[data], width=[w], height=[h]) for w, h in sizes])[2]
    pixels = decode(turned["image/encoded"][0])
    assert (pixels.shape, pixels[2, 24].argmax(), kept["image/encoded"]) == ((64, 48, 3), 0, [data])


def test_an_empty_box_goes_with_all_that_belongs_to_it(repair):
    two = {"xmin": [0.5, 0.125], "xmax": [0.5, 0.5], "ymin": [0.25] * 2, "ymax": [0.75] * 2}
    extras = {"image/object/view": ["a", "b"], "image/object/keypoint/x": [1.0, 2.0, 3.0, 4.0]}
    [mended] = repair([one_box(**two, text=["circle", "square"]) | extras])[2]
    assert (boxes_of(mended), mended[TEXT]) == ([BOX], [b"square"])
    assert [mended[key] for key in extras] == [[b"b"], [3, 4]]


@pytest.mark.parametrize("words", MISTAKES)
def test_a_converters_mistake_is_undone_in_every_record(repair, words):
    mended = repair(converted(MISTAKES[words]))[2]
    found, expected = (
        [box for features in records for box in boxes_of(features)]
        for records in (mended, map(example, range(30)))
    )
    assert np.array(found) == pytest.approx(np.array(expected), abs=1e-5)


def test_a_mistake_with_two_readings_is_not_guessed_at(repair):
    corner_or_centre = {"xmin": [0.5], "ymin": [0.5], "xmax": [0.2], "ymax": [0.1]}
    status, result, copy = repair([one_box(n, **corner_or_centre) for n in range(5)])
    assert (status, copy, result["files"][0]["quarantined"]) == (1, None, 5)


def test_nor_are_the_records_kept_that_happen_to_hide_it(repair):
    sizes = [(0.2, 0.1)] * 5 + [(0.4, 0.4)]
    records = [one_box(xmin=[0.3], ymin=[0.3], xmax=[w], ymax=[h]) for w, h in sizes]
    assert repair(records)[1]["files"][0]["quarantined"] == 6


def test_ids_are_shifted_alike_in_all_shards(project):
    write(project.folder / "a.record", numbered_from(0))
    write(project.folder / "b.record", [one_box(text=[], label=[1])])
    words = "--out", project.folder / "out", "--label_map", project.folder / "labels.pbtxt"
    assert run("repair", project.folder / "[ab].record", *words).code == 0
    labels = [f[LABEL] for name in "ab" for f in read_back(project.folder / f"out/{name}.record")]
    assert labels == [*(features[LABEL] for features in numbered_from(1)), [2]]


@pytest.mark.parametrize("module", [gzip, zlib])
def test_a_compressed_file_stays_compressed(tmp_path, module):
    (tmp_path / "a.z").write_bytes(module.compress(record_bytes([example(), undecodable()])))
    run("repair", tmp_path / "a.z", "--out", tmp_path / "out")
    assert module.decompress((tmp_path / "out/a.z").read_bytes()) == record_bytes([example()])


def test_a_corrupt_record_gets_no_fresh_checksum(tmp_path):
    data = bytearray(record_bytes(map(example, range(3))))
    data[100] ^= 1
    (tmp_path / "a.record").write_bytes(data)
    _, result = as_json("repair", tmp_path / "a.record", "--out", tmp_path / "out")
    assert codes(harness.scan(result["files"][0]["quarantine"]).findings) == ["record-corrupt"]


def test_nothing_is_replaced_unasked_and_the_input_never(project, repair):
    assert repair([example(), undecodable()])[0] == 0
    status, result, copy = repair([example(1), example(2)])
    assert (status, result["findings"][0]["code"], len(copy)) == (1, "output-exists", 1)
    assert len(repair([example(1), example(2)], "--overwrite")[2]) == 2
    assert not list((project.folder / "out/quarantine").iterdir())

    path = project.write_train({3: undecodable()})
    before = path.read_bytes()
    (project.folder / "link").symlink_to(project.folder)
    assert run("repair", path, "--out", project.folder / "link", "--overwrite").code == 1
    assert path.read_bytes() == before


def test_two_files_of_one_name_are_refused(project):
    (project.folder / "b").mkdir()
    paths = project.folder / "eval.record", write(project.folder / "b/eval.record", [example()])
    assert run("repair", *paths, "--out", project.folder / "out").code == 2
