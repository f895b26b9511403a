"""COCO's matching of one image, for every object size and IoU threshold at once."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from pycocotools import mask

from harness.evaluation.metrics.scored_image import Flags, Floats, ScoredImage
from harness.specs.resizers import Size

THRESHOLDS = np.linspace(0.5, 0.95, 10)
MOST_DETECTIONS = 100  # of one class in one image
RIGHT, WRONG, IGNORED = 1, 0, -1

# All, small, medium and large. An area on a border belongs to both sides.
_AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])


class Matches(NamedTuple):
    scores: npt.NDArray[np.float32]
    classes: npt.NDArray[np.int32]
    places: npt.NDArray[np.intp]  # among the image's detections of that class, from 0
    outcomes: npt.NDArray[np.int8]  # by detection, size and threshold
    object_classes: npt.NDArray[np.int32]
    object_counts: Flags  # by object and size: whether it is there to be found


def match(image: ScoredImage) -> Matches:
    truth, detections = image.truth, image.detections
    detections = detections[np.argsort(-detections.scores, kind="stable")]
    places = _places(detections.classes)
    detections, places = detections[places < MOST_DETECTIONS], places[places < MOST_DETECTIONS]
    classes = detections.classes
    found, true = (_in_pixels(each.boxes, image.size) for each in (detections, truth))
    counts = _has_size(true) & ~truth.is_crowd[:, None]
    unmatched = np.where(_has_size(found), WRONG, IGNORED).astype(np.int8)
    outcomes = np.repeat(unmatched[..., None], len(THRESHOLDS), -1)
    if len(found) and len(true):
        overlaps = mask.iou(found, true, truth.is_crowd.tolist())
        _claim(overlaps * (classes[:, None] == truth.classes), counts, truth.is_crowd, outcomes)
    return Matches(detections.scores, classes, places, outcomes, truth.classes, counts)


def _claim(
    overlaps: Floats, counts: Flags, is_crowd: Flags, outcomes: npt.NDArray[np.int8]
) -> None:
    """Each detection takes the nearest free object that counts, or else one that does not."""
    is_free = np.ones((len(is_crowd), *outcomes.shape[1:]), bool)
    for row in np.flatnonzero(overlaps.max(1) >= THRESHOLDS[0]):
        near = np.flatnonzero(overlaps[row] >= THRESHOLDS[0])
        near = near[np.argsort(overlaps[row, near], kind="stable")[::-1]]  # In a tie, the last.
        is_open = is_free[near] & (overlaps[row, near, None, None] >= THRESHOLDS)
        sizes, steps = np.nonzero(is_open.any(0))
        taken = near[(is_open * (1 + counts[near, :, None])).argmax(0)[sizes, steps]]
        outcomes[row, sizes, steps] = np.where(counts[taken, sizes], RIGHT, IGNORED)
        is_free[taken, sizes, steps] = is_crowd[taken]


def _places(classes: npt.NDArray[np.int32]) -> npt.NDArray[np.intp]:
    grouped = np.argsort(classes, kind="stable")
    places = np.empty_like(grouped)
    places[grouped] = np.arange(len(classes)) - np.searchsorted(classes[grouped], classes[grouped])
    return places


def _in_pixels(boxes: npt.NDArray[np.float32], size: Size) -> Floats:
    """Left, top, width and height, row after row in memory: pycocotools reads no strides."""
    corners = (boxes * np.tile(size, 2))[:, [1, 0, 3, 2]]
    return np.ascontiguousarray(np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]))


def _has_size(boxes: Floats) -> Flags:
    areas = boxes[:, 2:3] * boxes[:, 3:]
    return (areas >= _AREAS[:, 0]) & (areas <= _AREAS[:, 1])
