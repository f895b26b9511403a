import numpy as np
import pytest

from harness.tuning.agreement import ROUNDING, Reading, Reference

pytestmark = pytest.mark.quick


def reading(loss=2.0, **changes):
    gradients = {"steady": [1, 1], "unsteady": [3, 4], "cancelled": [1e-9, 0]} | changes
    return Reading({"total_loss": loss}, {n: np.float32(g) for n, g in gradients.items()})


REFERENCE = Reference.of(reading(), {r: [reading(unsteady=[4, -3])] for r in ROUNDING.values()})


@pytest.mark.parametrize(
    "other", [reading(), reading(2.002), reading(unsteady=[-4, 3]), reading(cancelled=[0, 1e-5])]
)
def test_what_rounding_explains_agrees(other):
    assert REFERENCE.disagreement(other, "float32") is None


@pytest.mark.parametrize(
    ("other", "problem"),
    [
        (reading(2.5), "total_loss is 2.5, and should be 2"),
        (reading(np.nan), "total_loss is nan, and should be 2"),
        (reading(steady=[1.2, 1.2]), "the gradient of steady is off by 20.0%"),
        (reading(steady=[1, np.nan]), "the gradient of steady is not finite"),
        (reading(unsteady=[0, 0]), "the gradient of unsteady is off by 100.0%"),
    ],
)
@pytest.mark.parametrize("precision", ROUNDING)
def test_one_wrong_figure_is_named_in_any_precision(other, problem, precision):
    assert REFERENCE.disagreement(other, precision) == problem
