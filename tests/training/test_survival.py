"""Runs that are killed, starved or run out of room."""

import random
import resource
import shlex
import shutil
import signal
import subprocess
from collections import Counter

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from harness.runs.checkpoints import checkpoints_in
from tests.support import cases, one_box, undecodable
from tests.training.support import named, quick_project, start, wait_until

pytestmark = [pytest.mark.tensorflow, pytest.mark.timeout(3600)]

STEPS = 28
FLAGS = f"--steps={STEPS}", "--checkpoint_every_n=4", "--max_bad_fraction=0.1", "--log_every=1"
FLAGS += ("--eval_every=0",)


def faulty(folder):
    project = quick_project(folder)
    project.write_train({7: one_box(7, weight=[3e38]), 9: undecodable(9)})
    return project


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    project = faulty(tmp_path_factory.mktemp("undisturbed"))
    assert project.train(*FLAGS).code == 0
    return project


def copy_of(project, folder):
    copy = faulty(folder)
    shutil.copytree(project.run_folder, copy.run_folder)
    return copy


def assert_same_run(project, undisturbed):
    assert [entry["step"] for entry in project.log("metrics")] == list(range(1, STEPS + 1))
    assert project.losses() == pytest.approx(undisturbed.losses(), rel=1e-4)
    events = Counter(
        (value.tag, event.step)
        for file in project.run_folder.glob("*/events.*")
        for event in LegacyEventFileLoader(str(file)).Load()
        for value in event.summary.value
    )
    assert set(events.values()) == {1}
    assert sum(tag == "Loss/total_loss" for tag, _ in events) == STEPS


@pytest.mark.parametrize("seed", cases([], [0, 1]))
def test_a_run_killed_at_random_moments_gives_the_same_losses(undisturbed, tmp_path, seed):
    project, dice, cut_saves = faulty(tmp_path), random.Random(seed), 0
    folder = project.run_folder
    for kill in range(2):
        target = 10 * kill + dice.randint(6, 10)
        earlier = set(folder.glob("*.tempstate*"))
        with start(project, *FLAGS) as process:
            wait_until(lambda target=target: target in project.losses(), process)
            while kill % 2 and process.poll() is None:  # on until a save is under way
                if set(folder.glob("*.tempstate*")) - earlier:
                    break
            process.kill()
        cut_saves += bool(set(folder.glob("*.tempstate*")) - earlier)
    print(f"{cut_saves} of the 2 kills cut a save short")
    assert project.train(*FLAGS).code == 0
    assert_same_run(project, undisturbed)
    assert sorted(entry["record"] for entry in project.log("findings") if "record" in entry) == [
        7,
        9,
    ]
    assert not list(folder.glob("*.tempstate*"))


def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(undisturbed, tmp_path):
    project = copy_of(undisturbed, tmp_path)
    for step, kind in ((STEPS, "data-00000-of-00001"), (STEPS - 4, "index")):
        file = project.run_folder / f"ckpt-{step}.{kind}"
        file.write_bytes(file.read_bytes()[:-100] + bytes(100))
    project.config = undisturbed.config  # The checkpoints name that project's files.
    outcome = project.train(*FLAGS)
    assert (outcome.code, f"resuming at step {STEPS - 8}" in outcome.err) == (0, True)
    assert len(named(project, "checkpoint-unreadable")) == 2
    assert outcome.err.index("checkpoint-unreadable") < outcome.err.index("resuming at step")
    assert len(list(project.run_folder.glob("damaged-*"))) == 4
    assert_same_run(project, undisturbed)


def test_with_no_whole_checkpoint_the_command_that_is_offered_goes_on(undisturbed, tmp_path):
    project = copy_of(undisturbed, tmp_path)
    (best := project.run_folder / "best").mkdir(exist_ok=True)
    for file in project.run_folder.glob(f"ckpt-{STEPS}.*"):
        shutil.copy(file, best)
    for file in project.run_folder.glob("ckpt-*.data-*"):
        file.write_bytes(file.read_bytes()[:-100])
    project.config = undisturbed.config
    outcome = project.train(*FLAGS)
    assert outcome.code == 1
    subprocess.run(shlex.split(outcome.err.partition("run: ")[2].splitlines()[0]), check=True)
    assert f"resuming at step {STEPS}" in project.train(*FLAGS).err


def test_a_full_disk_is_a_clear_error_that_loses_no_checkpoint(undisturbed, tmp_path):
    project = copy_of(undisturbed, tmp_path)
    shutil.rmtree(project.run_folder / "train")
    files = {file.name: file.read_bytes() for file in project.run_folder.glob("ckpt-*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max(map(len, files.values())) - 1, limits[1]))
    try:
        outcome = project.train(*FLAGS, f"--steps={STEPS + 8}", "--keep_checkpoints=1")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (outcome.code, "error[file-unwritable]" in outcome.err) == (1, True)
    assert {file.name: file.read_bytes() for file in project.run_folder.glob("ckpt-*")} == files


def test_a_run_outlives_its_pipe_and_sigterm_saves_the_step_that_was_reached(tmp_path):
    project = quick_project(tmp_path)
    with start(project, "--set=train_config.num_steps=0") as process:
        wait_until(lambda: len(project.losses()) >= 3, process)
        process.stderr.close()
        reached = len(project.losses())
        wait_until(lambda: process.poll() is not None or len(project.losses()) >= reached + 3)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 143
    assert [p.name for p in checkpoints_in(project.run_folder)] == [f"ckpt-{max(project.losses())}"]
