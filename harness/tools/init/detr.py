"""The recipe for fine-tuning a DETR."""

import copy
import textwrap

from google.protobuf import text_format

from harness.config import messages
from harness.tools.init import first_config
from harness.tools.init.first_config import Draft, Task

SIDES = (384, 512, 640, 800)
STRIDE = 32  # The input grows until nine boxes in ten are as large as a cell.
_RATE = 0.00005  # at a batch of 4


def draft(task: Task, model: messages.DetectionModel, weights: str) -> Draft:
    """Drafts a config that goes on from the weights, which were trained in `model`."""
    # It never saw a small input, so it does better on enlarged images.
    size, _ = first_config.choose_size(task, SIDES, STRIDE, STRIDE, enlarges=True)
    choices, block = first_config.adam_choices(task, size, _RATE), copy.deepcopy(model.detr)
    for name in (
        "num_classes",
        "image_resizer",
        "dropout",
        "freeze_batchnorm",
        "boxes_span_padding",
    ):
        block.ClearField(name)
    block.loss.ClearField("auxiliary")
    if not block.loss.ListFields():
        block.ClearField("loss")
    network = textwrap.indent(text_format.MessageToString(block), " " * 4)
    values = choices._asdict() | task.facts | {"checkpoint": weights, "network": network}
    return Draft(first_config.fill_template("detr", values), block.feature_extractor.type, choices)
