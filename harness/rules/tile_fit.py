"""How far tiles must overlap to hold a data set's objects."""

import math

import numpy as np

from harness.records.dataset import Dataset
from harness.rules.anchor_fit import place_boxes
from harness.specs.resizers import Resizer, Size
from harness.specs.tiles import USUAL_OVERLAP
from harness.tiling.grid import LARGE

MOST_USEFUL_OVERLAP = 0.5
_HELD = 0.8  # of the objects
_STEP = 0.05


def needed_overlap(data: Dataset, tile: Size) -> float:
    """Returns the overlap at which most objects lie whole in some tile, wherever they are."""
    if not data.box_count:
        return 0.0
    placed = place_boxes(data, Resizer())
    # Along a side of an image that one tile spans, nothing is cut.
    sides = (placed.corners[:, 2:] - placed.corners[:, :2]) * (placed.canvases > tile)
    fractions = (sides / tile).max(1)
    return float(np.quantile(fractions * (fractions <= LARGE), _HELD))


def overlap_for(needed: float) -> float:
    """Returns the overlap to write in a config."""
    return min(max(round(math.ceil(needed / _STEP) * _STEP, 2), USUAL_OVERLAP), MOST_USEFUL_OVERLAP)
