"""Augmentations that change colours or add noise, and move nothing."""

import tensorflow as tf

from harness.config import messages
from harness.config.schema import Message, message_class
from harness.inputs.augment import Augment, integers, only_if, split, uniform
from harness.inputs.transforms import Example, floats

_LONGEST_JPEG_SIDE = 65500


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


def pixel_value_scale(
    example: Example, config: messages.RandomPixelValueScale, seed: tf.Tensor
) -> Example:
    factors = uniform(seed, config.minval, config.maxval, tf.shape(example.image))
    return with_pixels(example, floats(example.image) * factors)


def black_patches(
    example: Example, config: messages.RandomBlackPatches, seed: tf.Tensor
) -> Example:
    coin_seed, corner_seed = split(seed, 2)
    size, ratio, count = example.size, config.size_to_image_ratio, config.max_black_patches
    side = tf.cast(ratio * floats(tf.reduce_min(size)), tf.int32)
    corners = tf.cast(uniform(corner_seed, 0, 1 - ratio, [count, 2]) * floats(size), tf.int32)
    corners = tf.boolean_mask(corners, uniform(coin_seed, shape=[count]) < config.probability)
    # Each patch's rows and columns. Their product marks all patches in one pass over the image.
    distances = (tf.range(size[axis]) - corners[:, axis, None] for axis in (0, 1))
    rows, columns = (floats((distance >= 0) & (distance < side)) for distance in distances)
    is_clear = tf.equal(tf.matmul(rows, columns, transpose_a=True), 0)
    return example._replace(image=example.image * tf.cast(is_clear[..., None], example.image.dtype))


def gaussian_patch(
    example: Example, config: messages.RandomPatchGaussian, seed: tf.Tensor
) -> Example:
    coin_seed, side_seed, centre_seed, std_seed, noise_seed = split(seed, 5)
    example = example._replace(image=floats(example.image))

    def patched() -> Example:
        size = example.size
        side = integers(side_seed, config.min_patch_size, config.max_patch_size)
        start = integers(centre_seed, 0, size) - side // 2
        first, end = tf.maximum(start, 0), tf.minimum(start + side, size)
        std = 255 * uniform(std_seed, config.min_gaussian_stddev, config.max_gaussian_stddev)
        noise = std * tf.random.stateless_normal([*tf.unstack(end - first), 3], noise_seed)
        edges = [[first[0], size[0] - end[0]], [first[1], size[1] - end[1]], [0, 0]]
        return with_pixels(example, example.image + tf.pad(noise, edges))

    return only_if(uniform(coin_seed) >= config.random_coef, patched, example)


def jpeg_quality(example: Example, config: messages.RandomJpegQuality, seed: tf.Tensor) -> Example:
    coin_seed, quality_seed = split(seed, 2)

    def compressed() -> Example:
        quality = integers(quality_seed, config.min_jpeg_quality, config.max_jpeg_quality)
        pixels = tf.image.adjust_jpeg_quality(tf.cast(example.image, tf.uint8), quality)
        return example._replace(image=tf.cast(pixels, example.image.dtype))

    fits = tf.reduce_max(example.size) <= _LONGEST_JPEG_SIDE
    return only_if(fits & (uniform(coin_seed) >= config.random_coef), compressed, example)
