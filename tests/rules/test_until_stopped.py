"""A config with no num_steps, in all that needs no TensorFlow."""

import json

import pytest

from harness.runs.checkpoints import default_interval
from tests.support import run

RATE = "train_config.optimizer.momentum_optimizer.learning_rate="
COSINE = "{ cosine_decay_learning_rate { total_steps: 40 warmup_steps: 4 } }"
MANUAL = "{ manual_step_learning_rate { schedule { step: 9000 learning_rate: %s } } }"
CONSTANT = "{ constant_learning_rate { learning_rate: %s } }"
EXPONENTIAL = "{ exponential_decay_learning_rate { decay_steps: 2000 decay_factor: 0.5 } }"


@pytest.fixture
def endless(project):
    project.edit("num_steps: 6", "")
    return project


@pytest.mark.parametrize(
    ("schedule", "expected", "rates"),
    [
        (CONSTANT % 0.01, [], "0.01 throughout"),
        (CONSTANT % 0, ["learning-rate-zero"], "0 throughout"),
        (CONSTANT % 0.5, ["learning-rate-high"], "0.5 throughout"),
        (COSINE, ["learning-rate-zero"], "0 after step 40"),
        (MANUAL % 0.001, [], "0.001 after step 9,000"),
        (MANUAL % 0, ["learning-rate-zero"], "0 after step 9,000"),
        (MANUAL % 0.5, ["learning-rate-high"], "0.5 at its peak"),
        (EXPONENTIAL, [], "times 0.5 every 2,000 steps"),
    ],
)
def test_the_schedule_is_judged_and_described_to_its_last_stage(endless, schedule, expected, rates):
    assert [f.code for f in endless.lint(RATE + schedule)] == ["run-length", *expected]
    outcome = endless.train("--dry_run", "--no_patch", "--set", RATE + schedule)
    is_refused = expected == ["learning-rate-zero"] and schedule != COSINE
    assert outcome.code == is_refused
    assert is_refused or "until stopped" in outcome.out
    assert rates in (outcome.err if is_refused else outcome.out)


def test_batches_lists_one_epoch_unless_it_is_given_steps(endless):
    def steps(*words):
        outcome = run("batches", "--pipeline", endless.config, "--gpus=1", *words)
        return [json.loads(line)["step"] for line in outcome.out.splitlines()]

    assert (steps()[-1], steps("--steps=9")[-1]) == (6, 9)


def test_it_evaluates_every_thousand_steps_unless_scoring_would_take_too_long():
    assert [default_interval(0, 8, images) for images in (100, 4000)] == [1000, 5000]


def test_evaluating_only_at_the_end_is_said_to_be_never(endless):
    assert "with no num_steps there is none" in endless.train("--dry_run", "--eval_every=0").err
