"""From a `faster_rcnn` block to a detector. The parts below it take plain arguments."""

from collections.abc import Callable
from dataclasses import replace

import tensorflow as tf

from harness.config import messages
from harness.models.architectures.faster_rcnn.detector import FasterRcnn
from harness.models.architectures.faster_rcnn.first_stage import BalancedSampler, FirstStage
from harness.models.architectures.faster_rcnn.mask_stage import build_mask_stage
from harness.models.architectures.faster_rcnn.second_stage import SecondStage
from harness.models.backbones import Backbone, BackboneOptions, build_backbone, run
from harness.models.detector import PARTS, padded_to
from harness.models.heads import PerMapPredictor, PerMapShape
from harness.models.layers import (
    ConvStyle,
    Layer,
    LayerOptions,
    LayerStore,
    Mode,
    activation,
    chain,
    conv_style,
    dropout,
    max_pool,
)
from harness.models.necks import FeaturePyramid
from harness.models.ops.anchors import build_anchors
from harness.models.ops.losses import build_class_loss
from harness.models.ops.postprocess import Postprocessor, build_postprocessor
from harness.specs.architectures.faster_rcnn import FasterRcnnSpec
from harness.specs.backbones import Extractor

FeatureMaps = Callable[[tf.Tensor, Mode], list[tf.Tensor]]

_DENSE_UNITS = 1024


def build(spec: FasterRcnnSpec, options: LayerOptions, *, timm: bool) -> FasterRcnn:
    config, extractor = spec.config, spec.extractor
    block = config.feature_extractor
    options = replace(options, freeze_batch_norm=not block.batch_norm_trainable)
    stores = {part: LayerStore(options) for part in PARTS}
    has_fpn, style = extractor.neck == "fpn", conv_style(block.conv_hyperparams, extractor)
    backbone_options = BackboneOptions(
        extractor=extractor,
        store=stores["backbone"],
        unused_store=stores["unused_layers"],
        override=style if has_fpn and block.override_base_feature_extractor_hyperparams else None,
        atrous=spec.is_atrous,
        synchronized=has_fpn and block.conv_hyperparams.HasField("sync_batch_norm"),
        timm=timm,
    )
    backbone = build_backbone(backbone_options)
    if has_fpn:
        pyramid = FeaturePyramid(
            stores["neck"], style, extractor, spec.levels, block.fpn.additional_layer_depth
        )
        features, body = _pyramid_parts(
            backbone, pyramid, spec.pyramid_stride, stores["neck"], style
        )
    else:
        features, body = _split_parts(backbone)
    channels = _DENSE_UNITS if has_fpn else extractor.backbone.widths[extractor.backbone.top_level]
    predictor = stores["predictor"]
    return FasterRcnn(
        extractor=extractor,
        timm=timm,
        stores=stores,
        features=features,
        first_stage=_first_stage(predictor, config, extractor),
        second_stage=_second_stage(predictor, config, extractor, body),
        mask_stage=build_mask_stage(predictor, spec, channels) if spec.predicts_masks else None,
        postprocessor=build_postprocessor(config.second_stage_post_processing),
    )


def _split_parts(backbone: Backbone) -> tuple[FeatureMaps, Layer]:
    """Splits the backbone into what runs on the image, and the last level, which runs on crops."""
    *early, last = backbone.values()
    return lambda images, mode: [chain(*early)(images, mode)], last


def _pyramid_parts(
    backbone: Backbone, pyramid: FeaturePyramid, stride: int, store: LayerStore, style: ConvStyle
) -> tuple[FeatureMaps, Layer]:
    def features(images: tf.Tensor, mode: Mode) -> list[tf.Tensor]:
        return pyramid(run(backbone, padded_to(images, stride), mode), mode)

    relu = ConvStyle(activation=tf.nn.relu)
    return features, chain(
        lambda crops, _mode: tf.reshape(crops, [-1, crops.shape[1:].num_elements()]),
        store.dense("dense", relu, _DENSE_UNITS),
        activation(relu),
        store.batch_norm("freezable_batch_norm", style),
        store.dense("dense_1", relu, _DENSE_UNITS),
        activation(relu),
        lambda vectors, _mode: tf.reshape(vectors, [-1, 1, 1, _DENSE_UNITS]),
    )


def _first_stage(
    store: LayerStore, config: messages.FasterRcnn, extractor: Extractor
) -> FirstStage:
    style = conv_style(config.first_stage_box_predictor_conv_hyperparams, extractor)
    anchors = build_anchors(config.first_stage_anchor_generator, always_centred=True)
    conv = store.conv(
        "RPNConv",
        style,
        config.first_stage_box_predictor_depth,
        config.first_stage_box_predictor_kernel_size,
        dilation_rate=config.first_stage_atrous_rate,
    )
    shape = PerMapShape(anchors_per_cell=anchors.per_cell, class_slots=2)
    return FirstStage(
        conv=chain(conv, store.finish("RPNBatchNorm", replace(style, activation=tf.nn.relu6))),
        predictor=PerMapPredictor(store, style, shape),
        anchors=anchors,
        clip_anchors_in_training=config.clip_anchors_to_image,
        suppressor=Postprocessor(
            to_scores=tf.nn.softmax,
            score_threshold=config.first_stage_nms_score_threshold,
            iou_threshold=config.first_stage_nms_iou_threshold,
            max_per_class=config.first_stage_max_proposals,
            max_total=config.first_stage_max_proposals,
        ),
        sampler=BalancedSampler(
            config.first_stage_minibatch_size, config.first_stage_positive_balance_fraction
        ),
        localization_weight=config.first_stage_localization_loss_weight,
        objectness_weight=config.first_stage_objectness_loss_weight,
    )


def _second_stage(
    store: LayerStore, config: messages.FasterRcnn, extractor: Extractor, body: Layer
) -> SecondStage:
    predictor = config.second_stage_box_predictor.mask_rcnn_box_predictor
    # The OD API reads fc_hyperparams on TensorFlow 1 only.
    style = conv_style(predictor.fc_hyperparams, extractor) if extractor.tf1 else ConvStyle()
    rate = 1 - predictor.dropout_keep_probability if predictor.use_dropout else 0.0
    box_slots = 1 if predictor.share_box_across_classes else config.num_classes

    def head(name: str, units: int) -> Layer:
        return chain(dropout(name, rate), store.dense(f"{name}_dense", style, units))

    return SecondStage(
        crop_size=config.initial_crop_size,
        body=chain(max_pool(config.maxpool_kernel_size, config.maxpool_stride, "VALID"), body),
        box_head=head("BoxEncodingPredictor", 4 * box_slots),
        class_head=head("ClassPredictor", config.num_classes + 1),
        box_slots=box_slots,
        sampler=BalancedSampler(
            config.second_stage_batch_size, config.second_stage_balance_fraction
        ),
        class_loss=build_class_loss(config.second_stage_classification_loss),
        localization_weight=config.second_stage_localization_loss_weight,
        classification_weight=config.second_stage_classification_loss_weight,
    )
