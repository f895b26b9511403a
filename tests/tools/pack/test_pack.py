import json

import pytest

import harness
from harness.config.label_map import read_label_map
from harness.images.decoding import decode
from tests.records.support import LABEL, picture, read_back, with_orientation
from tests.support import encode, run
from tests.tools.pack.support import (
    EXPECTED,
    coco_data,
    contents,
    csv_text,
    pack,
    photograph,
    put,
    put_images,
    voc_text,
    write_voc,
)


@pytest.fixture
def voc(tmp_path):
    write_voc(tmp_path / "voc")
    return tmp_path / "voc"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out/train.record"


def codes(findings):
    return [finding["code"] for finding in findings]


def test_good_jpegs_keep_their_bytes_and_the_records_scan_clean(voc, out):
    (voc / "JPEGImages/a.jpg").rename(voc / "JPEGImages/A.JPG")
    assert pack(voc, out, "--workers", 2) == (EXPECTED, [])
    assert [f["image/encoded"] for f in read_back(out)] == [[photograph(s)] for s in "abc"]
    assert harness.scan(out, out.with_name("label_map.pbtxt")).findings == []


def test_a_bad_image_is_named_and_nothing_is_written_unless_it_may_be_skipped(voc, out):
    put(voc / "JPEGImages/b.jpg", photograph("b")[:-40])
    packed, [finding] = pack(voc, out)
    assert (packed, list(out.parent.iterdir())) == (None, [])
    assert (finding["code"], finding["file"]) == (
        "image-undecodable",
        str(voc / "Annotations/b.xml"),
    )
    assert "b.jpg: its JPEG data is cut short" in finding["message"]
    assert list(pack(voc, out, "--on_bad_record", "skip")[0]) == ["a", "c"]


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "BMP"])
def test_an_image_is_packed_as_what_it_really_is(voc, out, format):
    put(voc / "JPEGImages/a.jpg", encode(picture(80, 40), format, lossless=True))
    assert pack(voc, out)[0] == EXPECTED
    first = read_back(out)[0]
    assert first["image/format"] == [b"png"]
    assert decode(first["image/encoded"][0]).tobytes() == picture(80, 40).tobytes()


@pytest.mark.parametrize(
    ("size", "is_turned", "severity"),
    [((40, 80), True, "note"), ((80, 40), False, "warning"), ((0, 0), True, "warning")],
)
def test_exif_is_applied_in_agreement_with_the_annotations_size(
    tmp_path, out, size, is_turned, severity
):
    data = with_orientation(picture(80, 40), 6)
    put(tmp_path / "a.jpg", data)
    source = put(tmp_path / "a.xml", voc_text("a.jpg", [("red", 0, 0, 40, 20)], size))
    packed, [finding] = pack(source, out)
    [image] = read_back(out)[0]["image/encoded"]
    assert finding["severity"] == severity
    if is_turned:
        assert packed["a"] == [("red", 0, 0, 1, 0.25)]
        assert decode(image)[:16].mean((0, 1)).tolist() == pytest.approx([255, 0, 0], abs=5)
        assert harness.scan(out).findings == []
    else:
        assert (packed["a"], image) == ([("red", 0, 0, 0.5, 0.5)], data)


def test_boxes_follow_an_image_that_was_resized(voc, out):
    put(voc / "JPEGImages/a.jpg", encode(picture(160, 80), "JPEG"))
    packed, findings = pack(voc, out)
    assert (packed, codes(findings)) == (EXPECTED, ["image-size-mismatch"])


def test_every_change_to_a_box_and_every_image_left_out_is_reported(voc, out):
    rows = [("cat", 0, 0, 88, 20), ("cat", 5, 5, 5, 9), ("Cat", 0, 0, 8, 4)]
    put(voc / "Annotations/b.xml", voc_text("b.jpg", rows))
    put_images(voc / "JPEGImages", "d")
    packed, findings = pack(voc, out)
    assert packed["b"] == [("cat", 0, 0, 1, 0.5), ("cat", 0, 0, 0.1, 0.1)]
    expected = ["annotation-assumed", "image-not-annotated", "box-out-of-range", "box-empty"]
    assert codes(findings) == expected


def test_a_label_map_that_exists_is_followed_and_kept(voc, out):
    text = 'item { id: 2 name: "cat" } item { id: 1 name: "chien agé" }'
    path = put(out.with_name("label_map.pbtxt"), text)
    packed, [finding] = pack(voc, out)
    assert (packed, finding["code"], finding["line"]) == (None, "label-unknown-text", 5)
    assert 'the nearest is "chien agé"' in finding["message"]
    pack(voc, out, "--split", "val", "--overwrite")
    assert (read_back(out)[0][LABEL], path.read_text()) == ([2], text)


def test_cocos_ids_crowds_and_odd_names_survive(tmp_path, out):
    data, name = coco_data("b"), 'a "b"\\\n\0\r}'
    data["categories"] = [{"id": 3, "name": "unused"}, {"id": 90, "name": name}]
    data["annotations"][0] |= {"category_id": 90, "iscrowd": 1}
    put_images(tmp_path, "b")
    pack(put(tmp_path / "a.json", json.dumps(data)), out)
    assert read_label_map(out.with_name("label_map.pbtxt"))[0].ids == {"unused": 3, name: 90}
    assert [read_back(out)[0][key] for key in (LABEL, "image/object/is_crowd")] == [[90], [1]]


def test_the_split_is_seeded_and_sharded_and_keeps_copies_together(tmp_path):
    stems = [f"{number:02}" for number in range(40)]
    for number, stem in enumerate(stems):
        put(tmp_path / f"{stem}.jpg", photograph(str(min(number, 30))))
    rows = "".join(f"{stem}.jpg,cat,1,1,9,9\n" for stem in stems)
    source = put(tmp_path / "a.csv", f"filename,class,xmin,ymin,xmax,ymax\n{rows}")

    def held_out(folder, seed):
        words = "--eval_fraction", 0.25, "--shards", 4, "--seed", seed
        assert run("pack", source, "--out", folder / "train.record", *words).code == 0
        shards = [contents(folder / f"train.record-0000{n}-of-00004") for n in range(4)]
        held = list(contents(folder / "eval.record"))
        assert sorted([*held, *(stem for shard in shards for stem in shard)]) == stems
        assert max(map(len, shards)) - min(map(len, shards)) <= 1
        assert len(set(held) & set(stems[30:])) in (0, 10)
        return held

    assert held_out(tmp_path / "a", 1) == held_out(tmp_path / "b", 1) != held_out(tmp_path / "c", 2)


def test_nothing_is_replaced_unasked_or_by_a_pack_that_fails(voc, out):
    put(out, "mine")
    assert codes(pack(voc, out)[1]) == ["output-exists"]
    assert codes(pack(voc, voc / "JPEGImages/a.jpg", "--overwrite")[1]) == ["output-exists"]
    put(voc / "JPEGImages/c.jpg", "<html>")
    assert codes(pack(voc, out, "--overwrite")[1]) == ["image-undecodable"]
    assert (out.read_text(), list(out.parent.iterdir())) == ("mine", [out])


def test_no_shard_is_left_empty(voc, out):
    assert codes(pack(voc, out, "--shards", 4)[1]) == ["file-empty"]
    assert list(out.parent.iterdir()) == []


def test_a_source_that_is_unclear_is_refused(tmp_path, out):
    assert codes(pack(tmp_path / "none", out)[1]) == ["path-not-found"]
    assert codes(pack(tmp_path, out)[1]) == ["source-not-recognized"]
    for name in ("monday", "tuesday"):
        put_images(tmp_path / name)
        put(tmp_path / f"{name[0]}.csv", csv_text("a"))
    assert "2 sets of annotations" in pack(tmp_path, out)[1][0]["message"]
    assert '"a.jpg" could be' in pack(tmp_path / "m.csv", out)[1][0]["message"]
    assert pack(tmp_path / "m.csv", out, "--images", tmp_path / "monday")[0] == {"a": EXPECTED["a"]}


@pytest.mark.parametrize("words", [["--seed", 1], ["--eval_fraction", 1], ["--split", ""]])
def test_a_wrong_call_exits_2(voc, out, words):
    assert run("pack", voc, "--out", out, *words).code == 2
