"""`checkpoint-mismatch` names the field that differs."""

import functools

import pytest

from harness.models.build import build_model
from harness.models.weights.loading import load_for_evaluation
from tests.model_blocks import EFFICIENTDET, FASTER_RCNN_FPN, PLAIN_SSD
from tests.models.weights.test_weights import refusal, saved, tuned
from tests.support import small_config

pytestmark = pytest.mark.tensorflow

FEATURES = "ssd.feature_extractor."
SHARED = "ssd.box_predictor.weight_shared_convolutional_box_predictor."
PER_MAP = "ssd.box_predictor.convolutional_box_predictor."
ANCHORS = "ssd.anchor_generator.multiscale_anchor_generator."
OWN = "the box_predictor's "

# A model block, what is changed in it since the checkpoint, and each change that undoes that.
CASES = {
    "classes_and_anchors": (
        None,
        ["ssd.num_classes=5", ANCHORS + "scales_per_octave=3"],
        [
            "num_classes: 3 (4 if add_background_class is false)",
            "anchor_generator's aspect_ratios and scales for 2 anchors at each location",
        ],
    ),
    "towers": (
        None,
        [SHARED + s for s in ("kernel_size=5", "use_depthwise=true", "depth=16")]
        + [SHARED + s for s in ("num_layers_before_predictor=2", "share_prediction_tower=true")],
        [OWN + s for s in ("kernel_size: 3", "use_depthwise: false")]
        + [OWN + s for s in ("num_layers_before_predictor: 1", "depth: 8")]
        + [OWN + "share_prediction_tower: false"],
    ),
    "scale": (
        None,
        [SHARED + "conv_hyperparams.batch_norm.scale=true"],
        ["batch_norm.scale: false in the predictor's conv_hyperparams"],
    ),
    "multiplier": (
        None,
        [FEATURES + "depth_multiplier=0.25"],
        ["feature_extractor.depth_multiplier: 0.1"],
    ),
    "pyramid": (
        None,
        [FEATURES + s for s in ("use_depthwise=true", "fpn.additional_layer_depth=160")]
        + [FEATURES + "fpn.max_level=6", ANCHORS + "max_level=6"],
        [
            "feature_extractor.use_depthwise: false",
            "feature_extractor.fpn.max_level: 5",
            "feature_extractor.fpn.additional_layer_depth: 8, divided by any depth_multiplier",
        ],
    ),
    "backbone": (
        None,
        [FEATURES + "type=ssd_mobilenet_v1_fpn_keras"],
        ['feature_extractor.type: "ssd_mobilenet_v2_fpn_keras"'],
    ),
    "per_map": (
        PLAIN_SSD,
        [PER_MAP + "kernel_size=5", PER_MAP + "max_depth=32"],
        [OWN + "kernel_size: 3", OWN + "min_depth and max_depth: 64"],
    ),
    "bifpn": (
        EFFICIENTDET,
        [FEATURES + "bifpn.num_iterations=1", FEATURES + "bifpn.num_filters=16"],
        ["feature_extractor.bifpn.num_iterations: 2", "feature_extractor.bifpn.num_filters: 32"],
    ),
    "two_stages": (
        FASTER_RCNN_FPN,
        ["faster_rcnn.num_classes=5", "faster_rcnn.first_stage_box_predictor_depth=32"],
        ["num_classes: 3", "first_stage_box_predictor_depth: 64"],
    ),
}


@pytest.fixture(scope="module")
def checkpoint_of(tmp_path_factory):
    @functools.cache
    def checkpoint(*block):
        return saved(tmp_path_factory.mktemp("donor"), build_model(small_config(*block)))

    return checkpoint


@pytest.mark.parametrize("case", CASES)
def test_the_fields_are_named_with_their_values(checkpoint_of, case):
    block, settings, fields = CASES[case]
    block = [block] if block else []
    model = build_model(small_config(*block, *(f"model.{setting}" for setting in settings)))
    advice = "; ".join(f"set {field}" for field in fields)
    said = refusal(load_for_evaluation, model, checkpoint_of(*block), averaged=False)
    assert f"| fix: {advice} | or: use the config that it was trained with" in said
    said = refusal(tuned, model, checkpoint_of(*block), "full")
    assert advice in said
    is_predictor = not settings[0].startswith(FEATURES)
    assert ('fix: set fine_tune_checkpoint_type: "detection"' in said) == is_predictor
