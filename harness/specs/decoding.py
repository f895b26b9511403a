"""How much of a training image has to be decoded."""

import itertools
from collections.abc import Iterable, Sequence

from harness.config.schema import Message, active, chosen
from harness.specs.resizers import FixedShape, KeepAspectRatio, Size, build_resizer

_FLIPS = {"random_horizontal_flip", "random_vertical_flip"}
_CROPS = {
    "random_crop_image",
    "random_crop_to_aspect_ratio",
    "ssd_random_crop",
    "ssd_random_crop_fixed_aspect_ratio",
}
# They keep an image's size, and do the same to it at any scale.
_SCALE_FREE = _FLIPS | {
    "random_adjust_brightness",
    "random_adjust_contrast",
    "random_adjust_hue",
    "random_adjust_saturation",
    "random_distort_color",
    "adjust_gamma",
    "rgb_to_gray",
    "random_rgb_to_gray",
    "random_jitter_boxes",
}
_FAR_LARGER = 4  # times the resized image, on each side


def steps_before_decoding(steps: Sequence[Message]) -> int:
    """How many of the first augmentations only choose and mirror a window."""
    return len(list(itertools.takewhile(lambda step: chosen(step) in _FLIPS | _CROPS, steps)))


def reducible_sizes(config: Message, sizes: Iterable[Size]) -> set[Size]:
    """The stored sizes at which a JPEG may be decoded at a half, a quarter or an eighth."""
    resizer = build_resizer(active(config.model).image_resizer)
    steps = config.train_config.data_augmentation_options
    is_allowed = (
        not config.harness.full_size_decoding
        and isinstance(resizer, FixedShape | KeepAspectRatio)
        and all(chosen(step) in _SCALE_FREE for step in steps[steps_before_decoding(steps) :])
    )

    def is_far_larger(size: Size) -> bool:
        return all(a >= _FAR_LARGER * b for a, b in zip(size, resizer.resized(size), strict=True))

    return set(filter(is_far_larger, sizes)) if is_allowed else set()
