"""COCO matching, and its metrics for boxes and masks, named as the OD API names them.

A test holds them to pycocotools', whose loops in Python would stall a run for minutes.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from pycocotools.mask import iou

from harness.boxes import Flags, Floats, Rows, to_xywh
from harness.evaluation.metrics.names import MAP, Metrics
from harness.evaluation.metrics.scored_image import Pairs, ScoredImage
from harness.images.masks import patches
from harness.records.masks import Mask
from harness.specs.resizers import Resizer, Size

THRESHOLDS = np.linspace(0.5, 0.95, 10)
_COCO_LIMIT = 100  # detections of one class in one image
_PART = 500  # images that are matched at once
RIGHT, WRONG, IGNORED = 1, 0, -1

# All, small, medium and large. An area on a border belongs to both sides.
_AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])

_SIZES = (" (small)", " (medium)", " (large)")
_NAMES = [
    *(f"{MAP}{suffix}" for suffix in ("", "@.50IOU", "@.75IOU", *_SIZES)),
    *(f"DetectionBoxes_Recall/AR@{count}" for count in (1, 10, 100)),
    *(f"DetectionBoxes_Recall/AR@100{size}" for size in _SIZES),
]
_RECALLS = np.linspace(0, 1, 101)
AT_50, AT_75 = 0, 5


class Matches(NamedTuple):
    scores: npt.NDArray[np.float32]
    classes: npt.NDArray[np.int32]
    places: npt.NDArray[np.intp]  # among the image's detections of that class, from 0
    outcomes: npt.NDArray[np.int8]  # by detection, size and threshold
    object_classes: npt.NDArray[np.int32]
    object_counts: Flags  # by object and size: whether it is there to be found


def detection_limit(image: ScoredImage, usual: int = _COCO_LIMIT) -> int:
    """Returns how many detections of each class count: COCO's number, or all in a dense image.

    With over 100 objects, that number would keep even a perfect model from finding them all.
    """
    is_dense = np.count_nonzero(~image.truth.is_crowd) > _COCO_LIMIT
    return len(image.detections) if is_dense else usual


def match(images: Sequence[ScoredImage]) -> list[Matches]:
    """Matches detections to objects by their boxes, in parts of many images each."""
    return [_match_boxes(images[at : at + _PART]) for at in range(0, len(images), _PART)]


def _match_boxes(images: Sequence[ScoredImage]) -> Matches:
    sizes = [image.size for image in images]
    found = _in_pixels([image.detections.boxes for image in images], sizes)
    true = _in_pixels([image.truth.boxes for image in images], sizes)
    parts, row, column = [], 0, 0
    for image in images:
        own, objects = found[row:], true[column:]
        rows, columns, overlaps = _box_pairs(image, own, objects)
        parts.append(Pairs(rows + row, columns + column, overlaps))
        row, column = row + len(image.detections), column + len(image.truth)
    joined = Pairs.joined(parts)
    limits = list(map(detection_limit, images))
    return _match(images, joined, found[:, 2] * found[:, 3], true[:, 2] * true[:, 3], False, limits)


def _box_pairs(image: ScoredImage, found: Floats, true: Floats) -> Pairs:
    """Returns the pairs that may match. `found` and `true` start with its boxes, as COCO's."""

    def overlaps(rows: Rows, columns: Rows) -> Floats:
        return np.asarray(iou(found[rows], true[columns], image.truth.is_crowd[columns].tolist()))

    return Pairs.among(image.detections.boxes, image.truth.boxes, overlaps, THRESHOLDS[0])


def match_by(
    image: ScoredImage,
    pairs: Pairs,
    areas: Floats,
    object_areas: Floats | None = None,
    is_ignored: Flags | bool = False,
    limit: int | None = None,
) -> Matches:
    """Matches one image by the `pairs` that reach the lowest threshold.

    `areas` are the detections'. An object's size is its box's, unless it is given.
    """
    if object_areas is None:
        object_areas = to_xywh(image.truth.boxes, image.size)[:, 2:].prod(1)
    limits = [detection_limit(image) if limit is None else limit]
    return _match([image], pairs, areas, object_areas, is_ignored, limits)


def _match(
    images: Sequence[ScoredImage],
    pairs: Pairs,
    areas: Floats,
    object_areas: Floats,
    is_ignored: Flags | bool,
    limits: Sequence[int],
) -> Matches:
    """Matches for every size and IoU threshold at once. Rows count on from image to image."""
    scores = np.concatenate([image.detections.scores for image in images])
    classes = np.concatenate([image.detections.classes for image in images])
    object_classes = np.concatenate([image.truth.classes for image in images])
    is_crowd = np.concatenate([image.truth.is_crowd for image in images])
    numbers = np.repeat(np.arange(len(images)), [len(image.detections) for image in images])
    groups = numbers * (int(classes.max(initial=0)) + 1) + classes  # one class in one image
    places = _places(groups, -scores)
    is_counted = places < np.asarray(limits)[numbers]

    counts = _has_size(object_areas) & ~(is_crowd | is_ignored)[:, None]
    unmatched = np.where(_has_size(areas), np.int8(WRONG), np.int8(IGNORED))
    outcomes = np.repeat(unmatched[..., None], len(THRESHOLDS), -1)
    is_alike = classes[pairs.detections] == object_classes[pairs.objects]
    pairs = pairs.where(is_alike & is_counted[pairs.detections])
    # Detections compete only within a group, so one from every group can take its turn at once.
    claimants, claimant_of = np.unique(pairs.detections, return_inverse=True)
    turns = _places(groups[claimants], places[claimants])[claimant_of]
    order = np.lexsort((pairs.objects, pairs.overlaps, pairs.detections, turns))
    is_free = np.ones((len(is_crowd), *outcomes.shape[1:]), bool)
    for rows in np.split(order, np.flatnonzero(np.diff(turns[order])) + 1):
        _claim(pairs.where(rows), counts, is_crowd, is_free, outcomes)
    rows = np.flatnonzero(is_counted)
    return Matches(
        scores[rows], classes[rows], places[rows], outcomes[rows], object_classes, counts
    )


def _claim(
    pairs: Pairs, counts: Flags, is_crowd: Flags, is_free: Flags, outcomes: npt.NDArray[np.int8]
) -> None:
    """Gives each detection the nearest free object that counts, or else one that does not.

    No two of these detections are near one object. Each one's pairs are in a row, the nearest last.
    """
    detections, objects, overlaps = pairs
    claimants, starts, claimant_of = np.unique(detections, return_index=True, return_inverse=True)
    is_open = is_free[objects] & (overlaps[:, None, None] >= THRESHOLDS)
    ranks = np.arange(1, len(objects) + 1)[:, None] + len(objects) * counts[objects]
    bids = is_open * ranks.astype(np.int32)[..., None]
    best = np.maximum.reduceat(bids, starts) if len(claimants) < len(objects) else bids
    verdicts = np.where(best > len(objects), np.int8(RIGHT), np.int8(IGNORED))
    outcomes[claimants] = np.where(best > 0, verdicts, outcomes[claimants])
    is_taken = is_open & (bids == best[claimant_of])
    is_free[objects] &= ~is_taken | is_crowd[objects, None, None]


def _places(groups: npt.NDArray[np.intp], keys: npt.NDArray[Any]) -> npt.NDArray[np.intp]:
    """Returns each row's place in its group, from 0, by rising key and then by row."""
    order = np.lexsort((keys, groups))
    places = np.empty_like(order)
    places[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return places


def _in_pixels(boxes: Sequence[npt.NDArray[np.float32]], sizes: Sequence[Size]) -> Floats:
    """Returns COCO's boxes, row after row in memory, because pycocotools reads no strides."""
    own_sizes = np.repeat(sizes, list(map(len, boxes)), 0)
    return np.ascontiguousarray(to_xywh(np.concatenate(boxes), own_sizes))


def _has_size(areas: Floats) -> Flags:
    return (areas[:, None] >= _AREAS[:, 0]) & (areas[:, None] <= _AREAS[:, 1])


class CocoScorer:
    def __init__(self, num_classes: int, images: Iterable[ScoredImage] = ()) -> None:
        self._num_classes = num_classes
        self._images = list(images)

    @property
    def images(self) -> int:
        return len(self._images)

    def add(self, image: ScoredImage) -> None:
        """Adds an image. Its real size decides which objects count as small, medium or large."""
        self._images.append(image)

    def metrics(self) -> Metrics:
        return mean_over_classes(self.by_class())

    def by_class(self) -> dict[int, Metrics]:
        return scores_by_class(match(self._images), self._num_classes)


def scores_by_class(matches: Sequence[Matches], num_classes: int) -> dict[int, Metrics]:
    class_ids = range(1, num_classes + 1)
    if not matches:
        return {class_id: dict.fromkeys(_NAMES) for class_id in class_ids}
    joined = Matches(*map(np.concatenate, zip(*matches, strict=True)))
    return {class_id: _score(joined, class_id) for class_id in class_ids}


def mean_over_classes(by_class: dict[int, Metrics]) -> Metrics:
    def mean(name: str) -> float | None:
        values = [value for metrics in by_class.values() if (value := metrics[name]) is not None]
        return float(np.mean(values)) if values else None

    return {name: mean(name) for name in _NAMES}


def class_metrics(by_class: dict[int, Metrics], names: dict[int, str], *, every: bool) -> Metrics:
    """Returns each class's AP and, with `every`, each of its twelve metrics too."""
    named: Metrics = {}
    for class_id, metrics in by_class.items():
        named[f"DetectionBoxes_PerformanceByCategory/mAP/{names[class_id]}"] = metrics[MAP]
        for name, value in metrics.items() if every else ():
            named[f"{name.replace('/', ' ')} ByCategory/{names[class_id]}"] = value
    return named


def _score(matches: Matches, class_id: int) -> Metrics:
    rows = np.flatnonzero(matches.classes == class_id)
    rows = rows[np.argsort(-matches.scores[rows], kind="stable")]
    outcomes = np.ascontiguousarray(matches.outcomes[rows].transpose(1, 2, 0))
    places = matches.places[rows]
    objects = matches.object_counts[matches.object_classes == class_id].sum(0).tolist()

    def precision(size: int, thresholds: slice = slice(None)) -> float | None:
        if not objects[size]:
            return None
        columns = outcomes[size, thresholds]
        return float(np.mean([precisions(column, objects[size]) for column in columns]))

    def recall(size: int, most: float = np.inf) -> float | None:
        right = np.count_nonzero((outcomes[size] == RIGHT) & (places < most))
        return float(right / len(THRESHOLDS) / objects[size]) if objects[size] else None

    values = [
        precision(0),
        *(precision(0, slice(step, step + 1)) for step in (AT_50, AT_75)),
        *map(precision, (1, 2, 3)),
        *(recall(0, most) for most in (1, 10, np.inf)),  # Matching has applied the last limit.
        *map(recall, (1, 2, 3)),
    ]
    return dict(zip(_NAMES, values, strict=True))


def precisions(outcomes: npt.NDArray[np.int8], objects: int) -> Floats:
    """Returns the best precision at or beyond each of 101 recalls, or 0 if it is never reached."""
    ranks = np.flatnonzero(outcomes[outcomes != IGNORED] == RIGHT) + 1
    right = np.arange(1, len(ranks) + 1)
    best_from_here = np.maximum.accumulate(np.append(right / ranks, 0)[::-1])[::-1]
    return best_from_here[np.searchsorted(right / objects, _RECALLS)]


def match_masks(image: ScoredImage, stored: Iterable[Mask], resizer: Resizer) -> Matches:
    """Matches by masks. As in the OD API, each `stored` one is first resized as the input was."""
    truth, found = image.truth, patches(image.detections, image.size)
    areas = np.array([np.count_nonzero(patch.pixels) for patch in found], float)
    rows, columns = (
        _there_and_back(side, resized, align_corners=resizer.align_corners)
        for side, resized in zip(image.size, resizer.resized(image.size), strict=True)
    )
    windows = np.reshape([[(s.start, s.stop) for s in each.window] for each in found], (-1, 2, 2))
    is_resized, pairs = resizer.resized(image.size) != image.size, []
    for column, mask in enumerate(stored):
        mask = mask.take(rows, 0).take(columns, 1) if is_resized else mask
        area, is_near = np.count_nonzero(mask), image.detections.classes == truth.classes[column]
        for axis in (0, 1):  # Its window must hold a row of the mask, and a column.
            before = np.append(0, mask.any(1 - axis).cumsum())[windows[:, axis].astype(int)]
            is_near &= before[:, 1] > before[:, 0]
        near = np.flatnonzero(is_near)
        shared = np.array([np.count_nonzero(mask[found[n].window] & found[n].pixels) for n in near])
        whole = areas[near] if truth.is_crowd[column] else areas[near] + area - shared
        own = Pairs(near, np.full_like(near, column), shared / np.maximum(whole, 1))
        pairs.append(own.where(own.overlaps >= THRESHOLDS[0]))
    return match_by(image, Pairs.joined(pairs), areas)


def _there_and_back(side: int, resized: int, *, align_corners: bool) -> npt.NDArray[np.intp]:
    there = _nearest(side, resized, align_corners=align_corners)
    return there[_nearest(resized, side, align_corners=True)]


def _nearest(old: int, new: int, *, align_corners: bool) -> npt.NDArray[np.intp]:
    """Returns the pixel that each new one reads, by TensorFlow's sums in float32."""
    places = np.arange(new, dtype=np.float32)
    if align_corners and new > 1:
        places = places * np.float32((old - 1) / (new - 1)) + np.float64(0.5)
    else:
        places *= np.float32(old / new)
    return np.minimum(places.astype(np.intp), old - 1)
