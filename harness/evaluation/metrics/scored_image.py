"""One image's detections beside its ground truth, which is what every measure starts from."""

from typing import NamedTuple

import numpy as np

from harness.boxes import Flags, Floats, iou
from harness.specs.resizers import Size
from harness.structures import Detections, Instances

MATCHING_IOU = 0.5  # for everything but COCO's metrics, which have thresholds of their own


class ScoredImage(NamedTuple):
    size: Size
    truth: Instances
    detections: Detections

    @property
    def is_required(self) -> Flags:
        """Marks the objects that a model must find: neither crowds nor difficult ones."""
        return np.asarray(~(self.truth.is_crowd | self.truth.is_difficult))

    def overlaps(self, *, crowds: bool = False) -> Floats:
        """Returns IoU as [detections, objects]. With `crowds`, a crowd's is the share inside it."""
        is_crowd = self.truth.is_crowd & crowds
        return iou(self.detections.boxes[:, None], self.truth.boxes[None], is_crowd)
