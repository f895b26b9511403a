"""Several sources, corrections, new classes, --rename, --group_by and --fold."""

import codecs
import json
import shlex
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import harness
from harness.annotations.writing.folder import writing_set
from harness.annotations.writing.items import LabelledImage, LabelledObject
from harness.config.label_map import read_label_map
from harness.findings.reporter import SILENT
from tests.records.support import LABEL, TEXT, as_json, picture, read_back
from tests.support import encode, run
from tests.tools.pack.support import HEIGHT, WIDTH, coco_of, put, voc_text

OUT, EVAL, MAP = "out/train.record", "out/eval.record", Path("out/label_map.pbtxt")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photograph(stem):
    """Returns a picture that no other stem has."""
    random = np.random.default_rng(zlib.crc32(stem.encode()))
    return encode(random.integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8), "JPEG")


def voc(folder, labels, bytes_of=None):
    """Writes a source from each image's classes. `bytes_of` tells which photograph a name has."""
    for stem, names in labels.items():
        put(Path(folder, f"{stem}.jpg"), photograph((bytes_of or {}).get(stem, stem)))
        rows = [(name, n % 40, 1, n % 40 + 9, 9 + n // 40) for n, name in enumerate(names)]
        put(Path(folder, f"{stem}.xml"), voc_text(f"{Path(stem).name}.jpg", rows))
    return folder


def coco(path, labels):
    names = list(dict.fromkeys(name for each in labels.values() for name in each))
    boxes = [(n, names.index(name) + 1) for n, each in enumerate(labels.values()) for name in each]
    data = {
        "images": [{"id": n, "file_name": f"{stem}.jpg"} for n, stem in enumerate(labels)],
        "annotations": [{"image_id": n, "category_id": c, "bbox": [2, 2, 9, 9]} for n, c in boxes],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
    }
    return put(Path(path), json.dumps(data))


def pack(*sources, out=OUT, **options):
    return harness.pack(*sources, out=out, overwrite=True, workers=1, reporter=SILENT, **options)


def held(path=OUT):
    """Returns each record's name and classes."""
    records = read_back(path)
    return [(r["image/filename"][0].decode()[:-4], [t.decode() for t in r[TEXT]]) for r in records]


def stems(path):
    return {stem for stem, _ in held(path)}


def ids(path=MAP):
    return read_label_map(path)[0].ids


def said(result):
    return "\n".join(f"{f.severity}: {f.message} {f.details}" for f in result.findings)


def test_sources_of_two_formats_share_spellings_and_may_repeat_a_name():
    voc("one", {"a": ["Zebra", "cat"]})
    put(Path("two/a.jpg"), photograph("another"))
    coco("two/labels.json", {"a": ["ant", "zebra"]})
    code, result = as_json("pack", "one", "two", "--out", OUT, "--source_format", "coco")
    assert (code, result["replaced"]) == (0, 0)
    assert held() == [("a", ["Zebra", "cat"]), ("a", ["ant", "Zebra"])]
    assert ids() == {"cat": 1, "Zebra": 2, "ant": 3}
    assert [record[LABEL] for record in read_back(OUT)] == [[2, 1], [3, 2]]
    assert "but another picture, so both are packed" in str(result["findings"])


def test_the_last_labels_win_under_the_first_name_and_suggestions_stay_out():
    voc("one", {"a": ["cat"], "b": ["cat"], "c": ["cat", "dog"], "d": ["dog"]})
    voc("two", {"x/other": ["dog", "suggested:elk"], "b": [], "d": ["cat"]}, {"x/other": "a"})
    voc("three", {"d": ["dog", "dog"], "twin": ["cat"], "e": ["Suggested-cat"]}, {"twin": "d"})
    result = pack(["one", "two", "three"])
    expected = {"a": ["dog"], "b": [], "c": ["cat", "dog"], "d": ["dog", "dog"]}
    assert held() == list(expected.items())
    omitted = {"suggested box": 1, "unmatched review image": 1}  # Suggestions mark a review.
    assert (result.replaced, result.omitted) == (3, omitted)
    assert ids() == {"cat": 1, "dog": 2}
    assert "warning: these labels are not used" in said(result)


def test_an_image_that_a_pack_converted_is_still_corrected():
    put(Path("one/a.bmp"), encode(picture(WIDTH, HEIGHT), "BMP"))
    put(Path("one/a.xml"), voc_text("a.bmp", [("cat", 1, 1, 9, 9)]))
    pack("one")
    put(Path("review/a.png"), read_back(OUT)[0]["image/encoded"][0])
    put(Path("review/a.xml"), voc_text("a.png", [("dog", 1, 1, 9, 9)]))
    result = pack("one", "review")
    assert (result.replaced, held()) == (1, [("a", ["dog"])])
    assert 'classes that this source lacks: "cat" (1)' in said(result)


def test_a_correction_that_loses_keypoints_is_named():
    cat = {"id": 1, "name": "cat", "keypoints": ["nose"]}
    files = coco_of({"keypoints": [20, 10, 2]}, categories=[cat])
    for folder, stem in (("one", "a"), ("other", "another")):
        put(Path(folder, "a.jpg"), photograph(stem))
        put(Path(folder, "a.json"), json.dumps(files["a.json"]))
    result = pack("one", "other", voc("two", {"a": ["cat"]}), keypoints=True)
    assert (result.keypoints, "no keypoints to 1 image" in said(result)) == (1, True)


def test_one_images_flag_serves_only_the_sources_that_have_none():
    put(Path("photos/a.jpg"), photograph("a"))
    coco("exports/one.json", {"a": ["cat"]})
    voc("two", {"a": ["dog"]}, {"a": "another"})
    pack("exports/one.json", "two", images="photos")
    images = [record["image/encoded"][0] for record in read_back(OUT)]
    assert images == [photograph("a"), photograph("another")]
    coco("two/labels.json", {"a": ["dog"]})
    with pytest.raises(harness.HarnessError, match="once for each source"):
        pack("exports/one.json", "two/labels.json", images="photos")
    pack("exports/one.json", "two/labels.json", images=["photos", "two"])
    assert [record["image/encoded"][0] for record in read_back(OUT)] == images


@pytest.mark.parametrize("folder", ["", "train/"])
def test_a_correction_stays_in_its_images_split(folder):
    voc("one", {"train/a": ["cat"], "val/b": ["cat"]}, {"val/b": "b"})
    voc("two", {f"{folder}b": ["dog"], f"{folder}c": ["cat"]}, {f"{folder}b": "b"})
    pack("one", "two", split="train")
    pack("one", "two", split="val", out=EVAL)
    assert (stems(OUT), held(EVAL)) == ({"a", "c"}, [("b", ["dog"])])
    with pytest.raises(harness.HarnessError, match="no split"):
        pack("one", "two", split="test")


def test_a_source_that_is_named_for_evaluation_does_not_train():
    voc("one", {"train/a": ["cat"], "val/b": ["cat"]})
    put(Path("two/c.jpg"), photograph("c"))
    pack("one", coco("two/val.json", {"c": ["cat"]}), split="train")
    assert stems(OUT) == {"a"}


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (b"", "cp1252"),
    ],
)
def test_a_new_class_goes_at_the_end_of_the_label_map_as_it_was_saved(mark, encoding):
    before = mark + '# café\r\nitem { id: 7 name: "dog" }  # no line end'.encode(encoding)
    put(MAP, before)
    code, result = as_json("pack", voc("one", {"a": ["猫", "dog", "ant"]}), "--out", OUT)
    assert (code, result["added_classes"]) == (0, ["ant", "猫"])
    assert (ids(), read_back(OUT)[0][LABEL]) == ({"dog": 7, "ant": 8, "猫": 9}, [9, 7, 8])
    assert (after := MAP.read_bytes()).startswith(before)
    assert "\n" not in after.decode(encoding).replace("\r\n", "")
    assert (pack("one").added_classes, MAP.read_bytes()) == ([], after)


def test_a_pack_that_fails_adds_no_class():
    put(MAP, text := 'item { id: 1 name: "dog" }')
    Path(voc("one", {"a": ["ant"], "b": ["dog"]}), "b.jpg").write_bytes(b"no image")
    with pytest.raises(harness.HarnessError):
        pack("one")
    assert MAP.read_text() == text


@pytest.mark.parametrize("folder", ["one", "exported", "locked"])
def test_a_label_map_that_is_anothers_is_copied(folder):
    path = put(Path(folder, "map.pbtxt"), text := '# mine\nitem { id: 1 name: "dog" }\n')
    put(Path("exported/export.json"), "{}")
    path.chmod(0o444 if folder == "locked" else 0o644)
    assert pack(voc("one", {"a": ["elk"]}), label_map=path).label_map == MAP
    pack(voc("one", {"b": ["ant"]}), label_map=path)
    assert (ids(), path.read_text()) == ({"dog": 1, "elk": 2, "ant": 3}, text)
    put(MAP, 'item { id: 1 name: "cat" }')
    with pytest.raises(harness.HarnessError, match="lacks"):
        pack("one", label_map=path)
    assert ids() == {"cat": 1}


LISTED = ["person", "RBC", "bus", "boat", "stop sign", "speed_30", "type_a", "Platelets", "K"]
MISTAKES = "persom preson persn persons buses bsu RBCC stop_sign platelet k background 3 0.93"


@pytest.mark.parametrize("name", MISTAKES.split())
def test_a_likely_mistake_is_not_added_until_it_is_confirmed(name):
    pack(voc("one", {"a": LISTED}))
    before = MAP.read_text()
    with pytest.raises(harness.HarnessError, match="is not added") as error:
        pack("one", voc("two", {"b": [name] * 5}))
    assert MAP.read_text() == before
    advice = shlex.split(error.value.findings[-1].details[-1].partition("pass ")[2])
    result = as_json("pack", "one", "two", "--out", OUT, "--overwrite", *advice)[1]
    assert result["added_classes"] == [name]


def test_short_and_numbered_names_are_added_unless_they_are_rare():
    pack(voc("one", {"a": LISTED + ["RBC"] * 20}))
    new = ["goat", "M", "speed_50", "type_b", "WBC"]
    assert pack("one", voc("two", {"b": new * 3})).added_classes == new
    with pytest.raises(harness.HarnessError, match="--rename RBX=RBC"):
        pack("one", voc("three", {"c": ["RBX"]}))
    assert pack("one", "three", rename="RBX=RBC").classes["RBC"] == 22


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rename": ["van=car", "Bus=car"]}, ["car", "car", "car", "elk"]),
        ({"rename": "van=bus,bus=van"}, ["bus", "car", "van", "elk"]),
        ({"rename": {"van": "car"}, "classes": "car"}, ["car", "car"]),
        ({"rename": {"van": "big", "bus": "big"}, "classes": "van,bus,elk"}, ["big", "big", "elk"]),
    ],
)
def test_rename_merges_before_classes_chooses(options, expected):
    put(Path("one/a.jpg"), photograph("a"))
    pack(coco("one/a.json", {"a": ["van", "car", "bus", "elk"]}), **options)
    assert held() == [("a", expected)]
    assert ids() == {name: n for n, name in enumerate(dict.fromkeys(expected), 1)}


def test_a_renamed_class_keeps_its_old_id_free():
    pack(voc("one", {"a": ["cat", "dog"]}))
    result = pack("one", rename="cat=cats")
    assert (ids(), read_back(OUT)[0][LABEL]) == ({"cat": 1, "dog": 2, "cats": 3}, [3, 2])
    assert "keeps id 1" in said(result)


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("--rename cat", 2, "OLD=NEW"),
        ("--rename cat=", 2, "OLD=NEW"),
        ("--rename cat=a --rename cat=b", 2, "two names"),
        ("--rename cta=a", 1, "choose from"),
        ("--rename cat=pet --rename dog=pet --classes cat", 1, "makes them one"),
        ("--fold 0/5", 2, "from 1 to K"),
        ("--fold 1/1", 2, "at least 2"),
        ("--fold 1/5 --eval_fraction 0.2", 2, "one of them"),
        ("--fold 1/5", 1, "fewer folds"),
        ("--group_by a", 2, "need --eval_fraction or --fold"),
        ("--fold 1/2 --group_by (", 2, "not a regular expression"),
        ("--fold 1/2 --group_by z", 1, "finds nothing"),
        ("./one", 2, "twice"),
        ("nowhere", 1, "no such file"),
        ("--images one --images one", 2, "once for each"),
    ],
)
def test_bad_input_writes_nothing(words, code, message):
    outcome = run("pack", voc("one", {"a": ["cat", "dog"]}), *words.split(), "--out", OUT)
    assert (outcome.code, Path("out").exists()) == (code, False)
    assert message in outcome.out + outcome.err


@pytest.mark.parametrize(
    ("name", "pattern"), [("video{}_{}", r"^(video\d+)_\d+"), ("video{}/{}", r"([^/]+)/[^/]+$")]
)
def test_folds_divide_the_groups_and_stay_as_the_set_grows(name, pattern):
    def folds(out, videos, frames):
        labels = {name.format(v, f): [f"video{v}"] for v in range(videos) for f in range(frames)}
        voc("one", labels)
        parts = []
        for number in (1, 2, 3):
            path = f"{out}/train{number}.record"
            result = pack("one", out=path, fold=f"{number}/3", group_by=pattern)
            train, part = ([names[0] for _, names in held(p)] for p in (path, result.eval_out))
            assert len(train + part) == len(labels) and set(train).isdisjoint(part)
            parts.append(part)
        assert sorted(video for part in parts for video in part) == sorted(
            names[0] for names in labels.values()
        )
        return list(map(set, parts))

    small, large = folds("small", 12, 2), folds("large", 18, 3)
    assert all(map(set.issubset, small, large))


@pytest.mark.parametrize("draw", [{"eval_fraction": 0.5}, {"fold": (2, 3)}])
def test_no_added_source_moves_an_image(draw):
    names = [f"{letter}x" for letter in "abcdefghijklmnopqrst"]
    pack(voc("one", {f"{name}_flip": ["cat"] for name in names}), **draw)
    before = stems(EVAL)
    voc("originals", {name: ["cat"] for name in names})
    voc("review", {n * 2: ["dog"] for n in names}, {n * 2: f"{n}_flip" for n in names})
    result = pack("one", "originals", "review", out="new/train.record", **draw)
    assert result.replaced == len(names)
    assert stems(result.eval_out) == before | {stem.removesuffix("_flip") for stem in before}


def test_a_set_that_we_wrote_starts_the_label_map_with_its_ids():
    put(Path("one/class_ids.pbtxt"), 'item { id: 2 name: "elk" } item { id: 5 name: "cat" }')
    pack(voc("one", {"a": ["ant", "cat", "suggested:elk"]}))
    assert (ids(), read_back(OUT)[0][LABEL]) == ({"elk": 2, "cat": 5, "ant": 6}, [6, 5])
    result = pack("one", out="new/a.record", rename="elk=moose")
    assert ids(result.label_map) == {"moose": 2, "cat": 5, "ant": 6}


def written(folder, images, *, origins=None, reviewed=None):
    """Writes a set as predict --to does or, with `reviewed`, as report --to does."""
    label_map = read_label_map(MAP)[0]
    options = {"inputs": [], "overwrite": False}
    options |= {"suggests": [1], "reviewed": reviewed} if reviewed else {}
    with writing_set(Path(folder), "coco", label_map, **options) as writer:
        for stem, names in images.items():
            objects = [LabelledObject(label_map.ids[name], (0.1, 0.1, 0.5, 0.5)) for name in names]
            image = LabelledImage(f"{stem}.jpg", photograph(stem), (HEIGHT, WIDTH), objects)
            writer.add(image, origins and Path(origins[stem]))
    return folder


def test_a_swap_of_names_is_not_undone_in_a_review():
    swap = {"cat": "dog", "dog": "cat"}
    pack(voc("one", {"a": ["cat"], "b": ["dog"]}), rename=swap)
    pack("one", written("review", {"a": ["dog", "dog"]}, reviewed=[1, 2]), rename=swap)
    assert held() == [("a", ["dog", "dog"]), ("b", ["cat"])]


def test_a_review_never_erases_a_class_that_its_reviewer_did_not_see():
    pack(voc("one", {"a": ["cat", "dog"], "b": ["dog"]}))
    written("review", {"a": ["cat", "cat"]}, reviewed=[1])
    with pytest.raises(harness.HarnessError, match=r'records lacked: "dog" \(1\)'):
        pack("one", "review")
    pack("one", "review", classes="cat")
    assert held() == [("a", ["cat", "cat"]), ("b", [])]


def test_a_class_of_suggestions_with_no_box_makes_no_review():
    source = coco("two/labels.json", {"b": ["cat"]})
    data = json.loads(source.read_text())
    data["categories"].append({"id": 2, "name": "suggested:cat"})
    put(source, json.dumps(data))
    put(Path("two/b.jpg"), photograph("b"))
    pack(voc("one", {"a": ["cat"]}), "two")
    assert stems(OUT) == {"a", "b"}


def test_prelabelled_frames_stay_with_their_clips():
    by_folder = {"group_by": "([^/]+)/[^/]+$", "eval_fraction": 0.3}
    pack(voc("one", {f"clip{n}/old{n}": ["cat"] for n in range(10)}), **by_folder)
    before = stems(EVAL)
    origins = {f"new{n}": f"frames/clip{n}/new{n}.jpg" for n in range(10)}
    pack("one", written("two", dict.fromkeys(origins, ("cat",)), origins=origins), **by_folder)
    assert stems(EVAL) == before | {stem.replace("old", "new") for stem in before}


def test_an_image_that_a_tool_saved_again_keeps_its_split_and_is_corrected():
    voc("one", {"train/a": ["cat"], "val/b": ["cat"]})
    voc("two", {"b": ["cat", "cat"]})
    Image.open("one/val/b.jpg").save("two/b.jpg", quality=60)
    pack("one", "two", split="train")
    pack("one", "two", split="val", out=EVAL)
    assert (held(), held(EVAL)) == ([("a", ["cat"])], [("b", ["cat", "cat"])])


def test_a_converted_image_is_corrected_under_its_safe_name():
    put(Path("one/50%.bmp"), encode(picture(WIDTH, HEIGHT), "BMP"))
    put(Path("one/50%.xml"), voc_text("50%.bmp", [("cat", 1, 1, 9, 9)]))
    pack("one")
    harness.unpack(OUT, to="coco", out="two", reporter=SILENT)
    assert pack("one", "two").replaced == 1
