"""Data augmentation. Each step draws from its own seed alone, so an example can be made again.

Pixels run from 0 to 255. They stay uint8, which is faster, until a step needs float32.
"""

from collections.abc import Sequence

import tensorflow as tf

from harness.config.schema import Message, chosen
from harness.inputs.augment import colour, crops, geometry, noise, padding
from harness.inputs.augment.draws import Augment
from harness.inputs.transforms import Example
from harness.inputs.windows import Window

AUGMENTATIONS: dict[str, Augment] = {
    "random_horizontal_flip": geometry.horizontal_flip,
    "random_vertical_flip": geometry.vertical_flip,
    "random_rotation90": geometry.quarter_turn,
    "random_image_scale": geometry.image_scale,
    "random_scale_crop_and_pad_to_square": geometry.scale_into_square,
    "random_crop_image": crops.crop,
    "random_crop_to_aspect_ratio": crops.crop_to_aspect_ratio,
    "random_square_crop_by_scale": crops.square_crop_by_scale,
    "ssd_random_crop": crops.ssd_crop,
    "ssd_random_crop_fixed_aspect_ratio": crops.ssd_crop_to_aspect_ratio,
    "random_pad_image": padding.pad,
    "random_absolute_pad_image": padding.absolute_pad,
    "random_crop_pad_image": padding.crop_and_pad,
    "ssd_random_crop_pad": padding.ssd_crop_and_pad,
    "random_adjust_brightness": colour.brightness,
    "random_adjust_contrast": colour.contrast,
    "random_adjust_hue": colour.hue,
    "random_adjust_saturation": colour.saturation,
    "random_distort_color": colour.distort,
    "adjust_gamma": colour.gamma,
    "rgb_to_gray": colour.grey,
    "random_rgb_to_gray": colour.sometimes_grey,
    "random_pixel_value_scale": noise.pixel_value_scale,
    "random_black_patches": noise.black_patches,
    "random_patch_gaussian": noise.gaussian_patch,
    "random_jpeg_quality": noise.jpeg_quality,
    "random_jitter_boxes": noise.jitter_boxes,
}


def stages_of(
    example: Example, steps: Sequence[Message], seed: int, position: tf.Tensor, first: int = 0
) -> list[Example]:
    """The example as it is given, and after each step from `first` on."""
    stages = [example]
    for number, step in enumerate(steps[first:], first):
        kind = str(chosen(step))
        step_seed = tf.stack([tf.constant(number << 32 | seed, tf.int64), position])
        example = AUGMENTATIONS[kind](example, getattr(step, kind), step_seed)
        if not isinstance(example.image, Window):
            # Some steps lose the static shape, which the next ones and the preprocessor need.
            example = example._replace(image=tf.ensure_shape(example.image, [None, None, 3]))
        stages.append(example)
    return stages
