"""Which class each object was taken for."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from harness.evaluation.images import MATCHING_IOU, ScoredImage

NOTHING = 0  # as the true class of a false alarm, and as the detected class of a miss

Confusion = Counter[tuple[int, int]]  # by true class, then detected class


def count_confusion(images: Iterable[ScoredImage], threshold: float) -> Confusion:
    """Each detection over `threshold`, best first, takes the nearest free object of any class."""
    counts: Confusion = Counter()
    for image in images:
        confident = int((image.detections.scores > threshold).sum())
        overlaps = image.overlaps(crowds=True)[:confident]
        is_excused = overlaps[:, ~image.is_required].max(1, initial=0) >= MATCHING_IOU
        true_classes, is_free = image.truth.classes.tolist(), image.is_required
        for row, detected in enumerate(image.detections.classes[:confident].tolist()):
            reachable = overlaps[row] * is_free
            if reachable.max(initial=0) >= MATCHING_IOU:
                # Where objects overlap, one of the detected class is the likelier meaning.
                is_alike = (image.truth.classes == detected) & (reachable >= MATCHING_IOU)
                nearest = int(np.argmax(reachable + is_alike))
                is_free[nearest] = False
                counts[true_classes[nearest], detected] += 1
            elif not is_excused[row]:
                counts[NOTHING, detected] += 1
        counts.update((missed, NOTHING) for missed in image.truth.classes[is_free].tolist())
    return counts
