"""One rule for every command: no file is replaced without --overwrite, and an input never is."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from harness.cli.main import _COMMANDS
from tests.cli.test_suggestions import flags_of
from tests.compatibility.support import unpack_format_1
from tests.exporting.support import noise
from tests.support import run
from tests.tools.pack.support import csv_text, put_images

MINE = b"the user's own file"


class Case(NamedTuple):
    words: str
    outputs: list[str]
    inputs: list[str]  # Each is tried in the place of the first output.


RUN_FILES = ["run/run.json", "run/metrics.jsonl", "run/pipeline.config", "run/ckpt-302.index"]
DATA = ["train.record", "eval.record", "labels.pbtxt"]
CASES = {
    "pack": Case(
        "boxes.csv --out out/t.record --workers 1", ["out/t.record"], ["boxes.csv", "a.jpg"]
    ),
    "unpack": Case(
        "eval.record --label_map labels.pbtxt --to csv --out out --workers 1",
        ["out/annotations.csv"],
        ["eval.record", "labels.pbtxt"],
    ),
    "repair": Case(
        "train.record --label_map labels.pbtxt --out out --workers 1",
        ["out/train.record"],
        ["train.record", "labels.pbtxt"],
    ),
    "scan": Case(
        "--pipeline small.config --html out/a.html --workers 1",
        ["out/a.html"],
        ["small.config", *DATA],
    ),
    "show": Case(
        "train.record --record 0 --label_map labels.pbtxt --out out/a.png",
        ["out/a.png"],
        ["train.record", "labels.pbtxt"],
    ),
    "init": Case(
        "train.record --eval eval.record --label_map labels.pbtxt --out out/a.config",
        ["out/a.config"],
        DATA,
    ),
    "predict": Case(
        "photo.jpg --model export --out out --gpus 0",
        ["out/detections.json", "out/photo.jpg"],
        ["photo.jpg", "export/label_map.pbtxt", "export/saved_model/saved_model.pb"],
    ),
    "eval": Case(
        "--model_dir run --detections out/a.json --gpus 0", ["out/a.json"], [*DATA, *RUN_FILES]
    ),
    "report": Case("run --html out/a.html --gpus 0", ["out/a.html"], [*DATA, *RUN_FILES]),
    "replay": Case(
        "--model_dir run --step 301 --out out", ["out/batch.png", "out/001.png"], ["train.record"]
    ),
    "export": Case(
        "--model_dir run --out out",
        ["out/pipeline.config", "out/label_map.pbtxt"],
        ["run/pipeline.config"],
    ),
    "demo": Case("--model_dir out --gpus 0", ["out/detections.png"], []),
}
LOADS_TENSORFLOW = "predict", "eval", "report", "replay", "export"


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def stamp(name):
    status = os.stat(name)
    return status.st_ino, status.st_mtime_ns


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A run that is trained already, with its data and its export."""
    monkeypatch.chdir(tmp_path)
    unpack_format_1(tmp_path)
    put_images(tmp_path)
    Path("boxes.csv").write_text(csv_text(), "utf-8")
    # The demo's own training is tested with the whole runs.
    trained = SimpleNamespace(evaluation=SimpleNamespace(pictures=[noise(8, 8)]), model_dir="out")
    monkeypatch.setattr("harness.api.demo.train", lambda *_, **__: trained)
    monkeypatch.setattr("harness.tools.demo.data._TRAIN_RECORDS", 4)


def test_every_command_that_writes_has_a_case():
    writing = {"--out", "--html", "--detections", "--overwrite"}
    resumes = "sweep"  # Like train, it only ever goes on in a folder of its own.
    assert {command for command in _COMMANDS if flags_of(command) & writing} == {*CASES, resumes}


@pytest.mark.parametrize(
    "command",
    [pytest.param(c, marks=[pytest.mark.tensorflow] * (c in LOADS_TENSORFLOW)) for c in CASES],
)
def test_the_one_rule(stored, command):
    words, outputs, inputs = CASES[command]
    out, given = Path("out"), files()
    done = int(command == "scan")  # It finds the stored run's bad record.

    def assert_refused(*more):
        before, outcome = files(), run(command, *words.split(), *more)
        assert (outcome.code, "output-exists" in outcome.out + outcome.err) == (1, True), outcome
        assert files() == before

    for name in outputs:  # the user's file
        out.mkdir()
        Path(name).write_bytes(MINE)
        assert_refused()
        shutil.rmtree(out)
    for name in inputs:  # an input, under a second name
        out.mkdir()
        os.link(name, outputs[0])
        assert_refused()
        assert_refused("--overwrite")
        shutil.rmtree(out)

    outcome = run(command, *words.split())
    assert outcome.code == done, outcome
    assert_refused()  # an earlier call's output

    before = list(map(stamp, outputs))
    (out / "notes.txt").write_bytes(MINE)
    outcome = run(command, *words.split(), "--overwrite")
    assert outcome.code == done, outcome
    assert all(stamp(name) != old for name, old in zip(outputs, before, strict=True))
    assert (out / "notes.txt").read_bytes() == MINE
    assert {path: path.read_bytes() for path in given} == given


def test_train_replaces_no_file_of_the_users(stored):
    """It has no --overwrite: a run only ever goes on in its own folder."""
    Path("out").mkdir()
    Path("out/metrics.jsonl").write_bytes(MINE)
    before, outcome = files(), run("train", "--pipeline=small.config", "--model_dir=out")
    assert (outcome.code, "run-folder-foreign" in outcome.err, files()) == (1, True, before)


def test_the_demo_keeps_out_of_another_run(stored):
    before, outcome = files(), run("demo", "--model_dir=run", "--overwrite")
    assert (outcome.code, "not the demo's" in outcome.err, files()) == (1, True, before)
