"""Classes that are spelt twice, and --classes."""

import shlex
import unicodedata

import pytest

import harness
from harness.findings.reporter import SILENT
from tests.tools.pack.support import coco_of, labelme_of, pack_files, put, voc_text

COMPOSED, APART = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


def named(*names):
    return labelme_of(*((name, "rectangle", [[n, 1], [n + 9, 9]]) for n, name in enumerate(names)))


def declared(*names):
    categories = [{"id": n, "name": name} for n, name in enumerate(names, 1)]
    return coco_of(*({"category_id": c["id"]} for c in categories), categories=categories)


def put_label_map(folder, *names):
    items = (f'item {{ id: {n} name: "{name}" }}' for n, name in enumerate(names, 1))
    put(folder / "out/label_map.pbtxt", "\n".join(items))


@pytest.mark.parametrize(
    ("files", "classes", "words"),
    [
        (named("rbc", "RBC", "RBC"), {"RBC": 3}, '"rbc" (1 box) is packed as "RBC"'),
        (named(APART, COMPOSED), {COMPOSED: 2}, "Unicode form"),
        (declared(COMPOSED, APART), {COMPOSED: 2}, "Unicode form"),
        (named("red car", "red\u00a0 car", "\u200bred car"), {"red car": 3}, "spacing"),
    ],
)
def test_what_can_only_be_one_name_is_joined(tmp_path, files, classes, words):
    packed = pack_files(tmp_path, files)
    assert packed.result["classes"] == classes
    assert {box[0] for box in packed.boxes} == set(classes)
    assert words in packed.said


@pytest.mark.parametrize(
    ("source", "names"),
    [(named, "aA"), (named, ("stop sign", "stop_sign")), (declared, ("RBC", "rbc"))],
)
def test_what_may_be_two_names_is_refused_until_a_label_map_lists_both(tmp_path, source, names):
    packed = pack_files(tmp_path, source(*names), "--on_bad_record", "skip")
    assert not packed.records
    assert "error class-names-alike" in packed.said
    put_label_map(tmp_path, *names)
    packed = pack_files(tmp_path, {})
    assert (packed.result["classes"], packed.said) == (dict.fromkeys(names, 1), "")


def test_a_csv_declares_no_classes_so_its_spellings_are_joined(tmp_path):
    rows = "".join(f"a.jpg,{name},1,1,9,9\n" for name in ("rbc", "RBC", "RBC"))
    files = {"a.jpg": None, "a.csv": f"filename,class,xmin,ymin,xmax,ymax\n{rows}"}
    assert pack_files(tmp_path, files).result["classes"] == {"RBC": 3}


def test_signs_and_numbers_keep_names_apart(tmp_path):
    names = "1", "-1", "1-1", "11", "A", "A-", ".", ","
    assert pack_files(tmp_path, named(*names)).result["classes"] == dict.fromkeys(names, 1)


def test_the_label_maps_spelling_wins_unless_case_may_matter(tmp_path):
    put_label_map(tmp_path, "RBC", "K")
    assert pack_files(tmp_path, named("rbc", "Rbc")).result["classes"] == {"RBC": 2, "K": 0}
    assert "label-unknown-text" in pack_files(tmp_path, named("k")).said


def test_splits_that_are_packed_apart_agree(tmp_path):
    files = {}
    for split, name in (("train", "RBC"), ("val", "rbc")):
        files |= {f"{split}/a.jpg": None, f"{split}/a.xml": voc_text("a", [(name, 1, 1, 9, 9)])}
    for split in ("val", "train"):
        assert pack_files(tmp_path, files, "--split", split).result["classes"] == {"RBC": 1}


def test_other_classes_lose_their_boxes_and_keep_their_images(tmp_path):
    files = named("cat", "dog", "elk", "dog") | {"b.jpg": None}
    files["b.json"] = named("dog")["a.json"] | {"imagePath": "b.jpg"}
    packed = pack_files(tmp_path, files, "--classes", "elk, Cat")
    assert (packed.stems, [box[0] for box in packed.boxes]) == ("ab", ["cat", "elk"])
    assert packed.records[0]["image/object/class/label"] == [2, 1]
    assert packed.result["classes"] == {"elk": 1, "cat": 1}
    assert packed.result["omitted"] == {"other-class box": 3}
    assert 'leaves out 3 boxes: "dog" (3)' in packed.said
    assert "no box left: 1 image" in packed.said


def test_classes_from_python_with_commas_and_a_label_map(tmp_path):
    assert "choose from" in pack_files(tmp_path, named("a, b", "a", "c"), "--classes", "d").said
    put_label_map(tmp_path, "c", "a, b")
    for n, classes in enumerate((["a, b", "c"], "c,a, b")):
        out = tmp_path / f"out/{n}.record"
        packed = harness.pack(tmp_path / "data", out=out, classes=classes, reporter=SILENT)
        assert packed.classes == {"c": 1, "a, b": 1}
    for classes in ([], " ,", 3, [3]):
        with pytest.raises(harness.HarnessError, match="classes"):
            harness.pack(tmp_path / "data", out=out, classes=classes)


def test_a_class_with_no_masks_is_one_error_whose_advice_works(tmp_path):
    triangle = ("red car", "polygon", [[8, 6], [28, 6], [28, 26]])
    files = labelme_of(triangle, *[("sign", "rectangle", [[40, 4], [50, 14]])] * 2)
    [finding] = pack_files(tmp_path, files, "--masks").result["findings"]
    advice = shlex.split(finding["details"][0].partition(" to pack")[0])[-2:]
    assert pack_files(tmp_path, {}, "--masks", *advice).boxes == [("red car", 8, 6, 28, 26)]
