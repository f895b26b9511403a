"""Data augmentation. Each one draws from its own seed alone, so an example can be made again.

A seed serves one draw, or is split.
Pixels run from 0 to 255. They stay uint8, which is faster, until an augmentation needs float32.
"""

import importlib
from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf

from harness.config import messages
from harness.config.schema import Message, active
from harness.inputs.decoding import Window
from harness.inputs.transforms import Example
from harness.specs.augmentations import AugmentationSpec, spec_of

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


def function_of(spec: AugmentationSpec) -> Augment:
    module, _, name = spec.function.partition(".")
    function: Augment = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return function


def stages_of(
    example: Example,
    augmentations: Sequence[messages.PreprocessingStep],
    seed: int,
    position: tf.Tensor,
    first: int = 0,
) -> list[Example]:
    """Returns the example as it is given, and after each augmentation from `first` on."""
    stages = [example]
    for number, augmentation in enumerate(augmentations[first:], first):
        own_seed = tf.stack([tf.constant(number << 32 | seed, tf.int64), position])
        example = function_of(spec_of(augmentation))(example, active(augmentation), own_seed)
        if not isinstance(example.image, Window):
            # Some lose the static shape, which the next ones and the preprocessor need.
            example = example._replace(image=tf.ensure_shape(example.image, [None, None, 3]))
        stages.append(example)
    return stages
