"""One image's detections beside its ground truth, which is what every measure starts from."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from harness.boxes import Flags, Floats, Rows, iou, nearby
from harness.specs.resizers import Size
from harness.structures import Detections, Instances

MATCHING_IOU = 0.5  # for everything but COCO's metrics, which have thresholds of their own


class Pairs(NamedTuple):
    """Detections and objects that overlap. All pairs would not fit, with thousands of each."""

    detections: Rows
    objects: Rows
    overlaps: Floats

    @classmethod
    def among(
        cls, found: Floats, true: Floats, measure: Callable[[Rows, Rows], Floats], least: float
    ) -> "Pairs":
        """Returns the pairs that `measure` gives at least `least`, which must be above 0.

        It gives [detections, objects], and is asked only about boxes that lie near each other.
        """
        parts = []
        for rows, columns in nearby(found, true):
            overlaps = measure(rows, columns)
            down, across = np.nonzero(overlaps >= least)
            parts.append(cls(rows[down], columns[across], overlaps[down, across]))
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: Iterable["Pairs"]) -> "Pairs":
        none = np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0)
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def where(self, chosen: Any) -> "Pairs":
        return Pairs(self.detections[chosen], self.objects[chosen], self.overlaps[chosen])

    def in_turn(self) -> "Pairs":
        """Orders them by detection, and each one's from the nearest object to the farthest."""
        return self.where(np.lexsort((self.objects, -self.overlaps, self.detections)))

    def nearest(self, count: int) -> tuple[Floats, Rows]:
        """Returns each of `count` detections' highest overlap and its object, or 0 for both."""
        best, objects, pairs = np.zeros(count), np.zeros(count, np.intp), self.in_turn()
        firsts = pairs.where(np.diff(pairs.detections, prepend=-1) > 0)
        best[firsts.detections], objects[firsts.detections] = firsts.overlaps, firsts.objects
        return best, objects

    def claimed(self) -> dict[int, int]:
        """Lets each detection in turn take its nearest free object. Returns those by detection."""
        pairs, claims, taken = self.in_turn(), dict[int, int](), set[int]()
        for row, column in zip(pairs.detections.tolist(), pairs.objects.tolist(), strict=True):
            if row not in claims and column not in taken:
                claims[row] = column
                taken.add(column)
        return claims


class ScoredImage(NamedTuple):
    size: Size
    truth: Instances
    detections: Detections

    @property
    def is_required(self) -> Flags:
        """Marks the objects that a model must find: neither crowds nor difficult ones."""
        return np.asarray(~(self.truth.is_crowd | self.truth.is_difficult))

    def pairs(self, least: float, *, crowds: bool = False) -> Pairs:
        """Returns the pairs of at least this IoU. With `crowds`, a crowd's is the share inside."""
        found, true, is_crowd = (
            self.detections.boxes,
            self.truth.boxes,
            self.truth.is_crowd & crowds,
        )

        def overlaps(rows: Rows, columns: Rows) -> Floats:
            return iou(found[rows, None], true[columns], is_crowd[columns])

        return Pairs.among(found, true, overlaps, least)

    def are_alike(self, pairs: Pairs) -> Flags:
        """Marks the pairs whose detection has its object's class."""
        found, true = self.detections.classes[pairs.detections], self.truth.classes[pairs.objects]
        return np.asarray(found == true)
