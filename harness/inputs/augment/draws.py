"""Random choices that depend on their seed alone. A seed serves one draw, or is split."""

from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf

from harness.config.schema import Message
from harness.inputs.transforms import Example

Augment = Callable[[Example, Message, tf.Tensor], Example]


def split(seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    return list(tf.unstack(tf.random.split(seed, count)))


def uniform(seed: tf.Tensor, low: float = 0, high: float = 1, shape: tf.Tensor = ()) -> tf.Tensor:
    return tf.random.stateless_uniform(shape, seed, low, high)


def integers(seed: tf.Tensor, low: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
    """Draws integers from `low` to just before `end`, by element. An empty range gives `low`."""
    count = tf.maximum(end - low, 1)
    return low + tf.random.stateless_uniform(tf.shape(count), seed, 0, 2**31 - 1, tf.int32) % count


def only_if(condition: tf.Tensor, change: Callable[[], Example], example: Example) -> Example:
    result: Example = tf.cond(condition, change, lambda: example)
    return result


def one_of(
    augment: Augment, example: Example, configs: Sequence[Message], seed: tf.Tensor
) -> Example:
    """Applies `augment` with one of the configs, each as likely as the next."""
    choice_seed, own_seed = split(seed, 2)
    branches = [partial(augment, example, config, own_seed) for config in configs]
    result: Example = tf.switch_case(integers(choice_seed, 0, len(configs)), branches)
    return result
