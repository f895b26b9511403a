"""From a config to a detector with its first weights."""

import importlib

from harness.config import messages
from harness.models.detector import Detector
from harness.models.layers import LayerOptions
from harness.specs.architectures import architecture_to_build, uses_timm_backbone
from harness.specs.resizers import build_resizer


def build_model(
    config: messages.Pipeline,
    seed: int = 0,
    policy: str = "float32",
    *,
    trains_on_cpu: bool = False,
) -> Detector:
    """Builds the detector of a config that lint has passed. `policy` is Keras's precision."""
    spec, options = architecture_to_build(config), LayerOptions(seed, policy, trains_on_cpu)
    builder = importlib.import_module(f"harness.models.architectures.{spec.name}.build")
    detector: Detector = builder.build(spec, options, timm=uses_timm_backbone(config))
    detector.make_variables(build_resizer(spec.config.image_resizer).channels)
    return detector
