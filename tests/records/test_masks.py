"""Masks in records: each fault is named where masks are read, and costs nothing elsewhere."""

import numpy as np
import pytest
from PIL import Image

import harness
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from harness.records.example import CORNER_KEYS
from harness.records.masks import MASK_KEY, MaskKind
from tests.masks import SPOILED, masks_of, several, spoiled, with_masks
from tests.records.support import write
from tests.support import encode, example, one_box, run

SOUND = [with_masks(example(number)) for number in range(200, 204)]


def dataset_of(path, kind=MaskKind.PNG_MASKS):
    return Dataset([open_record_file(str(path))], None, 3, mask_kind=kind)


def with_ids(features):
    return features | {"image/object/class/label": [1] * len(features[CORNER_KEYS[0]])}


def found_in(path):
    return [(finding.record, finding.code) for finding in harness.scan(path).findings]


@pytest.mark.parametrize(("code", "size", "change"), SPOILED)
def test_scan_and_show_name_a_bad_mask_and_boxes_alone_lose_nothing(tmp_path, code, size, change):
    path = write(tmp_path / "a.record", map(with_ids, [*SOUND, spoiled(size, change)]))
    assert found_in(path) == [(4, code)]
    assert code in run("show", path, "--record", 4, "--out", tmp_path / "a.png").out
    assert (tmp_path / "a.png").exists()
    boxes_only = dataset_of(path, MaskKind.NONE)
    assert (boxes_only.faults, boxes_only.diagnose(4)) == ([], [])


@pytest.mark.parametrize(
    ("code", "change"),
    [
        (None, lambda masks: masks * 0.3),
        ("mask-missing", lambda masks: masks[1:]),
        ("mask-wrong-size", lambda masks: masks[:, 1:]),
        ("mask-transposed", lambda masks: masks.transpose(0, 2, 1)),
        ("mask-empty", np.zeros_like),
    ],
)
def test_numerical_masks(tmp_path, code, change):
    features = several(128, 96)
    record = with_masks(features, change(masks_of(features)), numerical=True)
    assert found_in(write(tmp_path / "a.record", [record])) == ([(0, code)] if code else [])


def test_an_empty_mask_costs_its_record_unless_its_box_is_very_thin(tmp_path):
    records = [one_box(0), one_box(1, xmax=[0.14])]
    path = write(tmp_path / "a.record", [with_masks(f, masks_of(f) * 0) for f in records])
    found = [(finding.code, finding.severity) for finding in harness.scan(path).findings]
    assert found == [("mask-empty", "error"), ("mask-too-thin", "warning")]


def test_a_record_of_the_other_kind_is_named(tmp_path):
    records = [*SOUND, with_masks(example(), numerical=True)]
    assert found_in(write(tmp_path / "a.record", records)) == [(4, "mask-type-mismatch")]


def test_an_image_without_objects_needs_no_masks(tmp_path):
    background = example(text=[], xmin=[], xmax=[], ymin=[], ymax=[])
    assert found_in(write(tmp_path / "a.record", [*SOUND, background])) == []


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "LA"])
def test_a_png_of_any_mode_gives_the_same_mask(tmp_path, mode):
    features = with_ids(several(128, 96))
    masks = masks_of(features)
    stored = [encode(Image.fromarray(mask * 255).convert(mode)) for mask in masks]
    dataset = dataset_of(write(tmp_path / "a.record", [with_masks(features, stored)]))
    np.testing.assert_array_equal(dataset.truth(0).masks, masks)


@pytest.mark.parametrize("kind", [MaskKind.PNG_MASKS, MaskKind.NUMERICAL_MASKS])
def test_masks_stay_with_their_boxes_when_an_empty_box_is_left_out(tmp_path, kind):
    features = with_ids(several(128, 96))
    record = with_masks(features, numerical=kind is MaskKind.NUMERICAL_MASKS)
    record[CORNER_KEYS[2]] = [record[CORNER_KEYS[0]][0], *record[CORNER_KEYS[2]][1:]]
    path = write(tmp_path / "a.record", [record])
    for dataset in (dataset_of(path, kind), dataset_of(path, kind)):  # built, and then cached
        np.testing.assert_array_equal(dataset.truth(0).masks, masks_of(features)[1:])
    assert found_in(path) == [(0, "box-empty")]


def test_the_index_is_no_larger_for_masks(tmp_path):
    def size(records):
        index = open_record_file(str(write(tmp_path / "a.record", records))).index
        return sum(value.nbytes for value in vars(index).values() if isinstance(value, np.ndarray))

    assert size(SOUND) == size([features | {MASK_KEY: []} for features in SOUND])


def test_repair_keeps_a_record_with_a_bad_mask_and_says_so(tmp_path):
    bad = spoiled((128, 96), lambda masks: np.roll(masks, 1, 0))
    path = write(tmp_path / "a.record", [*SOUND, bad])
    said = run("repair", path, "--out", tmp_path / "out").out
    assert "kept 5 records" in said and "for you to check: 1 mask-outside-box" in said
