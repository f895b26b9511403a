import itertools
import json
import subprocess
import sys

import filelock
import pytest

from harness.evaluation import watch
from harness.evaluation.watch import Watcher
from harness.runs.folder import RunFolder
from tests.evaluation.support import start_run
from tests.support import run

HOLD = (
    "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(); input()"
)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0)
    monkeypatch.setattr(watch, "STARTING_SECONDS", 0)


@pytest.fixture
def folder(project):
    return start_run(project)


def save(folder, *steps):
    for step in steps:
        (folder / f"ckpt-{step}.index").touch()


def test_it_takes_the_newest_and_each_later_one_and_ends_when_the_run_is_killed(folder):
    save(folder, 1, 2)
    command, pipe = [sys.executable, "-uc", HOLD, folder / ".lock"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as training:
        training.stdout.readline()
        watcher = Watcher(RunFolder(folder))
        polls = watcher.polls()
        assert [next(polls).name, next(polls).name] == ["ckpt-2"] * 2
        watcher.done(folder / "ckpt-2")
        assert [next(polls), next(polls)] == [None, None]
        save(folder, 10, 9)
        training.kill()
    rest = []
    for checkpoint in itertools.islice(polls, 5):
        watcher.done(checkpoint)
        rest.append(checkpoint.name)
    assert rest == ["ckpt-9", "ckpt-10"]


def test_it_gives_a_run_time_to_start_and_leaves_it_the_lock(folder, monkeypatch):
    monkeypatch.setattr(watch, "STARTING_SECONDS", 600)
    polls = Watcher(RunFolder(folder)).polls()
    assert next(polls) is None
    with filelock.FileLock(folder / ".lock", timeout=0):
        assert next(polls) is None
    assert next(polls, "ended") == "ended"


def test_a_step_is_past_once_the_run_has_logged_or_saved_a_later_one(folder):
    watcher = Watcher(RunFolder(folder))
    save(folder, 4)
    assert (watcher.is_past(3), watcher.is_past(4)) == (True, False)
    (folder / "metrics.jsonl").write_text(json.dumps({"step": 5}) + '\n{"step": 6')
    assert (watcher.is_past(4), watcher.is_past(5)) == (True, False)


def test_it_waits_for_a_folder_and_says_so_if_the_run_saves_nothing(project, monkeypatch):
    monkeypatch.setattr(watch.time, "sleep", lambda _seconds: start_run(project))
    outcome = run("eval", "--watch", "--model_dir", project.run_folder)
    assert outcome.code == 1
    assert "Waiting for a run to start" in outcome.err
    assert "ended before it saved a checkpoint" in outcome.err


def test_a_mistake_in_the_flags_does_not_wait_for_a_checkpoint(folder):
    outcome = run(
        "eval", "--watch", "--model_dir", folder, "--set=eval_config.force_no_resize=true"
    )
    assert (outcome.code, "field-not-supported" in outcome.err) == (1, True)
    assert "Waiting" not in outcome.err


def test_another_tools_folder_is_refused_and_left_alone(tmp_path):
    save(tmp_path, 3)
    outcome = run("eval", "--watch", "--model_dir", tmp_path)
    assert (outcome.code, "leave out --watch" in outcome.err) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["ckpt-3.index"]


@pytest.mark.parametrize("words", [["--pipeline=a"], ["--model_dir=a", "--checkpoint=b"]])
def test_it_needs_a_run_folder_and_no_checkpoint(words):
    assert run("eval", "--watch", *words).code == 2
