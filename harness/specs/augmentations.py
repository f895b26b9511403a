"""One spec for each augmentation: its function, its traits, and its fields with their ranges."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from harness.config import messages
from harness.config.schema import Message, active, chosen, message_class
from harness.specs.fields import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_FRACTION,
    SIDE,
    Range,
    Table,
    changed,
    each,
    honoured,
    refused,
)
from harness.specs.resizers import FixedShape, KeepAspectRatio, Size, build_resizer

Pair = tuple[str, str]

_CHOICES = message_class("PreprocessingStep").DESCRIPTOR.fields_by_name
_FAR_LARGER = 4  # times the resized image, on each side


@dataclass(frozen=True)
class Fields:
    """The ranges of one message's fields."""

    ranges: Mapping[str, Range | None] = field(default_factory=dict)  # each one that is honoured
    ordered: Sequence[Pair] = ()  # The first of a pair may not exceed the second.


@dataclass(frozen=True)
class AugmentationSpec:
    name: str  # in data_augmentation_options
    function: str  # in inputs/augment/, as module.function
    fields: Fields = Fields()
    operation: Fields | None = None  # the fields of each of its `operations`
    statuses: Table = field(default_factory=dict)  # of whatever is not simply honoured
    bounds: Pair | None = None  # The OD API draws between these in either order, so both run.

    keeps_size: bool = False
    is_scale_free: bool = False  # It does the same to an image at any scale.
    is_window: bool = False  # It only flips, or crops within the image, so it needs no pixels.
    crops: bool = False  # It may land on plain sky, or miss every box, by chance.
    gives_squares: Callable[[Message], bool] = lambda _config: False
    gives_one_size: bool = False

    def by_message(self) -> Iterator[tuple[str, Fields]]:
        """Returns the entries by their names in the schema."""
        own = _CHOICES[self.name].message_type
        yield own.name, self.fields
        if self.operation:
            yield own.fields_by_name["operations"].message_type.name, self.operation


def _pixels_only(
    name: str,
    function: str,
    fields: Fields,
    *,
    is_scale_free: bool = True,
    bounds: Pair | None = None,
) -> AugmentationSpec:
    return AugmentationSpec(
        name, function, fields, bounds=bounds, keeps_size=True, is_scale_free=is_scale_free
    )


_COLOUR: Range = "from 0 to 255", lambda value: 0 <= value <= 255
_PIXELS: Range = "from 0 to 32768", lambda value: 0 <= value <= 32768
_SOMETIMES = Fields({"probability": FRACTION})
_FLIP = Fields({"probability": FRACTION, "keypoint_flip_permutation": None})
_OPERATIONS = Fields({"operations": None})
_DELTAS, _SCALES = ("min_delta", "max_delta"), ("scale_min", "scale_max")

_CROP = {
    **each("min_object_covered overlap_thresh random_coef", FRACTION),
    **each("min_area max_area", POSITIVE_FRACTION),
    "clip_boxes": None,
}
_FREE_CROP = _CROP | each("min_aspect_ratio max_aspect_ratio", POSITIVE)
_PADDED_CROP = _FREE_CROP | each("min_padded_size_ratio max_padded_size_ratio", NOT_NEGATIVE)
_AREAS = [("min_area", "max_area")]
_SHAPES = [*_AREAS, ("min_aspect_ratio", "max_aspect_ratio")]

_SPECS = [
    AugmentationSpec(
        "random_horizontal_flip",
        "geometry.horizontal_flip",
        _FLIP,
        keeps_size=True,
        is_scale_free=True,
        is_window=True,
    ),
    AugmentationSpec(
        "random_vertical_flip",
        "geometry.vertical_flip",
        _FLIP,
        keeps_size=True,
        is_scale_free=True,
        is_window=True,
    ),
    AugmentationSpec(
        "random_rotation90",
        "geometry.quarter_turn",
        Fields({"probability": FRACTION, "keypoint_rot_permutation": None}),
    ),
    AugmentationSpec(
        "random_image_scale",
        "geometry.image_scale",
        Fields(each("min_scale_ratio max_scale_ratio", POSITIVE)),
        bounds=("min_scale_ratio", "max_scale_ratio"),
    ),
    AugmentationSpec(
        "random_scale_crop_and_pad_to_square",
        "geometry.scale_into_square",
        Fields({"output_size": SIDE, **each("scale_min scale_max", POSITIVE)}),
        bounds=_SCALES,
        crops=True,
        gives_one_size=True,
    ),
    AugmentationSpec(
        "random_crop_image",
        "geometry.crop",
        Fields(_FREE_CROP, _SHAPES),
        is_window=True,
        crops=True,
    ),
    AugmentationSpec(
        "random_crop_to_aspect_ratio",
        "geometry.crop_to_aspect_ratio",
        Fields({"aspect_ratio": POSITIVE, "overlap_thresh": FRACTION, "clip_boxes": None}),
        statuses=changed(
            "RandomCropToAspectRatio",
            "overlap_thresh",
            "at 0, a box outside the crop is dropped with its class, where the OD API keeps the"
            " class and pairs it with another box",
        ),
        is_window=True,
        crops=True,
        gives_squares=lambda config: config.aspect_ratio == 1,
    ),
    AugmentationSpec(
        "random_square_crop_by_scale",
        "geometry.square_crop_by_scale",
        Fields({"max_border": NOT_NEGATIVE, **each("scale_min scale_max num_scales", POSITIVE)}),
        statuses=changed(
            "PreprocessingStep",
            "random_square_crop_by_scale",
            "it keeps the last row and column of pixels, which the OD API turns black",
        ),
        bounds=_SCALES,
        crops=True,
        gives_squares=lambda _config: True,
    ),
    AugmentationSpec(
        "ssd_random_crop",
        "geometry.ssd_crop",
        _OPERATIONS,
        operation=Fields(_FREE_CROP, _SHAPES),
        is_window=True,
        crops=True,
    ),
    AugmentationSpec(
        "ssd_random_crop_fixed_aspect_ratio",
        "geometry.ssd_crop_to_aspect_ratio",
        Fields({"operations": None, "aspect_ratio": POSITIVE}),
        operation=Fields(_CROP, _AREAS),
        statuses=changed(
            "SSDRandomCropFixedAspectRatio",
            "aspect_ratio",
            "it also applies when no operations are listed, where the OD API crops squares instead",
            agreeing=(1,),
        ),
        is_window=True,
        crops=True,
        gives_squares=lambda config: config.aspect_ratio == 1,
    ),
    AugmentationSpec(
        "random_pad_image",
        "geometry.pad",
        Fields(
            each("min_image_height min_image_width max_image_height max_image_width", _PIXELS)
            | {"pad_color": _COLOUR}
        ),
    ),
    AugmentationSpec(
        "random_absolute_pad_image",
        "geometry.absolute_pad",
        Fields(each("max_height_padding max_width_padding", _PIXELS) | {"pad_color": _COLOUR}),
    ),
    AugmentationSpec(
        "random_crop_pad_image",
        "geometry.crop_and_pad",
        Fields(_PADDED_CROP | {"pad_color": _COLOUR}, _SHAPES),
        crops=True,
    ),
    AugmentationSpec(
        "ssd_random_crop_pad",
        "geometry.ssd_crop_and_pad",
        _OPERATIONS,
        operation=Fields(
            _PADDED_CROP | each("pad_color_r pad_color_g pad_color_b", _COLOUR), _SHAPES
        ),
        crops=True,
    ),
    _pixels_only("random_adjust_brightness", "pixels.brightness", Fields({"max_delta": None})),
    _pixels_only("random_adjust_hue", "pixels.hue", Fields({"max_delta": None})),
    _pixels_only(
        "random_adjust_contrast",
        "pixels.contrast",
        Fields(each("min_delta max_delta", NOT_NEGATIVE)),
        bounds=_DELTAS,
    ),
    _pixels_only(
        "random_adjust_saturation",
        "pixels.saturation",
        Fields(each("min_delta max_delta", NOT_NEGATIVE)),
        bounds=_DELTAS,
    ),
    _pixels_only(
        "random_distort_color",
        "pixels.distort",
        Fields({"color_ordering": ("0 or 1", lambda value: value in (0, 1))}),
    ),
    _pixels_only("adjust_gamma", "pixels.gamma", Fields(each("gamma gain", POSITIVE))),
    _pixels_only("random_rgb_to_gray", "pixels.sometimes_grey", _SOMETIMES),
    AugmentationSpec(
        "rgb_to_gray",
        "pixels.grey",
        statuses=changed(
            "PreprocessingStep",
            "rgb_to_gray",
            "the grey fills three channels, where the OD API leaves one, because evaluation gives"
            " the model three, in colour",
        ),
        keeps_size=True,
        is_scale_free=True,
    ),
    _pixels_only(
        "random_pixel_value_scale",
        "pixels.pixel_value_scale",
        Fields(each("minval maxval", NOT_NEGATIVE)),
        is_scale_free=False,
        bounds=("minval", "maxval"),
    ),
    _pixels_only(
        "random_black_patches",
        "pixels.black_patches",
        Fields(
            {
                "max_black_patches": NOT_NEGATIVE,
                **each("probability size_to_image_ratio", FRACTION),
            }
        ),
        is_scale_free=False,
    ),
    _pixels_only(
        "random_patch_gaussian",
        "pixels.gaussian_patch",
        Fields(
            {"random_coef": FRACTION, "min_patch_size": POSITIVE, "max_patch_size": None}
            | each("min_gaussian_stddev max_gaussian_stddev", NOT_NEGATIVE),
            [("min_patch_size", "max_patch_size")],
        ),
        is_scale_free=False,
        bounds=("min_gaussian_stddev", "max_gaussian_stddev"),
    ),
    _pixels_only(
        "random_jpeg_quality",
        "pixels.jpeg_quality",
        Fields(
            {
                "random_coef": FRACTION,
                "min_jpeg_quality": ("from 0 to 100", lambda value: 0 <= value <= 100),
                "max_jpeg_quality": (
                    "at most 101, as it is never drawn",
                    lambda value: value <= 101,
                ),
            },
            [("min_jpeg_quality", "max_jpeg_quality")],
        ),
        is_scale_free=False,
    ),
    AugmentationSpec(
        "random_jitter_boxes",
        "geometry.jitter_boxes",
        Fields({"ratio": NOT_NEGATIVE, "jitter_mode": None}),
        keeps_size=True,
        is_scale_free=True,
    ),
]
AUGMENTATIONS = {spec.name: spec for spec in _SPECS}


def spec_of(augmentation: messages.PreprocessingStep) -> AugmentationSpec:
    """Returns the spec of an augmentation that lint has passed."""
    return AUGMENTATIONS[str(chosen(augmentation))]


def _statuses() -> Table:
    # An augmentation with no spec is refused.
    table = refused("PreprocessingStep", " ".join(_CHOICES))
    for spec in _SPECS:
        if f"PreprocessingStep.{spec.name}" not in spec.statuses:  # Else that covers its fields.
            table |= honoured("PreprocessingStep", spec.name)
            for name, fields in spec.by_message():
                table |= honoured(name, " ".join(fields.ranges))
        table |= spec.statuses
    return table


# For lint, by the name of the message.
_MESSAGES = {name: fields for spec in _SPECS for name, fields in spec.by_message()}
STATUS = _statuses()
ORDERED = {name: list(fields.ordered) for name, fields in _MESSAGES.items()}
RANGES = {
    name: {field: limits for field, limits in fields.ranges.items() if limits}
    for name, fields in _MESSAGES.items()
}


def count_before_decoding(augmentations: Sequence[messages.PreprocessingStep]) -> int:
    """Returns how many of the first augmentations only choose and mirror a window."""
    return len(list(itertools.takewhile(lambda each: spec_of(each).is_window, augmentations)))


def reducible_sizes(config: messages.Pipeline, sizes: Iterable[Size]) -> set[Size]:
    """Returns the stored sizes at which a JPEG may be decoded at a half, a quarter or an eighth."""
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
