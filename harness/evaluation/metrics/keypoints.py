"""COCO's keypoint metrics for one class, named as the OD API names them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from harness.boxes import Floats, Rows
from harness.config import messages
from harness.evaluation.metrics.coco import (
    AT_50,
    AT_75,
    RIGHT,
    THRESHOLDS,
    Matches,
    detection_limit,
    match_by,
    scores_by_class,
)
from harness.evaluation.metrics.names import MAP, Metrics
from harness.evaluation.metrics.scored_image import Pairs, ScoredImage
from harness.specs.architectures.base import DEFAULT_SIGMA, KeypointSet
from harness.structures import Array
from harness.text import printable

_COCO_LIMIT = 20  # detections in one image
_SIZES = (" (medium)", " (large)")


def keypoint_metrics(
    images: Iterable[tuple[ScoredImage, Array]],
    points: KeypointSet,
    config: messages.CocoKeypointMetrics,
) -> Metrics:
    """Returns COCO's keypoint metrics. Each image has its objects' areas in pixels, or else 0."""
    sigmas = np.array(
        [config.keypoint_label_to_sigmas.get(n, DEFAULT_SIGMA) for n in points.labels]
    )
    images = list(images)
    matches = [
        _match(image, areas, points, sigmas, detection_limit(image, _COCO_LIMIT))
        for image, areas in images
    ]
    scores = scores_by_class(matches, 1)[1]
    right = np.sum([(match.outcomes[:, 0] == RIGHT).sum(0) for match in matches], 0)
    objects = sum(int(match.object_counts[:, 0].sum()) for match in matches)
    endings = "", "@.50IOU", "@.75IOU", *_SIZES
    named = {f"Precision/mAP{ending}": scores[MAP + ending] for ending in endings}
    # The OD API keeps the names of the boxes' recalls, though these differ in their thresholds.
    for name, thresholds in {"1": slice(None), "10": AT_50, "100": AT_75}.items():
        named[f"Recall/AR@{name}"] = float(right[thresholds].mean() / objects) if objects else None
    for size in _SIZES:
        named[f"Recall/AR@100{size}"] = scores[f"DetectionBoxes_Recall/AR@100{size}"]
    if any(match.object_counts[:, 0].sum() > _COCO_LIMIT for match in matches):
        # COCO's own figure is then out of a perfect model's reach, so this one goes beside it.
        every = [_match(i, areas, points, sigmas, len(i.detections)) for i, areas in images]
        named["Precision/mAP (all detections)"] = scores_by_class(every, 1)[1][MAP]
    label = printable(config.class_label)
    return {f"Keypoints_{name} ByCategory/{label}": value for name, value in named.items()}


def _match(
    image: ScoredImage, stated: Array, points: KeypointSet, sigmas: Floats, limit: int
) -> Matches:
    is_own = image.truth.classes == points.class_id
    truth, found = image.truth[is_own], image.detections
    found = found[found.classes == points.class_id]
    found = found[np.argsort(-found.scores, kind="stable")[:limit]]
    size = np.array(image.size, float)
    true_points = truth.keypoints[:, points.ids] * size
    corners, far_corners = truth.boxes[:, :2] * size, truth.boxes[:, 2:] * size
    sides = far_corners - corners
    areas = np.where(stated[is_own] > 0, stated[is_own], sides.prod(1))

    # An object with no labelled point is ignored, and so is a detection whose points lie about it.
    guesses = found.keypoints[:, points.places] * size
    is_labelled = ~np.isnan(true_points[..., 0])
    is_ignored = ~is_labelled.any(1)
    counts, spreads = is_labelled | is_ignored[:, None], 8 * sigmas**2 * areas[:, None]
    # Each keypoint is a region of [objects, keypoints, 2]: a point, unless it is ignored.
    low, high = (
        np.where(is_ignored[:, None, None], edge[:, None], true_points)
        for edge in (corners - sides, far_corners + sides)
    )

    def similarities(rows: Rows, columns: Rows) -> Floats:
        own = guesses[rows, None]
        errors = own - own.clip(np.nan_to_num(low[columns]), np.nan_to_num(high[columns]))
        closeness = np.exp(-np.square(errors).sum(-1) / spreads[columns])
        return np.asarray((closeness * counts[columns]).sum(-1) / counts[columns].sum(-1))

    # To reach the lowest threshold, at least one keypoint must be that close.
    reach = np.sqrt(-np.log(THRESHOLDS[0]) * spreads)[..., None]
    regions = np.hstack([np.fmin.reduce(low - reach, 1), np.fmax.reduce(high + reach, 1)])
    extents = np.hstack([guesses.min(1), guesses.max(1)])
    pairs = Pairs.among(extents, regions, similarities, THRESHOLDS[0])

    truth = replace(truth, classes=np.ones_like(truth.classes))
    found = replace(found, classes=np.ones_like(found.classes))
    found_areas = ((found.boxes[:, 2:] - found.boxes[:, :2]) * size).prod(1)
    one_class = ScoredImage(image.size, truth, found)
    return match_by(one_class, pairs, found_areas, areas, is_ignored, limit)
