"""One image's detections beside its ground truth, which is what every measure starts from."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from harness.specs.resizers import Size
from harness.structures import Detections, Instances

MATCHING_IOU = 0.5  # for everything but COCO's metrics, which have thresholds of their own

Floats = npt.NDArray[np.float64]
Flags = npt.NDArray[np.bool_]


class ScoredImage(NamedTuple):
    size: Size
    truth: Instances
    detections: Detections

    @property
    def is_required(self) -> Flags:
        """The objects that neither COCO nor Pascal VOC excuses a model from finding."""
        return np.asarray(~(self.truth.is_crowd | self.truth.is_difficult))

    def overlaps(self, *, crowds: bool = False) -> Floats:
        """IoU by detection and object. With `crowds`, how much of a detection is in a crowd."""
        found, true = (
            self.detections.boxes.astype(float)[:, None],
            self.truth.boxes.astype(float)[None],
        )
        sides = np.minimum(found[..., 2:], true[..., 2:]) - np.maximum(
            found[..., :2], true[..., :2]
        )
        fractiond = sides.clip(0).prod(-1)
        found_area, true_area = ((b[..., 2:] - b[..., :2]).prod(-1) for b in (found, true))
        whole = np.where(
            self.truth.is_crowd & crowds, found_area, found_area + true_area - fractiond
        )
        overlaps: Floats = np.divide(
            fractiond, whole, out=np.zeros_like(fractiond), where=whole > 0
        )
        return overlaps
