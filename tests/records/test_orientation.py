"""A record with an EXIF turn is upright, with its labels on their objects, or it is refused."""

import numpy as np
import pytest

import harness
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from harness.records.masks import MaskKind
from harness.tools.scan.previews import preview
from tests.records.photo_forms import STORING, UPRIGHT
from tests.records.support import as_json, follow, write
from tests.records.turned import BOX, MASK, POINT, turned_record
from tests.support import codes, encode


def dataset_of(path, kind=MaskKind.PNG_MASKS):
    return Dataset([open_record_file(str(path))], None, 1, mask_kind=kind, num_keypoints=1)


def assert_upright(dataset):
    truth = dataset.truth(0)
    assert (dataset.usable.tolist(), dataset.size(0)) == ([True], (48, 64))
    np.testing.assert_array_equal(dataset.pixels(0), UPRIGHT)
    np.testing.assert_allclose(truth.boxes, [BOX], atol=1e-6)
    np.testing.assert_allclose(truth.keypoints, [[POINT]], atol=1e-6)
    np.testing.assert_array_equal(truth.masks, [MASK])


@pytest.mark.parametrize("drawn_as", ["stored", "turned"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_the_declared_size_says_which_picture_was_labelled(tmp_path, orientation, drawn_as):
    path = write(tmp_path / "a.record", [turned_record(orientation, drawn_as)])
    assert_upright(dataset_of(path))
    assert codes(harness.scan(path).findings) == ["image-exif-rotation"]
    plain = turned_record(6, "turned") | {"image/encoded": [encode(UPRIGHT)]}
    files = [open_record_file(str(each)) for each in (path, write(tmp_path / "b", [plain]))]
    drawn, expected = (np.int32(preview(file.frame(0), None).picture) for file in files)
    assert np.abs(drawn - expected).mean() < 4


@pytest.mark.parametrize("drawn_as", ["stored", "turned"])
@pytest.mark.parametrize("orientation", STORING)
def test_without_evidence_it_is_refused_until_the_user_says(tmp_path, orientation, drawn_as):
    kind = MaskKind(1 + orientation % 2)
    record = turned_record(orientation, drawn_as, numerical=kind is MaskKind.NUMERICAL_MASKS)
    path = write(
        tmp_path / "a.record", [record | {"image/width": []} if orientation > 4 else record]
    )
    assert not dataset_of(path, kind).usable[0]
    assert "image-exif-ambiguous" in codes(harness.scan(path).findings)
    findings = as_json("repair", path, "--out", tmp_path / "out")[1]["findings"]
    assert follow(findings, f"--drawn_as {drawn_as}").code == 0
    assert_upright(dataset_of(tmp_path / "out/a.record", kind))
    assert harness.scan(tmp_path / "out/a.record").findings == []


def test_boxes_drawn_upright_and_divided_by_the_stored_size_are_refused_and_mended(tmp_path):
    corners = {"ymin": 8 / 64, "xmin": 16 / 48, "ymax": 24 / 64, "xmax": 60 / 48}
    record = {k: v for k, v in turned_record(6, "stored").items() if "object/bbox" not in k}
    record |= {f"image/object/bbox/{name}": [value] for name, value in corners.items()}
    path = write(tmp_path / "a.record", [record])
    assert "image-exif-ambiguous" in codes(harness.scan(path).findings)
    findings = as_json("repair", path, "--out", tmp_path / "out", "--drawn_as=turned")[1][
        "findings"
    ]
    assert follow(findings, "--drawn_size real").code == 0
    dataset = Dataset([open_record_file(str(tmp_path / "out/a.record"))], None, 1)
    np.testing.assert_allclose(dataset.instances(0).boxes, [[*BOX[:3], 60 / 64]], atol=1e-6)
    np.testing.assert_array_equal(dataset.pixels(0), UPRIGHT)


@pytest.mark.parametrize("showing", [2, 3])
def test_that_mistake_in_several_records_casts_doubt_on_their_like(tmp_path, showing):
    wrong = turned_record(6, "stored") | {"image/object/bbox/xmax": [60 / 48]}
    wrong |= {"image/object/bbox/ymax": [0.7]}
    records = [*[wrong] * showing, turned_record(8, "stored"), turned_record(6, "turned")]
    path = write(tmp_path / "a.record", records)
    assert dataset_of(path).usable.tolist() == [*[False] * showing, showing < 3, True]
    [file] = as_json("repair", path, "--out", tmp_path / "out")[1]["files"]
    assert file["kept"] == 1 + (showing < 3)
