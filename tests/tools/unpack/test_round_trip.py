"""Random sets go through unpack and pack in every format, and come back."""

import numpy as np
import pytest

import harness
from harness.annotations.formats.yolo_writer import outline_of
from harness.annotations.outlines import Polygon, draw
from tests.records.support import LABEL, TEXT, write
from tests.support import codes, one_box
from tests.tools.unpack.support import (
    FILE_NAMES,
    FLAGS,
    FORMATS,
    NAMES,
    POINT,
    by_image,
    masks_of,
    pixel_boxes,
    random_records,
)

WITH_MASKS = set(FORMATS) - {"csv"}
WITH_KEYPOINTS = set(FORMATS) - {"csv", "voc"}


def there_and_back(records, format, **flags):
    out = records.with_suffix("")
    result = harness.unpack(records, to=format, out=out / "set", reporter=harness.Reporter())
    packed = harness.pack(out / "set", out=out / "a.record", reporter=harness.Reporter(), **flags)
    before, after = by_image(records), by_image(out / "a.record")
    assert after.keys() == before.keys()
    for image, features in before.items():
        assert [after[image][key] for key in (TEXT, LABEL)] == [features[TEXT], features[LABEL]]
        np.testing.assert_allclose(pixel_boxes(after[image]), pixel_boxes(features), atol=0.002)
    return [(before[image], after[image]) for image in before], result, packed


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", ["boxes", "masks", "keypoints", "both"])
def test_random_sets_come_back(tmp_path, format, kind):
    masks, keypoints = kind in ("masks", "both"), kind in ("keypoints", "both")
    kept = {
        "masks": masks and format in WITH_MASKS and not (format == "yolo" and keypoints),
        "keypoints": keypoints and format in WITH_KEYPOINTS,
    }
    for seed in range(2):
        path = tmp_path / f"{seed}.record"
        random_records(path, [seed, *(format + kind).encode()], masks=masks, keypoints=keypoints)
        pairs, result, _ = there_and_back(path, format, **kept)
        said = " ".join(f.message for f in result.findings if f.code == "format-lacks")
        assert ("mask" in said) == (masks and not kept["masks"])
        assert ("keypoint" in said) == (keypoints and not kept["keypoints"])
        for before, after in pairs:
            if format != "yolo":
                assert [after[key] for key in FLAGS] == [before[key] for key in FLAGS]
            elif any(flag for key in FLAGS for flag in before[key]):
                assert "flag" in said
            if kept["masks"]:
                np.testing.assert_array_equal(masks_of(after), masks_of(before))
            for key in ("y", "x", "visibility") if kept["keypoints"] else ():
                np.testing.assert_allclose(after[POINT + key], before[POINT + key], atol=1e-4)


@pytest.mark.parametrize("format", FORMATS)
def test_every_awkward_name_comes_back(tmp_path, format):
    records = [
        one_box(n, text=[name], label=[40 - n], filename=[FILE_NAMES[n % len(FILE_NAMES)]])
        for n, name in enumerate(NAMES)
    ]
    _, result, packed = there_and_back(write(tmp_path / "a.record", records), format)
    assert "name-changed" in codes(result.findings)
    assert all("__ignore__" in f.message for f in packed.findings if f.severity != "note")
    assert {path.name for path in tmp_path.iterdir()} == {"a.record", "a"}


def test_an_outline_covers_exactly_its_mask():
    random = np.random.default_rng(0)
    for density in np.linspace(0.05, 1, 60):
        mask = random.random(size := tuple(random.integers(1, 30, 2).tolist())) < density
        mask[0, 0] = True
        drawn = draw([Polygon(outline_of(mask).ravel().tolist())], size, size, size)
        np.testing.assert_array_equal(drawn, mask)
    assert len(outline_of(np.ones((5, 9), bool))) == 4
