"""Arithmetic on boxes outside TensorFlow. A box is ymin, xmin, ymax, xmax on the last axis."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]
Flags = npt.NDArray[np.bool_]
Rows = npt.NDArray[np.intp]

_PAIRS_AT_ONCE = 2**14


def areas(boxes: npt.ArrayLike) -> Floats:
    """Returns areas of [...] for boxes of [..., 4]."""
    corners = np.asarray(boxes, float)
    return np.asarray((corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1]))


def iou(first: npt.ArrayLike, second: npt.ArrayLike, is_crowd: Any = False) -> Floats:
    """Returns the IoU of boxes of [..., 4] that broadcast together, and 0 where both are empty.

    Where the second `is_crowd`, it is the share of the first that lies inside it, as in COCO.
    """
    a, b = np.asarray(first, float), np.asarray(second, float)
    with np.errstate(all="ignore"):  # A user's box may not be finite, which other checks report.
        # One side at a time, as NumPy is slow over a last axis of 2.
        height, width = (
            np.minimum(a[..., n + 2], b[..., n + 2]) - np.maximum(a[..., n], b[..., n])
            for n in (0, 1)
        )
        intersection, area = np.maximum(height, 0) * np.maximum(width, 0), areas(a)
        whole = np.where(is_crowd, area, area + areas(b) - intersection)
        return np.where(whole > 0, intersection / whole, 0.0)


def nearby(first: Floats, second: Floats) -> Iterator[tuple[Rows, Rows]]:
    """Yields small groups of rows from two lists of boxes. Any two that touch share one group."""
    waiting = [(np.arange(len(first)), np.arange(len(second)))]
    while waiting:
        rows, columns = waiting.pop()
        if len(rows) * len(columns) > _PAIRS_AT_ONCE and len(rows) > 1:
            # They are split in two where they differ the most, which may be by their size.
            corner = np.nan_to_num(np.ptp(first[rows], axis=0)).argmax()
            for half in np.array_split(rows[np.argsort(first[rows, corner])], 2):
                near, far = np.fmin.reduce(first[half, :2]), np.fmax.reduce(first[half, 2:])
                touch = ((second[columns, 2:] >= near) & (second[columns, :2] <= far)).all(1)
                waiting.append((half, columns[touch]))
        elif len(rows) and len(columns):
            yield rows, columns


def to_pixels(boxes: npt.ArrayLike, size: npt.ArrayLike) -> Floats:
    """Scales boxes of [..., 4] from fractions to pixels, for a `size` of height and width."""
    return np.asarray(np.asarray(boxes, float) * np.tile(size, 2))


def to_xyxy(boxes: npt.ArrayLike, size: npt.ArrayLike) -> Floats:
    """Scales boxes of [..., 4] to pixels, in the order xmin, ymin, xmax, ymax."""
    return to_pixels(boxes, size)[..., [1, 0, 3, 2]]


def to_xywh(boxes: npt.ArrayLike, size: npt.ArrayLike) -> Floats:
    """Scales boxes of [..., 4] to pixels, in COCO's order: left, top, width, height."""
    corners = to_xyxy(boxes, size)
    return np.concatenate([corners[..., :2], corners[..., 2:] - corners[..., :2]], -1)
