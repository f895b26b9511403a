import json
import shlex

import numpy as np
import pytest
from PIL import Image

import harness
from harness.annotations.writing.folder import writing_set
from harness.annotations.writing.items import LabelledImage, LabelledObject
from harness.config.label_map import LabelMap, read_label_map
from tests.records.support import LABEL, TEXT, as_json, picture, read_back, with_orientation, write
from tests.support import codes, encode, example, one_box, run, undecodable
from tests.tools.unpack.support import FORMATS, MASK, files_in, random_records

COCO_FILE = "set/annotations/instances_default.json"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unpack(tmp_path, records, *words, to="coco"):
    return as_json("unpack", write(tmp_path / "a.record", records), "--to", to, "--out=set", *words)


def said(result):
    return {(finding["code"], finding.get("record")) for finding in result["findings"]}


def test_bad_records_are_named_and_the_rest_are_written(tmp_path):
    records = [one_box(0), undecodable(1), b"junk", one_box(3, xmin=[90.0]), one_box(4)]
    code, result = unpack(tmp_path, records)
    assert (code, result["images"], result["boxes"], result["left_out"]) == (1, 2, 2, 3)
    assert {f["record"] for f in result["findings"] if f["severity"] == "error"} == {1, 2, 3}
    kept = {f"image_{n}.jpg": records[n]["image/encoded"][0] for n in (0, 4)}
    assert files_in(tmp_path / "set/images") == kept


def test_with_no_sound_record_or_a_missing_file_nothing_is_written(tmp_path):
    assert unpack(tmp_path, [undecodable()])[0] == 1
    code, result = unpack(tmp_path, [one_box()], "--label_map=gone.pbtxt")
    assert (code, result["out"]) == (1, None)
    assert run("unpack", "a.record", "gone.record", "--to=voc", "--out=set").code == 1
    assert run("unpack", "a.record", "--to=kitti", "--out=set").code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["a.record"]


def test_a_bad_mask_costs_only_the_masks(tmp_path):
    code, result = unpack(tmp_path, [one_box() | {MASK: [b"junk"], "image/extra": [1]}])
    assert (code, result["boxes"], result["masks"], result["left_out"]) == (1, 1, 0, 0)
    assert ("mask-undecodable", 0) in said(result) and "image/extra (1)" in str(result)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ([(["b"], [4]), (["a"], [2])], {2: "a", 4: "b"}),
        ([(["b"], []), (["a"], [])], {1: "a", 2: "b"}),
        ([(["b"], [0]), (["a"], [1])], {1: "b", 2: "a"}),
        ([(["b"], [1]), (["b"], [1]), (["a"], [1])], {1: "b", 2: "a"}),
        ([([], [3]), ([""], [1]), (["a"], [1])], {1: "a", 3: "class 3"}),
    ],
)
def test_classes_come_from_the_records(tmp_path, stored, expected):
    records = [one_box(n, text=text, label=label) for n, (text, label) in enumerate(stored)]
    code, result = unpack(tmp_path, records)
    assert (code, result["boxes"]) == (0, len(stored))
    assert read_label_map("set/class_ids.pbtxt")[0].names == expected


def test_a_label_map_names_ids_and_keeps_its_unused_classes(tmp_path):
    (tmp_path / "map.pbtxt").write_text('item { id: 2 name: "z" } item { id: 5 name: "a" }')
    records = [one_box(n, text=[], label=[label]) for n, label in enumerate((5, 3))]
    code, result = unpack(tmp_path, records, "--label_map=map.pbtxt", to="voc")
    assert code == 1 and ("label-out-of-range", 1) in said(result)
    assert run("pack", "set", "--out=again/a.record").code == 0
    [features] = read_back("again/a.record")
    assert (features[TEXT], features[LABEL]) == ([b"a"], [5])
    assert read_label_map("again/label_map.pbtxt")[0].names == {2: "z", 5: "a"}


def test_labels_are_upright_and_a_turned_image_keeps_its_bytes(tmp_path):
    data, mask = with_orientation(picture(64, 48), 6), np.zeros((48, 64), bool)
    mask[12:36, 8:32] = True
    record = one_box(encoded=[data], width=[64], height=[48]) | {MASK: [encode(mask)]}
    assert unpack(tmp_path, [record])[0] == 0
    coco = json.loads((tmp_path / COCO_FILE).read_text())
    [image], [found] = coco["images"], coco["annotations"]
    assert (image["width"], image["height"], found["bbox"]) == (48, 64, [12, 8, 24, 24])
    assert found["segmentation"]["size"] == [64, 48]
    assert files_in(tmp_path / "set/images") == {"image_0.jpg": data}


def test_an_earlier_set_is_replaced_only_when_asked_and_then_whole(tmp_path):
    unpack(tmp_path, [example(n) for n in range(3)], to="voc")
    (tmp_path / "set/JPEGImages/notes.md").write_text("mine")
    before = files_in(tmp_path / "set")
    code, result = unpack(tmp_path, [one_box(7)])
    assert (code, said(result), files_in(tmp_path / "set")) == (
        1,
        {("output-exists", None)},
        before,
    )
    code, result = unpack(tmp_path, [one_box(7)], "--overwrite", to="csv")
    assert code == 0 and ("output-mixed", None) in said(result)
    expected = {"annotations.csv", "class_ids.pbtxt", "images/image_7.jpg", "JPEGImages/notes.md"}
    assert files_in(tmp_path / "set").keys() == {*expected, ".written", ".origins"}


def test_no_input_and_nothing_outside_the_folder_is_replaced(tmp_path):
    unpack(tmp_path, [one_box()])
    before = files_in(tmp_path)
    assert unpack(tmp_path, [one_box()], "--overwrite", "--label_map=set/class_ids.pbtxt")[0] == 1
    assert files_in(tmp_path) == before
    (tmp_path / "mine.txt").write_text("mine")
    (tmp_path / "set/.written").write_text(f"../mine.txt\n{tmp_path}/mine.txt")
    assert unpack(tmp_path, [one_box()], "--overwrite")[0] == 0
    assert (tmp_path / "mine.txt").read_text() == "mine"


def test_the_suggested_command_packs_all_of_it(tmp_path):
    random_records(tmp_path / "a.record", 1, masks=True, keypoints=True)
    last = run("unpack", "a.record", "--to=cvat", "--out=-it's").out.splitlines()[-1]
    assert run(*shlex.split(last.partition("harness ")[2])).code == 0
    assert {MASK, "image/object/keypoint/x"} < read_back("repacked/train.record")[0].keys()


def writing(tmp_path, format, **options):
    label_map = LabelMap({"cat": 1}, {1: "cat"})
    return writing_set(tmp_path / "set", format, label_map, inputs=[], overwrite=False, **options)


def test_an_error_while_writing_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), writing(tmp_path, "coco") as writer:
        writer.add(LabelledImage("a.png", encode(picture()), (48, 64), []))
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", FORMATS)
def test_predictions_are_packed_and_said_to_be_a_models(tmp_path, format):
    found = LabelledObject(1, (0.25, 0.25, 0.5, 0.75), score=0.75)
    with writing(tmp_path, format, are_predictions=True) as writer:
        path = writer.add(LabelledImage("a.png", encode(picture()), (48, 64), [found]))
        writer.add(LabelledImage("b.png", encode(picture(), "JPEG"), (48, 64), []))
    assert Image.open(path).size == (64, 48)
    packed = harness.pack("set", out="a.record", reporter=harness.Reporter())
    assert (packed.records, packed.boxes) == (2, 1)
    assert ("a model made it" in str(packed.findings)) == (format != "yolo")
    assert codes(writer.findings) == ["format-lacks"] * (format == "yolo")
