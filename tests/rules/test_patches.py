"""Where a warning's default would give a wrong result, train patches it."""

import math

import pytest

from harness.config.schedules import rate_at
from harness.config.schema import active
from harness.findings.finding import errors_in
from harness.rules.context import Resumed
from tests.keypoints import CENTER_NET
from tests.model_blocks import FASTER_RCNN_C4, PLAIN_SSD, QUICKEST
from tests.rules.support import as_run, config_as_run
from tests.support import codes, grave, one_box, run, small_config

RATE = "train_config.optimizer.momentum_optimizer.learning_rate"
COSINE = (
    f"{RATE}={{ cosine_decay_learning_rate {{ learning_rate_base: 0.01 warmup_steps: 0"
    " total_steps: 4 } }"
)
GRID = "model.faster_rcnn.first_stage_anchor_generator.grid_anchor_generator"


def schedule(config):
    return config.train_config.optimizer.momentum_optimizer.learning_rate


def total_steps(config):
    return schedule(config).cosine_decay_learning_rate.total_steps


def resuming(config, step):
    return {"resuming": True, "resumed": Resumed(config, step)}


@pytest.mark.parametrize(("steps", "last"), [(None, 6), (50, 50)])
def test_a_cosine_is_stretched_to_the_runs_end(project, steps, last):
    config = config_as_run(project, COSINE, steps=steps)
    expected = [0.005 * (1 + math.cos(math.pi * step / last)) for step in range(last)]
    assert [rate_at(schedule(config), step) for step in range(last)] == pytest.approx(expected)


def test_a_run_with_no_end_ends_with_its_cosine(project):
    config = config_as_run(project, COSINE, "train_config.num_steps=0")
    assert (config.train_config.num_steps, total_steps(config)) == (4, 4)


@pytest.mark.parametrize("step", [3, 6])
def test_the_same_command_gives_a_resumed_run_the_same_config(project, step):
    first = config_as_run(project, COSINE)
    assert config_as_run(project, COSINE, **resuming(first, step)) == first


@pytest.mark.parametrize(("step", "expected"), [(5, 6), (6, 4)])
def test_a_run_stored_without_the_patch_gets_it_only_for_steps_to_come(project, step, expected):
    assert (
        total_steps(config_as_run(project, COSINE, **resuming(small_config(COSINE), step)))
        == expected
    )


@pytest.mark.tensorflow
def test_a_finished_run_is_extended_at_a_rate_above_zero(project):
    project.rewrite(QUICKEST, COSINE, "eval_input_reader=[]")
    assert project.train("--steps=4", "--log_every=1").code == 0
    outcome = project.train("--steps=8", "--log_every=1")
    assert "extensions" in outcome.out
    rates = [entry["learning_rate"] for entry in project.log("metrics") if "loss" in entry]
    expected = [0.005 * (1 + math.cos(math.pi * step / 4)) / 2 for step in range(4)]
    assert rates[4:] == pytest.approx(expected, rel=1e-3)
    assert project.train("--steps=8", "--dry_run").code == 0


def test_an_ignore_comment_keeps_the_config_as_written(project):
    project.rewrite(COSINE)
    project.edit("num_steps: 6", "num_steps: 6  # harness: ignore[learning-rate-zero]")
    assert total_steps(config_as_run(project)) == 4


def test_another_schedule_at_zero_stops_training_and_not_a_replay(project):
    zero = f"{RATE}={{ manual_step_learning_rate {{ schedule {{ step: 2 learning_rate: 0 }} }} }}"
    assert codes(errors_in(as_run(project, zero).findings)) == ["learning-rate-zero"]
    assert errors_in(as_run(project, zero, resuming=True).findings) == []


def crowded(number, counts):
    text = [name for name, count in counts.items() for _ in range(count)]
    sides = {"xmin": 0.2, "ymin": 0.2, "xmax": 0.5, "ymax": 0.5}
    return one_box(number, text=text, **{key: [value] * len(text) for key, value in sides.items()})


@pytest.mark.parametrize("images", [1, 3])
def test_no_box_is_taught_as_background(project, images):
    project.write_train({n: crowded(n, {"square": 150 - n}) for n in range(images)})
    checked = as_run(project)
    data = checked.context.dataset(checked.context.train_reader)
    assert (data.max_boxes, data.faults) == (150, [])
    found = codes(grave(project.lint(read_data=True)))
    assert found.count("boxes-capped") + found.count("too-many-boxes") == 1


def test_suppression_keeps_room_for_the_fullest_evaluation_image(project):
    project.write_eval({0: crowded(1000, {"square": 70, "circle": 80})})
    [finding] = [f for f in project.lint(read_data=True) if f.code == "detections-capped"]
    assert finding.message == "an image has 150 objects, and max_total_detections is 100"
    nms = config_as_run(project).model.ssd.post_processing.batch_non_max_suppression
    assert (nms.max_detections_per_class, nms.max_total_detections) == (300, 300)


def test_a_hundred_objects_leave_the_limits_alone(project):
    project.write_train({0: crowded(0, {"square": 100})})
    assert as_run(project).patched == []


def test_each_architectures_own_limit_is_raised(project):
    project.write_train({0: crowded(0, {"square": 40})})
    centres = active(config_as_run(project, CENTER_NET).model).object_center_params
    assert centres.max_box_predictions == 80
    assert active(config_as_run(project, FASTER_RCNN_C4).model).first_stage_max_proposals == 80


@pytest.mark.parametrize(
    ("before", "path", "wrong", "right"),
    [
        ([], "model.ssd.post_processing.score_converter", "IDENTITY", "SIGMOID"),
        ([], "model.ssd.feature_extractor.conv_hyperparams.batch_norm.decay", 0.997, 0.5),
        ([PLAIN_SSD], "model.ssd.encode_background_as_zeros", "true", "false"),
        ([FASTER_RCNN_C4], f"{GRID}.height_stride", 8, 16),
        ([FASTER_RCNN_C4], "model.faster_rcnn.first_stage_nms_score_threshold", 1, 0),
        (
            [COSINE.replace("warmup_steps: 0", "warmup_steps: 1"), "train_config.num_steps=4"],
            f"{RATE}.cosine_decay_learning_rate.warmup_learning_rate",
            0.02,
            0.00333,
        ),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_a_setting_that_would_spoil_the_result_is_patched(project, before, path, wrong, right):
    expected = small_config(*before, f"{path}={right}")
    assert config_as_run(project, *before, f"{path}={wrong}") == expected


def test_a_resumed_run_keeps_the_anchors_that_its_checkpoints_learned(project):
    overrides = FASTER_RCNN_C4, f"{GRID}.height_stride=8"
    for trained in (small_config(*overrides), config_as_run(project, *overrides)):
        assert config_as_run(project, *overrides, **resuming(trained, 3)) == trained


@pytest.mark.parametrize(
    ("name", "severity"), [("a-?????-of-00003", "error"), ("a-0000[02]-of-00003", "warning")]
)
def test_a_shard_that_the_pattern_asks_for_must_be_there(project, name, severity):
    for number in (0, 2):
        (project.folder / f"a-0000{number}-of-00003").touch()
    [finding] = project.lint(f"train_input_reader.tf_record_input_reader.input_path={name}")
    assert (finding.code, finding.severity) == ("shards-missing", severity)


def test_lint_writes_a_patch_into_the_file(project):
    project.rewrite(COSINE)
    assert run("lint", project.config, "--fix").code == 0
    assert "total_steps: 6" in project.config.read_text()
