"""What lint knows of the augmentations."""

from collections.abc import Iterator

from harness.config.document import Field
from harness.config.schema import enum_name
from harness.findings.finding import Finding
from harness.findings.render import plural
from harness.rules.context import Context
from harness.rules.rule import rule
from harness.specs.fields import NOT_NEGATIVE, POSITIVE, POSITIVE_SHARE, SHARE, SIDE, Range


def _each(names: str, limits: Range) -> dict[str, Range]:
    return dict.fromkeys(names.split(), limits)


_COLOUR: Range = "from 0 to 255", lambda value: 0 <= value <= 255
_PIXELS: Range = "from 0 to 32768", lambda value: 0 <= value <= 32768

_CROP = {
    **_each("min_object_covered overlap_thresh random_coef", SHARE),
    **_each("min_area max_area", POSITIVE_SHARE),
}
_FREE_CROP = _CROP | _each("min_aspect_ratio max_aspect_ratio", POSITIVE)
_PADDED_CROP = _FREE_CROP | _each("min_padded_size_ratio max_padded_size_ratio", NOT_NEGATIVE)

RANGES: dict[str, dict[str, Range]] = {
    "RandomHorizontalFlip": {"probability": SHARE},
    "RandomVerticalFlip": {"probability": SHARE},
    "RandomRotation90": {"probability": SHARE},
    "RandomImageScale": _each("min_scale_ratio max_scale_ratio", POSITIVE),
    "RandomScaleCropAndPadToSquare": {
        "output_size": SIDE,
        **_each("scale_min scale_max", POSITIVE),
    },
    "RandomCropImage": _FREE_CROP,
    "RandomCropToAspectRatio": {"aspect_ratio": POSITIVE, "overlap_thresh": SHARE},
    "RandomSquareCropByScale": {
        "max_border": NOT_NEGATIVE,
        **_each("scale_min scale_max num_scales", POSITIVE),
    },
    "SSDRandomCropOperation": _FREE_CROP,
    "SSDRandomCropFixedAspectRatio": {"aspect_ratio": POSITIVE},
    "SSDRandomCropFixedAspectRatioOperation": _CROP,
    "RandomPadImage": {
        **_each("min_image_height min_image_width max_image_height max_image_width", _PIXELS),
        "pad_color": _COLOUR,
    },
    "RandomAbsolutePadImage": {
        **_each("max_height_padding max_width_padding", _PIXELS),
        "pad_color": _COLOUR,
    },
    "RandomCropPadImage": {**_PADDED_CROP, "pad_color": _COLOUR},
    "SSDRandomCropPadOperation": {
        **_PADDED_CROP,
        **_each("pad_color_r pad_color_g pad_color_b", _COLOUR),
    },
    "RandomAdjustContrast": _each("min_delta max_delta", NOT_NEGATIVE),
    "RandomAdjustSaturation": _each("min_delta max_delta", NOT_NEGATIVE),
    "RandomDistortColor": {"color_ordering": ("0 or 1", lambda value: value in (0, 1))},
    "AdjustGamma": _each("gamma gain", POSITIVE),
    "RandomRGBtoGray": {"probability": SHARE},
    "RandomPixelValueScale": _each("minval maxval", NOT_NEGATIVE),
    "RandomBlackPatches": {
        "max_black_patches": NOT_NEGATIVE,
        **_each("probability size_to_image_ratio", SHARE),
    },
    "RandomPatchGaussian": {
        "random_coef": SHARE,
        "min_patch_size": POSITIVE,
        **_each("min_gaussian_stddev max_gaussian_stddev", NOT_NEGATIVE),
    },
    "RandomJpegQuality": {
        "random_coef": SHARE,
        "min_jpeg_quality": ("from 0 to 100", lambda value: 0 <= value <= 100),
        "max_jpeg_quality": ("at most 101, as it is never drawn", lambda value: value <= 101),
    },
    "RandomJitterBoxes": {"ratio": NOT_NEGATIVE},
}

# The first of each pair may not exceed the second.
ORDERED = {
    **{
        kind: [("min_area", "max_area"), ("min_aspect_ratio", "max_aspect_ratio")]
        for kind, fields in RANGES.items()
        if "min_aspect_ratio" in fields
    },
    "SSDRandomCropFixedAspectRatioOperation": [("min_area", "max_area")],
    "RandomPatchGaussian": [("min_patch_size", "max_patch_size")],
    "RandomJpegQuality": [("min_jpeg_quality", "max_jpeg_quality")],
}

KEEPS_SIZE = {
    "normalize_image", "random_horizontal_flip", "random_vertical_flip", "random_jitter_boxes",
    "random_pixel_value_scale", "random_rgb_to_gray", "rgb_to_gray", "random_adjust_brightness",
    "random_adjust_contrast", "random_adjust_hue", "random_adjust_saturation", "adjust_gamma",
    "random_distort_color", "random_black_patches", "random_patch_gaussian", "random_jpeg_quality",
    "subtract_channel_mean", "drop_label_probabilistically", "remap_labels", None,
}  # fmt: skip

# The OD API draws between these bounds in either order, so a reversed pair runs.
_BOUNDS = {
    "random_adjust_contrast": ("min_delta", "max_delta"),
    "random_adjust_saturation": ("min_delta", "max_delta"),
    "random_pixel_value_scale": ("minval", "maxval"),
    "random_patch_gaussian": ("min_gaussian_stddev", "max_gaussian_stddev"),
    "random_image_scale": ("min_scale_ratio", "max_scale_ratio"),
    "random_scale_crop_and_pad_to_square": ("scale_min", "scale_max"),
    "random_square_crop_by_scale": ("scale_min", "scale_max"),
}
_DELTA_UNITS = {
    "random_adjust_brightness": ("the range from black to white", 255),
    "random_adjust_hue": ("the colour wheel", 360),
}


def _steps(context: Context, *kinds: str) -> Iterator[Field]:
    for option in (context.train_config / "data_augmentation_options").items():
        if (step := option.choice()) and step.name in kinds:
            yield step


@rule(None, training_only=True)
def padded_sizes_complete(context: Context) -> Iterator[Finding]:
    for step in _steps(context, "random_pad_image"):
        for bound in ("min", "max"):
            height, width = step / f"{bound}_image_height", step / f"{bound}_image_width"
            if height.is_set != width.is_set:
                given, absent = (height, width) if height.is_set else (width, height)
                message = f"{given.name} is set without {absent.name}"
                yield given.finding("error", "fields-conflict", message, "fix: set both or neither")


@rule(None, training_only=True)
def lists_have_their_length(context: Context) -> Iterator[Finding]:
    for step in _steps(
        context, "random_pad_image", "random_absolute_pad_image", "random_crop_pad_image"
    ):
        yield from _check_length(step / "pad_color", (1, 3), "red, green and blue")
    for name in ("min_padded_size_ratio", "max_padded_size_ratio"):
        for step in _steps(context, "random_crop_pad_image"):
            yield from _check_length(step / name, (2,), "height and width")
        for step in _steps(context, "ssd_random_crop_pad"):
            for operation in (step / "operations").items():
                yield from _check_length(operation / name, (1, 2), "height and width")


def _check_length(field: Field, lengths: tuple[int, ...], meaning: str) -> Iterator[Finding]:
    if field.value and len(field.value) not in lengths:
        message = f"{field.name} has {plural(len(field.value), 'value')}"
        remedy = f"fix: give {max(lengths)}, for {meaning}"
        yield field.finding("error", "value-out-of-range", message, remedy)


@rule(None, training_only=True)
def bounds_rise(context: Context) -> Iterator[Finding]:
    for step in _steps(context, *_BOUNDS):
        low, high = (step / name for name in _BOUNDS[step.name])
        if low.value > high.value:
            yield (high if high.is_set else low).finding(
                "warning",
                "fields-conflict",
                f"{low.name} is above {high.name}, "
                f"so {step.name} draws from {high.value:g} to {low.value:g}",
                "fix: set both, the smaller one first",
            )


@rule(None, training_only=True)
def deltas_are_shares(context: Context) -> Iterator[Finding]:
    for step in _steps(context, *_DELTA_UNITS):
        delta, (whole, units) = step / "max_delta", _DELTA_UNITS[step.name]
        if abs(delta.value) > 1:
            yield delta.finding(
                "warning",
                "value-out-of-range",
                f"max_delta is {delta.value:g}, more than all of {whole}, which is 1",
                f"fix: for {delta.value:g} out of {units}, write {delta.value / units:.2g}",
            )


@rule(None, training_only=True)
def jitter_leaves_boxes(context: Context) -> Iterator[Finding]:
    for step in _steps(context, "random_jitter_boxes"):
        ratio = step / "ratio"
        if ratio.value > 1 and not enum_name(step.value, "jitter_mode").startswith("EXPAND"):
            yield ratio.finding(
                "error",
                "value-out-of-range",
                f"ratio is {ratio.value:g}, which would shrink a box by more than its size",
                "fix: make it at most 1, or choose a jitter_mode that only expands",
            )
