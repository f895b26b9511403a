"""Many tensors as one, and the copies that let a device take back a bad step by itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from harness.models.detector import Detector


def flatten(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    rows = [tensor if len(tensor.shape) == 1 else tf.reshape(tensor, [-1]) for tensor in tensors]
    return tf.concat([tf.zeros([0]), *rows], 0)


def unflatten(flat: tf.Tensor, variables: Sequence[tf.Variable]) -> list[tf.Tensor]:
    _, *parts = tf.split(flat, [0, *(variable.shape.num_elements() for variable in variables)])
    return [
        part if variable.shape.rank == 1 else tf.reshape(part, variable.shape)
        for part, variable in zip(parts, variables, strict=True)
    ]


def copies_of(variable: tf.Variable) -> Sequence[tf.Variable]:
    """One for each of this worker's replicas."""
    return getattr(variable, "values", [variable])


def value_of(variable: tf.Variable) -> Any:
    """From this worker's replicas alone: reading across workers would need them all to join in."""
    copies = copies_of(variable)
    if variable.synchronization != tf.VariableSynchronization.ON_READ:
        return copies[0].numpy()
    return np.mean([copy.numpy() for copy in copies], 0)


class Rollback:
    """Make it inside the strategy's scope. Each replica has its own.

    The forward pass moves batch norm's statistics, so it keeps them as the last good step left
    them. And the next step is under way before the host hears of a bad one, so a bad step halts
    the replica: no later one is good until `resume`.
    """

    def __init__(self, model: Detector) -> None:
        def own(first_value: tf.Tensor) -> tf.Variable:
            on_read = tf.VariableSynchronization.ON_READ
            return tf.Variable(first_value, trainable=False, synchronization=on_read)

        self._statistics = [v for v in model.variables().values() if not v.trainable]
        self._kept = own(tf.zeros([sum(v.shape.num_elements() for v in self._statistics)]))
        self._is_halted = own(tf.constant(False))
        self._updated_at = own(tf.constant(-1, tf.int64))  # the position of the latest good step
        self.variables = [self._kept, self._is_halted, self._updated_at]

    def statistics(self) -> tf.Tensor:
        """On one replica, as are the next three."""
        return flatten([variable.read_value() for variable in self._statistics])

    def decide(self, is_finite: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """Whether the step is good. The answer comes only once it is on record."""
        is_good = is_finite & ~self._is_halted.read_value()
        updated_at = tf.where(is_good, position, self._updated_at.read_value())
        with tf.control_dependencies(
            [self._is_halted.assign(~is_good), self._updated_at.assign(updated_at)]
        ):
            return tf.identity(is_good)

    def average_statistics(self) -> None:
        """Over every replica. The chief can then save the mean of them all without any help."""
        if self._statistics:
            self._write(tf.distribute.get_replica_context().all_reduce("MEAN", self.statistics()))

    def settle(self, is_good: tf.Tensor) -> None:
        """Keeps the statistics of a good step, and otherwise puts back those before it."""
        flat = tf.where(is_good, self.statistics(), self._kept.read_value())
        self._kept.assign(flat)
        self._write(flat)

    def adopt_statistics(self) -> None:
        """Once they have their first values."""
        for replica, kept in enumerate(copies_of(self._kept)):
            kept.assign(flatten([copies_of(v)[replica].numpy() for v in self._statistics]))

    def has_updated_at(self, position: int) -> bool:
        """Whether any replica has begun the update of the step that starts there."""
        return any(copy.numpy() == position for copy in copies_of(self._updated_at))

    def resume(self) -> None:
        for copy in copies_of(self._is_halted):
            copy.assign(False)

    def _write(self, flat: tf.Tensor) -> None:
        for variable, part in zip(self._statistics, unflatten(flat, self._statistics), strict=True):
            variable.assign(part, read_value=False)
