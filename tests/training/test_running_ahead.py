"""The next step is under way before the host has read this one, and a fault must not get past."""

import json
import threading

import numpy as np
import pytest

from harness.runs.checkpoints import checkpoints_in
from harness.training.feed import Prefetch
from harness.training.pending import PendingSteps
from harness.training.writers import Writers
from tests.support import one_box, run
from tests.training.support import named, quick_project, weights_of

pytestmark = pytest.mark.tensorflow

FLAGS = "--log_every=1", "--steps=6", "--max_bad_fraction=0.2", "--checkpoint_every_n=5"


def first_records(project):
    """The first record of each step, by the step's number."""
    lines = run("batches", "--pipeline", project.config, "--steps=6").out.splitlines()
    return {step: json.loads(line)["records"][0][1] for step, line in enumerate(lines, 1)}


def always_ready(prefetch, peek=Prefetch.peek):
    for check in prefetch._coming[0].result()[1]:
        check.result()
    return peek(prefetch)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Steps 2, 3 and 4 overflow: some in a row, and the last just before a checkpoint."""
    poisoned, knowing = (quick_project(tmp_path_factory.mktemp(name)) for name in ("a", "b"))
    records = first_records(poisoned)
    poisoned.bad = {step: records[step] for step in (2, 3, 4)}
    poisoned.write_train({n: one_box(n, weight=[3e38]) for n in poisoned.bad.values()})
    knowing.write_train({n: one_box(n, text=["?"]) for n in poisoned.bad.values()})
    poisoned.under_way, wait_next = [], PendingSteps.wait_next

    def counted(pending):
        poisoned.under_way.append(len(pending))
        return wait_next(pending)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Prefetch, "peek", always_ready)
        patch.setattr(PendingSteps, "wait_next", counted)
        assert poisoned.train(*FLAGS).code == 0
    assert knowing.train(*FLAGS).code == 0
    return poisoned, knowing


def test_faults_in_a_row_and_before_a_checkpoint_are_each_named_at_their_step(runs):
    poisoned, _ = runs
    found = {entry["step"]: entry["record"] for entry in named(poisoned, "loss-not-finite")}
    assert found == poisoned.bad
    assert poisoned.under_way == [2, 2, 2, 2, 1, 1]  # None runs ahead of a checkpoint.


def test_the_steps_that_ran_ahead_of_them_change_nothing(runs):
    poisoned, knowing = runs
    assert poisoned.losses() == knowing.losses()
    assert [prefix.name for prefix in checkpoints_in(poisoned.run_folder)] == ["ckpt-5", "ckpt-6"]
    for name in ("ckpt-5", "ckpt-6"):
        np.testing.assert_array_equal(weights_of(poisoned, name), weights_of(knowing, name))


def test_a_log_that_cannot_be_written_stops_the_run_with_its_last_step_saved(tmp_path, monkeypatch):
    project, threads, steps = quick_project(tmp_path), set(), []
    log_step = Writers.log_step

    def full(_log, entry):
        threads.add(threading.current_thread())
        if entry["step"] >= 3:
            raise OSError(28, "No space left on device", "metrics.jsonl")

    def watched(writers, *arguments):
        steps.append(writers._state.step)
        log_step(writers, *arguments)

    monkeypatch.setattr("harness.runs.journal.MetricsLog.add", full)
    monkeypatch.setattr(Writers, "log_step", watched)
    monkeypatch.setattr(Prefetch, "peek", always_ready)  # One more step then lands, and is logged.
    outcome = project.train("--log_every=1", "--steps=1000")
    assert (outcome.code, "No space left" in outcome.err) == (1, True)
    assert [prefix.name for prefix in checkpoints_in(project.run_folder)] == [f"ckpt-{steps[-1]}"]
    assert threading.main_thread() not in threads
