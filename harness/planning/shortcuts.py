"""`--lr`, `--batch_size` and `--image_size`, as edits of whatever fields the config uses."""

from typing import NamedTuple

from google.protobuf import text_format

from harness.config import messages
from harness.config.document import parse
from harness.config.overrides import apply_override
from harness.config.schedules import learning_rate_of, peak_rate, rate_fields
from harness.config.schema import active, chosen
from harness.config.source import Source
from harness.sampling.batch_sizes import rate_factor


class InputSize(NamedTuple):
    height: int
    width: int

    def __str__(self) -> str:
        return str(self.height) if self.height == self.width else f"{self.height}x{self.width}"


def with_shortcuts(
    source: Source,
    *,
    lr: float | None = None,
    batch_size: int | None = None,
    image_size: InputSize | None = None,
) -> Source:
    """Applies the flags. A config that lacks the block for one is left for lint to refuse."""
    if batch_size:
        flag = f"--batch_size {batch_size}"
        source = with_values(source, {"train_config.batch_size": batch_size}, flag)
    if lr:
        source = with_values(source, _rates(parse(source).message, lr), f"--lr {lr:g}")
    if image_size:
        config = parse(source).message
        sides = _sides(config.model, image_size) | _crop_sides(config, image_size)
        source = with_values(source, sides, f"--image_size {image_size}")
    return source


def with_input_size(model: messages.DetectionModel, size: InputSize) -> messages.DetectionModel:
    source = Source.of(f"model {{\n{text_format.MessageToString(model)}}}\n")
    return parse(with_shortcuts(source, image_size=size)).message.model


def with_values(source: Source, values: dict[str, int | str], flag: str | None) -> Source:
    """Sets fields by their paths, as --set does."""
    for path, value in values.items():
        source = apply_override(source, f"{path}={value}", flag)
    return source


def learning_rate_path(config: messages.Pipeline) -> str:
    return f"train_config.optimizer.{chosen(config.train_config.optimizer)}.learning_rate"


def _rates(config: messages.Pipeline, peak: float) -> dict[str, int | str]:
    """Returns each rate of the schedule, scaled so that the highest is `peak`."""
    if (rate := learning_rate_of(config)) is None:
        return {}
    if config.train_config.batch_size:
        peak /= rate_factor(config, config.train_config.batch_size)
    path, fields = f"{learning_rate_path(config)}.{chosen(rate)}", rate_fields(rate)
    if (old := peak_rate(rate)) <= 0:
        return {f"{path}.{next(iter(fields))}": f"{peak:.6g}"}
    rates = {f"{path}.{name}": value for name, value in fields.items() if value}
    for number, extension in enumerate(config.harness.extensions):
        rates[f"harness.extensions[{number}].start_rate"] = extension.start_rate
        rates[f"harness.extensions[{number}].peak_rate"] = extension.peak_rate
    return {name: f"{value / old * peak:.6g}" for name, value in rates.items()}


def _sides(model: messages.DetectionModel, size: InputSize) -> dict[str, int | str]:
    if not (chosen(model) and hasattr(active(model), "image_resizer")):
        return {}
    resizer, path = active(model).image_resizer, f"model.{chosen(model)}.image_resizer"
    kind = chosen(resizer)
    if kind == "fixed_shape_resizer":
        return {f"{path}.{kind}.height": size.height, f"{path}.{kind}.width": size.width}
    if kind == "keep_aspect_ratio_resizer":
        (short, long), old = sorted(size), active(resizer)
        if short == long and 0 < old.min_dimension < old.max_dimension:
            short = max(1, round(long * old.min_dimension / old.max_dimension))
        return {f"{path}.{kind}.min_dimension": short, f"{path}.{kind}.max_dimension": long}
    is_gray = kind and getattr(active(resizer), "convert_to_grayscale", False)
    gray = " convert_to_grayscale: true" if is_gray else ""
    return {f"{path}.fixed_shape_resizer": f"{{ height: {size.height} width: {size.width}{gray} }}"}


def _crop_sides(config: messages.Pipeline, size: InputSize) -> dict[str, int | str]:
    """Scales the squares that augmentation makes, which would otherwise keep the old detail."""
    if not (chosen(config.model) and hasattr(active(config.model), "image_resizer")):
        return {}
    resizer, kind = active(config.model).image_resizer, "random_scale_crop_and_pad_to_square"
    fixed = resizer.fixed_shape_resizer
    old = max(fixed.height, fixed.width) if chosen(resizer) == "fixed_shape_resizer" else 0
    if chosen(resizer) == "keep_aspect_ratio_resizer":
        old = resizer.keep_aspect_ratio_resizer.max_dimension
    return {
        f"train_config.data_augmentation_options[{number}].{kind}.output_size": (
            round(active(step).output_size * max(size) / old) if old > 0 else max(size)
        )
        for number, step in enumerate(config.train_config.data_augmentation_options)
        if chosen(step) == kind
    }
