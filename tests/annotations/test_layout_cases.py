"""Sets as people really lay them out."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.records.support import as_json, read_back
from tests.support import SHARED, needs_shared
from tests.tools.pack.support import Packed

pytestmark = needs_shared


@pytest.fixture
def pack(tmp_path):
    def pack(source, *words):
        out = tmp_path / "t.record"
        code, result = as_json("pack", SHARED / "cases" / source, "--out", out, *words)
        return Packed([] if code else read_back(out), result)

    return pack


def test_trimaps_are_not_the_photographs(pack):
    packed, images = pack("misread-mask-png-as-photo"), "cases/misread-mask-png-as-photo/images"
    originals = [[(SHARED / images / f"{stem}.jpg").read_bytes()] for stem in "ab"]
    assert [record["image/encoded"] for record in packed.records] == originals
    assert [box[1:] for box in packed.boxes] == [(8, 6, 28, 26), (34, 20, 58, 44)]


def test_another_cameras_namesake_is_not_the_image(pack):
    [finding] = pack("misread-namesake-in-another-folder/boxes.csv").result["findings"]
    assert (finding["code"], finding["line"]) == ("image-missing", 3)
    assert "cam1/0002.jpg is not used" in finding["details"][0]


def test_roboflows_copies_are_on_one_side(pack, tmp_path):
    train = pack("leak-augmented-copies", "--eval_fraction", 0.2).records
    sides = [
        [record["image/filename"][0][:2] for record in records]
        for records in (train, read_back(tmp_path / "t_eval.record"))
    ]
    assert sum(map(len, sides)) == 30
    assert all(side and all(side.count(name) == 3 for name in side) for side in sides)


def test_a_folder_of_masks_beside_boxes(pack):
    masks = [r["image/object/mask"] for r in pack("format-png-mask-folder", "--masks").records]
    assert [np.count_nonzero(Image.open(io.BytesIO(mask))) for [mask] in masks] == [308, 448]


def test_a_class_with_only_boxes_can_be_left_out(pack):
    assert "--classes car " in pack("refused-masks-with-some-boxes", "--masks").said
    packed = pack("refused-masks-with-some-boxes", "--masks", "--classes", "car")
    assert packed.boxes == [("car", 8, 6, 28, 26)]
    assert '"sign" (1)' in packed.said
