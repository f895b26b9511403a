"""Precision-recall curves, as the tables that TensorBoard's PR-curves plugin reads."""

from collections import Counter

import numpy as np

from harness.evaluation.metrics.pascal import Ranking
from harness.evaluation.metrics.scored_image import Floats

THRESHOLDS = 101
_MOST_CLASSES = 20


def precision_recall(ranking: Ranking, names: dict[int, str]) -> dict[str, Floats]:
    """By tag. The commonest classes get one each, so every step has the same curves."""
    commonest = Counter(ranking.objects.tolist()).most_common(_MOST_CLASSES)
    return {"PR/all classes": _table(ranking)} | {
        f"PR/class/{names[class_id]}": _table(ranking.of(class_id)) for class_id, _ in commonest
    }


def _table(ranking: Ranking) -> Floats:
    """True and false positives, true and false negatives, precision and recall, by threshold."""
    steps = (ranking.scores.clip(0, 1) * (THRESHOLDS - 1)).astype(int)
    right, wrong = (
        np.bincount(steps[chosen], minlength=THRESHOLDS)[::-1].cumsum()[::-1]
        for chosen in (ranking.is_right, ~ranking.is_right)
    )
    objects = len(ranking.objects)
    precision, recall = right / np.maximum(right + wrong, 1), right / max(objects, 1)
    return np.stack([right, wrong, wrong[0] - wrong, objects - right, precision, recall])
