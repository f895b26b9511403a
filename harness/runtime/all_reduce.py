"""Summing over the replicas, in a trace whose time grows only in step with the model.

TensorFlow's `ReplicaContext.all_reduce` searches every replica's graph for variables at each call,
and that search is itself quadratic. Synchronised batch norm calls it five times for each layer.
"""

from typing import Any

import tensorflow as tf


def all_reduce(operation: Any, values: Any) -> Any:
    """Returns the "SUM" or "MEAN" of each replica's nest of tensors. It has no gradient."""

    def merge(strategy: tf.distribute.Strategy, *flat: Any) -> Any:
        return strategy.extended.batch_reduce_to(operation, [(each, each) for each in flat])

    reduced = tf.distribute.get_replica_context().merge_call(merge, tuple(tf.nest.flatten(values)))
    return tf.nest.pack_sequence_as(values, reduced)


def lend_to_batch_norm() -> None:
    """Makes Keras's layers use ours, for the rest of this replica's part of a `strategy.run`."""
    tf.distribute.get_replica_context().all_reduce = _with_gradient


def _with_gradient(operation: Any, value: tf.Tensor) -> tf.Tensor:
    # The search stops at the arguments, so the sum is made outside.
    def link(_own: tf.Tensor, reduced: tf.Tensor) -> tuple[tf.Tensor, Any]:
        return tf.identity(reduced), lambda gradient: (all_reduce(operation, gradient), None)

    return tf.custom_gradient(link)(value, tf.stop_gradient(all_reduce(operation, value)))
