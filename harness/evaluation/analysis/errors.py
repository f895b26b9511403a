"""Why each detection is wrong, what each kind of error costs, and the best score threshold.

The kinds and their costs are those of TIDE (Bolya et al., 2020).

A kind's cost is the mAP at IoU 0.5 that would be gained if those errors alone were fixed.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from harness.boxes import Flags
from harness.evaluation.metrics.coco import RIGHT, WRONG, precisions
from harness.evaluation.metrics.scored_image import MATCHING_IOU, ScoredImage

Int32s = npt.NDArray[np.int32]

BACKGROUND_IOU = 0.1
DEFAULT_SCORE = 0.3
_LAST_GAP = 0.02  # below the lowest score of all


class Verdict(enum.IntEnum):
    RIGHT = 0
    IN_CROWD = 1  # It counts neither way.
    WRONG_CLASS = 2
    POOR_BOX = 3
    CLASS_AND_BOX = 4
    DUPLICATE = 5
    BACKGROUND = 6


ERRORS = tuple(verdict for verdict in Verdict if verdict > Verdict.IN_CROWD)
MISSED = "missed"


class Judged(NamedTuple):
    """The detections and objects of one image, or of many in a row."""

    scores: npt.NDArray[np.float32]
    classes: Int32s
    verdicts: Int32s
    rescued_classes: Int32s  # of the object that it would find once fixed, or else 0
    object_classes: Int32s  # 0 for a crowd, which need not be found
    found_at: npt.NDArray[np.float32]  # the score of the detection that found it, or else -inf
    is_missed: Flags  # and no wrong class or poor box came near it

    @classmethod
    def joined(cls, parts: Sequence["Judged"]) -> "Judged":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def mistakes(self, min_score: float) -> tuple[Flags, Flags]:
        """Returns the wrong detections and the missed objects at this threshold."""
        is_wrong = (self.scores >= min_score) & (self.verdicts > Verdict.IN_CROWD)
        return is_wrong, (self.object_classes > 0) & (self.found_at < min_score)


def judge(image: ScoredImage) -> Judged:
    """Matches as COCO does at IoU 0.5, so a difficult object is an ordinary one."""
    truth, detections = image.truth, image.detections
    pairs, count = image.pairs(BACKGROUND_IOU, crowds=True), len(detections)
    is_alike, is_crowd = image.are_alike(pairs), truth.is_crowd[pairs.objects]
    is_in_crowd = pairs.where(is_alike & is_crowd).nearest(count)[0] >= MATCHING_IOU
    alike = pairs.where(is_alike & ~is_crowd)
    best_alike, nearest_alike = alike.nearest(count)
    best_unlike, nearest_unlike = pairs.where(~is_alike & ~is_crowd).nearest(count)

    is_right, found_at = np.zeros(count, bool), np.full(len(truth), -np.inf, np.float32)
    claims = alike.where(alike.overlaps >= MATCHING_IOU).claimed()
    is_right[[*claims]], found_at[[*claims.values()]] = True, detections.scores[[*claims]]

    first_that_fits = {
        Verdict.RIGHT: is_right,
        Verdict.IN_CROWD: is_in_crowd,
        Verdict.POOR_BOX: (best_alike >= BACKGROUND_IOU) & (best_alike < MATCHING_IOU),
        Verdict.WRONG_CLASS: best_unlike >= MATCHING_IOU,
        Verdict.DUPLICATE: best_alike >= MATCHING_IOU,
        Verdict.CLASS_AND_BOX: best_unlike >= BACKGROUND_IOU,
    }
    verdicts = np.select([*first_that_fits.values()], [*first_that_fits], Verdict.BACKGROUND)

    # Of the errors that aim at one object, the best would find it, and the rest be duplicates.
    rescued_classes = np.zeros(len(detections), np.int32)
    is_missed = np.isinf(found_at) & ~truth.is_crowd
    rows = np.flatnonzero(np.isin(verdicts, [Verdict.POOR_BOX, Verdict.WRONG_CLASS]))
    if len(rows):
        aims = np.where(verdicts == Verdict.POOR_BOX, nearest_alike, nearest_unlike)[rows]
        objects, firsts = np.unique(aims, return_index=True)
        rescued_classes[rows[firsts]] = truth.classes[objects] * is_missed[objects]
        is_missed[objects] = False
    return Judged(
        detections.scores,
        detections.classes,
        verdicts.astype(np.int32),
        rescued_classes,
        truth.classes * ~truth.is_crowd,
        found_at,
        is_missed,
    )


def error_costs(judged: Judged) -> dict[str, float]:
    """Returns each kind's cost in mAP. The kinds overlap, so the costs do not add up."""
    order = np.argsort(-judged.scores, kind="stable")
    verdicts, rescued = judged.verdicts[order], judged.rescued_classes[order]
    classes = judged.classes[order] * (verdicts != Verdict.IN_CROWD)
    is_right, objects = verdicts == Verdict.RIGHT, judged.object_classes
    fixed = {
        kind.name.lower(): _mean_precision(
            np.where(verdicts == kind, rescued, classes), is_right | (verdicts == kind), objects
        )
        for kind in ERRORS
    }
    fixed[MISSED] = _mean_precision(classes, is_right, objects[~judged.is_missed])
    as_it_is = _mean_precision(classes, is_right, objects)
    return {kind: max(0.0, value - as_it_is) for kind, value in fixed.items()}


def _mean_precision(classes: Int32s, is_right: Flags, objects: Int32s) -> float:
    """Returns COCO's mean AP for detections by falling score, less class 0. No object gives 1."""
    outcomes = np.where(is_right, RIGHT, WRONG).astype(np.int8)
    counts = zip(*np.unique(objects[objects > 0], return_counts=True), strict=True)
    values = [precisions(outcomes[classes == class_id], count) for class_id, count in counts]
    return float(np.mean(values)) if values else 1.0


class Threshold(NamedTuple):
    """What the detections that score at least `score` come to."""

    score: float
    precision: float
    recall: float
    f1: float


def at_score(judged: Judged, score: float, class_id: int | None = None) -> Threshold:
    is_kept = (judged.scores >= score) & (judged.verdicts != Verdict.IN_CROWD)
    is_object = judged.object_classes > 0
    if class_id:
        is_kept, is_object = (
            is_kept & (judged.classes == class_id),
            judged.object_classes == class_id,
        )
    right = int((judged.verdicts[is_kept] == Verdict.RIGHT).sum())
    kept, objects = int(is_kept.sum()), int(is_object.sum())
    f1 = 2 * right / max(kept + objects, 1)
    return Threshold(score, right / max(kept, 1), right / max(objects, 1), f1)


def best_threshold(judged: Judged) -> Threshold:
    """Returns the threshold with the highest F1, or the default if no detection is right."""
    counted = np.flatnonzero(judged.verdicts != Verdict.IN_CROWD)
    counted = counted[np.argsort(-judged.scores[counted], kind="stable")]
    right = np.cumsum(judged.verdicts[counted] == Verdict.RIGHT)
    if not right.any():
        return at_score(judged, DEFAULT_SCORE)
    scores = judged.scores[counted].astype(float)
    scores = np.append(scores, scores[-1] - min(_LAST_GAP, abs(scores[-1]) or _LAST_GAP))
    f1 = 2 * right / (np.arange(1, len(right) + 1) + (judged.object_classes > 0).sum())
    last = int(np.argmax(f1 * (scores[:-1] > scores[1:])))  # No threshold parts equal scores.
    return at_score(judged, _between(scores[last + 1], scores[last]))


def _between(low: float, high: float) -> float:
    """Returns a short number in the gap, so that an export's rounding moves nothing across it."""
    rounded = (round(float(low + high) / 2, digits) for digits in range(2, 12))
    return next((value for value in rounded if low < np.float32(value) < high), float(high))
