"""Blocks that must be there, and numbers that must lie in a range or in an order."""

import math
import re
from collections.abc import Iterator

from harness.config.document import Field
from harness.findings.finding import Finding
from harness.rules.context import Context, rule
from harness.specs import augmentations, tiles
from harness.specs.architectures import ARCHITECTURES
from harness.specs.fields import FRACTION, KEPT_BOXES, LEVEL, NOT_NEGATIVE, POSITIVE, SIDE, Range

RANGES: dict[str, dict[str, Range]] = {
    "FixedShapeResizer": {"height": SIDE, "width": SIDE},
    "KeepAspectRatioResizer": {"min_dimension": SIDE, "max_dimension": SIDE},
    "ConditionalShapeResizer": {"size_threshold": SIDE, "condition": ("GREATER or SMALLER", bool)},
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
        "weight_decay": FRACTION,
    },
    "HarnessConfig.ParameterGroup": {"learning_rate_factor": POSITIVE, "weight_decay": FRACTION},
    "HarnessConfig.Tiles": tiles.RANGES,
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

_REQUIRED = {
    "MultiscaleAnchorGenerator": "aspect_ratios",
    "TrainConfig": "optimizer",
    "MomentumOptimizer": "learning_rate",
    "AdamOptimizer": "learning_rate",
    "RMSPropOptimizer": "learning_rate",
    "TFRecordInputReader": "input_path",
    "HarnessConfig.ParameterGroup": "variables",
}

for _architecture in ARCHITECTURES.values():
    RANGES.update(_architecture.ranges)
    ORDERED.update(_architecture.ordered)
    _REQUIRED.update(_architecture.required)

# Blocks that mean nothing until one of their alternatives is chosen.
_NEEDS_CHOICE = {
    "DetectionModel", "ImageResizer", "BoxCoder", "Matcher", "RegionSimilarityCalculator",
    "BoxPredictor", "AnchorGenerator", "LocalizationLoss", "ClassificationLoss", "Optimizer",
    "LearningRate", "PreprocessingStep", "InputReader",
}  # fmt: skip


@rule("field-missing")
def blocks_complete(context: Context) -> Iterator[Finding]:
    """A field that the run needs is absent, or a block chooses none of its alternatives.

    The OD API fails on most of these with an unrelated error. The finding says what to add.
    """
    yield from (finding for finding in _problems(context) if finding.code == "field-missing")


@rule("value-out-of-range")
def numbers_in_range(context: Context) -> Iterator[Finding]:
    """A number lies outside the range that can work, or two are in the wrong order.

    The field may be unset, if its default cannot work. The finding gives the range.
    """
    yield from (finding for finding in _problems(context) if finding.code == "value-out-of-range")


@rule(None, training_only=True)
def patterns_compile(context: Context) -> Iterator[Finding]:
    groups = (context.root / "harness" / "parameter_groups").items()
    lists = [context.train_config / n for n in ("freeze_variables", "update_trainable_variables")]
    for patterns in [*lists, *(group / "variables" for group in groups)]:
        for pattern in patterns.items():
            try:
                re.compile(pattern.value)
            except (re.error, OverflowError, ValueError, RecursionError) as error:
                message = f"this is not a valid regular expression: {error}"
                yield pattern.finding(
                    "error", "syntax-error", message, "fix: write .* for any text"
                )


def _problems(context: Context) -> Iterator[Finding]:
    if not context.document.source.text.strip():
        remedy = "fix: check the path, or copy the file again"
        yield context.root.finding("error", "field-missing", "this file is empty", remedy)
        return
    needed = ["train_config", "train_input_reader"]
    for name in ["model", *(needed if context.options.training else ["eval_input_reader"])]:
        if not (context.root / name).is_set:
            yield _missing(context.root / name)
    for block in context.blocks():
        yield from _check_block(block)


def is_sound(block: Field) -> bool:
    """Tells whether other rules can compute with this block. If not, those above say why."""
    return block.is_set and next(_check_block(block), None) is None


def _check_block(block: Field) -> Iterator[Finding]:
    kind = block.value.DESCRIPTOR.full_name.removeprefix("harness.")
    needs_choice = kind in _NEEDS_CHOICE and block.name != "second_stage_classification_loss"
    if needs_choice and block.choice() is None:
        choices = [choice.name for choice in block.value.DESCRIPTOR.oneofs[0].fields]
        more = ", ..." if len(choices) > 5 else ""
        remedy = f"fix: add one of {', '.join(choices[:5])}{more}"
        yield block.finding("error", "field-missing", f"{block.name} chooses nothing", remedy)
    for name in _REQUIRED.get(kind, "").split():
        if not (block / name).is_set:
            yield _missing(block / name)
    yield from _check_numbers(block, kind)
    for child in block.children():
        if hasattr(child.value, "DESCRIPTOR"):
            yield from _check_block(child)
        elif isinstance(child.value, float) and not math.isfinite(child.value):
            yield _out_of_range(child, "a finite number")


def _check_numbers(block: Field, kind: str) -> Iterator[Finding]:
    for name, (wanted, holds) in RANGES.get(kind, {}).items():
        field = block / name
        for number in [field] if isinstance(field.value, int | float) else field.items():
            if math.isfinite(number.value) and not holds(number.value):
                yield _out_of_range(number, wanted)
    for low, high in ((block / a, block / b) for a, b in ORDERED.get(kind, [])):
        if low.value > high.value:
            yield _out_of_range(low, f"at most {high.name}, which is {high.value:g}")


def _missing(field: Field) -> Finding:
    owner = field.parent.name if field.parent and field.parent.name else "the config"
    form = " { ... }" if field.descriptor.message_type else ": ..."
    message = f"{owner} has no {field.name}, which it needs"
    return field.finding("error", "field-missing", message, f"fix: add {field.name}{form}")


def _out_of_range(field: Field, wanted: str) -> Finding:
    state = f"is {field.value:g}" if field.is_set else f"is not set, and so is {field.value:g}"
    remedy = f"fix: make it {wanted}"
    return field.finding("error", "value-out-of-range", f"{field.name} {state}", remedy)
