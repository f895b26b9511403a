import gzip
import math
import os
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harness.config.label_map import LabelMap
from harness.findings.finding import HarnessError
from harness.records import cache
from harness.records.dataset import Dataset
from tests.support import encode, example, one_box, record_bytes, undecodable, with_image

LABELS = LabelMap({"circle": 1, "square": 2, "triangle": 3}, {})
GRADIENT = Image.linear_gradient("L")


def open_dataset(folder, *contents, **options):
    paths = [folder / f"{number}.record" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return Dataset([cache.open_record_file(str(path)) for path in paths], LABELS, 3, **options)


@pytest.mark.parametrize(
    ("record", "code", "is_usable"),
    [
        (b"\xff\xff not an example", "record-not-example", False),
        (one_box(encoded=[]), "image-missing", False),
        (with_image(b"<html></html>"), "image-undecodable", False),
        (with_image(encode(GRADIENT, "TIFF")), "image-undecodable", False),
        (with_image(encode(GRADIENT, "JPEG")[:-50]), "image-undecodable", False),
        (with_image(encode(GRADIENT, "PNG")[:-50]), "image-undecodable", False),
        (with_image(encode(GRADIENT, "BMP")), "image-converted", True),
        (one_box(width=[7]), "image-size-mismatch", True),
        (example(1), "image-duplicate", True),
        (one_box(xmax=[64.0]), "box-not-normalized", False),
        (one_box(xmax=[0.1]), "box-inverted", False),
        (one_box(xmax=[math.nan]), "box-not-finite", False),
        (one_box(xmax=[0.5, 0.6]), "box-lists-ragged", False),
        (one_box(xmax=[1]), "feature-wrong-type", False),
        (one_box(xmax=[0.125]), "box-empty", True),
        (one_box(xmax=[1.01]), "box-out-of-range", True),
        (one_box(text=["Square"]), "label-unknown-text", False),
        (one_box(text=[]), "label-missing", False),
        (one_box(text=[], label=[0]), "label-out-of-range", False),
        (one_box(text=[], label=[4]), "label-out-of-range", False),
        (one_box(label=[1]), "label-id-mismatch", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_is_placed(tmp_path, record, code, is_usable):
    before = record_bytes([example(1), example(2)])
    dataset = open_dataset(tmp_path, before + record_bytes([record, example(3)]))
    [finding] = [dataset.finding(*entry) for entry in dataset.faults]
    assert (finding.code, finding.record, finding.offset) == (code, 2, len(before))
    assert dataset.usable.tolist() == [True, True, is_usable, True]


def test_the_pixels_are_checked_on_request(tmp_path):
    blank = with_image(encode(Image.new("RGB", (8, 8), "white")))
    dataset = open_dataset(tmp_path, record_bytes([example(1), undecodable(2), blank]))
    assert dataset.faults == []
    diagnosed = [[fault.code for fault in dataset.diagnose(n)] for n in range(3)]
    assert diagnosed == [[], ["image-undecodable"], ["image-blank"]]


FRAMES = [record_bytes([example(number)]) for number in range(3)]


@given(st.integers(0, len(FRAMES[1]) - 1), st.integers(1, 255))
def test_any_flipped_byte_costs_only_its_own_record(tmp_path, place, bits):
    damaged = bytearray(FRAMES[1])
    damaged[place] ^= bits
    dataset = open_dataset(tmp_path, FRAMES[0] + damaged + FRAMES[2])
    assert dataset.usable.tolist() == [True, False, True]


@given(st.integers(1, len(FRAMES[1]) - 1))
def test_a_file_cut_anywhere_keeps_what_came_before(tmp_path, length):
    dataset = open_dataset(tmp_path, FRAMES[0] + FRAMES[1][:length])
    assert [(n, fault.code) for n, fault in dataset.faults] == [(1, "record-truncated")]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_file_reads_as_the_plain_one(tmp_path, compress):
    plain = open_dataset(tmp_path, b"".join(FRAMES))
    assert open_dataset(tmp_path, compress(b"".join(FRAMES))).fingerprint == plain.fingerprint


@pytest.mark.parametrize(
    ("content", "code"), [(b"", "file-empty"), (b"a,b\n" * 9, "file-not-tfrecord")]
)
def test_a_file_without_records_is_refused(tmp_path, content, code):
    with pytest.raises(HarnessError) as raised:
        open_dataset(tmp_path, content)
    assert raised.value.findings[0].code == code


def test_ids_run_on_through_the_shards(tmp_path):
    shards = [record_bytes(map(example, numbers)) for numbers in (range(3), range(3, 7))]
    dataset = open_dataset(tmp_path, *shards, keep_every=2)
    places = [dataset.describe(n).rpartition("/")[2] for n in range(len(dataset))]
    assert places[1:3] == ['0.record, record 2, "image_2.jpg"', '1.record, record 1, "image_4.jpg"']
    lefts = np.float32(example(4)["image/object/bbox/xmin"])
    assert dataset.instances(2).boxes[:, 1].tolist() == lefts.tolist()


def test_the_index_is_reused_until_the_file_changes(tmp_path, monkeypatch):
    path = tmp_path / "a.record"
    path.write_bytes(FRAMES[0] + FRAMES[1])
    cache.open_record_file(str(path))
    with monkeypatch.context() as patch:
        patch.delattr(cache, "build_index")
        assert cache.open_record_file(str(path)).index.filename(0) == "image_0.jpg"

    dates = path.stat()
    path.write_bytes(FRAMES[1] + FRAMES[0])  # the same size, and the same dates
    os.utime(path, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert cache.open_record_file(str(path)).index.filename(0) == "image_1.jpg"
