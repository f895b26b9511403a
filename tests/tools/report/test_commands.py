"""The commands that a report suggests are run as a shell would split them."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

import harness
from harness.config.document import parse
from harness.config.schedules import rate_at
from harness.config.schema import active
from harness.rules import engine
from harness.tools.report import commands
from tests.compatibility.support import unpack_format_1
from tests.support import one_box, run
from tests.tools.report.support import perfect, report_of, run_report

RATE = "train_config.optimizer.momentum_optimizer.learning_rate"


def ran(command, *more):
    outcome = run(*shlex.split(command.removeprefix("harness ")), *more)
    assert outcome.code == 0, outcome.err
    return outcome.out


def config_of(command):
    words = shlex.split(command)
    overrides = [words[n + 1] for n, word in enumerate(words) if word == "--set"]
    return parse(engine.load(words[words.index("--pipeline") + 1], overrides)).message


@pytest.fixture
def reported(tmp_path, monkeypatch):
    """A stored run under an awkward name, as a report with a --set of the user's opens it."""
    monkeypatch.chdir(tmp_path)
    unpack_format_1(tmp_path / "it's mine")
    with monkeypatch.context() as patch:
        patch.setattr("harness.api.report._examine", lambda run, *_: run)
        return harness.report("it's mine/run", set={"eval_config.batch_size": 2}).runs[0]


@pytest.mark.tensorflow
def test_a_larger_size_trains_a_new_run_and_leaves_the_old(reported):
    before = {p: p.read_bytes() for p in Path(reported.model_dir).rglob("*") if p.is_file()}
    ran(commands.larger_run_command(reported), "--steps=1", "--gpus=0")
    config = parse(engine.load("it's mine/run-larger/pipeline.config")).message
    size = config.model.ssd.image_resizer.fixed_shape_resizer
    assert (size.height, size.width, config.eval_config.batch_size) == (96, 96, 2)
    assert Path(config.train_config.fine_tune_checkpoint) == reported.checkpoint.absolute()
    assert {path: path.read_bytes() for path in before} == before
    assert "run-larger-2" in commands.larger_run_command(reported)


@pytest.mark.tensorflow
def test_other_suppression_is_scored_on_the_same_checkpoint(reported):
    command = commands.suppression_command(reported, max_total_detections=1)
    result = json.loads(ran(command, "--format=json", "--gpus=0"))
    [found] = result["runs"]
    recall = "DetectionBoxes_Recall/AR@100"
    assert found["step"] == reported.step
    assert 0 < found["metrics"][recall] < reported.metrics[recall]
    assert "run-config-differs" not in [finding["code"] for finding in result["findings"]]


@pytest.mark.tensorflow
def test_the_export_goes_to_a_free_name(reported):
    Path("exported").write_text("mine")
    ran(commands.export_command(reported))
    assert Path("exported-2/saved_model/saved_model.pb").exists()


@pytest.mark.parametrize(
    "schedule",
    [
        "cosine_decay_learning_rate { learning_rate_base: 0.1 total_steps: 6 warmup_steps: 0 }",
        "manual_step_learning_rate { schedule { step: 3 learning_rate: 0.0001 } }",
        "exponential_decay_learning_rate { decay_steps: 2 }",
        "constant_learning_rate { learning_rate: 0.01 }",
    ],
)
def test_a_longer_run_has_the_same_rates_at_half_the_pace(project, schedule):
    job = project.job(f"{RATE}={{ {schedule} }}")
    [step] = [s for s in run_report(job, maps=(0.2, 0.4, 0.6)).next_steps if "longer" in s.title]
    configs = job.config, config_of(step.command)
    old, new = (active(config.train_config.optimizer).learning_rate for config in configs)
    assert configs[1].train_config.num_steps == 12
    assert [rate_at(new, 2 * n) for n in range(6)] == [rate_at(old, n) for n in range(6)]


def test_a_longer_run_of_an_extended_one_has_one_schedule_to_its_end(project):
    schedule = (
        "cosine_decay_learning_rate { learning_rate_base: 0.1 total_steps: 3 warmup_steps: 0 }"
    )
    extension = "{ step: 3 end_step: 6 start_rate: 0 peak_rate: 0.05 }"
    job = project.job(f"{RATE}={{ {schedule} }}", f"harness.extensions=[{extension}]")
    config = config_of(commands.longer_run_command(run_report(job), 12))
    assert active(active(config.train_config.optimizer).learning_rate).total_steps == 12
    assert not config.harness.extensions


def test_a_command_is_shown_whole_and_a_bucket_gets_none_for_train(project):
    resizer = "keep_aspect_ratio_resizer { min_dimension: 64 max_dimension: 96 }"
    job = project.job(f"model.ssd.image_resizer={{ {resizer} }}", "train_config.batch_size=1")
    found = run_report(job, lambda truth, n: perfect(truth), maps=(0.2, 0.4, 0.6))
    shown = [line.strip() for line in repr(report_of(found)).splitlines()]
    assert commands.longer_run_command(found, 12) in shown
    sides = active(config_of(commands.larger_run_command(found)).model.ssd.image_resizer)
    assert (sides.min_dimension, sides.max_dimension) == (96, 160)
    assert commands.larger_run_command(replace(found, model_dir="gs://runs/a")) == ""


def test_no_size_is_suggested_at_which_the_anchors_miss(project):
    """Each box fills most of its image, and would outgrow the largest anchor."""
    whole = {"ymin": [0.0], "xmin": [0.0], "ymax": [0.72], "xmax": [0.72]}
    project.write_train({n: one_box(n, **whole) for n in range(24)})
    found = run_report(project.job(), maps=(0.2, 0.4, 0.6))
    assert (commands.larger_run_command(found), bool(commands.longer_run_command(found, 12))) == (
        "",
        True,
    )
