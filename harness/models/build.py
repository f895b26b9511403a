"""From a config to a detector with its first weights."""

from dataclasses import replace

import tensorflow as tf

from harness.config.schema import Message, active
from harness.config.weight_sources import uses_timm_backbone
from harness.models.architectures.faster_rcnn.build import build_faster_rcnn
from harness.models.architectures.faster_rcnn.detector import FasterRcnn
from harness.models.architectures.ssd.build import build_ssd
from harness.models.detector import Detector
from harness.models.layers import LayerOptions
from harness.specs.backbones import extractor_of, feature_levels
from harness.specs.resizers import build_resizer

_BUILDERS = {"ssd": build_ssd, "faster_rcnn": build_faster_rcnn}
_PROBE_SIDE = 32


def build_model(
    config: Message, seed: int = 0, policy: str = "float32", *, trains_on_cpu: bool = False
) -> Detector:
    """For a whole config that lint has passed. `policy` is a Keras precision policy."""
    extractor, block = extractor_of(config.model), active(config.model)
    assert extractor, "lint refuses any other model"
    detector: Detector = _BUILDERS[extractor.model](
        block,
        extractor,
        feature_levels(config.model),
        LayerOptions(seed, policy, trains_on_cpu),
        timm=uses_timm_backbone(config),
    )
    _make_variables(detector, build_resizer(block.image_resizer).channels)
    return detector


def _make_variables(detector: Detector, channels: int) -> None:
    """Keras makes a layer's variables at its first call, so this makes the cheapest one."""
    if isinstance(detector, FasterRcnn):
        suppressor = replace(detector.first_stage.suppressor, max_per_class=1, max_total=1)
        detector = replace(
            detector, first_stage=replace(detector.first_stage, suppressor=suppressor)
        )
    image = tf.zeros([1, _PROBE_SIDE, _PROBE_SIDE, channels])
    detector.detect(image, tf.constant([[_PROBE_SIDE] * 2]))
