"""Reading a step's losses and gradients from a learner, without changing its weights."""

import math
from collections.abc import Sequence

import numpy as np

from harness.inputs.preprocess import Batch
from harness.training.optimizer import value_of
from harness.training.step import GRADIENT_NORM, STATISTICS, Learner
from harness.tuning.agreement import ROUNDING, Reading, Reference, Values

_MOST_SAMPLED = 2**14  # of one variable's gradient
_DRAWS = 3


def read_step(learner: Learner, batches: Sequence[Batch], micro_batch_size: int = 0) -> Reading:
    """Returns the losses and gradients, summed over the replicas. The rate must still be 0."""
    while True:
        attempt = learner.attempt(list(batches), 0, micro_batch_size)
        overflows = not math.isfinite(attempt.figures[GRADIENT_NORM])
        # As in a run, float16 lowers its loss scale until the gradient fits.
        if not (overflows and learner.optimizer.expects_overflow()):
            break
        if not learner.update(attempt).is_taken:
            break
    learner.restore()
    losses = {n: v for n, v in attempt.figures.items() if n not in (GRADIENT_NORM, STATISTICS)}
    flat = sum(part.gradient.numpy() for part in attempt.parts)
    ends = np.cumsum([variable.shape.num_elements() for variable in learner.trained.values()])
    parts = zip(learner.trained, np.split(flat, ends[:-1]), strict=True)
    return Reading(losses, {name: sampled(values) for name, values in parts})


def sampled(values: Values) -> Values:
    """Returns a few of the values. An odd stride meets every channel of the usual widths."""
    return values.ravel()[:: math.ceil(values.size / _MOST_SAMPLED) | 1].copy()


def read_reference(
    learner: Learner, batches: Sequence[Batch], micro_batch_size: int = 0
) -> Reference:
    """Reads the step, and again with the weights shaken by each precision's rounding."""
    reading, random = read_step(learner, batches, micro_batch_size), np.random.default_rng(0)
    weights = [(variable, value_of(variable)) for variable in learner.trained.values()]

    def shaken_by(rounding: float) -> Reading:
        for variable, value in weights:
            noise = random.standard_normal(value.shape, np.float32)
            variable.assign(value * (1 + rounding * noise))
        return read_step(learner, batches, micro_batch_size)

    roundings = sorted(set(ROUNDING.values()))
    shaken = {rounding: [shaken_by(rounding) for _ in range(_DRAWS)] for rounding in roundings}
    for variable, value in weights:
        variable.assign(value)
    return Reference.of(reading, shaken)
