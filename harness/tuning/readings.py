"""Reading a step's losses and gradients from a learner, without changing its weights."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from harness.inputs.preprocess import Batch
from harness.training.optimizer import value_of
from harness.training.step import GRADIENT_NORM, STATISTICS, Learner
from harness.tuning.agreement import ROUNDING, Reading, Reference, Values

_MOST_SAMPLED = 2**14  # of one variable's gradient
# Rounding may tip a ReLU or a match, and move a gradient by a third. The shaking must tip it too,
# so it is stronger than rounding, and each draw is also taken the other way.
_DRAWS, _STRENGTH = 6, 2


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
    """Reads the step, and again with the weights shaken in step with each precision's rounding."""
    reading = read_step(learner, batches, micro_batch_size)
    weights = [(variable, value_of(variable)) for variable in learner.trained.values()]

    def shaken_by(rounding: float) -> Iterator[Reading]:
        for draw, sign in itertools.product(range(_DRAWS), (1, -1)):
            random = np.random.default_rng(draw)
            for variable, value in weights:
                noise = random.standard_normal(value.shape, np.float32)
                variable.assign(value * (1 + sign * _STRENGTH * rounding * noise))
            yield read_step(learner, batches, micro_batch_size)

    reference = Reference.of(reading, {each: shaken_by(each) for each in set(ROUNDING.values())})
    for variable, value in weights:
        variable.assign(value)
    return reference
