"""Augmentations that keep a part of the image."""

from functools import partial

import tensorflow as tf

from harness.config import messages
from harness.config.schema import Message, message_class
from harness.inputs import transforms
from harness.inputs.augment.draws import integers, one_of, only_if, split, uniform
from harness.inputs.transforms import Example, floats, whole_pixels

# With no `operations`, the SSD crops choose among these least fractions of a box to keep.
SSD_OVERLAPS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)


def ssd_operation(kind: str, overlap: float) -> Message:
    """One of the default operations, as a message of the class `kind`."""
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
    """`config` is any message with the fields of `random_crop_image`."""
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
