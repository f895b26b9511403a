"""Labels that are probably wrong: those that a good model contradicts with confidence."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from harness.evaluation.analysis.errors import Judged, Threshold, Verdict, at_score
from harness.evaluation.metrics.scored_image import MATCHING_IOU, ScoredImage

TRUSTED_F1 = 0.5  # Below this, the model is the likelier to be wrong.
_TRUSTED_PRECISION = 0.9
# Of a class, before the model may say that its label is another's, or that nothing is there.
_KNOWN_RECALL, _EASY_RECALL = 0.5, 0.8
_NEAR_IOU = 0.3
_FAINT = 0.25  # of the threshold


class Suspect(NamedTuple):
    record_id: int
    kind: Literal["wrong_class", "unlabelled", "nothing_there"]
    box: tuple[float, ...]
    labelled: int  # a class, or 0
    detected: int
    score: float  # the detection's
    doubt: float  # to rank by


def find_suspects(
    images: Mapping[int, ScoredImage], judged: Judged, threshold: Threshold
) -> list[Suspect]:
    """Returns suspect labels, worst first. `judged` and `threshold` show which scores to trust."""
    if threshold.f1 < TRUSTED_F1:
        return []
    confident = _confident_score(judged, threshold)
    objects = np.bincount(judged.object_classes)
    found = np.bincount(judged.object_classes, judged.found_at >= threshold.score)
    recalls = dict(enumerate((found / np.maximum(objects, 1)).tolist()))
    suspects = [
        suspect
        for record_id, image in images.items()
        for suspect in (
            *_doubted(record_id, image, confident, _FAINT * threshold.score, recalls),
            *_unlabelled(record_id, image, confident),
        )
    ]
    return sorted(suspects, key=lambda suspect: -suspect.doubt)


def _confident_score(judged: Judged, threshold: Threshold) -> float:
    """Returns the score above which the model is seldom wrong, capped as labels may be wrong."""
    is_right = (judged.verdicts == Verdict.RIGHT) & (judged.scores >= threshold.score)
    scores = np.quantile(judged.scores[is_right], np.linspace(0.25, 0.5, 6)).tolist()
    precise = (s for s in scores if at_score(judged, s).precision >= _TRUSTED_PRECISION)
    return float(next(precise, scores[-1]))


def _doubted(
    record_id: int, image: ScoredImage, confident: float, faint: float, recalls: dict[int, float]
) -> Iterator[Suspect]:
    truth, pairs = image.truth, image.pairs(_NEAR_IOU)
    pairs = pairs.where(np.lexsort((pairs.detections, pairs.objects)))
    starts = np.searchsorted(pairs.objects, np.arange(len(truth) + 1))
    # A detection that another label accounts for says nothing against this one.
    is_spare = pairs.where(image.are_alike(pairs)).nearest(len(image.detections))[0] < MATCHING_IOU
    for column in np.flatnonzero(~truth.is_crowd):
        labelled, box = int(truth.classes[column]), tuple(truth.boxes[column].tolist())
        if (recall := recalls.get(labelled, 0)) < _KNOWN_RECALL:
            continue
        near = pairs.where(slice(starts[column], starts[column + 1]))
        found, is_on_it = image.detections[near.detections], near.overlaps >= MATCHING_IOU
        own = float(found.scores[is_on_it & (found.classes == labelled)].max(initial=0))
        rivals = found[is_on_it & is_spare[near.detections]]
        if len(rivals) and (score := float(rivals.scores[0])) >= max(confident, 2 * own):
            detected = int(rivals.classes[0])
            yield Suspect(record_id, "wrong_class", box, labelled, detected, score, score - own)
        elif recall >= _EASY_RECALL and not truth.is_difficult[column]:
            nearby = float(found.scores.max(initial=0))
            if nearby < faint:  # Silence is weaker evidence than a contradiction.
                yield Suspect(record_id, "nothing_there", box, labelled, 0, 0.0, faint - nearby)


def _unlabelled(record_id: int, image: ScoredImage, confident: float) -> Iterator[Suspect]:
    is_apart = image.pairs(_NEAR_IOU, crowds=True).nearest(len(image.detections))[0] == 0
    found = image.detections[is_apart & (image.detections.scores >= confident)]
    for box, detected, score in zip(
        found.boxes.tolist(), found.classes.tolist(), found.scores.tolist(), strict=True
    ):
        yield Suspect(record_id, "unlabelled", tuple(box), 0, detected, score, score)
