"""By message: the range of each number, the order of pairs, and what must be there."""

from harness.specs import augmentations
from harness.specs.fields import LEVEL, NOT_NEGATIVE, POSITIVE, POSITIVE_SHARE, SHARE, SIDE, Range

# Suppression sets room aside for this many, in each class of each image.
_KEPT_BOXES: Range = "from 1 to 10000", lambda value: 1 <= value <= 10_000

RANGES: dict[str, dict[str, Range]] = {
    "Ssd": {"num_classes": POSITIVE, "negative_class_weight": NOT_NEGATIVE},
    "FixedShapeResizer": {"height": SIDE, "width": SIDE},
    "KeepAspectRatioResizer": {"min_dimension": SIDE, "max_dimension": SIDE},
    "ConditionalShapeResizer": {
        "size_threshold": SIDE,
        "condition": ("GREATER or SMALLER", bool),
    },
    "PadToMultipleResizer": {"multiple": SIDE},
    "SsdFeatureExtractor": {
        "depth_multiplier": POSITIVE,
        "min_depth": POSITIVE,
        "pad_to_multiple": SIDE,
        "num_layers": ("from 1 to 6", lambda value: 1 <= value <= 6),
    },
    "FeaturePyramidNetworks": {
        "min_level": LEVEL,
        "max_level": LEVEL,
        "additional_layer_depth": POSITIVE,
    },
    "MultiscaleAnchorGenerator": {
        "anchor_scale": POSITIVE,
        "aspect_ratios": POSITIVE,
        "scales_per_octave": POSITIVE,
    },
    "WeightSharedConvolutionalBoxPredictor": {
        "kernel_size": POSITIVE,
        "num_layers_before_predictor": NOT_NEGATIVE,
        "dropout_keep_probability": POSITIVE_SHARE,
    },
    "ConvolutionalBoxPredictor": {
        "kernel_size": POSITIVE,
        "num_layers_before_predictor": NOT_NEGATIVE,
        "dropout_keep_probability": POSITIVE_SHARE,
    },
    "MaskRCNNBoxPredictor": {"dropout_keep_probability": POSITIVE_SHARE},
    "BidirectionalFeaturePyramidNetworks": {
        **dict.fromkeys(("min_level", "max_level"), LEVEL),
        **dict.fromkeys(("num_iterations", "num_filters"), POSITIVE),
    },
    "SsdAnchorGenerator": dict.fromkeys(
        [
            "num_layers",
            "min_scale",
            "scales",
            "aspect_ratios",
            "base_anchor_height",
            "base_anchor_width",
            "height_stride",
            "width_stride",
        ],
        POSITIVE,
    ),
    "GridAnchorGenerator": dict.fromkeys(
        ("height", "width", "height_stride", "width_stride", "scales", "aspect_ratios"), POSITIVE
    ),
    "HardExampleMiner": {"num_hard_examples": NOT_NEGATIVE, "iou_threshold": SHARE},
    "WeightedSoftmaxClassificationLoss": {"logit_scale": POSITIVE},
    "FasterRcnn": {
        "first_stage_max_proposals": _KEPT_BOXES,
        **dict.fromkeys(
            [
                "num_classes",
                "first_stage_atrous_rate",
                "first_stage_box_predictor_kernel_size",
                "first_stage_box_predictor_depth",
                "first_stage_minibatch_size",
                "initial_crop_size",
                "maxpool_kernel_size",
                "maxpool_stride",
                "second_stage_batch_size",
            ],
            POSITIVE,
        ),
        **dict.fromkeys(
            [
                "first_stage_positive_balance_fraction",
                "first_stage_nms_iou_threshold",
                "first_stage_nms_score_threshold",
                "second_stage_balance_fraction",
            ],
            SHARE,
        ),
        **dict.fromkeys(
            [
                "first_stage_localization_loss_weight",
                "first_stage_objectness_loss_weight",
                "second_stage_localization_loss_weight",
                "second_stage_classification_loss_weight",
            ],
            NOT_NEGATIVE,
        ),
    },
    "BatchNorm": {"decay": SHARE, "epsilon": POSITIVE},
    "L1Regularizer": {"weight": NOT_NEGATIVE},
    "L2Regularizer": {"weight": NOT_NEGATIVE},
    "VarianceScalingInitializer": {"factor": POSITIVE},
    "FasterRcnnBoxCoder": dict.fromkeys(
        ("y_scale", "x_scale", "height_scale", "width_scale"), POSITIVE
    ),
    "ArgMaxMatcher": {"matched_threshold": SHARE, "unmatched_threshold": SHARE},
    "SigmoidFocalClassificationLoss": {"gamma": NOT_NEGATIVE, "alpha": SHARE},
    "WeightedSmoothL1LocalizationLoss": {"delta": POSITIVE},
    "Loss": {"classification_weight": NOT_NEGATIVE, "localization_weight": NOT_NEGATIVE},
    "PostProcessing": {"logit_scale": POSITIVE},
    "BatchNonMaxSuppression": {
        "iou_threshold": SHARE,
        "max_detections_per_class": _KEPT_BOXES,
        "max_total_detections": POSITIVE,
    },
    "HarnessConfig": {
        "aspect_buckets": ("at most 32", lambda value: value <= 32),
        "repeat_factor_threshold": SHARE,
    },
    "HarnessConfig.EarlyStopping": {"patience": POSITIVE},
    "HarnessConfig.BatchStage": dict.fromkeys(("step", "batch_size"), POSITIVE),
    "HarnessConfig.ClassBalanced": dict.fromkeys(
        ("classes_per_batch", "examples_per_class"), POSITIVE
    ),
    "TrainConfig": {"batch_size": POSITIVE, "gradient_clipping_by_norm": NOT_NEGATIVE},
    **augmentations.RANGES,
    "Optimizer": {"moving_average_decay": SHARE},
    "MomentumOptimizer": {"momentum_optimizer_value": SHARE},
    "AdamOptimizer": {"epsilon": POSITIVE},
    "RMSPropOptimizer": {"momentum_optimizer_value": SHARE, "decay": SHARE, "epsilon": POSITIVE},
    "ConstantLearningRate": {"learning_rate": NOT_NEGATIVE},
    "ExponentialDecayLearningRate": {
        "initial_learning_rate": NOT_NEGATIVE,
        "burnin_learning_rate": NOT_NEGATIVE,
        "decay_steps": POSITIVE,
        "decay_factor": SHARE,
    },
    "ManualStepLearningRate": {"initial_learning_rate": NOT_NEGATIVE},
    "ManualStepLearningRate.LearningRateSchedule": {"learning_rate": NOT_NEGATIVE},
    "CosineDecayLearningRate": dict.fromkeys(
        ("learning_rate_base", "warmup_learning_rate"), NOT_NEGATIVE
    ),
    "InputReader": {
        "max_number_of_boxes": POSITIVE,
        "sample_1_of_n_examples": POSITIVE,
        "sample_from_datasets_weights": NOT_NEGATIVE,
    },
    "EvalConfig": {"batch_size": POSITIVE, "max_num_boxes_to_visualize": NOT_NEGATIVE},
}

# The first of each pair may not exceed the second.
ORDERED = {
    "KeepAspectRatioResizer": [("min_dimension", "max_dimension")],
    "FeaturePyramidNetworks": [("min_level", "max_level")],
    "ArgMaxMatcher": [("unmatched_threshold", "matched_threshold")],
    "ConvolutionalBoxPredictor": [("min_depth", "max_depth")],
    "BidirectionalFeaturePyramidNetworks": [("min_level", "max_level")],
    "SsdAnchorGenerator": [("min_scale", "max_scale")],
    "FasterRcnn": [("maxpool_kernel_size", "initial_crop_size")],
    **augmentations.ORDERED,
}

REQUIRED = {
    "Ssd": "image_resizer feature_extractor box_coder matcher similarity_calculator box_predictor"
    " anchor_generator loss",
    "FasterRcnn": "image_resizer feature_extractor first_stage_anchor_generator"
    " second_stage_box_predictor",
    "GridAnchorGenerator": "scales aspect_ratios",
    "Loss": "localization_loss classification_loss",
    "MultiscaleAnchorGenerator": "aspect_ratios",
    "TrainConfig": "optimizer",
    "MomentumOptimizer": "learning_rate",
    "AdamOptimizer": "learning_rate",
    "RMSPropOptimizer": "learning_rate",
    "TFRecordInputReader": "input_path",
}
# Blocks that mean nothing until one of their alternatives is chosen.
NEEDS_CHOICE = {
    "DetectionModel", "ImageResizer", "BoxCoder", "Matcher", "RegionSimilarityCalculator",
    "BoxPredictor", "AnchorGenerator", "LocalizationLoss", "ClassificationLoss", "Optimizer",
    "LearningRate", "PreprocessingStep", "InputReader",
}  # fmt: skip
