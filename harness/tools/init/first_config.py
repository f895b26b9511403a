"""Choosing a size, anchors, a batch and a schedule for a data set, and filling a template."""

import glob
import math
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from harness.config.document import parse
from harness.config.label_map import LabelMap
from harness.config.schema import active
from harness.config.source import Source
from harness.config.syntax import quote
from harness.planning.shortcuts import InputSize
from harness.records.dataset import Dataset
from harness.rules.anchor_fit import MATCHED, Multiscale, PlacedBoxes, best_overlaps, place_boxes
from harness.rules.scores import detection_limit
from harness.specs.resizers import FixedShape, Size, round_up
from harness.tools.init.anchor_search import refit
from harness.tools.scan.reading import DEFAULT_MAX_BOXES

_SMALLEST_SIDE = 64
_SMALL_BOX = 16  # pixels; the input grows until all but a tenth of the boxes reach this
_MOST_OBLONG = 4
_LEVELS = range(3, 8)
OTHER_LEVELS = (_LEVELS, range(2, 6), range(2, 8), range(2, 9))  # for boxes that need them
FEWEST_LEVELS = 3
_ANCHOR_SCALES = (4.0, 3.0, 2.5, 2.0, 1.5, 1.0)
_ASPECT_RATIOS = ((1.0, 2.0, 0.5), (1.0, 2.0, 0.5, 4.0, 0.25))
_WORTHWHILE = 0.02  # the fraction of boxes that unusual anchors must win
_EPOCHS, FINE_TUNING_EPOCHS = 100, 40
_FEWEST_STEPS, _MOST_STEPS = 1000, 100_000
_SHORT_RUN = 5000
_BATCH_SIZES = (16, 8, 4)  # with Adam
ENOUGH_STEPS = 2000  # A short run gains more from further updates than from a larger batch.
_USUAL_DETECTIONS = 100

_USUAL = {"mask_type": None, "eval_batch_size": 8, "uses_averages": False}
_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(.*)", re.DOTALL)


class Template(NamedTuple):
    sides: tuple[int, ...]  # of a square input, from the usual one up
    multiple: int  # of each side
    batch_size: int  # at the usual side
    learning_rate: float  # at that batch size, from random weights


# Each has a template of its name.
MODELS = {
    "ssd_mobilenet_v2_fpn_keras": Template((320, 416, 512, 640), 32, 16, 0.04),
}
DEFAULT_MODEL = next(iter(MODELS))


class Choices(NamedTuple):
    height: int
    width: int
    aspect: float  # of the stored images, width over height
    anchors: Multiscale | None  # None where the model has its own
    matched: float | None  # the fraction of boxes that the anchors match
    max_boxes: int
    max_detections: int
    batch_size: int
    steps: int
    epochs: int
    warmup_steps: int
    learning_rate: float
    batch_norm_decay: float


class Schedule(NamedTuple):
    steps: int
    epochs: int


class Task(NamedTuple):
    data: Dataset
    replicas: int
    epochs: int | None  # if the user has chosen
    facts: dict[str, Any]  # for the template: paths and counts
    batch_size: int | None = None  # if the user has chosen
    size: InputSize | None = None  # if the user has chosen
    classes: LabelMap | None = None

    def growth(self, multiple: int) -> int | None:
        """Returns the multiple to which the input may grow, or None if its size is the user's."""
        return None if self.size else multiple


class Draft(NamedTuple):
    """A config that lint has yet to check."""

    text: str
    model: str  # its feature_extractor.type
    choices: Choices
    keeps_classes: bool = False  # It goes on from a run of ours, whose anchors must stay.


def draft(task: Task, model: str, *, fine_tuning: bool) -> Draft:
    choices = choose(MODELS[model], task, fine_tuning=fine_tuning)
    return Draft(fill_template(model, choices._asdict() | task.facts), model, choices)


def choose(model: Template, task: Task, *, fine_tuning: bool) -> Choices:
    data, epochs = task.data, task.epochs
    size, placed = choose_size(task, model.sides, model.multiple, _SMALL_BOX)
    # A level whose map is one cell adds nothing, but a checkpoint has weights for all of them.
    usual_anchors = choose_anchors(placed, _LEVELS if fine_tuning else useful_levels(size))
    levels = () if fine_tuning else OTHER_LEVELS
    size, anchors, matched = fit_each_class(
        data, size, usual_anchors, task.growth(model.multiple), levels
    )

    batch_size = model.batch_size // (2 if math.prod(size) > 2 * model.sides[0] ** 2 else 1)
    batch_size = fit_batch(batch_size, task)
    usual = FINE_TUNING_EPOCHS if fine_tuning else _EPOCHS
    steps, epochs = choose_schedule(data, batch_size, epochs, usual)
    rate = model.learning_rate * math.sqrt(batch_size / model.batch_size)
    return Choices(
        *size,
        median_aspect(data),
        anchors,
        matched,
        max_boxes=box_limit(data),
        max_detections=detections_to_keep(data),
        batch_size=batch_size,
        steps=steps,
        epochs=epochs,
        warmup_steps=min(steps // 20, 2000),
        learning_rate=rate / 2 if fine_tuning else rate,
        # The moving statistics must have forgotten their first values long before the end.
        batch_norm_decay=0.9 if steps < _SHORT_RUN else 0.99,
    )


def adam_choices(
    task: Task,
    size: Size,
    rate: float,
    usual_epochs: int = FINE_TUNING_EPOCHS,
    batch_sizes: Sequence[int] = _BATCH_SIZES,
) -> Choices:
    """Returns the choices for fine-tuning with Adam, less anchors. `rate` is for a batch of 4."""
    data, epochs = task.data, task.epochs
    examples = int(data.usable.sum()) * (epochs or usual_epochs)
    batch_size = next((n for n in batch_sizes if examples >= n * ENOUGH_STEPS), batch_sizes[-1])
    batch_size = fit_batch(batch_size, task)
    steps, epochs = choose_schedule(data, batch_size, epochs, usual_epochs)
    return Choices(
        *size,
        median_aspect(data),
        anchors=None,
        matched=None,
        max_boxes=box_limit(data),
        max_detections=detections_to_keep(data),
        batch_size=batch_size,
        steps=steps,
        epochs=epochs,
        warmup_steps=min(steps // 20, 1000),
        learning_rate=rate * math.sqrt(batch_size / _BATCH_SIZES[-1]),
        batch_norm_decay=settling_decay(steps),
    )


def median_aspect(data: Dataset) -> float:
    records = data.records[data.usable]
    return float(np.median(records["width"] / records["height"]))


def median_side(data: Dataset) -> float:
    """Returns the side of a square as large as the median image."""
    records = data.records[data.usable]
    return float(np.median(np.sqrt(records["width"].astype(float) * records["height"])))


def box_limit(data: Dataset) -> int:
    return max(DEFAULT_MAX_BOXES, int(data.records[data.usable]["box_count"].max()))


def detections_to_keep(data: Dataset) -> int:
    fullest = int(data.records[data.usable]["box_count"].max())
    return max(_USUAL_DETECTIONS, detection_limit(fullest))


def choose_size(
    task: Task, sides: Sequence[int], multiple: int, small_box: float, *, enlarges: bool = False
) -> tuple[Size, PlacedBoxes]:
    """Returns the first of `sides` at which nine boxes in ten reach `small_box` pixels.

    It is no larger than the images are, unless it `enlarges` them to the first side.
    """
    data = task.data
    if task.size:
        return task.size, place_boxes(data, FixedShape(size=task.size))
    stored_side = max(median_side(data), sides[0] if enlarges else 0)
    for side in sides:
        size = _size(min(side, stored_side), median_aspect(data), multiple)
        placed = place_boxes(data, FixedShape(size=size))
        if side >= stored_side or np.quantile(placed.sides, 0.1) >= small_box:
            break
    return size, placed


def useful_levels(size: Size) -> range:
    """Returns the levels whose maps have more than one cell each way."""
    return _LEVELS[: max(FEWEST_LEVELS, sum(2 ** (level + 1) <= min(size) for level in _LEVELS))]


def fit_batch(batch_size: int, task: Task) -> int:
    """Returns a batch of at most a quarter of the images, but enough for each batch norm."""
    if task.batch_size:
        return task.batch_size
    data, replicas = task.data, task.replicas
    batch_size = min(batch_size, 2 ** int(math.log2(max(2, data.usable.sum() / 4))))
    return round_up(max(batch_size, min(4, batch_size) * replicas), replicas)


def choose_schedule(data: Dataset, batch_size: int, epochs: int | None, usual: int) -> Schedule:
    """Returns a schedule of `epochs` if they are given, or else of about `usual` epochs."""
    epoch = int(data.usable.sum()) / batch_size
    if epochs:
        return Schedule(math.ceil(epochs * epoch), epochs)
    steps = round_up(math.ceil(max(_FEWEST_STEPS, min(usual * epoch, _MOST_STEPS), 2 * epoch)), 100)
    return Schedule(steps, round(steps / epoch))


def settling_decay(steps: int) -> float:
    """Returns a decay at which batch norm's statistics average over about the last 3% of a run."""
    return round(min(max(1 - 30 / steps, 0.5), 0.99), 2)


def _size(side: float, aspect: float, multiple: int) -> Size:
    """Returns a size in the images' shape, with about the area of a square of that side."""
    root = math.sqrt(min(max(aspect, 1 / _MOST_OBLONG), _MOST_OBLONG))
    height, width = (
        max(_SMALLEST_SIDE, round(length / multiple) * multiple)
        for length in (side / root, side * root)
    )
    return height, width


def choose_anchors(
    placed: PlacedBoxes, levels: range, scales: Sequence[float] = _ANCHOR_SCALES
) -> Multiscale:
    """Returns the most usual anchors that match nearly as many boxes as the best do."""
    candidates = [Multiscale(levels, s, ratios, 2) for ratios in _ASPECT_RATIOS for s in scales]
    overlaps = (best_overlaps(placed.corners, each.grids(placed.canvases)) for each in candidates)
    fractions = [float((found >= MATCHED).mean()) for found in overlaps]
    pairs = zip(candidates, fractions, strict=True)
    return next(anchors for anchors, fraction in pairs if fraction >= max(fractions) - _WORTHWHILE)


def fit_each_class(
    data: Dataset, size: Size, anchors: Multiscale, multiple: int | None, levels: Sequence[range]
) -> tuple[Size, Multiscale, float]:
    """Returns a size and anchors that miss no class, and the fraction of boxes that they match."""
    text = fill_template("models/anchors_alone", {"height": size[0], "width": size[1]})
    model = parse(Source.of(text)).message.model
    anchors.write_to(active(model).anchor_generator.multiscale_anchor_generator)
    fitted = active(refit(model, data, multiple, levels))
    resizer = fitted.image_resizer.fixed_shape_resizer
    size = resizer.height, resizer.width
    anchors = Multiscale.of(fitted.anchor_generator.multiscale_anchor_generator)
    # The config holds them as float32, whose last digits would show.
    anchors = anchors._replace(
        aspect_ratios=tuple(float(f"{n:.6g}") for n in anchors.aspect_ratios)
    )
    placed = place_boxes(data, FixedShape(size=size))
    overlaps = best_overlaps(placed.corners, anchors.grids(placed.canvases))
    return size, anchors, float((overlaps >= MATCHED).mean())


def fill_template(name: str, values: dict[str, Any]) -> str:
    # A config is no HTML. Each text from the user goes through `quote` instead.
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.tools.init", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quote"] = quote
    return environment.get_template(f"{name}.config.jinja").render(_USUAL | values)


def input_paths(files: Sequence[str]) -> list[str]:
    """Returns absolute paths, with one pattern for each set of shards that is given in full."""
    paths = list(map(os.path.abspath, files))
    by_pattern: dict[str, list[str]] = {}
    for path in paths:
        pattern = glob.escape(path)
        if shard := _SHARD.fullmatch(pattern):
            pattern = f"{shard[1]}-{'?' * len(shard[2])}-of-{shard[3]}{shard[4]}"
        by_pattern.setdefault(pattern, []).append(path)
    return [
        entry
        for pattern, members in by_pattern.items()
        for entry in ([pattern] if 1 < len(members) == len(glob.glob(pattern)) else members)
    ]
