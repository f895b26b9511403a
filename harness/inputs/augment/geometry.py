"""Augmentations that mirror, turn or scale the whole image."""

import tensorflow as tf

from harness.config import messages
from harness.inputs import transforms
from harness.inputs.augment.draws import integers, only_if, split, uniform
from harness.inputs.transforms import HORIZONTAL, VERTICAL, Example, floats, whole_pixels


def horizontal_flip(
    example: Example, config: messages.RandomHorizontalFlip, seed: tf.Tensor
) -> Example:
    is_drawn = uniform(seed) < config.probability
    return only_if(is_drawn, lambda: transforms.flip(example, HORIZONTAL), example)


def vertical_flip(
    example: Example, config: messages.RandomVerticalFlip, seed: tf.Tensor
) -> Example:
    is_drawn = uniform(seed) < config.probability
    return only_if(is_drawn, lambda: transforms.flip(example, VERTICAL), example)


def quarter_turn(example: Example, config: messages.RandomRotation90, seed: tf.Tensor) -> Example:
    def turned_anticlockwise() -> Example:
        return transforms.transpose(transforms.flip(example, HORIZONTAL))

    return only_if(uniform(seed) < config.probability, turned_anticlockwise, example)


def image_scale(example: Example, config: messages.RandomImageScale, seed: tf.Tensor) -> Example:
    scale = uniform(seed, config.min_scale_ratio, config.max_scale_ratio)
    size = whole_pixels(floats(example.size) * scale)
    return transforms.resize(example, size, align_corners=True)


def scale_into_square(
    example: Example, config: messages.RandomScaleCropAndPadToSquare, seed: tf.Tensor
) -> Example:
    scale_seed, start_seed = split(seed, 2)
    long_side = uniform(scale_seed, config.scale_min, config.scale_max) * config.output_size
    sides = floats(example.size)
    size = whole_pixels(long_side * (sides / tf.reduce_max(sides)))
    example = transforms.resize(example, size, align_corners=False)
    square = tf.fill([2], config.output_size)
    start = integers(start_seed, 0, size - square)
    return transforms.crop(example, start, square, may_overhang=True)
