"""on_step, on_evaluation, the console's log and the time of each line."""

import time

import pytest

import harness
from harness.findings.reporter import SILENT
from harness.runs.checkpoints import checkpoints_in
from harness.runs.console import ConsoleLog
from tests.training.support import quick_project


@pytest.mark.tensorflow
def test_hooks_see_each_line_and_an_error_in_one_saves_the_run(tmp_path):
    project, started = quick_project(tmp_path, evaluates=True), time.time()
    options = {"model_dir": project.run_folder, "gpus": 0, "log_every": 1, "epochs": 1}
    lines, scores = [], []

    def on_step(line):
        lines.append(dict(line))
        if line.pop("step") == 2:
            raise LookupError("my own error")

    def on_evaluation(evaluation):
        scores.append(dict(evaluation.metrics))
        evaluation.metrics.clear()

    with pytest.raises(LookupError, match="my own error"):
        harness.train(project.config, on_step=on_step, **options)
    [saved] = checkpoints_in(project.run_folder)
    assert saved.name in ("ckpt-2", "ckpt-3")  # One step may have been under way.
    result = harness.train(project.config, on_step=on_step, on_evaluation=on_evaluation, **options)

    *steps, last = project.log("metrics")
    assert [line["step"] for line in steps] == [1, 2, 3, 4, 5, 6]
    assert lines == steps[:2] + steps[int(saved.name[-1]) :]
    assert scores == [result.metrics] == [last["metrics"]]
    times = [started - 0.001, *(line["time"] for line in [*steps, last]), time.time() + 0.001]
    assert times == sorted(times)
    log = (project.run_folder / "console.log").read_text()
    order = "step 1/6", "LookupError: my own", "resuming at", "Trained to step 6"
    places = [log.index(words) for words in order]
    assert (places, log.count("=== Started at")) == (sorted(places), 2)


def test_a_hook_must_be_a_function(project):
    with pytest.raises(harness.HarnessError, match="on_step must be a function"):
        harness.train(project.config, model_dir=project.run_folder, on_step="print")


def test_a_users_text_cannot_steer_the_terminal_that_shows_the_log(tmp_path):
    console = ConsoleLog(SILENT)
    console.info("class \x1b[2J\nstep 9/9 \udcff")
    with console.kept_in(tmp_path):
        console.result("Größe")
    lines = (tmp_path / "console.log").read_text("utf-8").splitlines()
    assert lines[1:] == [r"class \x1b[2J\nstep 9/9 \udcff", "Größe"]
