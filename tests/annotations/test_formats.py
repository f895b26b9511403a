import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.annotations.files import Numbers
from tests.records.support import BOX, CORNERS, TEXT, read_back
from tests.support import SHARED, needs_shared
from tests.tools.pack import support
from tests.tools.pack.support import (
    EXPECTED,
    OBJECTS,
    coco_data,
    csv_text,
    pack,
    put,
    put_images,
    voc_text,
    yolo_text,
)

CSV, VOC, COCO = csv_text(), voc_text("a.jpg", OBJECTS["a"]), json.dumps(coco_data(), indent=1)
YOLO = yolo_text("a")
LAYOUTS = ["write_voc", "write_coco", "write_csv", "write_yolo", "write_darknet"]


@pytest.fixture
def pack_file(tmp_path):
    put_images(tmp_path)
    put(tmp_path / "classes.txt", "\n".join(support.CLASSES))
    out = tmp_path / "out/a.record"
    return lambda name, content: pack(put(tmp_path / name, content), out, "--overwrite")


@needs_shared
@pytest.mark.parametrize("source", [["voc", "--split", "test"], ["voc/all_boxes.csv"]])
def test_bccd_gives_its_published_records(tmp_path, source):
    label_map = SHARED / "bccd/label_map.pbtxt"
    pack(SHARED / "bccd" / source[0], tmp_path / "a.record", "--label_map", label_map, *source[1:])
    keys = "image/encoded", "image/filename", TEXT, "image/object/class/label"
    ours, theirs = (
        [
            [features[key] for key in (*keys, *(BOX + c for c in CORNERS))]
            for features in read_back(p)
        ]
        for p in (tmp_path / "a.record", SHARED / "bccd/test.record")
    )
    assert ours == theirs if "--split" in source else all(record in ours for record in theirs)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_format_is_found_and_split_as_it_says(tmp_path, layout):
    getattr(support, layout)(root := tmp_path / "data")
    for split, stems in reversed(support.SPLITS.items()):
        packed, findings = pack(root, tmp_path / f"{split}.record", "--split", split)
        assert packed == {stem: EXPECTED[stem] for stem in stems}, findings
        assert {finding["severity"] for finding in findings} <= {"note"}
    packed, [finding] = pack(root, tmp_path / "test.record", "--split", "test")
    assert (packed, finding["code"]) == (None, "split-not-found")
    assert "train" in finding["details"][0]


def test_yolo_labels_keep_to_their_own_split_when_names_repeat(tmp_path):
    for split, stem in (("train", "a"), ("val", "b")):
        put(tmp_path / f"images/{split}/1.jpg", support.photograph(stem))
        put(tmp_path / f"labels/{split}/1.txt", yolo_text(stem))
    put(tmp_path / "data.yaml", "names: {0: cat, 1: chien âgé}")
    for number, words in enumerate([[], ["--images", tmp_path / "images/train"]]):
        out = tmp_path / f"{number}.record"
        assert pack(tmp_path / "labels/train", out, *words)[0] == {"1": EXPECTED["a"]}
        assert read_back(out)[0]["image/encoded"] == [support.photograph("a")]


SAVED = {
    "semicolons": ("a.csv", CSV.replace(",", ";").replace("20.5", "20,5")),
    "quoted decimal commas": ("a.csv", CSV.replace("20.5", '"20,5"')),
    "tabs in UTF-16": ("a.txt", CSV.replace(",", "\t").encode("utf-16")),
    "BOM and CRLF": ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
    "Windows-1252": ("a.csv", CSV.encode("cp1252")),
    "letter case": ("a.csv", CSV.replace("xmin", "X Min").replace("a.jpg", "A.JPG", 1)),
    "empty rows": ("a.csv", CSV.replace("\n", "\n\n,,,,,,,\n")),
    "a title": ("a.csv", "sep=,\nMy boxes\n\n" + CSV.replace(",", " , ")),
    "reversed columns": ("a.csv", "\n".join(",".join(r.split(",")[::-1]) for r in CSV.split("\n"))),
    "another machine's paths": ("a.csv", CSV.replace("b.jpg", "D:\\shots\\b.jpg")),
    "upper-case tags": ("a.xml", VOC.replace("xmin", "XMIN").replace("20.5", " 20,5\n")),
    "latin-1 XML": ("a.xml", f'\n<?xml version="1.0" encoding="latin1"?>{VOC}'.encode("latin1")),
    "UTF-16 XML": ("a.xml", VOC.encode("utf-16")),
    "a part's own box": (
        "a.xml",
        VOC.replace("<object>", "<object><part><name>x</name><bndbox></bndbox></part>"),
    ),
    "a renamed file": ("a.xml", VOC.replace("a.jpg", "old.jpg")),
    "a size of 0": ("a.xml", voc_text("a", OBJECTS["a"], (0, 0))),
    "ids as text": ("a.json", "\ufeff" + COCO.replace('"image_id": 1', '"image_id": "1"')),
    "YOLO with decimal commas": ("a.txt", "\n" + YOLO.replace(".", ",").replace(" ", "\t")),
    "a YOLO outline": ("a.txt", "0 .125 .125 .5 .2 .3 .75\n" + YOLO.partition("\n")[2]),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(pack_file, form):
    packed, findings = pack_file(*SAVED[form])
    is_whole_set = (
        SAVED[form][0].lower().endswith(("csv", "json")) or "UTF-16" in form != "UTF-16 XML"
    )
    assert packed == (EXPECTED if is_whole_set else {"a": EXPECTED["a"]}), findings


@pytest.mark.parametrize(
    ("name", "content", "line", "words"),
    [
        ("a.csv", CSV.replace("20.5", "20,5"), 3, "9 cells"),
        ("a.csv", CSV.replace("20.5", "n/a"), 3, 'xmin is "n/a"'),
        ("a.csv", CSV.replace("20.5", '"1,205"'), 3, "1.205 or 1205"),
        ("a.csv", CSV.replace("20.5", "90"), 3, "ends before it starts"),
        ("a.csv", CSV.replace("b.jpg", "d.jpg"), 4, 'no image "d.jpg"'),
        ("a.csv", CSV.replace("b.jpg", ""), 4, "names no image"),
        ("a.csv", CSV.replace("b.jpg", "elsewhere/a.jpg"), 2, "also claimed by"),
        ("a.csv", CSV.replace("ymax", "other"), 1, "no column for ymax"),
        ("a.csv", CSV.replace("width", "xmin"), 1, 'two columns are named "xmin"'),
        ("a.csv", CSV.partition("\n")[2], 1, "no header"),
        ("a.xml", VOC.replace("</size>", ""), 6, "not valid XML"),
        ("a.xml", VOC.replace("<xmin>20.5</xmin>", ""), 5, "<xmin> is empty"),
        ("a.xml", VOC.replace(">80</xmax", ">800</xmax"), 5, "far outside"),
        ("a.xml", f'<!DOCTYPE a [<!ENTITY b "c">]>{VOC}', None, "entities"),
        ("a.json", COCO[:200], 19, "not valid JSON"),
        ("a.json", COCO.replace('"image_id": 1', '"image_id": 9'), 37, "image_id, 9"),
        ("a.json", COCO.replace("20.5", "NaN"), 27, "not a number"),
        ("a.json", "[]", None, "not COCO JSON"),
        ("a.txt", YOLO + "2 .5 .5 .1 .1", 3, "class 2 has no name"),
        ("a.txt", YOLO + "1 .5 .5 .1", 3, "4 values"),
        ("a.txt", YOLO + "1 40 20 10 10", 3, "far outside"),
    ],
    ids=lambda value: str(value)[:20].replace("\n", " "),
)
def test_a_mistake_is_named_with_its_file_and_line(pack_file, name, content, line, words):
    packed, findings = pack_file(name, content)
    error = next(finding for finding in findings if finding["severity"] == "error")
    assert (packed, error["file"].endswith(name), error.get("line")) == (None, True, line)
    assert words in error["message"]


@pytest.mark.parametrize(
    ("texts", "value"),
    [
        (["1,234", "5,5"], 1.234),
        (["1,234", "5.5"], 1234),
        (["1.234", "5,5"], 1234),
        (["1.234", "5"], 1.234),
        (["1.234,5"], 1234.5),
        (["1\xa0234,5"], 1234.5),
        (["260,000"], 260),
        (["0,125"], 0.125),
    ],
)
def test_a_files_other_numbers_settle_an_unclear_one(texts, value):
    assert Numbers(texts).read(texts[0], "x") == value


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", CSV), ("a.xml", VOC), ("a.json", COCO), ("a.txt", YOLO)],
    ids=LAYOUTS[:4],
)
@settings(max_examples=30)
@given(st.data())
def test_damaged_annotations_give_records_or_an_error(pack_file, name, text, data):
    start = data.draw(st.integers(0, len(text)))
    inserted = data.draw(st.text('\0\n"<>/[]{},;.-e9 ', max_size=3))
    packed, findings = pack_file(name, text[:start] + inserted + text[start + len(inserted) + 1 :])
    assert bool(packed) != any(finding["severity"] == "error" for finding in findings)
