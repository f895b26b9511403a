"""Deciding whether a data set needs tiles, and choosing their size and overlap."""

import math

import numpy as np

from harness.planning.shortcuts import InputSize
from harness.records.dataset import Dataset
from harness.records.tiles import TiledDataset
from harness.rules.anchor_fit import PlacedBoxes, place_boxes
from harness.rules.tile_fit import needed_overlap, overlap_for
from harness.specs.resizers import FixedShape, Resizer, round_up
from harness.specs.tiles import LEAST_SIDE, Tiling
from harness.tools.init.first_config import Task

_SIDES = (384, 512, 640)  # of the input
_MULTIPLE = 128  # Every model takes such sides.
_SMALL_BOX = 16  # pixels
_MOST_ZOOM = 2  # of a tile whose objects are small even at full size
_FAR_LARGER = 2  # than the input, each way. A smaller image is better served by a larger input.
_CHEAP_OVERLAP = 0.25  # A larger one costs more than a larger tile does.
_FEWEST_BOXES = 20  # of a class that decides by itself


def with_tiles(task: Task, trained: Tiling | None = None) -> Task:
    """Returns the task on tiles if whole images would leave its objects too small to find.

    The tiles that its first weights were `trained` on stay, unless the user gives another size.
    """
    data = task.data
    if trained and not task.size:
        return task._replace(data=TiledDataset(data, trained, balanced=True))
    records = data.records[data.usable]
    stored = [float(np.median(records[side])) for side in ("height", "width")]
    area = math.prod(task.size) if task.size else _SIDES[-1] ** 2
    scale = math.sqrt(area / math.prod(stored))
    height, width = (max(1, round(side * scale)) for side in stored)
    whole = place_boxes(data, FixedShape(size=task.size or (height, width)))
    if scale > 1 / _FAR_LARGER or _small_side(whole) >= _SMALL_BOX:
        return task
    size, tiling = _choose(data, stored, task.size)
    return task._replace(data=TiledDataset(data, tiling, balanced=True), size=size)


def _small_side(placed: PlacedBoxes) -> float:
    """Returns the side that nine boxes in ten reach, and half of those of each class."""
    sides, counts = placed.sides, np.bincount(placed.classes)
    common = np.flatnonzero(counts >= _FEWEST_BOXES)
    medians = (np.median(sides[placed.classes == number]) for number in common)
    return float(min([np.quantile(sides, 0.1), *medians]))


def _choose(data: Dataset, stored: list[float], size: InputSize | None) -> tuple[InputSize, Tiling]:
    """Returns the smallest input whose tiles need little overlap to hold most objects whole."""
    zoom = _MOST_ZOOM if _small_side(place_boxes(data, Resizer())) < _SMALL_BOX else 1
    # A strip gets tiles no higher or wider than itself, as the resizer would stretch them.
    limits = [round_up(math.ceil(side * zoom), _MULTIPLE) for side in stored]
    for each in [size] if size else [InputSize(*(min(n, most) for most in limits)) for n in _SIDES]:
        height, width = (max(LEAST_SIDE, side // zoom) for side in each)
        tiling = Tiling(height, width, overlap_for(needed_overlap(data, (height, width))))
        if tiling.overlap <= _CHEAP_OVERLAP:
            break
    return each, tiling
