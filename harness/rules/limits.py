"""By message: the range of each number, the order of pairs, and what must be there."""

from harness.specs import augmentations
from harness.specs.architectures import ARCHITECTURES
from harness.specs.fields import FRACTION, KEPT_BOXES, LEVEL, NOT_NEGATIVE, POSITIVE, SIDE, Range

RANGES: dict[str, dict[str, Range]] = {
    "FixedShapeResizer": {"height": SIDE, "width": SIDE},
    "KeepAspectRatioResizer": {"min_dimension": SIDE, "max_dimension": SIDE},
    "ConditionalShapeResizer": {
        "size_threshold": SIDE,
        "condition": ("GREATER or SMALLER", bool),
    },
    "PadToMultipleResizer": {"multiple": SIDE},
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
    "WeightedSoftmaxClassificationLoss": {"logit_scale": POSITIVE},
    "BatchNorm": {"decay": FRACTION, "epsilon": POSITIVE},
    "L1Regularizer": {"weight": NOT_NEGATIVE},
    "L2Regularizer": {"weight": NOT_NEGATIVE},
    "VarianceScalingInitializer": {"factor": POSITIVE},
    "SigmoidFocalClassificationLoss": {"gamma": NOT_NEGATIVE, "alpha": FRACTION},
    "PostProcessing": {"logit_scale": POSITIVE},
    "BatchNonMaxSuppression": {
        "iou_threshold": FRACTION,
        "max_detections_per_class": KEPT_BOXES,
        "max_total_detections": POSITIVE,
    },
    "HarnessConfig": {
        "aspect_buckets": ("at most 32", lambda value: value <= 32),
        "repeat_factor_threshold": FRACTION,
    },
    "HarnessConfig.EarlyStopping": {"patience": POSITIVE},
    "HarnessConfig.BatchStage": dict.fromkeys(("step", "batch_size"), POSITIVE),
    "HarnessConfig.ClassBalanced": dict.fromkeys(
        ("classes_per_batch", "examples_per_class"), POSITIVE
    ),
    "TrainConfig": {"batch_size": POSITIVE, "gradient_clipping_by_norm": NOT_NEGATIVE},
    **augmentations.RANGES,
    "Optimizer": {"moving_average_decay": FRACTION},
    "MomentumOptimizer": {"momentum_optimizer_value": FRACTION},
    "AdamOptimizer": {"epsilon": POSITIVE},
    "RMSPropOptimizer": {
        "momentum_optimizer_value": FRACTION,
        "decay": FRACTION,
        "epsilon": POSITIVE,
    },
    "ConstantLearningRate": {"learning_rate": NOT_NEGATIVE},
    "ExponentialDecayLearningRate": {
        "initial_learning_rate": NOT_NEGATIVE,
        "burnin_learning_rate": NOT_NEGATIVE,
        "decay_steps": POSITIVE,
        "decay_factor": FRACTION,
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
    **augmentations.ORDERED,
}

REQUIRED = {
    "MultiscaleAnchorGenerator": "aspect_ratios",
    "TrainConfig": "optimizer",
    "MomentumOptimizer": "learning_rate",
    "AdamOptimizer": "learning_rate",
    "RMSPropOptimizer": "learning_rate",
    "TFRecordInputReader": "input_path",
}

for _architecture in ARCHITECTURES.values():
    RANGES.update(_architecture.ranges)
    ORDERED.update(_architecture.ordered)
    REQUIRED.update(_architecture.required)

# Blocks that mean nothing until one of their alternatives is chosen.
NEEDS_CHOICE = {
    "DetectionModel", "ImageResizer", "BoxCoder", "Matcher", "RegionSimilarityCalculator",
    "BoxPredictor", "AnchorGenerator", "LocalizationLoss", "ClassificationLoss", "Optimizer",
    "LearningRate", "PreprocessingStep", "InputReader",
}  # fmt: skip
