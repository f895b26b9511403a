"""Augmentations that put the image, or a crop of it, somewhere on a larger canvas."""

from collections.abc import Sequence

import tensorflow as tf

from harness.config import messages
from harness.config.schema import Message
from harness.inputs import transforms
from harness.inputs.augment.crops import SSD_OVERLAPS, crop, ssd_operation
from harness.inputs.augment.draws import integers, one_of, split
from harness.inputs.transforms import Example, floats


def pad(example: Example, config: messages.RandomPadImage, seed: tf.Tensor) -> Example:
    least = tf.constant([config.min_image_height, config.min_image_width])
    limit = tf.constant([config.max_image_height, config.max_image_width])
    if not config.HasField("max_image_height"):
        limit = 2 * example.size
    return _pad_between(example, least, limit, config.pad_color, seed)


def absolute_pad(
    example: Example, config: messages.RandomAbsolutePadImage, seed: tf.Tensor
) -> Example:
    size = example.size
    limit = size + tf.constant([config.max_height_padding, config.max_width_padding])
    return _pad_between(example, size, limit, config.pad_color, seed)


def crop_and_pad(
    example: Example, config: Message, seed: tf.Tensor, colour: Sequence[float] = ()
) -> Example:
    crop_seed, pad_seed = split(seed, 2)
    # The ratios are of the size before the crop.
    least, limit = (
        tf.cast(floats(example.size) * list(ratios), tf.int32)
        for ratios in (config.min_padded_size_ratio or [1.0], config.max_padded_size_ratio or [2.0])
    )
    cropped = crop(example, config, crop_seed)
    return _pad_between(cropped, least, limit, colour or config.pad_color, pad_seed)


def ssd_crop_and_pad(
    example: Example, config: messages.SSDRandomCropPad, seed: tf.Tensor
) -> Example:
    if config.operations:
        return one_of(_listed_operation, example, config.operations, seed)
    # Unlike the other SSD crops, this one has no default that may miss every box.
    defaults = [ssd_operation("RandomCropPadImage", least) for least in SSD_OVERLAPS if least]
    return one_of(crop_and_pad, example, defaults, seed)


def _listed_operation(
    example: Example, config: messages.SSDRandomCropPadOperation, seed: tf.Tensor
) -> Example:
    colour = config.pad_color_r, config.pad_color_g, config.pad_color_b
    return crop_and_pad(example, config, seed, colour)


def _pad_between(
    example: Example, least: tf.Tensor, limit: tf.Tensor, colour: Sequence[float], seed: tf.Tensor
) -> Example:
    """The canvas is never smaller than the image, and `limit` wins over `least`."""
    size_seed, offset_seed = split(seed, 2)
    size = example.size
    canvas = integers(size_seed, tf.maximum(tf.minimum(least, limit), size), limit)
    return transforms.pad(example, integers(offset_seed, 0, canvas - size), canvas, colour)
