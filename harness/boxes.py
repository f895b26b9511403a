"""Arithmetic on boxes outside TensorFlow. A box is ymin, xmin, ymax, xmax on the last axis."""

from typing import Any

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]
Flags = npt.NDArray[np.bool_]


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
        starts, ends = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
        sides = np.maximum(ends - starts, 0)
        intersection, area = sides[..., 0] * sides[..., 1], areas(a)
        whole = np.where(is_crowd, area, area + areas(b) - intersection)
        return np.where(whole > 0, intersection / whole, 0.0)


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
