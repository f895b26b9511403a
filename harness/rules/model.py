"""Parts of the model that must agree with each other."""

from collections.abc import Iterator

from harness.config.document import Field
from harness.findings.finding import Finding, Fix
from harness.rules.context import Context
from harness.rules.pyramid import anchor_generator
from harness.rules.rule import rule
from harness.rules.unread import OVERRIDE
from harness.rules.values import is_sound
from harness.specs.anchors import ssd_anchor_shapes
from harness.specs.backbones import Extractor, feature_levels

_COMBINE_METHODS = ("fast_attention", "attention", "weighted_sum", "sum")


@rule("fields-conflict")
def parts_agree(context: Context) -> Iterator[Finding]:
    """Two settings cannot both hold.

    The finding names them, and says which to change.
    """
    model, extractor = context.supported_model, context.extractor
    if not (model and extractor):
        return
    pad_value = model / "image_resizer" / "keep_aspect_ratio_resizer" / "per_channel_pad_value"
    if len(pad_value.value) not in (0, 3):
        yield _conflict(pad_value, "images have 3 channels to pad", "give 3 values")
    if model.name == "ssd":
        yield from _ssd_extractor(model / "feature_extractor", extractor)
        yield from _ssd_heads(model, extractor)
    else:
        yield from _faster_rcnn(model, extractor)
    if is_sound(model / "feature_extractor"):
        yield from _anchors(model, len(feature_levels(context.root.value.model)))


def _ssd_extractor(block: Field, extractor: Extractor) -> Iterator[Finding]:
    if extractor.backbone == "inception_v2" and not (override := block / OVERRIDE).value:
        fix = Fix(f"set {OVERRIDE}: true", (override.assign("true"),))
        message = "in SSD, Inception v2 takes its hyperparameters from conv_hyperparams"
        yield override.finding("error", "fields-conflict", message, fix=fix)
    if (block / "use_explicit_padding").value and not extractor.backbone.startswith("mobilenet"):
        yield _conflict(block / "use_explicit_padding", "only MobileNets have this", "remove it")
    if extractor.neck != "bifpn":
        return
    if (block / "depth_multiplier").value != 1:
        yield _conflict(
            block / "depth_multiplier", "an EfficientNet has its own width", "remove it"
        )
    if not (bifpn := block / "bifpn").is_set:
        yield _missing(bifpn, "bifpn { num_iterations: 3 num_filters: 64 }")
    elif (method := bifpn / "combine_method").value not in _COMBINE_METHODS:
        remedy = f"use one of {', '.join(_COMBINE_METHODS)}"
        yield _conflict(method, f'"{method.value}" is no way to combine maps', remedy)


def _ssd_heads(model: Field, extractor: Extractor) -> Iterator[Finding]:
    predictor = (model / "box_predictor").choice()
    if predictor and predictor.name == "mask_rcnn_box_predictor":
        yield _conflict(predictor, "this is for a second stage", "use convolutional_box_predictor")
    elif predictor and predictor.name == "weight_shared_convolutional_box_predictor":
        if extractor.neck == "extra_maps":
            message = "weights cannot be shared by this extractor's maps, which differ in depth"
            yield _conflict(predictor, message, "use convolutional_box_predictor")
        if predictor.value.num_layers_before_predictor > 0 and predictor.value.depth < 1:
            yield _conflict(predictor / "depth", "the tower's layers have no depth", "set depth")
    matcher = model / "matcher" / "argmax_matcher"
    order = matcher / "negatives_lower_than_unmatched"
    if not order.value and matcher.value.matched_threshold == matcher.value.unmatched_threshold:
        message = "with equal thresholds, no anchor could be a negative"
        yield _conflict(order, message, "lower unmatched_threshold, or remove this field")
    if not (nms := model / "post_processing" / "batch_non_max_suppression").is_set:
        yield _missing(nms, "post_processing { batch_non_max_suppression { ... } }")


def _faster_rcnn(model: Field, extractor: Extractor) -> Iterator[Finding]:
    block = model / "feature_extractor"
    can_be_8 = extractor.tf1 or extractor.neck == "fpn"
    if (stride := block / "first_stage_features_stride").value not in (16, 8 if can_be_8 else 16):
        yield _conflict(stride, "this extractor has no such stride", "set it to 16")
    if extractor.neck == "fpn" and not (block / "conv_hyperparams").is_set:
        yield _missing(block / "conv_hyperparams", "conv_hyperparams { ... } for the FPN's layers")
    predictor = (model / "second_stage_box_predictor").choice()
    if predictor and predictor.name != "mask_rcnn_box_predictor":
        yield _conflict(predictor, "this cannot be a second stage", "use mask_rcnn_box_predictor")
    if not (nms := model / "second_stage_post_processing" / "batch_non_max_suppression").is_set:
        yield _missing(nms, "second_stage_post_processing { batch_non_max_suppression { ... } }")


def _anchors(model: Field, maps: int) -> Iterator[Finding]:
    anchors, is_ssd = anchor_generator(model), model.name == "ssd"
    if not (anchors and is_sound(anchors)):
        return
    if anchors.name == "multiscale_anchor_generator":
        if (field := anchors / "normalize_coordinates").value != is_ssd:
            wanted, unit = ("true", "shares of the image") if is_ssd else ("false", "pixels")
            fix = Fix(f"set normalize_coordinates: {wanted}", (field.assign(wanted),))
            message = f"{model.name} needs its anchors in {unit}, or none would match a box"
            yield field.finding("error", "fields-conflict", message, fix=fix)
    elif anchors.name == "grid_anchor_generator" and (is_ssd or maps > 1):
        message = "grid anchors are for a Faster R-CNN with one feature map"
        yield _conflict(anchors, message, "use multiscale_anchor_generator")
    elif anchors.name == "ssd_anchor_generator" and not is_ssd:
        yield _conflict(anchors, "these anchors are for SSD", "use grid_anchor_generator")
    elif anchors.name == "ssd_anchor_generator":
        yield from _ssd_anchors(model, anchors, maps)


def _ssd_anchors(model: Field, anchors: Field, maps: int) -> Iterator[Finding]:
    if (layers := anchors / "num_layers").value != maps:
        yield _conflict(
            layers, f"the feature extractor gives {maps} maps", f"set num_layers to {maps}"
        )
        return
    for names in (["scales"], ["height_stride", "width_stride"], ["height_offset", "width_offset"]):
        fields = [anchors / name for name in names]
        if {len(field.value) for field in fields} not in ({0}, {maps}):
            message = f"{' and '.join(names)} must have a value for each of the {maps} layers"
            yield _conflict(fields[0], message, "give them all, or none")
            return
    counts = {len(shapes) for shapes in ssd_anchor_shapes(anchors.value)}
    if 0 in counts:
        yield _missing(anchors / "aspect_ratios", "aspect_ratios: [1, 2, 0.5]")
    elif len(counts) > 1 and model.value.box_predictor.HasField(
        "weight_shared_convolutional_box_predictor"
    ):
        message = "a shared predictor needs as many anchors in every layer"
        yield _conflict(anchors / "reduce_boxes_in_lowest_layer", message, "set this to false")


@rule(None, training_only=True)
def synchronisation_reaches_the_backbone(context: Context) -> Iterator[Finding]:
    model, extractor = context.supported_model, context.extractor
    if not (model and extractor and extractor.neck != "none"):
        return
    block = model / "feature_extractor"
    field = block / "conv_hyperparams" / "sync_batch_norm"
    if field.is_set and (extractor.neck == "bifpn" or not (block / OVERRIDE).value):
        message = "sync_batch_norm differs: it synchronises the backbone's own batch norm too"
        yield field.finding("note", "field-changed", message)


@rule(None, training_only=True)
def moving_averages_kept(context: Context) -> Iterator[Finding]:
    wanted = context.root / "eval_config" / "use_moving_averages"
    if wanted.value and not context.train_config.value.optimizer.use_moving_average:
        message = "evaluation asks for moving averages, which the optimizer does not keep"
        yield _conflict(wanted, message, "remove this, or set use_moving_average in the optimizer")


def _conflict(field: Field, message: str, remedy: str) -> Finding:
    return field.finding("error", "fields-conflict", message, f"fix: {remedy}")


def _missing(field: Field, text: str) -> Finding:
    message = f"there is no {field.name}, which this model needs"
    return field.finding("error", "field-missing", message, f"fix: add {text}")
