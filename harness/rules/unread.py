"""Fields that are honoured in general, and that this model, as it is set up, does not read."""

from collections.abc import Iterator

from harness.config.document import Field
from harness.config.schema import enum_name
from harness.findings.finding import Finding
from harness.specs.backbones import Extractor

OVERRIDE = "override_base_feature_extractor_hyperparams"


def unread_fields(model: Field, extractor: Extractor) -> Iterator[Finding]:
    yield from _absent_parts(model / "feature_extractor", extractor)
    yield from (_ssd if model.name == "ssd" else _faster_rcnn)(model, extractor)
    resizer = model / "image_resizer" / "keep_aspect_ratio_resizer"
    if (field := resizer / "per_channel_pad_value").value and not (
        resizer.value.pad_to_max_dimension
    ):
        reason = "it is read only with pad_to_max_dimension"
        yield _warning(field, reason, "remove it, or set pad_to_max_dimension: true")


def _absent_parts(block: Field, extractor: Extractor) -> Iterator[Finding]:
    is_read = {"fpn": extractor.neck == "fpn"}
    if extractor.model == "ssd":
        is_mobilenet = extractor.backbone.startswith("mobilenet")
        is_read |= {
            "bifpn": extractor.neck == "bifpn",
            "min_depth": extractor.neck != "bifpn",
            "num_layers": extractor.neck == "extra_maps",
            "use_depthwise": is_mobilenet or extractor.neck == "extra_maps",
        }
    else:
        is_read |= dict.fromkeys(("conv_hyperparams", OVERRIDE), extractor.neck == "fpn")
    for field in (block / name for name, read in is_read.items() if not read):
        if field.is_set and field.value is not False:
            yield _warning(field, f"{block.value.type} has no such part", "remove it")


def _ssd(model: Field, extractor: Extractor) -> Iterator[Finding]:
    if extractor.neck == "bifpn":
        if (field := model / "freeze_batchnorm").value:
            yield _note(field, "on the EfficientNet itself")
        if (field := model / "feature_extractor" / OVERRIDE).value:
            yield _note(field, "on an EfficientNet, but for its weight decay")
    per_map = model / "box_predictor" / "convolutional_box_predictor"
    if per_map.value.use_depthwise and (field := per_map / "class_prediction_bias_init").value:
        yield _note(field, "with use_depthwise")
    has_depth = max(per_map.value.min_depth, per_map.value.max_depth) > 0
    if (field := per_map / "num_layers_before_predictor").value > 0 and not has_depth:
        yield _warning(field, "max_depth is 0, so no layer is made", "set max_depth, or remove it")
    shared = model / "box_predictor" / "weight_shared_convolutional_box_predictor"
    if (field := shared / "apply_conv_hyperparams_pointwise").value and not (
        shared.value.use_depthwise
    ):
        yield _note(field, "without use_depthwise")


def _faster_rcnn(model: Field, extractor: Extractor) -> Iterator[Finding]:
    block = model / "feature_extractor"
    has_own_stride = extractor.neck == "fpn" or extractor.backbone == "inception_v2"
    if has_own_stride and (field := block / "first_stage_features_stride").value == 8:
        reason = (
            "an FPN's levels give its strides"
            if extractor.neck == "fpn"
            else "Inception v2 always has a stride of 16"
        )
        yield _warning(field, reason, "remove it; only faster_rcnn_resnet{50,101,152} can take 8")
    rpn = model / "first_stage_box_predictor_conv_hyperparams"
    if (field := rpn / "activation").is_set and enum_name(rpn.value, field.name) != "RELU_6":
        yield _warning(field, "as in the OD API, the RPN always uses RELU_6", "remove it")
    dense = model / "second_stage_box_predictor" / "mask_rcnn_box_predictor" / "fc_hyperparams"
    if dense.is_set and not extractor.tf1:
        yield _note(dense, "with a _keras extractor")
    else:
        for field in (dense / name for name in ("activation", "batch_norm", "sync_batch_norm")):
            if field.is_set:
                yield _note(field, "on the second stage's output layers")


def _warning(field: Field, reason: str, remedy: str) -> Finding:
    message = f"{field.name} has no effect: {reason}"
    return field.finding("warning", "field-without-effect", message, f"fix: {remedy}")


def _note(field: Field, where: str) -> Finding:
    message = f"as in the OD API, {field.name} has no effect {where}"
    return field.finding("note", "field-without-effect", message)
