"""COCO's runs go down the columns of an image. Converters often write them along its rows."""

import numpy as np
from numpy.typing import NDArray

from harness.records.example import Box
from harness.tools.pack.outlines import Runs

_STREAKS = 8  # Fewer runs than this say too little of a mask's shape.


def goes_by_rows(runs: Runs, box: Box | None) -> bool:
    """Whether the mask fits its box, or is one smooth shape, only if it is read by rows."""
    as_given, by_rows = runs.bounds(), runs._replace(corner=(0, 0)).bounds()
    if box:
        miss, miss_by_rows = (np.abs(np.subtract(b, box)).max() for b in (as_given, by_rows))
        if miss > 2 and miss > 3 * miss_by_rows:
            return True
    # A box may be missing, or made from the streaks, which reach from top to bottom.
    starts, ends = runs.spans()
    if len(starts) < _STREAKS or as_given[2] - as_given[0] < 0.9 * runs.height:
        return False
    return _edge(starts, ends, runs.height) > 4 * _edge(starts, ends, runs.width)


def _edge(starts: NDArray[np.int64], ends: NDArray[np.int64], line: int) -> float:
    """Counts the pixels with no neighbour in the next line, if lines have this length."""
    after = np.cumsum(ends - starts)
    places = np.stack([starts, ends], 1).ravel()
    so_far = np.stack([after - (ends - starts), after], 1).ravel()
    neighbours = np.interp(ends + line, places, so_far) - np.interp(starts + line, places, so_far)
    return float(after[-1] - neighbours.sum())
