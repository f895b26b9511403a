"""Rules for what the ranges in an augmentation's spec cannot say."""

from collections.abc import Iterator

from harness.config.document import Field
from harness.config.schema import enum_name
from harness.findings.finding import Finding
from harness.rules.context import Context, rule
from harness.specs.augmentations import AUGMENTATIONS
from harness.text import plural

_DELTA_UNITS = {
    "random_adjust_brightness": ("the range from black to white", 255),
    "random_adjust_hue": ("the colour wheel", 360),
}


def _listed(context: Context, *kinds: str) -> Iterator[Field]:
    for option in (context.train_config / "data_augmentation_options").items():
        if (block := option.choice()) and block.name in kinds:
            yield block


@rule(None, training_only=True)
def padded_sizes_complete(context: Context) -> Iterator[Finding]:
    for block in _listed(context, "random_pad_image"):
        for bound in ("min", "max"):
            height, width = block / f"{bound}_image_height", block / f"{bound}_image_width"
            if height.is_set != width.is_set:
                given, absent = (height, width) if height.is_set else (width, height)
                message = f"{given.name} is set without {absent.name}"
                yield given.finding("error", "fields-conflict", message, "fix: set both or neither")


@rule(None, training_only=True)
def lists_have_their_length(context: Context) -> Iterator[Finding]:
    for block in _listed(
        context, "random_pad_image", "random_absolute_pad_image", "random_crop_pad_image"
    ):
        yield from _check_length(block / "pad_color", (1, 3), "red, green and blue")
    for name in ("min_padded_size_ratio", "max_padded_size_ratio"):
        for block in _listed(context, "random_crop_pad_image"):
            yield from _check_length(block / name, (2,), "height and width")
        for block in _listed(context, "ssd_random_crop_pad"):
            for operation in (block / "operations").items():
                yield from _check_length(operation / name, (1, 2), "height and width")


def _check_length(field: Field, lengths: tuple[int, ...], meaning: str) -> Iterator[Finding]:
    if field.value and len(field.value) not in lengths:
        message = f"{field.name} has {plural(len(field.value), 'value')}"
        remedy = f"fix: give {max(lengths)}, for {meaning}"
        yield field.finding("error", "value-out-of-range", message, remedy)


@rule(None, training_only=True)
def bounds_rise(context: Context) -> Iterator[Finding]:
    bounds = {name: spec.bounds for name, spec in AUGMENTATIONS.items() if spec.bounds}
    for block in _listed(context, *bounds):
        low, high = (block / name for name in bounds[block.name])
        if low.value > high.value:
            yield (high if high.is_set else low).finding(
                "warning",
                "fields-conflict",
                f"{low.name} is above {high.name}, "
                f"so {block.name} picks values from {high.value:g} to {low.value:g}",
                "fix: set both, the smaller one first",
            )


@rule(None, training_only=True)
def deltas_are_fractions(context: Context) -> Iterator[Finding]:
    for block in _listed(context, *_DELTA_UNITS):
        delta, (whole, units) = block / "max_delta", _DELTA_UNITS[block.name]
        if abs(delta.value) > 1:
            yield delta.finding(
                "warning",
                "value-out-of-range",
                f"max_delta is {delta.value:g}, more than all of {whole}, which is 1",
                f"fix: for {delta.value:g} out of {units}, write {delta.value / units:.2g}",
            )


@rule(None, training_only=True)
def jitter_leaves_boxes(context: Context) -> Iterator[Finding]:
    for block in _listed(context, "random_jitter_boxes"):
        ratio = block / "ratio"
        if ratio.value > 1 and not enum_name(block.value, "jitter_mode").startswith("EXPAND"):
            yield ratio.finding(
                "error",
                "value-out-of-range",
                f"ratio is {ratio.value:g}, which would shrink a box by more than its size",
                "fix: make it at most 1, or choose a jitter_mode that only expands",
            )
