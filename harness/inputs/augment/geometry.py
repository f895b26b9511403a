"""Augmentations that move pixels or boxes. Each draws its parameters, and calls `transforms`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import tensorflow as tf

from harness.config import messages
from harness.config.schema import Message, enum_name, message_class
from harness.inputs import transforms
from harness.inputs.augment import integers, one_of, only_if, split, uniform
from harness.inputs.transforms import HORIZONTAL, VERTICAL, Example, floats, whole_pixels

# With no `operations`, the SSD crops choose among these least fractions of a box to keep.
SSD_OVERLAPS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)


def horizontal_flip(
    example: Example, config: messages.RandomHorizontalFlip, seed: tf.Tensor
) -> Example:
    return _flip(example, config, seed, HORIZONTAL)


def vertical_flip(
    example: Example, config: messages.RandomVerticalFlip, seed: tf.Tensor
) -> Example:
    return _flip(example, config, seed, VERTICAL)


def _flip(example: Example, config: Message, seed: tf.Tensor, axis: int) -> Example:
    def flipped() -> Example:
        return transforms.renumbered(
            transforms.flip(example, axis), config.keypoint_flip_permutation
        )

    return only_if(uniform(seed) < config.probability, flipped, example)


def quarter_turn(example: Example, config: messages.RandomRotation90, seed: tf.Tensor) -> Example:
    def turned_anticlockwise() -> Example:
        turned = transforms.transpose(transforms.flip(example, HORIZONTAL))
        return transforms.renumbered(turned, config.keypoint_rot_permutation)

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


def ssd_operation(kind: str, overlap: float) -> Message:
    """Returns one of the default operations, as a message of the class `kind`."""
    return message_class(kind)(
        min_object_covered=overlap,
        overlap_thresh=overlap,
        min_aspect_ratio=0.5,
        max_aspect_ratio=2,
        min_area=0.1,
        max_area=1,
        random_coef=0.15,
    )


def crop(
    example: Example, config: Message, seed: tf.Tensor, aspect_ratio: float | None = None
) -> Example:
    """Crops at random. `config` is any message with the fields of `random_crop_image`."""
    coin_seed, window_seed = split(seed, 2)

    def cropped() -> Example:
        start, size, _ = tf.image.stateless_sample_distorted_bounding_box(
            tf.concat([example.size, [3]], 0),
            tf.clip_by_value(example.instances.boxes, 0.0, 1.0)[None],
            window_seed,
            min_object_covered=config.min_object_covered,
            aspect_ratio_range=(
                aspect_ratio or config.min_aspect_ratio,
                aspect_ratio or config.max_aspect_ratio,
            ),
            area_range=(config.min_area, config.max_area),
            max_attempts=100,
            use_image_if_no_bounding_boxes=True,
        )
        return transforms.crop(
            example,
            start[:2],
            size[:2],
            min_overlap=config.overlap_thresh,
            clip_boxes=config.clip_boxes,
        )

    if not config.random_coef:
        return cropped()
    return only_if(uniform(coin_seed) >= config.random_coef, cropped, example)


def crop_to_aspect_ratio(
    example: Example, config: messages.RandomCropToAspectRatio, seed: tf.Tensor
) -> Example:
    height, width = tf.unstack(floats(example.size))
    fitting = tf.round([width / config.aspect_ratio, height * config.aspect_ratio])
    size = whole_pixels(tf.minimum(fitting, [height, width]))
    start = integers(seed, 0, example.size - size + 1)
    return transforms.crop(
        example, start, size, min_overlap=config.overlap_thresh, clip_boxes=config.clip_boxes
    )


def square_crop_by_scale(
    example: Example, config: messages.RandomSquareCropByScale, seed: tf.Tensor
) -> Example:
    scale_seed, centre_seed = split(seed, 2)
    size = example.size
    scales = tf.linspace(config.scale_min, config.scale_max, config.num_scales)
    scale = scales[integers(scale_seed, 0, config.num_scales)]
    side = whole_pixels(scale * floats(tf.reduce_max(size)))
    # The centre stays out of a border, which is halved until it leaves the centre some room.
    halvings = tf.constant([[config.max_border / 2**times] for times in range(33)])
    fitting = tf.where(halvings <= floats(size) / 2, halvings, 0.0)
    border = tf.cast(tf.reduce_max(fitting, 0), tf.int32)
    centre = integers(centre_seed, border, size - border + 1)
    return transforms.crop(example, centre - side // 2, tf.fill([2], side), may_overhang=True)


def ssd_crop(
    example: Example,
    config: messages.SSDRandomCrop | messages.SSDRandomCropFixedAspectRatio,
    seed: tf.Tensor,
    aspect_ratio: float | None = None,
) -> Example:
    operations = config.operations or [ssd_operation("RandomCropImage", s) for s in SSD_OVERLAPS]
    return one_of(partial(crop, aspect_ratio=aspect_ratio), example, operations, seed)


def ssd_crop_to_aspect_ratio(
    example: Example, config: messages.SSDRandomCropFixedAspectRatio, seed: tf.Tensor
) -> Example:
    first_seed, second_seed = split(seed, 2)
    example = ssd_crop(example, config, first_seed, config.aspect_ratio)
    # The first crop may leave the image whole. The second has its own defaults, and so it clips
    # whatever the operation says, as in the OD API.
    second = message_class("RandomCropToAspectRatio")(aspect_ratio=config.aspect_ratio)
    return crop_to_aspect_ratio(example, second, second_seed)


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
    """Pads to a random canvas, never smaller than the image. `limit` wins over `least`."""
    size_seed, offset_seed = split(seed, 2)
    size = example.size
    canvas = integers(size_seed, tf.maximum(tf.minimum(least, limit), size), limit)
    return transforms.pad(example, integers(offset_seed, 0, canvas - size), canvas, colour)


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
