"""Faster R-CNN (Ren et al., 2015), and with a third stage Mask R-CNN (He et al., 2017)."""

from collections.abc import Iterator
from typing import ClassVar

from harness.config import messages
from harness.config.document import Field
from harness.config.schema import chosen, enum_name
from harness.findings.finding import Finding, Fix
from harness.specs.architectures.base import (
    IN_PLACE,
    OVERRIDE,
    Architecture,
    Matching,
    UnsupportedVariant,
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
    KEPT_BOXES,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_FRACTION,
    Range,
    Table,
    changed,
    each,
    honoured,
    no_effect,
    refused,
    same_either_way,
)

_MASK_FIELDS = (
    "conv_hyperparams mask_prediction_conv_depth mask_height mask_width"
    " mask_prediction_num_conv_layers masks_are_class_agnostic convolve_then_upsample_masks"
)
_MASK_WEIGHT = "second_stage_mask_prediction_loss_weight"
_MASK_SIDE: Range = "from 1 to 1024", lambda value: 1 <= value <= 1024

_STATUS: Table = {
    **honoured(
        "FasterRcnn",
        "num_classes image_resizer feature_extractor first_stage_anchor_generator"
        " first_stage_atrous_rate first_stage_box_predictor_conv_hyperparams"
        " first_stage_box_predictor_kernel_size first_stage_box_predictor_depth"
        " first_stage_minibatch_size first_stage_positive_balance_fraction"
        " first_stage_nms_score_threshold first_stage_nms_iou_threshold first_stage_max_proposals"
        " first_stage_localization_loss_weight first_stage_objectness_loss_weight"
        " initial_crop_size maxpool_kernel_size maxpool_stride second_stage_box_predictor"
        " second_stage_batch_size second_stage_balance_fraction second_stage_post_processing"
        " second_stage_localization_loss_weight second_stage_classification_loss_weight"
        " second_stage_classification_loss clip_anchors_to_image number_of_stages"
        " second_stage_mask_prediction_loss_weight",
    ),
    **same_either_way(
        "FasterRcnn",
        "use_matmul_gather_in_matcher use_static_shapes use_static_shapes_for_eval"
        " use_partitioned_nms_in_first_stage",
    ),
    **changed(
        "FasterRcnn",
        "use_static_balanced_label_sampler",
        "a sample with too few negatives stays short, where the OD API's static sampler fills it"
        " with surplus positives and unusable rows",
        agreeing=(False,),
    ),
    **no_effect(
        "FasterRcnn",
        "use_matmul_crop_and_resize",
        "crops are always continuous at the map's edge, as the matmul one is",
        agreeing=(True,),
    ),
    **no_effect("FasterRcnn", "inplace_batchnorm_update", IN_PLACE, agreeing=(True,)),
    **no_effect(
        "FasterRcnn", "resize_masks", "masks are resized once, with their image", agreeing=(False,)
    ),
    **refused(
        "FasterRcnn",
        "hard_example_miner return_raw_detections_during_predict context_config"
        " use_combined_nms_in_first_stage output_final_box_features output_final_box_rpn_features",
    ),
    **honoured(
        "FasterRcnnFeatureExtractor",
        "type first_stage_features_stride batch_norm_trainable conv_hyperparams fpn"
        " override_base_feature_extractor_hyperparams",
    ),
    **no_effect(
        "FasterRcnnFeatureExtractor",
        "pad_to_multiple",
        "as in the OD API, an FPN's input is always padded to 32",
        agreeing=(32,),
    ),
    **honoured(
        "GridAnchorGenerator",
        "height width height_stride width_stride height_offset width_offset scales aspect_ratios",
    ),
    **honoured(
        "MaskRCNNBoxPredictor",
        "fc_hyperparams use_dropout dropout_keep_probability share_box_across_classes"
        f" predict_instance_masks {_MASK_FIELDS}",
    ),
    **no_effect(
        "MaskRCNNBoxPredictor",
        "predict_keypoints",
        "the OD API never reads it",
        "warning",
        (False,),
    ),
    **refused("MaskRCNNBoxPredictor", "box_code_size"),
}

_RANGES: dict[str, dict[str, Range]] = {
    "FasterRcnn": {
        "first_stage_max_proposals": KEPT_BOXES,
        "number_of_stages": ("from 1 to 3", lambda value: 1 <= value <= 3),
        _MASK_WEIGHT: NOT_NEGATIVE,
        **each(
            "num_classes first_stage_atrous_rate first_stage_box_predictor_kernel_size"
            " first_stage_box_predictor_depth first_stage_minibatch_size initial_crop_size"
            " maxpool_kernel_size maxpool_stride second_stage_batch_size",
            POSITIVE,
        ),
        **each(
            "first_stage_positive_balance_fraction first_stage_nms_iou_threshold"
            " first_stage_nms_score_threshold second_stage_balance_fraction",
            FRACTION,
        ),
        **each(
            "first_stage_localization_loss_weight first_stage_objectness_loss_weight"
            " second_stage_localization_loss_weight second_stage_classification_loss_weight",
            NOT_NEGATIVE,
        ),
    },
    "GridAnchorGenerator": each(
        "height width height_stride width_stride scales aspect_ratios", POSITIVE
    ),
    "MaskRCNNBoxPredictor": {
        "dropout_keep_probability": POSITIVE_FRACTION,
        "mask_prediction_conv_depth": NOT_NEGATIVE,
        "mask_prediction_num_conv_layers": POSITIVE,
        **each("mask_height mask_width", _MASK_SIDE),
    },
}
_ORDERED = {"FasterRcnn": [("maxpool_kernel_size", "initial_crop_size")]}
_REQUIRED = {
    "FasterRcnn": "image_resizer feature_extractor first_stage_anchor_generator"
    " second_stage_box_predictor",
    "GridAnchorGenerator": "scales aspect_ratios",
}
_LOSS_WEIGHTS = {
    "first_stage_objectness_loss_weight": "which regions to propose",
    "first_stage_localization_loss_weight": "where a proposal is",
    "second_stage_classification_loss_weight": "which class a box is",
    "second_stage_localization_loss_weight": "where a box is",
    _MASK_WEIGHT: "any masks",
}


class FasterRcnnSpec(Architecture):
    config: messages.FasterRcnn

    name, title = "faster_rcnn", "Faster R-CNN"
    pads_before_normalising = True
    takes_grid_anchors = True
    status, ranges, ordered, required = _STATUS, _RANGES, _ORDERED, _REQUIRED
    post_processing_field: ClassVar[str] = "second_stage_post_processing"
    has_score_converter = has_pad_to_multiple = True
    backbone_style_path = f"feature_extractor.{OVERRIDE}"
    detection_limits = ("first_stage_max_proposals",)
    anchor_field = "first_stage_anchor_generator"
    proposal_threshold_field = "first_stage_nms_score_threshold"
    batch_norm_switch = "feature_extractor.batch_norm_trainable", True
    loss_weights = _LOSS_WEIGHTS

    @property
    def unsupported(self) -> UnsupportedVariant | None:
        predictor = self.config.second_stage_box_predictor
        if predictor.HasField("rfcn_box_predictor"):
            return UnsupportedVariant(
                "R-FCN",
                "Faster R-CNN: replace rfcn_box_predictor with mask_rcnn_box_predictor {}, and set "
                "initial_crop_size: 14 maxpool_kernel_size: 2 maxpool_stride: 2",
            )
        if self.config.HasField("context_config"):
            return UnsupportedVariant(
                "Context R-CNN", "Faster R-CNN: remove context_config and load_context_features"
            )
        return None

    @property
    def predicts_masks(self) -> bool:
        predictor = self.config.second_stage_box_predictor.mask_rcnn_box_predictor
        return self.config.number_of_stages == 3 and predictor.predict_instance_masks

    @property
    def uses_softmax(self) -> bool:
        return "softmax" in (chosen(self.config.second_stage_classification_loss) or "softmax")

    @property
    def trains_batch_norm(self) -> bool:
        return self.config.feature_extractor.batch_norm_trainable

    def live_batch_norms(self) -> dict[str, bool]:
        kinds = extractor_norms(self.config.feature_extractor, self.extractor)
        kinds["RPN"] = chosen(self.config.first_stage_box_predictor_conv_hyperparams)
        if self.predicts_masks:
            predictor = self.config.second_stage_box_predictor.mask_rcnn_box_predictor
            kinds["mask head"] = chosen(predictor.conv_hyperparams)
        return synchronised(kinds) if self.trains_batch_norm else {}

    @property
    def is_atrous(self) -> bool:
        """Returns whether the map that proposals come from keeps the stride of the level before."""
        extractor = self.extractor
        can_be = extractor.neck == "none" and extractor.tf1 and extractor.backbone.can_be_atrous
        return can_be and self.config.feature_extractor.first_stage_features_stride == 8

    @property
    def levels(self) -> range:
        features, top = self.config.feature_extractor, self.extractor.backbone.top_level
        if self.extractor.neck == "none":  # The backbone's last level runs on the crops.
            level = top - 2 if self.is_atrous else top - 1
            return range(level, level + 1)
        if not features.HasField("fpn"):
            return range(2, 7)
        return range(features.fpn.min_level, features.fpn.max_level + 1)

    @property
    def canvas_stride(self) -> int:
        stride = super().canvas_stride
        return stride // 2 if self.extractor.neck == "none" else stride

    @property
    def matching(self) -> Matching:
        return Matching(0.7, is_forced=True)  # The first stage has no field for either.

    def conflicts(self, model: Field) -> Iterator[Finding]:
        block, extractor = model / "feature_extractor", self.extractor
        strides = (8, 16) if extractor.tf1 or extractor.neck == "fpn" else (16,)
        if (stride := block / "first_stage_features_stride").value not in strides:
            yield conflict(stride, "this extractor has no such stride", "set it to 16")
        if extractor.neck == "fpn" and not (style := block / "conv_hyperparams").is_set:
            yield missing(style, "conv_hyperparams { ... } for the FPN's layers")
        yield from self._small_crops(model)
        predictor = (model / "second_stage_box_predictor").choice()
        if predictor and predictor.name != "mask_rcnn_box_predictor":
            remedy = "use mask_rcnn_box_predictor"
            yield conflict(predictor, "this cannot be a second stage", remedy)
        if not (nms := model / self.post_processing_field / "batch_non_max_suppression").is_set:
            yield missing(nms, "second_stage_post_processing { batch_non_max_suppression { ... } }")
        yield from self._mask_conflicts(model)

    def _mask_conflicts(self, model: Field) -> Iterator[Finding]:
        stages = model / "number_of_stages"
        head = model / "second_stage_box_predictor" / "mask_rcnn_box_predictor"
        if stages.value == 1:
            message = "number_of_stages: 1, a proposal network alone, is not supported"
            yield stages.finding("error", "field-not-supported", message, "fix: remove it")
        if stages.value == 3 and not self.predicts_masks:
            message = "the third stage predicts masks, and predict_instance_masks is not set"
            yield conflict(stages, message, "set it in mask_rcnn_box_predictor, or remove this")
        if not self.predicts_masks:
            return
        if not (style := head / "conv_hyperparams").is_set:
            yield missing(style, "conv_hyperparams { ... } for the mask head's layers")
        if self.extractor.neck == "fpn":
            yield (head / "predict_instance_masks").finding(
                "warning",
                "fields-conflict",
                "as in the OD API, this extractor gives the mask head one vector for each box",
                "with no map of the box to look at, masks will hardly follow an object's outline",
                "fix: use an extractor without an FPN, such as faster_rcnn_resnet50_keras",
            )

    def _unread_mask_fields(self, model: Field) -> Iterator[Finding]:
        head = model / "second_stage_box_predictor" / "mask_rcnn_box_predictor"
        if (field := head / "predict_instance_masks").value:
            edit = (model / "number_of_stages").assign("3")
            yield field.finding(
                "warning",
                "field-without-effect",
                "predict_instance_masks has no effect: masks need a third stage",
                fix=Fix("set number_of_stages: 3", (edit,), changes_learning=True),
            )
            return
        for field in (model / _MASK_WEIGHT, *(head / name for name in _MASK_FIELDS.split())):
            if field.is_set:
                message = f"{field.name} has no effect: there are no masks"
                yield field.finding("note", "field-without-effect", message)

    def _small_crops(self, model: Field) -> Iterator[Finding]:
        config, backbone = self.config, self.extractor.backbone
        spare = config.initial_crop_size - config.maxpool_kernel_size
        if not self.extractor.tf1 or spare < 0 or config.maxpool_stride < 1:
            return  # The last two are out of range.
        if (side := spare // config.maxpool_stride + 1) < (least := backbone.least_tf1_crop):
            message = f"crops are {side} wide after pooling, and {backbone.title} needs {least}"
            yield conflict(model / "initial_crop_size", message, "raise it, or pool less")

    def anchor_conflicts(self, anchors: Field) -> Iterator[Finding]:
        if anchors.name == "multiscale_anchor_generator":
            yield from anchor_units(anchors, self.name, normalised=False)
        elif anchors.name == "grid_anchor_generator" and len(self.levels) > 1:
            yield grid_conflict(anchors)
        elif anchors.name == "ssd_anchor_generator":
            yield conflict(anchors, "these anchors are for SSD", "use grid_anchor_generator")

    def unread_fields(self, model: Field) -> Iterator[Finding]:
        block, extractor = model / "feature_extractor", self.extractor
        has_fpn = extractor.neck == "fpn"
        yield from absent_parts(
            block, dict.fromkeys(("fpn", "conv_hyperparams", OVERRIDE), has_fpn)
        )
        has_own_stride = has_fpn or not extractor.backbone.can_be_atrous
        if has_own_stride and (field := block / "first_stage_features_stride").value == 8:
            fixed = f"{extractor.backbone.title} always has a stride of 16"
            reason = "an FPN's levels give its strides" if has_fpn else fixed
            yield unread(field, reason, "remove it; only a ResNet or Inception-ResNet can take 8")
        rpn = model / "first_stage_box_predictor_conv_hyperparams"
        if (field := rpn / "activation").is_set and enum_name(rpn.value, field.name) != "RELU_6":
            yield unread(field, "as in the OD API, the RPN always uses RELU_6", "remove it")
        dense = model / "second_stage_box_predictor" / "mask_rcnn_box_predictor" / "fc_hyperparams"
        if dense.is_set and not extractor.tf1:
            yield unread_in_od_api(dense, "with a _keras extractor")
        else:
            for field in (dense / name for name in ("activation", "batch_norm", "sync_batch_norm")):
                if field.is_set:
                    yield unread_in_od_api(field, "on the second stage's output layers")
        if not self.predicts_masks:
            yield from self._unread_mask_fields(model)

    def changed_fields(self, model: Field) -> Iterator[Finding]:
        return synchronised_backbone(model / "feature_extractor", self.extractor)
