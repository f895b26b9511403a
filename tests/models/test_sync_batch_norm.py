import pytest

from harness.models.architectures.faster_rcnn.build import build_faster_rcnn
from harness.models.architectures.ssd.build import build_ssd
from harness.models.layers import LayerOptions
from harness.rules.live_norms import live_batch_norms
from harness.specs.backbones import EXTRACTORS, extractor_of, feature_levels
from tests.model_blocks import EFFICIENTDET, FASTER_RCNN_FPN, PLAIN_SSD
from tests.support import small_config

pytestmark = pytest.mark.tensorflow


@pytest.mark.parametrize(
    ("blocks", "name"),
    [
        ([], "ssd_mobilenet_v2_fpn_keras"),
        ([PLAIN_SSD], "ssd_mobilenet_v1"),
        ([EFFICIENTDET], "ssd_efficientnet-b0_bifpn_keras"),
        ([FASTER_RCNN_FPN], "faster_rcnn_resnet18_fpn_keras"),
    ],
)
def test_it_reaches_a_backbone_that_keeps_its_own_style(blocks, name):
    family = EXTRACTORS[name].model
    features = f"model.{family}.feature_extractor."
    config = small_config(
        *blocks,
        features + "override_base_feature_extractor_hyperparams=false",
        features + "conv_hyperparams.sync_batch_norm={ decay: 0.5 }",
    ).model
    block, extractor = getattr(config, family), extractor_of(config)
    build = build_ssd if family == "ssd" else build_faster_rcnn
    model = build(block, extractor, feature_levels(config), LayerOptions(), timm=False)
    norms = model.stores["backbone"].live_batch_norms
    assert {(norm.synchronized, norm.momentum) for norm in norms} == {(True, extractor.own_decay)}
    assert live_batch_norms(block, extractor)["backbone"]
