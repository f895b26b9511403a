"""Loss functions. Each turns [..., values] into [...]: one loss for each anchor or proposal."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from harness.config import messages
from harness.config.schema import chosen

ClassLoss: TypeAlias = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # logits and targets in


def summed(values: tf.Tensor, axis: int | list[int]) -> tf.Tensor:
    """Sums as `reduce_sum` does, whose gradient would copy a shape to the host and wait for it."""
    return tf.squeeze(tf.reduce_sum(values, axis, keepdims=True), axis)


def huber(errors: tf.Tensor, delta: float = 1.0) -> tf.Tensor:
    sizes = tf.abs(errors)
    within = tf.minimum(sizes, delta)
    return summed(0.5 * tf.square(within) + delta * (sizes - within), -1)


def half_squared(errors: tf.Tensor) -> tf.Tensor:
    return 0.5 * summed(tf.square(errors), -1)


def sigmoid_focal(
    logits: tf.Tensor, targets: tf.Tensor, gamma: float = 0.0, alpha: float | None = None
) -> tf.Tensor:
    """Returns [...] for [..., slots] of 0 or 1. With no gamma or alpha, it is cross-entropy."""
    agreement = logits * (2 * targets - 1)
    losses = tf.math.softplus(-agreement)
    if gamma:
        # (1 - p) ** gamma, in a form whose gradient stays finite when p rounds to 1.
        losses *= tf.exp(-gamma * (agreement + losses))
    if alpha is not None:
        losses *= targets * alpha + (1 - targets) * (1 - alpha)
    return summed(losses, -1)


def softmax(logits: tf.Tensor, targets: tf.Tensor, logit_scale: float = 1.0) -> tf.Tensor:
    return -summed(targets * tf.nn.log_softmax(logits / logit_scale), -1)


def build_class_loss(config: messages.ClassificationLoss) -> ClassLoss:
    """Returns the block's loss, or softmax if it chooses nothing, as in Faster R-CNN."""
    if chosen(config) == "weighted_sigmoid_focal":
        focal = config.weighted_sigmoid_focal
        alpha = focal.alpha if focal.HasField("alpha") else None
        return functools.partial(sigmoid_focal, gamma=focal.gamma, alpha=alpha)
    if chosen(config) == "weighted_sigmoid":
        return sigmoid_focal
    return functools.partial(softmax, logit_scale=config.weighted_softmax.logit_scale)
