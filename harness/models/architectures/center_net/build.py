"""From a `center_net` block to a detector."""

from dataclasses import replace
from typing import Any

import tensorflow as tf

from harness.config import messages
from harness.config.schema import Message
from harness.models.architectures.center_net.boxes import BoxTask, CentreTask
from harness.models.architectures.center_net.detector import CenterNet
from harness.models.architectures.center_net.keypoints import KeypointTask
from harness.models.architectures.center_net.maps import FocalLoss, Head
from harness.models.backbones import BackboneOptions, build_backbone
from harness.models.detector import PARTS
from harness.models.layers import LayerOptions, LayerStore
from harness.models.necks import Deconvolution, UpsamplingPyramid
from harness.models.ops.postprocess import Postprocessor, build_postprocessor
from harness.specs.architectures.base import KeypointSet, layer_name
from harness.specs.architectures.center_net import CenterNetSpec

_HIDDEN = [(256, 3)]  # a head's layers, unless the config lists them


def build(spec: CenterNetSpec, options: LayerOptions, *, timm: bool) -> CenterNet:
    config, extractor = spec.config, spec.extractor
    stores = {part: LayerStore(replace(options, decays_weights=False)) for part in PARTS}
    is_scaled = extractor.backbone.takes_depth_multiplier
    backbone = BackboneOptions(
        extractor=extractor,
        store=stores["backbone"],
        unused_store=stores["unused_layers"],
        multiplier=config.feature_extractor.depth_multiplier if is_scaled else 1.0,
    )
    heads = _Heads(stores["predictor"], spec)
    centres, boxes = config.object_center_params, config.object_detection_task
    bias = centres.heatmap_bias_init
    return CenterNet(
        extractor=extractor,
        timm=timm,
        stores=stores,
        backbone=build_backbone(backbone),
        neck=_neck(stores["neck"], spec),
        centres=CentreTask(
            heads=heads("object_center", centres, "center", config.num_classes, bias),
            loss=_focal_loss(centres.classification_loss),
            weight=centres.object_center_loss_weight,
            overlap=centres.min_box_overlap_iou,
            peak_window=centres.peak_max_pool_kernel_size,
            max_peaks=centres.max_box_predictions,
        ),
        boxes=BoxTask(
            size_heads=heads("box/scale", boxes, "scale", 2),
            offset_heads=heads("box/offset", boxes, "offset", 2),
            size_weight=boxes.scale_loss_weight * boxes.task_loss_weight,
            offset_weight=boxes.offset_loss_weight * boxes.task_loss_weight,
        ),
        keypoints=[
            _keypoint_task(task, points, heads)
            for task, points in zip(
                config.keypoint_estimation_task, spec.keypoint_sets, strict=True
            )
        ],
        suppression=_suppression(config),
    )


class _Heads:
    def __init__(self, store: LayerStore, spec: CenterNetSpec) -> None:
        self._store, self._spec = store, spec

    def __call__(
        self, name: str, task: Message, kind: str, channels: int, bias: float = 0.0
    ) -> list[Head]:
        """Builds a head for each stack, with the layers of the task's KIND_head_params."""
        hidden, separable = _HIDDEN, self._spec.config.use_depthwise
        if task.HasField(field := f"{kind}_head_params"):
            listed = getattr(task, field)
            hidden = list(zip(listed.num_filters, listed.kernel_sizes, strict=True))
        names = (f"head/{name}/{n}" for n in range(self._spec.extractor.backbone.stacks))
        return [
            Head(self._store, one, hidden, channels, separable=separable, bias=bias)
            for one in names
        ]


def _neck(store: LayerStore, spec: CenterNetSpec) -> Any:
    backbone = spec.extractor.backbone
    if spec.extractor.neck == "deconvolution":
        return Deconvolution(store, backbone)
    if spec.extractor.neck == "none":
        return lambda taps, _mode: tf.split(taps[backbone.top_level], backbone.stacks, -1)
    method = spec.config.feature_extractor.upsampling_interpolation
    bilinear = spec.has_neck_options and method == "bilinear"
    return UpsamplingPyramid(store, backbone, separable=spec.has_separable_neck, bilinear=bilinear)


def _focal_loss(config: messages.ClassificationLoss) -> FocalLoss:
    focal = config.penalty_reduced_logistic_focal_loss
    return FocalLoss(focal.alpha, focal.beta)


def _keypoint_task(
    config: messages.CenterNet_KeypointEstimation, points: KeypointSet, heads: _Heads
) -> KeypointTask:
    name, count = f"{layer_name(config.task_name)}/keypoint", len(points.ids)
    kinds = (
        heads(f"{name}/heatmap", config, "heatmap", count, config.heatmap_bias_init),
        heads(f"{name}/offset", config, "offset", 2 * count if config.per_keypoint_offset else 2),
        heads(f"{name}/regression", config, "regress", 2 * count),
    )
    return KeypointTask(
        config=config,
        points=points,
        stds=[config.keypoint_label_to_std.get(label, 1.0) for label in points.labels],
        heads=list(zip(*kinds, strict=True)),
        loss=_focal_loss(config.loss.classification_loss),
    )


def _suppression(config: messages.CenterNet) -> Postprocessor | None:
    if not config.HasField("post_processing"):
        return None
    built = build_postprocessor(config.post_processing, has_background_slot=False)
    return replace(built, to_scores=tf.sigmoid, logit_scale=1.0)
