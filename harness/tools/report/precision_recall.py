"""Each class's precision-recall curve at an IoU of 0.5, as COCO draws it."""

import numpy as np

from harness.evaluation.analysis.errors import Judged, Verdict

_RECALLS = np.linspace(0, 1, 101)


def precision_by_recall(judged: Judged, class_id: int) -> list[tuple[float, float]]:
    """Returns each hundredth of recall, with the best precision at that recall or a higher one.

    The mean of these precisions is the class's AP@.50.
    """
    rows = np.flatnonzero((judged.classes == class_id) & (judged.verdicts != Verdict.IN_CROWD))
    rows = rows[np.argsort(-judged.scores[rows], kind="stable")]
    right = np.cumsum(judged.verdicts[rows] == Verdict.RIGHT)
    precisions = np.append(right / np.arange(1, len(rows) + 1), 0)
    best = np.maximum.accumulate(precisions[::-1])[::-1]
    recalls = right / max(np.count_nonzero(judged.object_classes == class_id), 1)
    return list(zip(_RECALLS.tolist(), best[recalls.searchsorted(_RECALLS)].tolist(), strict=True))
