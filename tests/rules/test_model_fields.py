import pytest

from tests.model_blocks import EFFICIENTDET, FASTER_RCNN_C4, FASTER_RCNN_FPN, PLAIN_SSD

SSD, TWO_STAGE = "model.ssd.", "model.faster_rcnn."
RPN = TWO_STAGE + "first_stage_box_predictor_conv_hyperparams."
STRIDE = TWO_STAGE + "feature_extractor.first_stage_features_stride="
RESIZER = SSD + "image_resizer.keep_aspect_ratio_resizer"
PAD_VALUE = RESIZER + ".per_channel_pad_value=[1, 2, 3]"
NMS = SSD + "post_processing.batch_non_max_suppression."
IDLE = "warning field-without-effect"
SQUARE = SSD + "image_resizer.fixed_shape_resizer={{ height: {0} width: {0} }}"
MOBILEDET = [
    PLAIN_SSD,
    SSD + "feature_extractor.type=ssd_mobiledet_cpu",
    "train_config.batch_size=1",
]
INCEPTION_RESNET = [
    FASTER_RCNN_C4,
    TWO_STAGE + "feature_extractor.type=faster_rcnn_inception_resnet_v2",
]


def drawn(project, before, override):
    known = {(f.code, f.message) for f in project.lint(*before)}
    findings = project.lint(*before, override)
    return [f"{f.severity} {f.code}" for f in findings if (f.code, f.message) not in known]


@pytest.mark.parametrize(
    ("before", "override", "expected"),
    [
        ([EFFICIENTDET], SSD + "feature_extractor.bifpn.num_filters=112", None),
        ([FASTER_RCNN_C4], RPN + "activation=RELU", IDLE),
        ([FASTER_RCNN_C4], RPN + "activation=RELU_6", None),
        ([FASTER_RCNN_C4], STRIDE + "8", IDLE),
        ([FASTER_RCNN_FPN], STRIDE + "8", IDLE),
        (INCEPTION_RESNET, STRIDE + "8", "warning anchor-stride"),
        (INCEPTION_RESNET, TWO_STAGE + "initial_crop_size=3", None),
        (INCEPTION_RESNET, TWO_STAGE + "initial_crop_size=2", "error fields-conflict"),
        (MOBILEDET, SSD + "feature_extractor.use_explicit_padding=true", "error fields-conflict"),
        (MOBILEDET, RESIZER + ".pad_to_max_dimension=false", "note field-changed"),
        (MOBILEDET, SQUARE.format(32), "note field-changed"),
        (MOBILEDET, SQUARE.format(33), None),
        ([FASTER_RCNN_FPN], STRIDE + "16", None),
        ([EFFICIENTDET], SSD + "feature_extractor.min_depth=32", IDLE),
        ([PLAIN_SSD], SSD + "feature_extractor.min_depth=32", None),
        ([PLAIN_SSD], SSD + "box_predictor.convolutional_box_predictor.max_depth=0", IDLE),
        ([PLAIN_SSD, RESIZER + ".pad_to_max_dimension=false"], PAD_VALUE, IDLE),
        ([PLAIN_SSD], PAD_VALUE, None),
        (
            [EFFICIENTDET],
            SSD + "feature_extractor.conv_hyperparams.sync_batch_norm={ decay: 0.9 }",
            "note field-changed",
        ),
        ([], NMS + "max_detections_per_class=2000000000", "error value-out-of-range"),
        (
            [FASTER_RCNN_C4],
            TWO_STAGE + "first_stage_max_proposals=2000000000",
            "error value-out-of-range",
        ),
        ([], SSD + "loss.classification_weight=0", "warning loss-weight-zero"),
        (
            [FASTER_RCNN_C4],
            TWO_STAGE + "first_stage_objectness_loss_weight=0",
            "warning loss-weight-zero",
        ),
        (
            [FASTER_RCNN_C4],
            TWO_STAGE + "first_stage_nms_score_threshold=1",
            "warning score-threshold",
        ),
        ([], 'train_config.freeze_variables="a{99999999999999999999}"', "error syntax-error"),
        ([], 'train_config.freeze_variables="(?a)(?u)a"', "error syntax-error"),
        ([], f'train_config.freeze_variables="{"(" * 999}{")" * 999}"', "error syntax-error"),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) else "",
)
def test_what_a_setting_draws(project, before, override, expected):
    assert drawn(project, before, override) == ([expected] if expected else [])


def test_the_small_batch_note_goes_only_when_all_batch_norms_are_synchronised(project):
    def notes(*overrides):
        findings = project.lint(*overrides, replicas=4)
        return [f.details[0] for f in findings if f.code == "batch-norm-small-batch"]

    sync = "conv_hyperparams.sync_batch_norm={ decay: 0.5 }"
    features = f"{SSD}feature_extractor.{sync}"
    predictor = SSD + "box_predictor.weight_shared_convolutional_box_predictor."
    assert notes(features) == ["sync_batch_norm does not reach the predictor"]
    assert notes(predictor + sync) == ["sync_batch_norm does not reach the backbone or the neck"]
    assert notes(features, predictor + sync) == []
    assert notes(features, predictor + "num_layers_before_predictor=0") == []
    assert notes(SSD + "freeze_batchnorm=true") == []
    assert notes(EFFICIENTDET, SSD + "freeze_batchnorm=true") == ["or: raise batch_size"]
