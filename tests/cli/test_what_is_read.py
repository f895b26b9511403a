"""What matters is not pushed off the screen."""

import contextlib
import io
import json
import sys

import pytest

from harness.cli.main import main
from harness.findings.finding import stop
from tests.model_blocks import QUICKEST
from tests.support import SHARED, needs_shared, one_box, run

IDLE = "note[field-without-effect]"


def test_idle_fields_take_one_line_of_text_and_an_entry_each_in_json(project):
    project.rewrite("train_config.startup_delay_steps=1", "train_config.replicas_to_aggregate=8")
    for text in (run("lint", project.config).out, project.train("--dry_run").err):
        [line] = [line for line in text.splitlines() if line.startswith(IDLE)]
        assert "startup_delay_steps, replicas_to_aggregate" in line
    assert len(json.loads(run("lint", project.config, "--format=json").out)["findings"]) == 2
    asked = run("lint", project.config, "--set=eval_config.num_examples=5").out
    assert "num_examples has no effect" in asked


@needs_shared
def test_no_zoo_config_gets_more_than_one_such_line():
    for config in SHARED.glob("zoo/*/pipeline.config"):
        assert run("lint", config).out.count(IDLE) <= 1


@pytest.mark.tensorflow
def test_the_plan_comes_just_before_the_first_step(project, monkeypatch, capsys):
    def first_step(_trainer):
        raise stop("file-unwritable", "far enough")

    monkeypatch.setattr("harness.training.trainer.Trainer._loop", first_step)
    project.rewrite(QUICKEST)
    with contextlib.redirect_stderr(sys.stdout):
        main(["train", f"--pipeline={project.config}", f"--model_dir={project.run_folder}"])
    before, after = capsys.readouterr().out.split("model    ")
    assert ("starting fresh" in before, "far enough" in after) == (True, True)


@pytest.mark.parametrize(
    "words",
    [
        ["--dry_run"],
        pytest.param(
            ["--dry_run", "--set=train_config.freeze_variables=.*Conv1.*"],
            marks=pytest.mark.tensorflow,
        ),
    ],
)
def test_the_plan_ends_a_dry_run(project, words):
    project.write_train({5: one_box(5, text=["Square"])})
    both = io.StringIO()
    with contextlib.redirect_stdout(both), contextlib.redirect_stderr(both):
        assert main(["train", f"--pipeline={project.config}", *words]) == 0
    before, plan = both.getvalue().split("model    ")
    assert "label-unknown-text" in before
    assert plan.strip().splitlines()[-1].startswith("folder ")
