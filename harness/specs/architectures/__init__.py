"""One spec for each architecture. Other code asks the spec, and never which one it is.

A new architecture is its spec, listed here, and its package in models/architectures.
"""

from harness.config import messages
from harness.config.schema import chosen
from harness.specs.architectures.base import Architecture
from harness.specs.architectures.center_net import CenterNetSpec
from harness.specs.architectures.faster_rcnn import FasterRcnnSpec
from harness.specs.architectures.ssd import SsdSpec

ARCHITECTURES: dict[str, type[Architecture]] = {
    spec.name: spec for spec in (SsdSpec, FasterRcnnSpec, CenterNetSpec)
}


def architecture_of(model: messages.DetectionModel) -> Architecture:
    """Returns the spec of a `model` block that lint has passed."""
    return ARCHITECTURES[str(chosen(model))](model)


def architecture_to_build(config: messages.Pipeline) -> Architecture:
    """Returns the model's spec, with what the `harness` block says of the network."""
    kind = ARCHITECTURES[str(chosen(config.model))]
    skips = config.harness.bifpn_skips_equal_widths
    return kind(config.model, config.harness.model_garden_backbone, bifpn_skips_equal_widths=skips)
