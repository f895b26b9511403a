"""Augmentations that change colours and nothing else. They give float32 pixels from 0 to 255."""

import tensorflow as tf

from harness.config import messages
from harness.config.schema import Message, message_class
from harness.inputs.augment.draws import Augment, only_if, split, uniform
from harness.inputs.transforms import Example, floats


def with_pixels(example: Example, pixels: tf.Tensor) -> Example:
    return example._replace(image=tf.clip_by_value(pixels, 0.0, 255.0))


def brightness(
    example: Example, config: messages.RandomAdjustBrightness, seed: tf.Tensor
) -> Example:
    shift = 255 * uniform(seed, -config.max_delta, config.max_delta)
    return with_pixels(example, floats(example.image) + shift)


def contrast(example: Example, config: messages.RandomAdjustContrast, seed: tf.Tensor) -> Example:
    factor = uniform(seed, config.min_delta, config.max_delta)
    return with_pixels(example, tf.image.adjust_contrast(floats(example.image), factor))


def hue(example: Example, config: messages.RandomAdjustHue, seed: tf.Tensor) -> Example:
    turns = uniform(seed, -config.max_delta, config.max_delta)
    return with_pixels(example, tf.image.adjust_hue(floats(example.image), turns))


def saturation(
    example: Example, config: messages.RandomAdjustSaturation, seed: tf.Tensor
) -> Example:
    factor = uniform(seed, config.min_delta, config.max_delta)
    return with_pixels(example, tf.image.adjust_saturation(floats(example.image), factor))


def distort(example: Example, config: messages.RandomDistortColor, seed: tf.Tensor) -> Example:
    strengths: dict[Augment, Message] = {
        brightness: message_class("RandomAdjustBrightness")(max_delta=32 / 255),
        contrast: message_class("RandomAdjustContrast")(min_delta=0.5, max_delta=1.5),
        hue: message_class("RandomAdjustHue")(max_delta=0.2),
        saturation: message_class("RandomAdjustSaturation")(min_delta=0.5, max_delta=1.5),
    }
    orderings: tuple[tuple[Augment, ...], ...] = (
        (brightness, saturation, hue, contrast),
        (brightness, contrast, saturation, hue),
    )
    for adjust, own_seed in zip(orderings[config.color_ordering], split(seed, 4), strict=True):
        example = adjust(example, strengths[adjust], own_seed)
    return example


def gamma(example: Example, config: messages.AdjustGamma, seed: tf.Tensor) -> Example:
    return with_pixels(example, 255 * config.gain * (floats(example.image) / 255) ** config.gamma)


def grey(example: Example, config: Message, seed: tf.Tensor) -> Example:
    luma = tf.image.rgb_to_grayscale(floats(example.image))
    return example._replace(image=tf.tile(luma, [1, 1, 3]))


def sometimes_grey(example: Example, config: messages.RandomRGBtoGray, seed: tf.Tensor) -> Example:
    example = example._replace(image=floats(example.image))
    return only_if(uniform(seed) < config.probability, lambda: grey(example, config, seed), example)
