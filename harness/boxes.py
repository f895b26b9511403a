"""Arithmetic on boxes outside TensorFlow. A box is ymin, xmin, ymax, xmax on the last axis."""

from typing import Any

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]
Flags = npt.NDArray[np.bool_]


def areas(boxes: npt.ArrayLike) -> Floats:
    """Returns [...] for boxes of [..., 4]."""
    corners = np.asarray(boxes, float)
    return np.asarray((corners[..., 2:] - corners[..., :2]).prod(-1))


def iou(first: npt.ArrayLike, second: npt.ArrayLike, is_crowd: Any = False) -> Floats:
    """Returns the IoU of boxes of [..., 4] that broadcast together, and 0 where both are empty.

    Where the second `is_crowd`, it is the share of the first that lies inside it, as in COCO.
    """
    a, b = np.asarray(first, float), np.asarray(second, float)
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    intersection = np.asarray(sides.clip(0).prod(-1))
    whole = np.where(is_crowd, areas(a), areas(a) + areas(b) - intersection)
    overlaps: Floats = np.divide(intersection, whole, out=np.zeros(whole.shape), where=whole > 0)
    return overlaps


def to_pixels(boxes: npt.ArrayLike, size: npt.ArrayLike) -> Floats:
    """Scales boxes of [..., 4] from fractions to pixels, for a `size` of height and width."""
    return np.asarray(np.asarray(boxes, float) * np.tile(size, 2))


def to_xyxy(boxes: npt.ArrayLike, size: npt.ArrayLike) -> Floats:
    """As `to_pixels`, in the order xmin, ymin, xmax, ymax."""
    return to_pixels(boxes, size)[..., [1, 0, 3, 2]]


def to_xywh(boxes: npt.ArrayLike, size: npt.ArrayLike) -> Floats:
    """As `to_pixels`, in COCO's order: left, top, width, height."""
    corners = to_xyxy(boxes, size)
    return np.concatenate([corners[..., :2], corners[..., 2:] - corners[..., :2]], -1)
