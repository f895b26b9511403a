"""The authors' recipe for fine-tuning a D-FINE, scaled to the data."""

import copy
import math
import textwrap
from typing import NamedTuple

from google.protobuf import text_format

from harness.config import messages
from harness.specs.architectures.d_fine import DFineSpec
from harness.specs.resizers import build_resizer, round_up
from harness.tools.init import first_config
from harness.tools.init.first_config import Draft, Task

_SIZE = 640, 640
_RATE = 0.00025 * math.sqrt(4 / 32)  # at a batch of 4; theirs is 32
_BATCH_SIZES = (32, 16, 8)
# Zooming out pads an image as it is stored, to nine times its pixels, in floats and on every core.
_MOST_PADDED = 1920 * 1080
_LONGEST_AVERAGE = 10_000  # steps


class _Recipe(NamedTuple):
    epochs: int
    backbone_factor: float  # on the learning rate
    freezes: bool  # the backbone's stem and batch norms


# By the backbone's number. They are the authors' for custom data, from a trained detector.
_RECIPES = {
    0: _Recipe(64, 0.5, freezes=False),
    2: _Recipe(56, 0.1, freezes=False),
    4: _Recipe(36, 0.05, freezes=True),
    5: _Recipe(36, 0.01, freezes=True),
}


def draft(task: Task, model: messages.DetectionModel, weights: str) -> Draft:
    """Drafts a config that goes on from the weights, which were trained in `model`."""
    spec, block = DFineSpec(model), copy.deepcopy(model.d_fine)
    recipe = _RECIPES[spec.extractor.backbone.size]
    height, width = task.size or build_resizer(block.image_resizer).canvas or _SIZE
    size = round_up(height, spec.pyramid_stride), round_up(width, spec.pyramid_stride)
    records = task.data.records[task.data.usable]
    choices = first_config.adam_choices(task, size, _RATE, recipe.epochs, _BATCH_SIZES)
    # No weight depends on the number of queries.
    block.num_queries = min(max(block.num_queries, choices.max_detections), spec.cells(size))
    block.max_detections = max(block.num_queries, choices.max_detections)
    for name in ("num_classes", "image_resizer", "freeze_batchnorm"):
        block.ClearField(name)
    values = {
        "checkpoint": weights,
        "network": textwrap.indent(text_format.MessageToString(block), " " * 4),
        "backbone_factor": recipe.backbone_factor,
        "zooms_out": (records["height"].astype(int) * records["width"]).max() <= _MOST_PADDED,
        "uses_averages": True,
        "freezes": recipe.freezes,
        "average_decay": round(1 - 1 / min(max(choices.steps / 10, 2), _LONGEST_AVERAGE), 4),
    }
    text = first_config.fill_template("d_fine", choices._asdict() | task.facts | values)
    return Draft(text, block.feature_extractor.type, choices)
