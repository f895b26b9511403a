"""The `model` block: the messages that architectures share, and then each one's own."""

from harness.specs.architectures import ARCHITECTURES
from harness.specs.fields import (
    IGNORED_IN_TF2,
    Table,
    honoured,
    idle,
    refused,
    same_either_way,
)

STATUS: Table = {
    **refused("DetectionModel", "center_net experimental_model"),
    **honoured(
        "ImageResizer",
        "keep_aspect_ratio_resizer fixed_shape_resizer identity_resizer conditional_shape_resizer"
        " pad_to_multiple_resizer",
    ),
    **honoured(
        "KeepAspectRatioResizer",
        "min_dimension max_dimension resize_method pad_to_max_dimension convert_to_grayscale"
        " per_channel_pad_value",
    ),
    **honoured("FixedShapeResizer", "height width resize_method convert_to_grayscale"),
    **honoured(
        "ConditionalShapeResizer", "condition size_threshold resize_method convert_to_grayscale"
    ),
    **honoured("PadToMultipleResizer", "multiple convert_to_grayscale"),
    **honoured("FeaturePyramidNetworks", "min_level max_level additional_layer_depth"),
    **honoured(
        "Hyperparams",
        "regularizer initializer activation batch_norm sync_batch_norm force_use_bias",
    ),
    **same_either_way("Hyperparams", "op"),
    **idle("Hyperparams", "regularize_depthwise", IGNORED_IN_TF2),
    **refused("Hyperparams", "group_norm"),
    **honoured("Regularizer", "l1_regularizer l2_regularizer"),
    **honoured("L1Regularizer", "weight"),
    **honoured("L2Regularizer", "weight"),
    **honoured(
        "Initializer",
        "truncated_normal_initializer variance_scaling_initializer random_normal_initializer",
    ),
    **refused("Initializer", "keras_initializer_by_name"),
    **honoured("TruncatedNormalInitializer", "mean stddev"),
    **honoured("RandomNormalInitializer", "mean stddev"),
    **honoured("VarianceScalingInitializer", "factor uniform mode"),
    **honoured("BatchNorm", "decay center scale epsilon"),
    **idle(
        "BatchNorm", "train", f"{IGNORED_IN_TF2}; use freeze_batchnorm", "warning", agreeing=(True,)
    ),
    **honoured(
        "AnchorGenerator", "multiscale_anchor_generator ssd_anchor_generator grid_anchor_generator"
    ),
    **refused("AnchorGenerator", "flexible_grid_anchor_generator"),
    **honoured(
        "MultiscaleAnchorGenerator",
        "min_level max_level anchor_scale aspect_ratios scales_per_octave normalize_coordinates",
    ),
    **honoured(
        "BoxPredictor",
        "weight_shared_convolutional_box_predictor convolutional_box_predictor"
        " mask_rcnn_box_predictor",
    ),
    **refused("BoxPredictor", "rfcn_box_predictor"),
    **honoured("PostProcessing", "batch_non_max_suppression score_converter logit_scale"),
    **refused("PostProcessing", "calibration_config"),
    **honoured(
        "BatchNonMaxSuppression",
        "score_threshold iou_threshold max_detections_per_class max_total_detections",
    ),
    **same_either_way(
        "BatchNonMaxSuppression", "use_static_shapes use_partitioned_nms use_cpu_nms"
    ),
    **refused(
        "BatchNonMaxSuppression",
        "use_class_agnostic_nms max_classes_per_detection soft_nms_sigma use_combined_nms"
        " change_coordinate_frame use_hard_nms",
    ),
    **honoured("ClassificationLoss", "weighted_sigmoid_focal weighted_sigmoid weighted_softmax"),
    **refused(
        "ClassificationLoss",
        "bootstrapped_sigmoid weighted_logits_softmax penalty_reduced_logistic_focal_loss"
        " weighted_dice_classification_loss",
    ),
    **honoured("SigmoidFocalClassificationLoss", "gamma alpha"),
    **honoured("WeightedSoftmaxClassificationLoss", "logit_scale"),
    **idle("SigmoidFocalClassificationLoss", "anchorwise_output", IGNORED_IN_TF2),
    **idle("WeightedSigmoidClassificationLoss", "anchorwise_output", IGNORED_IN_TF2),
    **idle("WeightedSoftmaxClassificationLoss", "anchorwise_output", IGNORED_IN_TF2),
}

for _architecture in ARCHITECTURES.values():
    STATUS |= honoured("DetectionModel", _architecture.name) | _architecture.status
