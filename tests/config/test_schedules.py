import json

import pytest
from google.protobuf import text_format

from harness.config.schedules import rate_at
from harness.config.schema import message_class
from tests.support import SHARED, shared_cases


def rates(text, steps):
    schedule = text_format.Parse(text, message_class("LearningRate")())
    return [rate_at(schedule, step) for step in steps]


def reference():
    return json.loads((SHARED / "reference/learning_rates.json").read_text())


@pytest.mark.parametrize("case", shared_cases(reference, lambda case: case["config"][:30]))
def test_the_od_apis_rates(case):
    tolerance = 1e-6 * max(case["values"])
    assert rates(case["config"], case["steps"]) == pytest.approx(case["values"], abs=tolerance)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "cosine_decay_learning_rate { learning_rate_base: 1 warmup_learning_rate: 0"
            " warmup_steps: 10 hold_base_rate_steps: 10 total_steps: 40 }",
            {0: 0, 5: 0.5, 10: 1, 20: 1, 30: 0.5, 40: 0, 50: 0},
        ),
        (
            "manual_step_learning_rate { initial_learning_rate: 0 warmup: true"
            " schedule { step: 4 learning_rate: 1 } schedule { step: 8 learning_rate: 0.5 } }",
            {0: 0, 1: 0.25, 4: 1, 7: 1, 8: 0.5},
        ),
        (
            "exponential_decay_learning_rate { initial_learning_rate: 1 decay_factor: 0.5"
            " decay_steps: 10 burnin_steps: 5 burnin_learning_rate: 0.75 min_learning_rate: 0.25 }",
            {4: 0.75, 5: 1, 14: 1, 15: 0.5, 100: 0.25},
        ),
    ],
)
def test_rates_at_the_corners(text, expected):
    assert rates(text, expected) == pytest.approx(list(expected.values()))
