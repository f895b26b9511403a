"""How much of a training image has to be decoded."""

import itertools
from collections.abc import Iterable, Sequence

from harness.config import messages
from harness.config.schema import active
from harness.specs.augmentations import spec_of
from harness.specs.resizers import FixedShape, KeepAspectRatio, Size, build_resizer

_FAR_LARGER = 4  # times the resized image, on each side


def count_before_decoding(augmentations: Sequence[messages.PreprocessingStep]) -> int:
    """How many of the first augmentations only choose and mirror a window."""
    return len(list(itertools.takewhile(lambda each: spec_of(each).is_window, augmentations)))


def reducible_sizes(config: messages.Pipeline, sizes: Iterable[Size]) -> set[Size]:
    """The stored sizes at which a JPEG may be decoded at a half, a quarter or an eighth."""
    resizer = build_resizer(active(config.model).image_resizer)
    augmentations = config.train_config.data_augmentation_options
    on_pixels = augmentations[count_before_decoding(augmentations) :]
    is_allowed = (
        not config.harness.full_size_decoding
        and isinstance(resizer, FixedShape | KeepAspectRatio)
        and all(spec_of(each).is_scale_free for each in on_pixels)
    )

    def is_far_larger(size: Size) -> bool:
        return all(a >= _FAR_LARGER * b for a, b in zip(size, resizer.resized(size), strict=True))

    return set(filter(is_far_larger, sizes)) if is_allowed else set()
