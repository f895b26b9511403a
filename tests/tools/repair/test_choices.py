"""What records cannot show is asked, with commands that work, and its evidence is kept."""

import shutil
from collections import Counter

import numpy as np
import pytest

import harness
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from harness.records.example import LABEL_KEY
from harness.records.keypoints import X_KEY, Y_KEY
from harness.records.masks import MaskKind
from tests.keypoints import with_keypoints
from tests.masks import SPOILED, masks_of, several, spoiled, with_masks
from tests.records.photo_forms import UPRIGHT
from tests.records.support import as_json, boxes_of, follow, numbered_from, read_back, write
from tests.support import SHARED, codes, encode, needs_shared, one_box, run
from tests.tools.pack.support import labelme_of, pack_files


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "my data").mkdir()
    monkeypatch.chdir(tmp_path / "my data")


def case(name):
    for file in (SHARED / "cases" / name).iterdir():
        shutil.copyfile(file, file.name)


def masks_in(path):
    return Dataset([open_record_file(str(path))], None, 3, mask_kind=MaskKind.PNG_MASKS).masks(0)


@pytest.mark.parametrize("declared", [(96, 72), (48, 36), (48, 64)])
@pytest.mark.parametrize("in_pixels", [False, True])
@pytest.mark.parametrize("drawn_size", ["declared", "real"])
def test_a_wrong_size_stays_until_the_user_chooses(tmp_path, declared, in_pixels, drawn_size):
    right = np.array([0.125, 0.25, 0.875, 0.75])
    stored = right * np.tile(declared if drawn_size == "declared" else (64, 48), 2)
    stored /= 1 if in_pixels else np.tile(declared, 2)
    corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), stored[:, None].tolist(), strict=True))
    record = one_box(
        encoded=[encode(UPRIGHT)], width=[declared[0]], height=[declared[1]], **corners
    )
    record = record if in_pixels else with_keypoints(record, stored[1::-1])
    path = write(tmp_path / "my data/a b.record", [record])
    if in_pixels:
        assert run("repair", path, "--out", "out").code == 1
        assert run("repair", path, "--out=out", "--overwrite", "--drawn_size", drawn_size).code == 0
    else:
        code, result = as_json("repair", path, "--out", "out")
        assert (code, read_back("out/a b.record")) == (1, read_back(path))
        assert follow(result["findings"], f"--drawn_size {drawn_size}").code == 0
    [mended] = read_back("out/a b.record")
    np.testing.assert_allclose(boxes_of(mended), [right], atol=1e-6)
    assert in_pixels or mended[X_KEY] + mended[Y_KEY] == pytest.approx(right[:2])
    assert harness.scan("out/a b.record").findings == []


@needs_shared
def test_the_shared_records_with_a_wrong_size():
    case("misread-repair-hides-wrong-boxes")
    findings = as_json("repair", "train.record", "--out", "fixed")[1]["findings"]
    assert codes(harness.scan("fixed/train.record").findings) == ["image-size-mismatch"]
    assert follow(findings, "--drawn_size real").code == 0
    box = boxes_of(read_back("fixed/train.record")[0])[0] * np.array([64, 48, 64, 48])
    assert box == pytest.approx([17, 10, 34, 25])


@pytest.mark.parametrize("command", [["scan"], ["repair", "--out=shifted"]])
def test_ids_from_zero_are_shifted_by_the_command_that_is_offered(tmp_path, command):
    write(tmp_path / "my data/a b.record", numbered_from(0))
    write(tmp_path / "my data/c.record", [one_box(text=[], label=[1])])
    code, result = as_json(*command, "*.record")
    assert (code, (tmp_path / "my data/shifted").exists()) == (1, False)
    assert follow(result["findings"], "--shift_class_ids 1").code == 0
    ids = [f[LABEL_KEY] for name in ("a b", "c") for f in read_back(f"shifted/{name}.record")]
    assert ids == [*(features[LABEL_KEY] for features in numbered_from(1)), [2]]


def test_one_record_of_class_zero_is_named_but_not_guessed_at(project):
    path = write(project.folder / "a.record", [one_box(n, text=[], label=[n]) for n in range(3)])
    words = path, "--label_map", project.folder / "labels.pbtxt"
    assert "--shift_class_ids 1" in run("scan", *words).out
    findings = as_json("repair", *words, "--out=out")[1]["findings"]
    assert follow(findings, "--shift_class_ids 0").code == 0
    assert [features[LABEL_KEY] for features in read_back("out/a.record")] == [[1], [2]]


@needs_shared
def test_the_shared_records_with_ids_from_zero():
    case("unpatched-class-ids-from-zero")
    findings = as_json("scan", "train.record", "--label_map=label_map.pbtxt")[1]["findings"]
    assert follow(findings, "--shift_class_ids 1").code == 0
    ids = Counter(n for features in read_back("shifted/train.record") for n in features[LABEL_KEY])
    assert ids == {1: 6, 2: 97, 3: 97}


@pytest.mark.parametrize("change", [row[2] for row in SPOILED if row[0] == "mask-wrong-channel"])
def test_a_mask_in_another_channel_is_moved(tmp_path, change):
    expected = masks_of(several(128, 96))
    path = write(
        tmp_path / "a.record", [spoiled((128, 96), change) | {LABEL_KEY: [1] * len(expected)}]
    )
    assert f"has its {expected[0].sum():,} pixels in" in run("scan", path).out
    assert run("repair", path, "--out=out").code == 0
    np.testing.assert_array_equal(list(masks_in("out/a.record")), expected)


@needs_shared
def test_the_shared_masks_in_alpha():
    case("message-mask-in-alpha")
    assert "308 pixels in the alpha channel" in run("scan", "train.record").out
    assert run("repair", "train.record", "--out=out").code == 0
    assert [mask.sum() for mask in masks_in("out/train.record")] == [308]
    assert harness.scan("out/train.record").findings == []


@pytest.mark.parametrize("last", ["square", "circle"])
def test_scan_warns_only_if_every_mask_is_its_box(tmp_path, last):
    records = [with_masks(one_box(n, text=[text])) for n, text in enumerate(["square", last])]
    found = codes(harness.scan(write(tmp_path / "a.record", records)).findings)
    assert found == ["masks-fill-boxes"] * (last == "square")


@pytest.mark.parametrize("corners", [3, 4])
def test_so_does_pack(tmp_path, corners):
    points = [[8, 6], [28, 6], [28, 26], [8, 26]][:corners]
    result = pack_files(tmp_path, labelme_of(("cat", "polygon", points)), "--masks")
    assert (len(result.records), "masks-fill-boxes" in result.said) == (1, corners == 4)


@needs_shared
def test_the_shared_masks_that_are_boxes():
    [finding] = harness.scan(SHARED / "cases/unwarned-masks-fill-their-boxes/train.record").findings
    assert (finding.code, finding.severity) == ("masks-fill-boxes", "warning")
