import pickle
import shutil
from pathlib import Path

import pytest

import harness
from tests.support import codes
from tests.tools.pack.support import contents, put, voc_text, write_voc


@pytest.fixture(autouse=True)
def my_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_voc(tmp_path / "my_data")
    put(Path("my_data/Annotations/c.xml"), voc_text("c.jpg", [("cat", 5, 5, 30, 30)]))


def test_from_annotations_to_a_config_without_hints_for_the_shell(capsys):
    packed = harness.pack("my_data", out="data/train.record", eval_fraction=0.2, seed=1)
    assert (packed.records, packed.boxes, packed.left_out) == (3, 4, 0)
    assert packed.files == [Path("data/train.record"), Path("data/eval.record")]
    assert "records=3" in repr(packed)

    made = harness.init("data/train.record", out="pipeline.config")
    assert made.num_classes == 2
    assert "eval.record" in made.pipeline.read_text()
    out = capsys.readouterr().out
    assert "Wrote data/train.record" in out and "Wrote pipeline.config" in out
    assert "Next:" not in out and "For a config" not in out


def test_shards_go_to_init_as_pack_names_them(capsys):
    quiet = harness.Reporter()
    packed = harness.pack(
        "my_data", out="a.record", shards=2, eval_fraction=0.3, seed=1, reporter=quiet
    )
    made = harness.init(packed.out, eval=packed.eval_out, reporter=quiet)
    assert "a.record-?????-of-00002" in made.pipeline.read_text()
    assert capsys.readouterr() == ("", "")


def test_a_pack_that_writes_nothing_raises_with_every_finding():
    Path("my_data/JPEGImages/a.jpg").unlink()
    put(Path("my_data/Annotations/b.xml"), voc_text("b.jpg", [("cat", 0, 0, 82, 20)]))
    with pytest.raises(harness.HarnessError, match="Nothing was written") as caught:
        harness.pack("my_data", out="train.record")
    assert {"image-missing", "box-out-of-range"} <= set(codes(caught.value.findings))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert not list(Path().glob("*.record*"))
    assert harness.pack("my_data", out="train.record", on_bad_record="skip").left_out == 1


def test_a_second_call_sees_what_changed(tmp_path, monkeypatch):
    harness.pack("my_data", out="train.record")
    assert harness.init("train.record").num_classes == 2
    with pytest.raises(harness.HarnessError, match="output-exists"):
        harness.pack("my_data", out="train.record")

    put(Path("my_data/Annotations/c.xml"), voc_text("c.jpg", [("owl", 0, 0, 20, 20)]))
    Path("label_map.pbtxt").unlink()
    harness.pack("my_data", out="train.record", overwrite=True)
    assert contents(Path("train.record"))["c"][0][0] == "owl"
    assert harness.init("train.record", overwrite=True).num_classes == 3

    write_voc(tmp_path / "other/my_data")
    monkeypatch.chdir(tmp_path / "other")
    harness.pack("my_data", out="train.record", workers=2)
    assert harness.init("train.record").num_classes == 2


def test_the_cache_may_be_removed_or_left_behind_between_calls(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HARNESS_CACHE_DIR", "cache")
    harness.pack("my_data", out="train.record")
    harness.init("train.record")
    shutil.rmtree("cache")
    harness.init("train.record", overwrite=True)
    assert list(Path("cache").glob("*.npz"))
    monkeypatch.chdir("my_data")
    harness.init("../train.record")
    assert list(Path("cache").glob("*.npz"))
    assert "Cannot write" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "wrong",
    [
        {"out": None},
        {"out": "my_data"},
        {"eval_fraction": "0.2"},
        {"eval_fraction": 20},
        {"seed": 1},
        {"shards": 0},
        {"split": 2017},
        {"source_format": "xml"},
        {"overwrite": "false"},
        {"workers": 0},
    ],
    ids=str,
)
def test_pack_refuses_a_wrong_argument(wrong):
    with pytest.raises(harness.HarnessError, match=next(iter(wrong))) as caught:
        harness.pack("my_data", **{"out": "train.record"} | wrong)
    assert set(codes(caught.value.findings)) == {"wrong-call"}


@pytest.mark.parametrize("wrong", [{"files": []}, {"model": "yolo"}, {"gpus": -1}], ids=str)
def test_init_refuses_a_wrong_argument(wrong):
    with pytest.raises(harness.HarnessError, match=next(iter(wrong))) as caught:
        harness.init(**{"files": "train.record"} | wrong)
    assert set(codes(caught.value.findings)) == {"wrong-call"}
