"""COCO's keypoint metrics for one class, named as the OD API names them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from harness.boxes import Floats
from harness.config import messages
from harness.evaluation.metrics.coco import (
    AT_50,
    AT_75,
    RIGHT,
    Matches,
    detection_limit,
    match_by,
    scores_by_class,
)
from harness.evaluation.metrics.names import MAP, Metrics
from harness.evaluation.metrics.scored_image import ScoredImage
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

    # By detection, object, keypoint and axis. An object with no labelled point is ignored, and so
    # is a detection whose points lie about it.
    guesses = (found.keypoints[:, points.places] * size)[:, None]
    is_labelled = ~np.isnan(true_points[..., 0])
    is_ignored = ~is_labelled.any(1)
    nearest = guesses.clip((corners - sides)[:, None], (far_corners + sides)[:, None])
    errors = guesses - np.where(is_ignored[:, None, None], nearest, np.nan_to_num(true_points))
    closeness = np.exp(-np.square(errors).sum(-1) / (8 * sigmas**2 * areas[:, None]))
    counts = is_labelled | is_ignored[:, None]
    similarities = (closeness * counts).sum(-1) / counts.sum(-1)

    truth = replace(truth, classes=np.ones_like(truth.classes))
    found = replace(found, classes=np.ones_like(found.classes))
    found_areas = ((found.boxes[:, 2:] - found.boxes[:, :2]) * size).prod(1)
    one_class = ScoredImage(image.size, truth, found)
    return match_by(one_class, similarities, found_areas, areas, is_ignored, limit)
