"""The recipe for starting from ImageNet weights. benchmarks/recipe.py varies each of its parts."""

import math

import numpy as np

from harness.rules.anchor_fit import Multiscale, PlacedBoxes
from harness.tools.init import first_config
from harness.tools.init.first_config import FEWEST_LEVELS, FINE_TUNING_EPOCHS, Choices, Draft, Task

_SIDES = (384, 448, 512, 640)
_MULTIPLE = 32
_SMALL_BOX = 20  # pixels
_BATCH_SIZES = (16, 8, 4)
_ENOUGH_STEPS = 2000  # A short run gains more from further updates than from a larger batch.
_RATE, _RATE_BATCH = 0.001, 4
_LARGEST_ZOOM = 1.3  # of the template's crop


def draft(task: Task, model: str) -> Draft:
    choices = _choose(task)
    # In a short run, freezing a second stage is faster, and scores about the same.
    frozen_levels = "123" if choices.steps < _ENOUGH_STEPS else "12"
    values = choices._asdict() | task.facts | {"model": model, "frozen_levels": frozen_levels}
    return Draft(first_config.fill_template("imagenet", values), model, choices)


def _choose(task: Task) -> Choices:
    data, replicas, epochs, _ = task
    size, placed = first_config.choose_size(data, _SIDES, _MULTIPLE, _SMALL_BOX)
    usual = _anchors(placed, first_config.useful_levels(size))
    size, anchors, matched = first_config.fit_each_class(
        data, size, usual, _MULTIPLE, first_config.OTHER_LEVELS
    )

    examples = int(data.usable.sum()) * (epochs or FINE_TUNING_EPOCHS)
    batch_size = next((n for n in _BATCH_SIZES if examples >= n * _ENOUGH_STEPS), _BATCH_SIZES[-1])
    batch_size = first_config.fit_batch(batch_size, data, replicas)
    steps, epochs = first_config.choose_schedule(data, batch_size, epochs, FINE_TUNING_EPOCHS)
    return Choices(
        *size,
        first_config.median_aspect(data),
        anchors,
        matched,
        max_boxes=first_config.box_limit(data),
        max_detections=first_config.detections_to_keep(data),
        batch_size=batch_size,
        steps=steps,
        epochs=epochs,
        warmup_steps=min(steps // 20, 1000),
        learning_rate=_RATE * math.sqrt(batch_size / _RATE_BATCH),
        batch_norm_decay=first_config.settling_decay(steps),
    )


def _anchors(placed: PlacedBoxes, levels: range) -> Multiscale:
    """They span the boxes' sizes. A level that no box reaches would learn only the background."""
    smallest, largest = np.quantile(placed.sides, [0.02, 0.995])
    scale = min(max(round(2 * smallest / 2**levels.start) / 2, 1.5), 4.0)
    needed = sum(scale * 2**level <= _LARGEST_ZOOM * largest for level in levels)
    return first_config.choose_anchors(placed, levels[: max(FEWEST_LEVELS, needed)], [scale])
