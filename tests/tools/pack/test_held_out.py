"""Training and evaluation stay apart, from one pack to the next."""

import hashlib
import re
import shlex

import pytest

import harness
from harness.findings.reporter import SILENT
from tests.records.support import read_back
from tests.tools.pack.support import photograph, put, voc_text, yolo_of


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def add(folder, names, like=None):
    for name in names:
        put(folder / "set" / name, photograph(like or name))
        put((folder / "set" / name).with_suffix(".xml"), voc_text("", [("cat", 1, 1, 9, 9)]))


def numbered(stop, start=0):
    return [f"{number}.jpg" for number in range(start, stop)]


def pack(out="out/train.record", **options):
    return harness.pack("set", out=out, workers=1, reporter=SILENT, **options)


def refusal(**options):
    with pytest.raises(harness.HarnessError) as caught:
        pack(**options)
    return caught.value.findings[-1]


def sides(result):
    """Whether each image is held out."""
    return {
        record["image/filename"][0].decode(): "eval" in path.name
        for path in result.files
        for record in read_back(path)
    }


def test_no_side_changes_as_a_set_grows_from_two_images(tmp_path):
    known, start, refused = {}, 0, 0
    for stop in (2, 3, 4, 6, 9, 14, 30, 150, 350):
        add(tmp_path, numbered(stop, start))
        start = stop
        try:
            now = sides(pack(f"{stop}/train.record", eval_fraction=0.2))
        except harness.HarnessError as error:
            assert (known, error.findings[-1].code) == ({}, "file-empty")
            refused += 1
            continue
        assert known.items() <= now.items()
        known = now
    assert refused < 6
    assert 50 <= sum(known.values()) <= 90


def test_a_set_too_small_for_its_seed_is_told_one_that_works(tmp_path):
    add(tmp_path, numbered(3))
    advice = " ".join(refusal(eval_fraction=0.01).details)
    seed = int(re.search(r"pass --seed (\d+)", advice)[1])
    assert set(sides(pack(eval_fraction=0.01, seed=seed)).values()) == {False, True}


@pytest.mark.parametrize(
    "forms",
    [
        [f"p{{}}_jpg.rf.{letter * 32}.jpg" for letter in "abc"],
        ["p{}.jpg", "p{}_aug1.jpg", "aug_0_p{}.png", "p{}_flip_rot90.jpg", "p{} - Copy.jpg"],
    ],
)
def test_augmented_copies_stay_together(tmp_path, forms):
    add(tmp_path, [form.format(number) for number in range(20) for form in forms])
    held = sides(pack(eval_fraction=0.4))
    assert all(len({held[form.format(n)] for form in forms}) == 1 for n in range(20))


def test_names_that_only_look_like_copies_are_split(tmp_path):
    add(tmp_path, [f"black_rot_{number}.jpg" for number in range(20)])
    assert 2 < sum(sides(pack(eval_fraction=0.5)).values()) < 18


def test_copies_under_new_names_join_the_image_that_was_packed(tmp_path):
    add(tmp_path, numbered(20))
    before = sides(pack(eval_fraction=0.5))
    for name in before:
        add(tmp_path, [f"again{name}"], like=name)
    after = sides(pack(eval_fraction=0.5, overwrite=True))
    assert after == before | {f"again{name}": side for name, side in before.items()}


def test_a_split_by_rank_from_an_earlier_release_is_kept(tmp_path):
    names = sorted(numbered(40), key=lambda name: hashlib.sha256(f"0 {name}".encode()).digest())
    add(tmp_path, names)
    put(tmp_path / "set/val.txt", "\n".join(names[:20:2]))
    put(tmp_path / "set/train.txt", "\n".join(names[1:20:2] + names[20:]))
    before = sides(pack(split="train")) | sides(pack("out/eval.record", split="val"))
    add(tmp_path, numbered(80, 40))
    for _ in range(2):
        result = pack(eval_fraction=0.25, overwrite=True)
        assert before.items() < sides(result).items()
        assert any("split is kept" in finding.message for finding in result.findings)


def test_another_seed_draws_again_and_says_what_moved(tmp_path):
    add(tmp_path, numbered(20))
    pack(eval_fraction=0.3)
    result = pack(eval_fraction=0.3, seed=1, overwrite=True)
    assert sides(result) == sides(pack("new/train.record", eval_fraction=0.3, seed=1))
    assert [finding.code for finding in result.findings] == ["split-changed"]
    assert harness.scan(result.eval_out, result.label_map, reporter=SILENT).findings == []


@pytest.mark.parametrize("whole", ["train.record", "all.record"])
def test_a_split_is_not_packed_beside_the_whole_set(tmp_path, whole):
    add(tmp_path, ["train/a.jpg", "train/b.jpg", "val/c.jpg"])
    pack(f"out/{whole}")
    assert refusal(out="out/val.record", split="val").code == "image-in-train-and-eval"
    assert not (tmp_path / "out/val.record").exists()
    pack(f"out/{whole}", split="train", overwrite=True)
    assert pack("out/val.record", split="val").records == 1
    assert refusal(out=f"out/{whole}", overwrite=True).code == "image-in-train-and-eval"


@pytest.mark.parametrize("shards", [1, 6])
def test_packing_again_leaves_no_evaluation_records_that_are_trained_on(tmp_path, shards):
    add(tmp_path, numbered(30))
    first = pack(eval_fraction=0.3, shards=shards)
    before = {path: path.read_bytes() for path in first.files}
    finding = refusal(overwrite=True)
    assert finding.code == "image-in-train-and-eval"
    assert before == {path: path.read_bytes() for path in first.files}
    for path in tmp_path.glob(shlex.split(finding.details[-1])[-1]):
        path.unlink()
    assert pack(overwrite=True).records == 30
    assert {path.name for path in tmp_path.glob("out/*")} == {"label_map.pbtxt", "train.record"}


@pytest.mark.parametrize("suffix", [".jpg", ".JPEG"])
@pytest.mark.parametrize("how", ["drawn", "drawn, and training's are gone", "by --split"])
def test_images_that_are_saved_again_are_known_by_their_names(tmp_path, how, suffix):
    add(tmp_path, [f"{'val' if n < 5 else 'train'}/{n}.jpg" for n in range(20)])
    if how == "by --split":
        pack(split="train")
        count = pack("out/eval.record", split="val").records
    else:
        count = sum(sides(pack(eval_fraction=0.3)).values())
    if "gone" in how:
        (tmp_path / "out/train.record").unlink()
    for path in list(tmp_path.glob("set/*/*.jpg")):
        path.unlink()
        put(path.with_suffix(suffix), photograph(f"{path.name} again"))
    finding = refusal(overwrite=True)
    assert finding.code == "image-in-train-and-eval"
    assert f"has {count} images" in finding.message
    assert pack("other/train.record").records == 20


def test_splits_with_namesakes_can_be_packed_again(tmp_path):
    add(tmp_path, ["train/1.jpg", "train/2.jpg", "val/1.jpg"])
    for _ in range(2):
        assert pack(split="train", overwrite=True).records == 2
        assert pack("out/val.record", split="val", overwrite=True).records == 1


def test_evaluation_records_are_known_by_any_name_that_init_adopts(tmp_path):
    add(tmp_path, numbered(30))
    pack("out/training.record", eval_fraction=0.3)
    assert refusal(out="out/training.record", overwrite=True).code == "image-in-train-and-eval"


def test_other_shards_are_replaced_only_when_asked(tmp_path):
    add(tmp_path, numbered(30))
    before = sides(pack(eval_fraction=0.3))
    assert refusal(eval_fraction=0.3, shards=6).code == "output-exists"
    result = pack(eval_fraction=0.3, shards=6, overwrite=True)
    assert set(tmp_path.glob("out/*.record*")) == {tmp_path / path for path in result.files}
    assert sides(result) == before


def test_folds_may_share_a_folder(tmp_path):
    add(tmp_path, numbered(20))
    for seed in range(2):
        assert pack(f"out/fold{seed}_train.record", eval_fraction=0.5, seed=seed).records == 20


@pytest.mark.parametrize("name", ["classes.txt", "set/data.yaml", "set/val.txt", "set/spare.png"])
def test_overwrite_never_replaces_an_input(tmp_path, name):
    for file, content in yolo_of("0 .5 .5 .5 .5", "nc: 1").items():
        put(tmp_path / "set" / file, content or photograph(file))
    path = put(tmp_path / name, "names: [cat]")
    assert refusal(out=name, overwrite=True).code == "output-exists"
    assert refusal(eval_out=name, eval_fraction=0.5, overwrite=True).code == "output-exists"
    assert path.read_text() == "names: [cat]"
