"""SSD (Liu et al., 2016), and with it RetinaNet and EfficientDet."""

import math
from collections.abc import Iterator

from harness.config import messages
from harness.config.document import Field
from harness.config.schema import active, chosen
from harness.findings.finding import Finding, Fix
from harness.specs.anchors import ssd_anchor_shapes
from harness.specs.architectures.base import (
    IN_PLACE,
    OVERRIDE,
    Architecture,
    Matching,
    absent_parts,
    anchor_units,
    conflict,
    extractor_norms,
    grid_conflict,
    missing,
    synchronised,
    synchronised_backbone,
    unread,
    unread_in_od_api,
)
from harness.specs.fields import (
    FRACTION,
    IGNORED_IN_TF2,
    LEVEL,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_FRACTION,
    SIDE,
    Range,
    Table,
    each,
    honoured,
    no_effect,
    refused,
    same_either_way,
)
from harness.specs.resizers import Size, build_resizer, round_up

_STATUS: Table = {
    **honoured(
        "Ssd",
        "num_classes image_resizer feature_extractor box_coder matcher similarity_calculator"
        " box_predictor anchor_generator post_processing loss normalize_loss_by_num_matches"
        " encode_background_as_zeros negative_class_weight normalize_loc_loss_by_codesize"
        " freeze_batchnorm add_background_class",
    ),
    **no_effect("Ssd", "inplace_batchnorm_update", IN_PLACE, agreeing=(True,)),
    **refused(
        "Ssd",
        "use_confidences_as_targets implicit_example_weight explicit_background_class"
        " mask_head_config return_raw_detections_during_predict",
    ),
    **honoured(
        "SsdFeatureExtractor",
        "type depth_multiplier min_depth conv_hyperparams pad_to_multiple use_explicit_padding"
        " use_depthwise override_base_feature_extractor_hyperparams fpn bifpn num_layers",
    ),
    **refused(
        "SsdFeatureExtractor",
        "replace_preprocessor_with_placeholder spaghettinet_arch_name use_hardswish",
    ),
    **honoured(
        "BidirectionalFeaturePyramidNetworks",
        "min_level max_level num_iterations num_filters combine_method",
    ),
    **same_either_way("BidirectionalFeaturePyramidNetworks", "use_native_resize_op"),
    **honoured(
        "SsdAnchorGenerator",
        "num_layers min_scale max_scale scales aspect_ratios interpolated_scale_aspect_ratio"
        " reduce_boxes_in_lowest_layer base_anchor_height base_anchor_width height_stride"
        " width_stride height_offset width_offset",
    ),
    **honoured("BoxCoder", "faster_rcnn_box_coder"),
    **refused("BoxCoder", "mean_stddev_box_coder square_box_coder keypoint_box_coder"),
    **honoured("FasterRcnnBoxCoder", "y_scale x_scale height_scale width_scale"),
    **honoured("Matcher", "argmax_matcher"),
    **refused("Matcher", "bipartite_matcher"),
    **honoured(
        "ArgMaxMatcher",
        "matched_threshold unmatched_threshold ignore_thresholds negatives_lower_than_unmatched"
        " force_match_for_each_row",
    ),
    **same_either_way("ArgMaxMatcher", "use_matmul_gather"),
    **honoured("RegionSimilarityCalculator", "iou_similarity"),
    **refused(
        "RegionSimilarityCalculator",
        "neg_sq_dist_similarity ioa_similarity thresholded_iou_similarity",
    ),
    **honoured(
        "WeightSharedConvolutionalBoxPredictor",
        "conv_hyperparams depth num_layers_before_predictor kernel_size class_prediction_bias_init"
        " share_prediction_tower use_depthwise apply_conv_hyperparams_to_heads"
        " apply_conv_hyperparams_pointwise use_dropout dropout_keep_probability",
    ),
    **refused(
        "WeightSharedConvolutionalBoxPredictor",
        "box_code_size score_converter box_encodings_clip_range",
    ),
    **honoured(
        "ConvolutionalBoxPredictor",
        "conv_hyperparams min_depth max_depth num_layers_before_predictor use_dropout"
        " dropout_keep_probability kernel_size class_prediction_bias_init use_depthwise",
    ),
    **refused(
        "ConvolutionalBoxPredictor",
        "box_code_size apply_sigmoid_to_scores box_encodings_clip_range",
    ),
    **honoured(
        "Loss",
        "localization_loss classification_loss classification_weight localization_weight"
        " hard_example_miner",
    ),
    **refused(
        "Loss",
        "random_example_sampler equalization_loss expected_loss_weights min_num_negative_samples"
        " desired_negative_sampling_ratio",
    ),
    **honoured(
        "HardExampleMiner",
        "num_hard_examples iou_threshold loss_type max_negatives_per_positive"
        " min_negatives_per_image",
    ),
    **honoured("LocalizationLoss", "weighted_smooth_l1 weighted_l2"),
    **refused("LocalizationLoss", "weighted_iou l1_localization_loss weighted_giou"),
    **honoured("WeightedSmoothL1LocalizationLoss", "delta"),
    **no_effect("WeightedSmoothL1LocalizationLoss", "anchorwise_output", IGNORED_IN_TF2),
    **no_effect("WeightedL2LocalizationLoss", "anchorwise_output", IGNORED_IN_TF2),
}

_RANGES: dict[str, dict[str, Range]] = {
    "Ssd": {"num_classes": POSITIVE, "negative_class_weight": NOT_NEGATIVE},
    "SsdFeatureExtractor": {
        "depth_multiplier": POSITIVE,
        "min_depth": POSITIVE,
        "pad_to_multiple": SIDE,
        "num_layers": ("from 1 to 6", lambda value: 1 <= value <= 6),
    },
    "BidirectionalFeaturePyramidNetworks": {
        **each("min_level max_level", LEVEL),
        **each("num_iterations num_filters", POSITIVE),
    },
    "SsdAnchorGenerator": each(
        "num_layers min_scale scales aspect_ratios base_anchor_height base_anchor_width"
        " height_stride width_stride",
        POSITIVE,
    ),
    "WeightSharedConvolutionalBoxPredictor": {
        "kernel_size": POSITIVE,
        "num_layers_before_predictor": NOT_NEGATIVE,
        "dropout_keep_probability": POSITIVE_FRACTION,
    },
    "ConvolutionalBoxPredictor": {
        "kernel_size": POSITIVE,
        "num_layers_before_predictor": NOT_NEGATIVE,
        "dropout_keep_probability": POSITIVE_FRACTION,
    },
    "FasterRcnnBoxCoder": each("y_scale x_scale height_scale width_scale", POSITIVE),
    "ArgMaxMatcher": {"matched_threshold": FRACTION, "unmatched_threshold": FRACTION},
    "HardExampleMiner": {"num_hard_examples": NOT_NEGATIVE, "iou_threshold": FRACTION},
    "WeightedSmoothL1LocalizationLoss": {"delta": POSITIVE},
    "Loss": {"classification_weight": NOT_NEGATIVE, "localization_weight": NOT_NEGATIVE},
}
_ORDERED = {
    "ArgMaxMatcher": [("unmatched_threshold", "matched_threshold")],
    "ConvolutionalBoxPredictor": [("min_depth", "max_depth")],
    "BidirectionalFeaturePyramidNetworks": [("min_level", "max_level")],
    "SsdAnchorGenerator": [("min_scale", "max_scale")],
}
_REQUIRED = {
    "Ssd": "image_resizer feature_extractor box_coder matcher similarity_calculator box_predictor"
    " anchor_generator loss",
    "Loss": "localization_loss classification_loss",
}
_LOSS_WEIGHTS = {
    "loss.classification_weight": "which class a box is",
    "loss.localization_weight": "where a box is",
    "negative_class_weight": "what the background is",
}
_BACKGROUND_SWITCHES = {"encode_background_as_zeros": False, "add_background_class": True}
_COMBINE_METHODS = ("fast_attention", "attention", "weighted_sum", "sum")


class SsdSpec(Architecture):
    config: messages.Ssd

    name, title = "ssd", "SSD"
    exports_to_tflite = True
    tflite_layouts = ("tf1", "tf2")
    has_depth_multiplier = True
    status, ranges, ordered, required = _STATUS, _RANGES, _ORDERED, _REQUIRED
    post_processing_field = "post_processing"
    has_score_converter = has_pad_to_multiple = True
    backbone_style_path = f"feature_extractor.{OVERRIDE}"
    anchor_field = "anchor_generator"
    batch_norm_switch = "freeze_batchnorm", False
    loss_weights = _LOSS_WEIGHTS
    background_switches = _BACKGROUND_SWITCHES

    @property
    def uses_softmax(self) -> bool:
        return "softmax" in (chosen(self.config.loss.classification_loss) or "")

    @property
    def trains_batch_norm(self) -> bool:
        return not self.config.freeze_batchnorm

    def live_batch_norms(self) -> dict[str, bool]:
        kinds = extractor_norms(self.config.feature_extractor, self.extractor)
        if self.trains_batch_norm:
            return synchronised(kinds | {"predictor": _predictor_norm(self.config.box_predictor)})
        if self.extractor.backbone.takes_freeze_batchnorm:
            return {}
        return synchronised({"backbone": kinds["backbone"]})

    @property
    def levels(self) -> range:
        features, backbone = self.config.feature_extractor, self.extractor.backbone
        if self.extractor.neck == "extra_maps":
            first = int(math.log2(backbone.outputs[backbone.first_maps[0]].stride))
            return range(first, first + features.num_layers)
        pyramid = features.bifpn if self.extractor.neck == "bifpn" else features.fpn
        return range(pyramid.min_level, pyramid.max_level + 1)

    @property
    def pad_to_multiple(self) -> int:
        return max(1, self.config.feature_extractor.pad_to_multiple)

    @property
    def pyramid_stride(self) -> int:
        features = self.config.feature_extractor
        if self.extractor.neck == "bifpn":
            return int(2**features.bifpn.max_level)
        # With explicit padding, each doubled map is cropped to fit.
        return 1 if features.use_explicit_padding else super().pyramid_stride

    def takes_side(self, side: int) -> bool:
        padded = round_up(round_up(side, self.pad_to_multiple), 2**self.levels.start)
        return padded % self.pyramid_stride == 0

    @property
    def matching(self) -> Matching:
        matcher = self.config.matcher.argmax_matcher
        threshold = 0.0 if matcher.ignore_thresholds else matcher.matched_threshold
        return Matching(threshold, matcher.force_match_for_each_row)

    @property
    def anchors_scale_with_canvas(self) -> bool:
        return self.config.anchor_generator.HasField("ssd_anchor_generator")

    @property
    def anchors_always_centred(self) -> bool:
        return build_resizer(self.config.image_resizer).canvas is None

    def anchors_need_canvas(self, canvas: Size) -> bool:
        return self.anchors_scale_with_canvas or bool(canvas[0] % 2 ** self.levels[-1])

    def conflicts(self, model: Field) -> Iterator[Finding]:
        yield from self._extractor_conflicts(model / "feature_extractor")
        predictor = (model / "box_predictor").choice()
        if predictor and predictor.name == "mask_rcnn_box_predictor":
            yield conflict(
                predictor, "this is for a second stage", "use convolutional_box_predictor"
            )
        elif predictor and predictor.name == "weight_shared_convolutional_box_predictor":
            if self.extractor.neck == "extra_maps":
                message = "weights cannot be shared by this extractor's maps, which differ in depth"
                yield conflict(predictor, message, "use convolutional_box_predictor")
            if predictor.value.num_layers_before_predictor > 0 and predictor.value.depth < 1:
                yield conflict(predictor / "depth", "the tower's layers have no depth", "set depth")
        matcher = model / "matcher" / "argmax_matcher"
        order = matcher / "negatives_lower_than_unmatched"
        if not order.value and matcher.value.matched_threshold == matcher.value.unmatched_threshold:
            message = "with equal thresholds, no anchor could be a negative"
            yield conflict(order, message, "lower unmatched_threshold, or remove this field")
        if not (nms := model / "post_processing" / "batch_non_max_suppression").is_set:
            yield missing(nms, "post_processing { batch_non_max_suppression { ... } }")

    def _extractor_conflicts(self, block: Field) -> Iterator[Finding]:
        backbone = self.extractor.backbone
        if backbone.needs_hyperparams and not (override := block / OVERRIDE).value:
            fix = Fix(f"set {OVERRIDE}: true", (override.assign("true"),))
            message = f"in SSD, {backbone.title} takes its hyperparameters from conv_hyperparams"
            yield override.finding("error", "fields-conflict", message, fix=fix)
        if (field := block / "use_explicit_padding").value and not backbone.takes_explicit_padding:
            yield conflict(field, f"{_a(backbone.title)} has no explicit padding", "remove it")
        field = block / "depth_multiplier"
        if field.value != 1 and not self.extractor.takes_depth_multiplier:
            yield conflict(field, f"{_a(backbone.title)} has its own width", "remove it")
        if self.extractor.neck != "bifpn":
            return
        if not (bifpn := block / "bifpn").is_set:
            yield missing(bifpn, "bifpn { num_iterations: 3 num_filters: 64 }")
        elif (method := bifpn / "combine_method").value not in _COMBINE_METHODS:
            remedy = f"use one of {', '.join(_COMBINE_METHODS)}"
            yield conflict(method, f'"{method.value}" is not a way to combine maps', remedy)

    def anchor_conflicts(self, anchors: Field) -> Iterator[Finding]:
        if anchors.name == "multiscale_anchor_generator":
            yield from anchor_units(anchors, self.name, normalised=True)
        elif anchors.name == "grid_anchor_generator":
            yield grid_conflict(anchors)
        elif anchors.name == "ssd_anchor_generator":
            yield from _own_anchor_conflicts(anchors, self.config.box_predictor, len(self.levels))

    def unread_fields(self, model: Field) -> Iterator[Finding]:
        block, backbone, neck = (
            model / "feature_extractor",
            self.extractor.backbone,
            self.extractor.neck,
        )
        is_read = {
            "fpn": neck == "fpn",
            "bifpn": neck == "bifpn",
            "num_layers": neck == "extra_maps",
            "use_depthwise": neck == "extra_maps" or (neck == "fpn" and backbone.has_separable_fpn),
        }
        yield from absent_parts(block, is_read)
        if (field := block / "min_depth").is_set and not self.extractor.takes_depth_multiplier:
            yield unread(field, f"{_a(backbone.title)} has its own width", "remove it")
        if (field := model / "freeze_batchnorm").value and not backbone.takes_freeze_batchnorm:
            yield unread_in_od_api(field, f"on the {backbone.title} itself")
        if (field := block / OVERRIDE).value and not backbone.takes_hyperparams:
            but = ", but for its weight decay" if backbone.takes_weight_decay else ""
            yield unread_in_od_api(field, f"on {_a(backbone.title)}{but}")
        yield from _unread_in_predictor(model / "box_predictor")

    def changed_fields(self, model: Field) -> Iterator[Finding]:
        block = model / "feature_extractor"
        yield from synchronised_backbone(block, self.extractor)
        yield from self._sizes_that_the_od_api_lacks(model / "image_resizer")

    def _sizes_that_the_od_api_lacks(self, resizer: Field) -> Iterator[Finding]:
        backbone, canvas = self.extractor.backbone, build_resizer(resizer.value).canvas
        if canvas and min(canvas) < backbone.least_od_api_side:
            need = f"sides of {backbone.least_od_api_side} or more"
        elif not canvas and backbone.od_api_needs_one_size:
            need = "one size for every image"
        else:
            return
        message = f"this trains here, but the OD API's {backbone.title} needs {need}"
        yield resizer.finding("note", "field-changed", f"image_resizer differs: {message}")


def _own_anchor_conflicts(
    anchors: Field, predictor: messages.BoxPredictor, maps: int
) -> Iterator[Finding]:
    if (layers := anchors / "num_layers").value != maps:
        yield conflict(
            layers, f"the feature extractor gives {maps} maps", f"set num_layers to {maps}"
        )
        return
    for names in (["scales"], ["height_stride", "width_stride"], ["height_offset", "width_offset"]):
        fields = [anchors / name for name in names]
        if {len(field.value) for field in fields} not in ({0}, {maps}):
            message = f"{' and '.join(names)} must have a value for each of the {maps} layers"
            yield conflict(fields[0], message, "give them all, or none")
            return
    counts = {len(shapes) for shapes in ssd_anchor_shapes(anchors.value)}
    if 0 in counts:
        yield missing(anchors / "aspect_ratios", "aspect_ratios: [1, 2, 0.5]")
    elif len(counts) > 1 and predictor.HasField("weight_shared_convolutional_box_predictor"):
        message = "a shared predictor needs as many anchors in every layer"
        yield conflict(anchors / "reduce_boxes_in_lowest_layer", message, "set this to false")


def _unread_in_predictor(predictor: Field) -> Iterator[Finding]:
    per_map = predictor / "convolutional_box_predictor"
    if per_map.value.use_depthwise and (field := per_map / "class_prediction_bias_init").value:
        yield unread_in_od_api(field, "with use_depthwise")
    has_depth = max(per_map.value.min_depth, per_map.value.max_depth) > 0
    if (field := per_map / "num_layers_before_predictor").value > 0 and not has_depth:
        yield unread(field, "max_depth is 0, so no layer is made", "set max_depth, or remove it")
    shared = predictor / "weight_shared_convolutional_box_predictor"
    if (field := shared / "apply_conv_hyperparams_pointwise").value and not (
        shared.value.use_depthwise
    ):
        yield unread_in_od_api(field, "without use_depthwise")


def _predictor_norm(block: messages.BoxPredictor) -> str | None:
    if chosen(block) == "convolutional_box_predictor":
        config = active(block)
        has_tower = config.num_layers_before_predictor and max(config.min_depth, config.max_depth)
        return chosen(config.conv_hyperparams) if has_tower or config.use_depthwise else None
    config = block.weight_shared_convolutional_box_predictor
    return chosen(config.conv_hyperparams) if config.num_layers_before_predictor else None


def _a(noun: str) -> str:
    return f"an {noun}" if noun[0] in "AEIOU" else f"a {noun}"
