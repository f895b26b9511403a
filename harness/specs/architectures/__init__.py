"""One spec for each architecture. Other code asks the spec, and never which one it is."""

from harness.config import messages
from harness.config.schema import chosen
from harness.specs.architectures.base import Architecture
from harness.specs.architectures.faster_rcnn import FasterRcnn
from harness.specs.architectures.ssd import Ssd

ARCHITECTURES: dict[str, Architecture] = {spec.name: spec for spec in (Ssd(), FasterRcnn())}


def architecture_of(model: messages.DetectionModel) -> Architecture:
    """For a `model` block that lint has passed."""
    return ARCHITECTURES[str(chosen(model))]
