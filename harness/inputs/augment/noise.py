"""Augmentations that damage pixels or blur the labels."""

from dataclasses import replace

import tensorflow as tf

from harness.config import messages
from harness.config.schema import enum_name
from harness.inputs import transforms
from harness.inputs.augment.colour import with_pixels
from harness.inputs.augment.draws import integers, only_if, split, uniform
from harness.inputs.transforms import Example, floats

_LONGEST_JPEG_SIDE = 65500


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
    coin_seed, side_seed, centre_seed, spread_seed, noise_seed = split(seed, 5)
    example = example._replace(image=floats(example.image))

    def patched() -> Example:
        size = example.size
        side = integers(side_seed, config.min_patch_size, config.max_patch_size)
        start = integers(centre_seed, 0, size) - side // 2
        first, end = tf.maximum(start, 0), tf.minimum(start + side, size)
        spread = 255 * uniform(spread_seed, config.min_gaussian_stddev, config.max_gaussian_stddev)
        noise = spread * tf.random.stateless_normal([*tf.unstack(end - first), 3], noise_seed)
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


def jitter_boxes(example: Example, config: messages.RandomJitterBoxes, seed: tf.Tensor) -> Example:
    """Scales the distance from a box's centre to each of its edges."""
    mode = enum_name(config, "jitter_mode")
    least = 1 if mode.startswith("EXPAND") else max(1 - config.ratio, 0)
    most = 1 if mode.startswith("SHRINK") else 1 + config.ratio
    near, far = tf.split(example.instances.boxes, 2, axis=1)
    centres, reaches = (near + far) / 2, (far - near) / 2
    near_factors, far_factors = tf.split(
        uniform(seed, least, most, tf.shape(example.instances.boxes)), 2, 1
    )
    if "SYMMETRIC" in mode:
        # Clipping would move the centre, so a box grows only until one side meets the image's edge.
        room = tf.math.divide_no_nan(tf.maximum(tf.minimum(centres, 1 - centres), 0), reaches)
        if mode.endswith("XY"):
            near_factors, room = near_factors[:, :1], tf.reduce_min(room, 1, keepdims=True)
        near_factors = far_factors = tf.minimum(near_factors, room)
    boxes = tf.concat([centres - reaches * near_factors, centres + reaches * far_factors], 1)
    return example._replace(instances=transforms.visible(replace(example.instances, boxes=boxes)))
