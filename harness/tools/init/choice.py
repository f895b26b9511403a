"""Which weights `--pretrained` starts from when it is given no name."""

import math
from typing import NamedTuple

import numpy as np

from harness.config import messages
from harness.rules.tallies import most_objects
from harness.tools.init import detr, first_config
from harness.tools.init.first_config import Task
from harness.tools.init.pretrained import DETECTORS, PRETRAINED

# DETR sees one map, with cells of 32 pixels, and is slow to learn small or crowded objects.
_LARGE_BOX = 64  # pixels, at its usual input size
_FEW_OBJECTS = 5
_SMALLEST_IMAGE = 224  # It would enlarge a smaller one so far that an SSD is many times faster.


class Choice(NamedTuple):
    source: str
    explanation: list[str]


def choose_weights(task: Task) -> Choice:
    ssd, coco = PRETRAINED[0], DETECTORS[0]
    _, placed = first_config.choose_size(task, [detr.SIDES[0]], detr.STRIDE, 0, enlarges=True)
    small = math.floor(np.quantile(placed.sides, 0.1))
    usual, most = task.data.box_count / int(task.data.usable.sum()), most_objects(task.data)[0]
    stored, queries = first_config.median_side(task.data), messages.Detr().num_queries
    obstacles = {
        f"a tenth of the boxes would be {small} pixels or less": small < _LARGE_BOX,
        f"an image has {usual:.1f} objects on average": usual > _FEW_OBJECTS,
        f"one image has {most:,} objects, and DETR has {queries} queries": most > queries,
        f"the images are only about {stored:.0f} pixels a side": stored < _SMALLEST_IMAGE,
    }
    if reasons := [reason for reason, holds in obstacles.items() if holds]:
        lines = [
            f"Chose an SSD on {ssd.name}. DETR is for a few large objects, but here "
            f"{', and '.join(reasons)}.",
            "It suits every target: servers, ONNX, and phones and boards, in int8 TFLite too. "
            f"--pretrained {coco.name} asks for DETR.",
        ]
        return Choice(ssd.source, lines)
    lines = [
        f"Chose {coco.name}, trained on COCO, as the objects are large and few: nine in ten boxes "
        f"reach {small} pixels, and an image has {usual:.1f} on average.",
        f"It suits servers and desktops, as a SavedModel, ONNX or model.tflite of {coco.megabytes} "
        f"MB. For phones, boards or the OD API's apps, ask for an SSD: --pretrained {ssd.name}.",
    ]
    return Choice(coco.source, lines)
