"""The recipe for fine-tuning a DETR, and whether some data suits it."""

import copy
import math
import textwrap

from google.protobuf import text_format

from harness.config import messages
from harness.tools.init import first_config
from harness.tools.init.first_config import FINE_TUNING_EPOCHS, Choices, Draft, Task

_SIDES = (384, 512, 640, 800)
_STRIDE = 32
_BATCH_SIZES = (16, 8, 4)
_ENOUGH_STEPS = 2000
_RATE, _RATE_BATCH = 0.00005, 4


def draft(task: Task, model: messages.DetectionModel, weights: str) -> Draft:
    """Drafts a config that goes on from the weights, which were trained in `model`."""
    choices, block = _choose(task), copy.deepcopy(model.detr)
    for name in ("num_classes", "image_resizer", "dropout", "freeze_batchnorm"):
        block.ClearField(name)
    block.loss.ClearField("auxiliary")
    if not block.loss.ListFields():
        block.ClearField("loss")
    network = textwrap.indent(text_format.MessageToString(block), " " * 4)
    values = choices._asdict() | task.facts | {"checkpoint": weights, "network": network}
    return Draft(first_config.fill_template("detr", values), block.feature_extractor.type, choices)


def _choose(task: Task) -> Choices:
    data, epochs = task.data, task.epochs
    size, _ = first_config.choose_size(task, _SIDES, _STRIDE, _STRIDE)
    examples = int(data.usable.sum()) * (epochs or FINE_TUNING_EPOCHS)
    batch_size = next((n for n in _BATCH_SIZES if examples >= n * _ENOUGH_STEPS), _BATCH_SIZES[-1])
    batch_size = first_config.fit_batch(batch_size, task)
    steps, epochs = first_config.choose_schedule(data, batch_size, epochs, FINE_TUNING_EPOCHS)
    return Choices(
        *size,
        first_config.median_aspect(data),
        anchors=None,
        matched=None,
        max_boxes=first_config.box_limit(data),
        max_detections=first_config.detections_to_keep(data),
        batch_size=batch_size,
        steps=steps,
        epochs=epochs,
        warmup_steps=min(steps // 20, 1000),
        learning_rate=_RATE * math.sqrt(batch_size / _RATE_BATCH),
        batch_norm_decay=first_config.settling_decay(steps),
    )
