"""How many of one model's best detections another model gives too."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from harness.structures import Detections

_COMPARED = 20  # of each image's detections
_TIE = 1e-5  # Rounding decides which of two boxes with scores this close survives suppression.


class Tolerance(NamedTuple):
    iou: float
    score: float


FLOAT = Tolerance(iou=0.98, score=0.002)
INT8 = Tolerance(iou=0.5, score=0.15)


def agreement(expected: Detections, actual: Detections, tolerance: Tolerance) -> tuple[int, int]:
    """How many detections agree, and of how many. One that only `actual` has counts against it."""
    count = min(_COMPARED, max(len(expected), len(actual)))
    best = expected[:count]
    is_close = np.abs(best.scores[:, None] - actual.scores) <= tolerance.score
    is_same = (best.classes[:, None] == actual.classes) & (
        _iou(best.boxes, actual.boxes) >= tolerance.iou
    )
    is_tied = (np.abs(best.scores[:, None] - expected.scores) <= _TIE).sum(1) > 1
    return int((is_close & (is_same | is_tied[:, None])).any(1).sum()), count


def _iou(a: npt.NDArray[np.float32], b: npt.NDArray[np.float32]) -> npt.NDArray[np.float32]:
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(-1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (a, b)]
    iou: npt.NDArray[np.float32] = shared / (areas[0][:, None] + areas[1] - shared).clip(1e-30)
    return iou
