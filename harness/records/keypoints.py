"""A record's keypoints, and their checks.

Their faults count only where keypoints are read, so a detector of boxes loses no record to them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from harness.findings.fault import Fault

Y_KEY, X_KEY = "image/object/keypoint/y", "image/object/keypoint/x"
VISIBILITY_KEY = "image/object/keypoint/visibility"
AREA_KEY = "image/object/area"
UNREADABLE = -1  # as a record's count of keypoints

Float32s = npt.NDArray[np.float32]

_MAX_OVERSHOOT = 0.5  # as for boxes: beyond it, the numbers are no fractions
_ROUNDING = 1e-5
# A hidden joint can lie outside the box around what is seen, by this much of that box's side.
_BOX_MARGIN = 0.25
_LEAST_MARGIN = 0.01  # of the image's side


class StoredKeypoints(NamedTuple):
    """A record's `points` are [usable boxes, keypoints, 2]: y and x, or NaN if unlabelled."""

    points: Float32s = np.zeros((0, 0, 2), np.float32)
    areas: Float32s = np.zeros(0, np.float32)  # in pixels, or 0 where the record gives none

    def packed(self) -> bytes:
        """Packs each box's row, area and points for the index, if it has a labelled point."""
        places = np.flatnonzero(~np.isnan(self.points).all((1, 2)))
        points = self.points[places].reshape(len(places), 2 * self.points.shape[1])
        return np.column_stack([places, self.areas[places], points]).astype(np.float32).tobytes()

    @classmethod
    def unpacked(cls, values: Float32s, boxes: int, count: int) -> "StoredKeypoints":
        rows = values.reshape(-1, 2 + 2 * count)
        found = cls(np.full((boxes, count, 2), np.nan, np.float32), np.zeros(boxes, np.float32))
        places = rows[:, 0].astype(int)
        found.points[places], found.areas[places] = rows[:, 2:].reshape(-1, count, 2), rows[:, 1]
        return found


def read_keypoints(
    features: Any, boxes_read: int, rows: Sequence[int], boxes: Sequence[Sequence[float]]
) -> tuple[int, StoredKeypoints, list[Fault]]:
    """Returns how many keypoints each box has, those of the boxes in `rows`, and the faults."""
    ys, xs = _stored(features, Y_KEY), _stored(features, X_KEY)
    if not (ys or xs):
        return 0, StoredKeypoints(), []
    if fault := _ragged(ys, xs, boxes_read):
        return UNREADABLE, StoredKeypoints(), [fault]
    points, faults = np.array([ys, xs], np.float32).T, []
    flags = _stored(features, VISIBILITY_KEY)
    if len(flags) == len(points) and not isinstance(flags[0], bytes):
        points[np.equal(flags, 0)] = np.nan
    elif flags:
        message = f"{VISIBILITY_KEY} is not one number for each keypoint, so it is not read"
        faults.append(Fault("keypoint-visibility-unused", message))
    points[np.isnan(points).any(1)] = np.nan
    points = points.reshape(boxes_read, -1, 2)[list(rows)]
    areas = _stored(features, AREA_KEY)
    if len(areas) != boxes_read or isinstance(areas[0], bytes):
        areas = [0] * boxes_read
    corners = np.reshape(boxes, (-1, 1, 4))
    faults += _misplaced(points, corners, rows)
    points[_are_placeholders(points, corners)] = np.nan
    stored = StoredKeypoints(points, np.array(areas, np.float32)[list(rows)])
    return points.shape[1], stored, faults


def _stored(features: Any, key: str) -> list[Any]:
    kind = features[key].WhichOneof("kind") if key in features else None
    return getattr(features[key], kind).value[:] if kind else []


def _ragged(ys: list[Any], xs: list[Any], boxes: int) -> Fault | None:
    if not all(isinstance(value, float) for value in ys[:1] + xs[:1]):
        return Fault("keypoint-lists-ragged", f"{Y_KEY} and x are not both stored as float_list")
    if len(ys) != len(xs):
        message = f"its keypoints' lists differ in length: y {len(ys)}, x {len(xs)}"
    elif not boxes or len(ys) % boxes:
        message = f"its keypoints and its boxes number {len(ys)} and {boxes}, which do not divide"
    else:
        return None
    return Fault("keypoint-lists-ragged", message)


def _are_astray(points: Float32s, boxes: npt.NDArray[Any]) -> npt.NDArray[np.bool_]:
    margin = _BOX_MARGIN * (boxes[..., 2:] - boxes[..., :2]) + _LEAST_MARGIN
    is_out = (points < boxes[..., :2] - margin) | (points > boxes[..., 2:] + margin)
    return np.asarray(is_out.any(-1))


def _are_placeholders(points: Float32s, boxes: npt.NDArray[Any]) -> npt.NDArray[np.bool_]:
    """Marks the points that a converter put at the image's corner, for want of a label."""
    return np.asarray(_are_astray(points, boxes) & (points <= 0).all(-1))


def _misplaced(points: Float32s, boxes: npt.NDArray[Any], rows: Sequence[int]) -> list[Fault]:
    """Returns the first error, which would only echo in the other checks, or else a warning."""

    def fault(code: str, is_wrong: npt.NDArray[np.bool_], complaint: str) -> list[Fault]:
        if not len(wrong := np.argwhere(is_wrong)):
            return []
        (place, number), (y, x) = wrong[0], points[tuple(wrong[0])]
        others = f"; likewise {len(wrong) - 1} more" if len(wrong) > 1 else ""
        point = f"keypoint {number} of box {rows[place]} (x {x:.4g}, y {y:.4g})"
        return [Fault(code, f"{point} {complaint}{others}")]

    # NaN fails every comparison, so an unlabelled point is never wrong.
    overshoot = np.maximum(-points, points - 1).max(-1)
    complaint = "lies far outside 0 to 1, so it is probably in pixels"
    if errors := fault("keypoint-not-normalized", overshoot > _MAX_OVERSHOOT, complaint):
        return errors
    astray, is_labelled = _are_astray(points, boxes), ~np.isnan(overshoot)
    is_mostly_astray = astray.sum() > max(is_labelled.sum() / 2, 1)
    if is_mostly_astray and not _are_astray(points[..., ::-1], boxes).any():
        return fault("keypoint-transposed", astray, "fits its box only with x and y swapped")
    is_placeholder = _are_placeholders(points, boxes)
    of_strays = astray.sum(1, keepdims=True) > is_labelled.sum(1, keepdims=True) / 2
    return (
        fault(
            "keypoint-placeholder", is_placeholder, "is far from its box, and counts as unlabelled"
        )
        or fault("keypoint-outside-box", astray & of_strays, "lies well outside its box")
        or fault("keypoint-out-of-range", overshoot > _ROUNDING, "lies off the image")
    )
