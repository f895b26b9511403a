"""Pascal VOC matching, metrics and precision-recall curves, by the rule in use since 2010."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from harness.boxes import Flags, Floats
from harness.evaluation.metrics.names import PASCAL_MAP, WEIGHTED_PASCAL_MAP, Metrics
from harness.evaluation.metrics.scored_image import MATCHING_IOU, ScoredImage

THRESHOLDS = 101
_MOST_CLASSES = 20


@dataclass(frozen=True)
class Ranking:
    scores: npt.NDArray[np.float32]
    classes: npt.NDArray[np.int32]
    is_right: Flags
    objects: npt.NDArray[np.int32]  # the class of each one that there is to find

    def of(self, *class_ids: int) -> "Ranking":
        kept, objects = np.isin(self.classes, class_ids), np.isin(self.objects, class_ids)
        return Ranking(
            self.scores[kept], self.classes[kept], self.is_right[kept], self.objects[objects]
        )


def rank(images: Sequence[ScoredImage], *, crowds: bool) -> Ranking:
    """Ranks all detections. Difficult objects are ignored, and with `crowds` so are crowds."""
    columns = zip(*(_judge(image, crowds) for image in images), strict=True)
    scores, classes, is_right, objects = map(np.concatenate, columns)
    order = np.argsort(-scores, kind="stable")
    return Ranking(scores[order], classes[order], is_right[order], objects)


def _judge(image: ScoredImage, crowds: bool) -> tuple[npt.NDArray[np.generic], ...]:
    truth, is_crowd = image.truth, image.truth.is_crowd & crowds
    is_right, is_excused = np.zeros((2, len(image.detections)), bool)
    if len(truth.classes):
        pairs = image.pairs(MATCHING_IOU, crowds=crowds)
        pairs = pairs.where(image.are_alike(pairs))
        best, nearest = pairs.where(~is_crowd[pairs.objects]).nearest(len(is_right))
        hits = best > 0
        is_excused = hits & truth.is_difficult[nearest]
        claims = np.flatnonzero(hits & ~is_excused)
        # The best claim on an object wins. The others are wrong, whatever else they overlap.
        is_right[claims[np.unique(nearest[claims], return_index=True)[1]]] = True
        in_crowds = pairs.detections[is_crowd[pairs.objects]]
        is_excused[in_crowds] |= ~is_right[in_crowds]
    kept, objects = ~is_excused, truth.classes[~(is_crowd | truth.is_difficult)]
    judged = image.detections[kept]
    return judged.scores, judged.classes, is_right[kept], objects


def pascal_metrics(ranking: Ranking, names: dict[int, str], *, weighted: bool = False) -> Metrics:
    """Returns Pascal's metrics. `weighted` ranks all classes as one, so larger ones count more."""
    by_class = {class_id: _average_precision(ranking.of(class_id)) for class_id in names}
    present = {class_id: value for class_id, value in by_class.items() if value is not None}
    if weighted:
        name, overall = WEIGHTED_PASCAL_MAP, _average_precision(ranking.of(*present))
    else:
        name, overall = PASCAL_MAP, sum(present.values()) / len(present) if present else None
    prefix = f"{name.partition('_')[0]}_PerformanceByCategory/AP@0.5IOU"
    return {name: overall} | {f"{prefix}/{names[n]}": value for n, value in by_class.items()}


def _average_precision(ranking: Ranking) -> float | None:
    if not len(ranking.objects):
        return None
    precision = np.cumsum(ranking.is_right) / np.arange(1, len(ranking.is_right) + 1)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    return float(best_from_here[ranking.is_right].sum() / len(ranking.objects))


def precision_recall(ranking: Ranking, names: dict[int, str]) -> dict[str, Floats]:
    """Returns curves by tag. The commonest classes get one each, the same at every step."""
    commonest = Counter(ranking.objects.tolist()).most_common(_MOST_CLASSES)
    return {"PR/all classes": _table(ranking)} | {
        f"PR/class/{names[class_id]}": _table(ranking.of(class_id)) for class_id, _ in commonest
    }


def _table(ranking: Ranking) -> Floats:
    """Returns [6, thresholds]: true and false positives and negatives, precision and recall."""
    steps = (ranking.scores.clip(0, 1) * (THRESHOLDS - 1)).astype(int)
    right, wrong = (
        np.bincount(steps[chosen], minlength=THRESHOLDS)[::-1].cumsum()[::-1]
        for chosen in (ranking.is_right, ~ranking.is_right)
    )
    objects = len(ranking.objects)
    precision, recall = right / np.maximum(right + wrong, 1), right / max(objects, 1)
    return np.stack([right, wrong, wrong[0] - wrong, objects - right, precision, recall])
