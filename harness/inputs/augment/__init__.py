"""Data augmentation. Each one draws from its own seed alone, so an example can be made again.

Pixels run from 0 to 255. They stay uint8, which is faster, until an augmentation needs float32.
"""

import importlib
from collections.abc import Sequence

import tensorflow as tf

from harness.config import messages
from harness.config.schema import active
from harness.inputs.augment.draws import Augment
from harness.inputs.decoding import Window
from harness.inputs.transforms import Example
from harness.specs.augmentations import AugmentationSpec, spec_of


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
