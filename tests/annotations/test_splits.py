import pytest

from tests.annotations.writers import WRITERS, Picture
from tests.support import run
from tests.tools.pack.support import pack_files, put

BOX = [("cat", [(10, 5), (40, 30)])]


def written(folder, format, stems):
    WRITERS[format](folder / "data", [Picture(stem, 80, 40, BOX) for stem in stems])
    return {f"images/{stem}.jpg": None for stem in stems}


def stems_in(folder, files, *splits):
    return [pack_files(folder, files, "--split", split).stems for split in splits]


@pytest.mark.parametrize("format", WRITERS)
def test_nested_folders_in_every_format(tmp_path, format):
    files = written(tmp_path, format, ["train/day/a", "train/night/b", "valid/day/c"])
    assert stems_in(tmp_path, files, "train", "VALID", "night") == ["ab", "c", "b"]
    packed = pack_files(tmp_path, {}, "--split", "val")
    assert (packed.stems, packed.result["omitted"]) == ("c", {"out-of-split image": 2})
    assert 'so "valid" is used' in packed.said


@pytest.mark.parametrize("format", WRITERS)
def test_lists_in_every_format_and_their_overlap(tmp_path, format):
    files = written(tmp_path, format, ["x/a", "y/a", "x/b", "x/c"])
    files |= {"train.txt": "C:\\set\\Y\\A.JPG\r\n\nb\nb\n", "val.txt": "./images/x/a.jpg\nb.png"}
    packed = pack_files(tmp_path, files | {"trainval.txt": "x/a\ny/a\nb"}, "--split", "train")
    assert packed.stems == "ab"
    assert b"images/y/a.jpg" in packed.records[0]["image/encoded"][0]
    assert packed.said.count("splits-overlap") == 1
    assert '"train" and "val" share 1 image' in packed.said
    assert "no split has this image" in packed.said


@pytest.mark.parametrize(
    "lists",
    [
        {"autosplit_train.txt": "./images/a.jpg\n./images/b.jpg", "autosplit_val.txt": "c.jpg"},
        {"splits/train.txt": "a\nb", "splits/val.txt": "c"},
        {"train_list.txt": "a\nb", "2007_val.txt": "c"},
        {
            "ImageSets/Main/cat_train.txt": "a.jpg 1\nb.jpg -1",
            "ImageSets/Main/train_train.txt": "a.jpg -1\nb.jpg -1",
            "ImageSets/Main/train_val.txt": "c.jpg -1",  # of the class "train"
            "ImageSets/Layout/val.txt": "a 1",
        },
    ],
)
def test_lists_by_other_names(tmp_path, lists):
    files = written(tmp_path, "voc", "abc") | lists
    assert stems_in(tmp_path, files, "train", "val") == ["ab", "c"]


def test_a_list_among_the_labels_may_name_background(tmp_path):
    files = written(tmp_path, "yolo", "ac") | {"images/b.jpg": None, "labels/val.txt": "b\nc"}
    assert stems_in(tmp_path, files, "val") == ["bc"]


def test_a_list_means_the_namesake_under_its_own_folder(tmp_path):
    files = written(tmp_path, "voc", ["x/day/a", "y/day/a"]) | {"images/y/val.txt": "a"}
    [record] = pack_files(tmp_path, files, "--split", "val").records
    assert b"y/day/a.jpg" in record["image/encoded"][0]


def test_an_image_may_have_the_annotation_files_name(tmp_path):
    files = written(tmp_path, "coco", ["coco", "b"]) | {"val.txt": "coco"}
    assert stems_in(tmp_path, files, "val") == ["coco"]


def test_a_list_of_one_class_keeps_to_its_flags(tmp_path):
    files = written(tmp_path, "voc", "abc") | {"ImageSets/Main/cat_val.txt": "a -1\nb  1\nc  0"}
    assert stems_in(tmp_path, files, "cat_val") == ["bc"]


def test_each_year_of_voc_has_its_own_lists(tmp_path):
    files = {}
    for year, listed in (("2007", "a"), ("2012", "b")):
        WRITERS["voc"](tmp_path / "data" / year, [Picture(stem, 80, 40, BOX) for stem in "ab"])
        files |= {f"{year}/JPEGImages/{stem}.jpg": None for stem in "ab"}
        files[f"{year}/ImageSets/Main/val.txt"] = listed
    [first, second] = pack_files(tmp_path, files, "--split", "val").records
    assert b"2007/JPEGImages/a" in first["image/encoded"][0]
    assert b"2012/JPEGImages/b" in second["image/encoded"][0]


@pytest.mark.parametrize(
    ("entry", "stems"),
    [
        ("images/val/day", "c"),
        ("../images/val", "cd"),
        ("/content/drive/set/images/val/day/", "c"),
        ("'D:\\set\\VAL\\images'", "cd"),
        ("[images/val/night, images/train/day]", "da"),
        ("[images/val/day/c.jpg]", "c"),
        ("/other/lists/held_out.txt", "b"),
    ],
)
def test_an_entry_of_data_yaml(tmp_path, entry, stems):
    files = written(tmp_path, "yolo", ["train/day/a", "train/night/b", "val/day/c", "val/night/d"])
    files |= {"data.yaml": f"names: [cat]\nval: {entry}", "lists/held_out.txt": "b.jpg"}
    assert stems_in(tmp_path, files, "val") == [stems]


def test_data_yaml_may_lie_apart_from_its_set(tmp_path):
    files = written(tmp_path, "yolo", ["train/a", "val/b"])
    put(tmp_path / "configs/set.yaml", "path: ../data\nval: images/val\nnames: [cat]")
    assert pack_files(tmp_path, files, "--split", "val", source="../configs/set.yaml").stems == "b"


@pytest.mark.parametrize("entry", ["../val/images", "images/val/day", "[images/train, val.txt]"])
def test_an_entry_that_leads_nowhere_is_named(tmp_path, entry):
    files = written(tmp_path, "yolo", ["train/day/a"]) | {
        "data.yaml": f"names: [cat]\nval: {entry}"
    }
    packed = pack_files(tmp_path, files, "--split", "val")
    assert not packed.records
    assert "which is not there" in packed.said
    assert "looked for" in packed.said


def test_an_unknown_split_or_line_says_what_was_looked_for(tmp_path):
    files = written(tmp_path, "voc", "ab") | {"train.txt": "a\nz"}
    assert "a list test.txt" in pack_files(tmp_path, files, "--split", "test").said
    assert 'line 2: "z" is not one' in pack_files(tmp_path, {}, "--split", "train").said


def test_two_files_that_share_an_image_and_their_classes(tmp_path):
    header = "filename,class,xmin,ymin,xmax,ymax\n"
    files = {"a.jpg": None, "b.jpg": None, "val.csv": f"{header}a.jpg,dog,1,1,9,9"}
    files["train.csv"] = f"{header}a.jpg,cat,1,1,9,9\nb.jpg,cat,1,1,9,9"
    packed = pack_files(tmp_path, files, "--split", "val")
    assert (packed.stems, packed.result["classes"]) == ("a", {"cat": 0, "dog": 1})
    assert [finding["code"] for finding in packed.result["findings"]] == ["splits-overlap"]


def test_a_column_of_splits_with_gaps_and_two_spellings(tmp_path):
    rows = ["a.jpg,train", "a.jpg,", "b.jpg,Training", "c.jpg,"]
    text = "filename,split,class,xmin,ymin,xmax,ymax\n" + "".join(
        f"{r},cat,1,1,9,9\n" for r in rows
    )
    files = {"a.jpg": None, "b.jpg": None, "c.jpg": None, "a.csv": text}
    packed = pack_files(tmp_path, files, "--split", "train")
    assert (packed.stems, len(packed.boxes)) == ("a", 2)
    for words in ("line 3: this row has no split", '"training" is read as', "line 5: no split has"):
        assert words in packed.said


def test_kitti_lists_divide_its_training_folder(tmp_path):
    files = {"testing/image_2/a.png": None}
    for split, stem in (("train", "a"), ("val", "b"), ("test", "a")):
        files[f"ImageSets/{split}.txt"] = stem
        files[f"training/image_2/{stem}.png"] = None
        files[f"training/label_2/{stem}.txt"] = "cat 0 0 0 10 5 40 30 0 0 0 0 0 0 0"
    for split, stems in (("train", "a"), ("val", "b")):
        packed = pack_files(tmp_path, files, "--split", split)
        assert (packed.stems, packed.said) == (stems, "")
    packed = pack_files(tmp_path, files, "--split", "test")
    assert not packed.records
    assert "testing/image_2/a.png, which is not annotated" in packed.said


def test_cvat_default_subset_can_be_chosen_beside_another(tmp_path):
    box = '<box label="cat" xtl="10" ytl="5" xbr="40" ybr="30"/>'
    images = f'<image name="a.jpg" subset="default">{box}</image>'
    images += f'<image name="b.jpg" subset="Validation">{box}</image>'
    files = {"a.jpg": None, "b.jpg": None, "a.xml": f"<annotations>{images}</annotations>"}
    assert pack_files(tmp_path, files, "--split", "default").stems == "a"


def test_images_outside_a_named_settings_file_are_named(tmp_path):
    files = {"cats.yaml": "path: cats\ntrain: images\nnames: [cat]"}
    for folder, stem in (("cats", "a"), ("dogs", "b")):
        files |= {f"{folder}/images/{stem}.jpg": None, f"{folder}/labels/{stem}.txt": "0 .5 .5 1 1"}
    assert "cats.yaml has this image, but" in pack_files(tmp_path, files, source="cats.yaml").said


def test_the_last_line_does_not_advise_training_on_an_evaluation_split(tmp_path):
    pack_files(tmp_path, written(tmp_path, "voc", ["train/a", "valid/b"]))

    def last_line(split):
        out = tmp_path / f"{split}.record"
        outcome = run("pack", tmp_path / "data", "--split", split, "--out", out)
        return outcome.out.splitlines()[-1].replace(str(out), "OUT")

    assert last_line("train").startswith("For a config: harness init OUT --label_map ")
    assert last_line("valid") == "To evaluate on it, give harness init --eval OUT"
