"""The input and outputs that every export has, and the function that runs one on an image."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from harness.drawing.pictures import Pixels
from harness.structures import Detections

INPUT = "input_tensor"
SIGNATURE = "serving_default"
BOXES, SCORES, CLASSES, COUNT = OUTPUTS = (
    "detection_boxes",
    "detection_scores",
    "detection_classes",
    "num_detections",
)

Detect = Callable[[Pixels], Detections]  # for one image; it may raise DetectionFailed


def read_outputs(outputs: Mapping[str, Any]) -> Detections:
    batch = Detections(
        boxes=np.asarray(outputs[BOXES]),
        classes=np.asarray(outputs[CLASSES]).astype(np.int32),
        scores=np.asarray(outputs[SCORES]),
    )
    return batch[0][: int(np.asarray(outputs[COUNT])[0])]


class DetectionFailed(Exception):
    """The runtime's reason for failing on one image."""
