"""CenterNet (Zhou et al., 2019), with boxes and keypoints."""

import functools
from collections.abc import Iterator, Sequence

from harness.config import messages
from harness.config.document import Field
from harness.findings.finding import Finding, Fix
from harness.specs.architectures.base import (
    Architecture,
    KeypointSet,
    UnsupportedVariant,
    absent_parts,
    conflict,
    layer_name,
    missing,
    read_keypoint_sets,
    unread,
)
from harness.specs.backbones import UNSCALED, PixelScale
from harness.specs.fields import (
    FRACTION,
    IGNORED_IN_TF2,
    KEPT_BOXES,
    NOT_NEGATIVE,
    POSITIVE,
    Range,
    Table,
    each,
    honoured,
    no_effect,
    refused,
    same_either_way,
)

_SEPARABLE_TYPE = "mobilenet_v2_fpn_sep_conv"
_RANKINGS = (
    "min_distance",
    "score_distance_ratio",
    "score_scaled_distance_ratio",
    "gaussian_weighted",
)

_STATUS: Table = {
    **honoured(
        "CenterNet",
        "num_classes feature_extractor image_resizer object_detection_task object_center_params"
        " keypoint_label_map_path keypoint_estimation_task use_depthwise post_processing",
    ),
    **same_either_way("CenterNet", "compute_heatmap_sparse"),
    **refused(
        "CenterNet",
        "mask_estimation_task deepmac_mask_estimation densepose_estimation_task"
        " track_estimation_task temporal_offset_task output_prediction_dict",
    ),
    **honoured(
        "CenterNetFeatureExtractor",
        "type channel_means channel_stds bgr_ordering depth_multiplier use_separable_conv"
        " upsampling_interpolation",
    ),
    **no_effect(
        "CenterNetFeatureExtractor",
        "use_depthwise",
        "as in the OD API, the one that counts is in center_net",
        agreeing=(False,),
    ),
    **honoured(
        "CenterNet.ObjectDetection",
        "task_loss_weight offset_loss_weight scale_loss_weight localization_loss scale_head_params"
        " offset_head_params",
    ),
    **honoured(
        "CenterNet.ObjectCenterParams",
        "object_center_loss_weight classification_loss heatmap_bias_init min_box_overlap_iou"
        " max_box_predictions center_head_params peak_max_pool_kernel_size",
    ),
    **refused("CenterNet.ObjectCenterParams", "use_labeled_classes keypoint_weights_for_center"),
    **honoured("CenterNet.PredictionHeadParams", "num_filters kernel_sizes"),
    **honoured(
        "CenterNet.KeypointEstimation",
        "task_name task_loss_weight loss keypoint_class_name keypoint_label_to_std"
        " keypoint_regression_loss_weight keypoint_heatmap_loss_weight keypoint_offset_loss_weight"
        " heatmap_bias_init keypoint_candidate_score_threshold num_candidates_per_keypoint"
        " peak_max_pool_kernel_size unmatched_keypoint_score box_scale candidate_search_scale"
        " candidate_ranking_mode offset_peak_radius per_keypoint_offset score_distance_offset"
        " clip_out_of_frame_keypoints rescore_instances heatmap_head_params offset_head_params"
        " regress_head_params score_distance_multiplier std_dev_multiplier rescoring_threshold",
    ),
    **honoured("CenterNet.KeypointEstimation.KeypointLabelToStdEntry", "key value"),
    **refused(
        "CenterNet.KeypointEstimation",
        "predict_depth per_keypoint_depth keypoint_depth_loss_weight argmax_postprocessing"
        " gaussian_denom_ratio",
    ),
    # Messages that other architectures read otherwise.
    **honoured("Loss", "localization_loss classification_loss"),
    **no_effect(
        "Loss",
        "localization_weight classification_weight",
        f"the task's own weights count; {IGNORED_IN_TF2}",
        agreeing=(1,),
    ),
    **refused("Loss", "hard_example_miner"),
    **honoured("LocalizationLoss", "l1_localization_loss"),
    **refused("LocalizationLoss", "weighted_l2 weighted_smooth_l1"),
    **honoured("ClassificationLoss", "penalty_reduced_logistic_focal_loss"),
    **refused("ClassificationLoss", "weighted_sigmoid_focal weighted_sigmoid weighted_softmax"),
    **honoured("PenaltyReducedLogisticFocalLoss", "alpha beta"),
    **no_effect(
        "PostProcessing",
        "score_converter logit_scale",
        "as in the OD API, a CenterNet's scores are always sigmoids",
        agreeing=(1,),  # SIGMOID, and a scale of 1
    ),
    **same_either_way("BatchNonMaxSuppression", "change_coordinate_frame"),
    **refused("FixedShapeResizer", "convert_to_grayscale"),
    **refused("KeepAspectRatioResizer", "convert_to_grayscale"),
    **refused("ConditionalShapeResizer", "convert_to_grayscale"),
    **refused("PadToMultipleResizer", "convert_to_grayscale"),
}

_WINDOW: Range = "from 0 to 99", lambda value: 0 <= value <= 99
_RANGES: dict[str, dict[str, Range]] = {
    "CenterNet": {"num_classes": POSITIVE},
    "CenterNetFeatureExtractor": each("channel_stds depth_multiplier", POSITIVE),
    "CenterNet.ObjectDetection": each(
        "task_loss_weight offset_loss_weight scale_loss_weight", NOT_NEGATIVE
    ),
    "CenterNet.ObjectCenterParams": {
        "object_center_loss_weight": NOT_NEGATIVE,
        "min_box_overlap_iou": FRACTION,
        "max_box_predictions": KEPT_BOXES,
        "peak_max_pool_kernel_size": _WINDOW,
    },
    "CenterNet.PredictionHeadParams": each("num_filters kernel_sizes", POSITIVE),
    "CenterNet.KeypointEstimation": {
        **each(
            "task_loss_weight keypoint_regression_loss_weight keypoint_heatmap_loss_weight"
            " keypoint_offset_loss_weight box_scale candidate_search_scale",
            NOT_NEGATIVE,
        ),
        **each("score_distance_offset score_distance_multiplier std_dev_multiplier", POSITIVE),
        **each(
            "keypoint_candidate_score_threshold unmatched_keypoint_score rescoring_threshold",
            FRACTION,
        ),
        **each("peak_max_pool_kernel_size offset_peak_radius", _WINDOW),
        "num_candidates_per_keypoint": KEPT_BOXES,
    },
    "PenaltyReducedLogisticFocalLoss": each("alpha beta", NOT_NEGATIVE),
}
_REQUIRED = {
    "CenterNet": "image_resizer feature_extractor object_center_params object_detection_task",
    "CenterNet.ObjectCenterParams": "classification_loss",
    "CenterNet.ObjectDetection": "localization_loss",
    "CenterNet.KeypointEstimation": "task_name keypoint_class_name loss",
    "Loss": "localization_loss classification_loss",
}
_LOSS_WEIGHTS = {
    "object_center_params.object_center_loss_weight": "where objects are",
    "object_detection_task.task_loss_weight": "the boxes around them",
    "object_detection_task.scale_loss_weight": "how large a box is",
}
_LACKING = {
    "deepmac_mask_estimation": ("DeepMAC", "Mask R-CNN, or for boxes alone"),
    "mask_estimation_task": ("CenterNet with masks", "Mask R-CNN, or for boxes alone"),
    "densepose_estimation_task": ("DensePose", "CenterNet"),
    "track_estimation_task": ("CenterNet with tracking", "CenterNet"),
    "temporal_offset_task": ("CenterNet with tracking", "CenterNet"),
}


class CenterNetSpec(Architecture):
    config: messages.CenterNet

    name, title = "center_net", "CenterNet"
    exports_to_tflite = True
    tflite_layouts = ("tf2",)
    pads_before_normalising = True
    can_ignore_boxes = False
    has_depth_multiplier = True
    status, ranges, required = _STATUS, _RANGES, _REQUIRED
    post_processing_field = "post_processing"
    detection_limits = ("object_center_params.max_box_predictions",)
    loss_weights = _LOSS_WEIGHTS

    @property
    def unsupported(self) -> UnsupportedVariant | None:
        for field, (title, nearest) in _LACKING.items():
            if self.config.HasField(field):
                return UnsupportedVariant(title, f"{nearest}: remove {field}")
        if self.config.keypoint_estimation_task and not self.config.HasField(
            "object_detection_task"
        ):
            return UnsupportedVariant(
                "CenterNet without boxes", "CenterNet: add an object_detection_task"
            )
        return None

    @property
    def predicts_keypoints(self) -> bool:
        return bool(self.config.keypoint_estimation_task)

    def live_batch_norms(self) -> dict[str, bool]:
        if self.extractor.neck == "none":  # An hourglass, which is always synchronised.
            return {"backbone": True}
        return {"backbone": False, "neck": False}

    @property
    def pixel_scale(self) -> PixelScale:
        """Returns the config's normalisation, followed by the backbone's own."""
        features = self.config.feature_extractor
        first = PixelScale(
            _by_channel(features.channel_means, 0.0),
            _by_channel(features.channel_stds, 1.0),
            features.bgr_ordering,
        )
        return first.then(self.extractor.backbone.pixel_scale)

    @property
    def has_separable_neck(self) -> bool:
        features = self.config.feature_extractor
        is_asked_for = features.use_separable_conv or features.type == _SEPARABLE_TYPE
        return is_asked_for and self.has_neck_options

    @property
    def has_neck_options(self) -> bool:
        return self.extractor.neck == "upsampling" and self.extractor.backbone.has_separable_fpn

    @functools.cached_property
    def keypoint_sets(self) -> list[KeypointSet]:
        config = self.config
        if names := [task.keypoint_class_name for task in config.keypoint_estimation_task]:
            return read_keypoint_sets(config.keypoint_label_map_path, names, config.num_classes)
        return []

    @property
    def levels(self) -> range:
        return range(2, 3)

    @property
    def pyramid_stride(self) -> int:
        return self.extractor.backbone.coarsest_stride

    def takes_side(self, side: int) -> bool:
        return side % self.pyramid_stride == 0

    def conflicts(self, model: Field) -> Iterator[Finding]:
        block = model / "feature_extractor"
        for field in (block / "channel_means", block / "channel_stds"):
            if len(field.value) not in (0, 3):
                yield conflict(field, "images have 3 channels", "give 3 values")
        yield from _one_of(block / "upsampling_interpolation", ("nearest", "bilinear"))
        tasks = (model / "keypoint_estimation_task").items()
        for task in [model / "object_center_params", model / "object_detection_task", *tasks]:
            for head in (one for one in task.children() if one.name.endswith("_head_params")):
                if len(head.value.num_filters) != len(head.value.kernel_sizes):
                    message = "num_filters and kernel_sizes differ in length"
                    yield conflict(head, message, "give one of each for every layer")
        names: set[str] = set()
        for task in tasks:
            yield from _one_of(task / "candidate_ranking_mode", _RANKINGS)
            if (name := layer_name(task.value.task_name)) in names:
                message = "two keypoint tasks have this name, which also names their weights"
                yield conflict(task / "task_name", message, "give each its own")
            names.add(name)
        if (block := model / "post_processing").is_set and not (
            nms := block / "batch_non_max_suppression"
        ).is_set:
            yield missing(nms, "batch_non_max_suppression { ... }, or remove post_processing")
        yield from self._normalised_twice(model / "feature_extractor")

    def _normalised_twice(self, block: Field) -> Iterator[Finding]:
        own = self.extractor.backbone.pixel_scale
        if own == UNSCALED:
            return
        features = self.config.feature_extractor
        changes = {
            "channel_means": any(features.channel_means),
            "channel_stds": any(std != 1 for std in features.channel_stds),
            "bgr_ordering": features.bgr_ordering,
        }
        for name, is_change in changes.items():
            if is_change:
                yield (block / name).finding(
                    "warning",
                    "fields-conflict",
                    f"{block.value.type} normalises its input itself, and does so after {name}",
                    "as in the OD API, both apply, so pretrained weights get input they never saw",
                    "fix: remove channel_means, channel_stds and bgr_ordering, unless the "
                    "checkpoint was trained with them",
                )
                return

    def checkpoint_conflicts(self, model: Field, keys: Sequence[str]) -> Iterator[Finding]:
        """Checks the neck, which only some versions of the OD API make separable for this type."""
        block = model / "feature_extractor"
        neck = "model/_feature_extractor/_feature_extractor_model/layer_with_weights-3/kernel/"
        is_full = any(key.startswith((neck, "model/upsampling/smoothing_1/kernel")) for key in keys)
        is_implied = (
            block.value.type == _SEPARABLE_TYPE and not (block / "use_separable_conv").is_set
        )
        if is_implied and is_full:
            plain = f'"{_SEPARABLE_TYPE.removesuffix("_sep_conv")}"'
            yield (block / "type").finding(
                "error",
                "fields-conflict",
                "this type has a separable neck, and the checkpoint's is not",
                fix=Fix(f"set type: {plain}", ((block / "type").assign(plain),)),
            )

    def unread_fields(self, model: Field) -> Iterator[Finding]:
        is_read = dict.fromkeys(
            ("use_separable_conv", "upsampling_interpolation"), self.has_neck_options
        )
        is_read["depth_multiplier"] = self.extractor.backbone.takes_depth_multiplier
        yield from absent_parts(model / "feature_extractor", is_read)
        path = model / "keypoint_label_map_path"
        if path.is_set and not self.config.keypoint_estimation_task:
            yield unread(path, "there is no keypoint_estimation_task", "remove it")

    def changed_fields(self, model: Field) -> Iterator[Finding]:
        block, backbone = model / "feature_extractor", self.extractor.backbone
        assert model.parent and model.parent.parent
        is_fine_tuned = model.parent.parent.value.train_config.fine_tune_checkpoint
        is_whole = backbone.takes_depth_multiplier and block.value.depth_multiplier == 1
        if is_whole and not is_fine_tuned:
            yield (block / "type").finding(
                "warning",
                "field-changed",
                "the backbone starts from random weights, where the OD API downloads ImageNet's",
                "fix: set a fine_tune_checkpoint",
            )


def _by_channel(values: Sequence[float], default: float) -> tuple[float, float, float]:
    first, second, third = values or [default] * 3
    return first, second, third


def _one_of(field: Field, choices: Sequence[str]) -> Iterator[Finding]:
    if field.value not in choices:
        yield field.finding(
            "error",
            "field-not-supported",
            f'"{field.value}" is not a valid {field.name}',
            f"fix: use {' or '.join(choices)}",
        )
