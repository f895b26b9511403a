"""From an `ssd` block to a detector. The parts below it take plain arguments."""

import functools
from dataclasses import replace
from typing import Any

from harness.config import messages
from harness.config.schema import active, chosen, enum_name
from harness.models.architectures.ssd.detector import HardExampleMiner, Ssd, SsdLoss
from harness.models.backbones import BackboneOptions, build_backbone
from harness.models.heads import PerMapPredictor, PerMapShape, SharedPredictor, SharedShape
from harness.models.layers import LayerOptions, LayerStore, conv_style
from harness.models.necks import BiFpn, ExtraMaps, FeaturePyramid
from harness.models.ops.anchors import build_anchors
from harness.models.ops.boxes import ArgMaxMatcher, BoxCoder
from harness.models.ops.losses import build_class_loss, half_squared, huber
from harness.models.ops.postprocess import build_postprocessor
from harness.specs.architectures.ssd import SsdSpec
from harness.specs.backbones import Extractor


def build(spec: SsdSpec, options: LayerOptions, *, timm: bool) -> Ssd:
    config, extractor = spec.config, spec.extractor
    features = config.feature_extractor
    plain = replace(options, freeze_batch_norm=config.freeze_batchnorm)
    padded = replace(plain, explicit_padding=features.use_explicit_padding)
    stores = {
        "backbone": LayerStore(padded if extractor.backbone.takes_freeze_batchnorm else options),
        "neck": LayerStore(padded),
        "predictor": LayerStore(plain),
        "unused_layers": LayerStore(options),
    }
    overrides = features.override_base_feature_extractor_hyperparams
    backbone = BackboneOptions(
        extractor=extractor,
        store=stores["backbone"],
        unused_store=stores["unused_layers"],
        override=conv_style(features.conv_hyperparams, extractor) if overrides else None,
        multiplier=features.depth_multiplier,
        min_depth=features.min_depth if extractor.takes_depth_multiplier else 1,
        lite=features.use_depthwise,
        synchronized=features.conv_hyperparams.HasField("sync_batch_norm"),
        timm=timm,
    )
    anchors = build_anchors(config.anchor_generator)
    return Ssd(
        extractor=extractor,
        timm=timm,
        stores=stores,
        pad_to_multiple=features.pad_to_multiple,
        backbone=build_backbone(backbone),
        neck=_neck(stores["neck"], spec, backbone),
        predictor=_predictor(stores["predictor"], config, extractor, anchors.per_cell),
        anchors=anchors,
        loss=_loss(config),
        postprocessor=build_postprocessor(
            config.post_processing, has_background_slot=config.add_background_class
        ),
    )


def _neck(store: LayerStore, spec: SsdSpec, backbone: BackboneOptions) -> Any:
    config, levels = spec.config.feature_extractor, spec.levels
    extractor = backbone.extractor
    style = conv_style(config.conv_hyperparams, extractor)
    if extractor.neck == "extra_maps":
        return ExtraMaps(store, style, backbone, len(levels))
    if extractor.neck == "bifpn":
        return BiFpn(
            store,
            style,
            levels,
            extractor.backbone,
            rounds=config.bifpn.num_iterations,
            filters=config.bifpn.num_filters,
            combine_method=config.bifpn.combine_method,
            skips_equal_widths=spec.bifpn_skips_equal_widths,
        )
    depth = backbone.width(config.fpn.additional_layer_depth)
    separable = backbone.lite and extractor.backbone.has_separable_fpn
    return FeaturePyramid(store, style, extractor, levels, depth, separable=separable)


def _predictor(
    store: LayerStore, ssd: messages.Ssd, extractor: Extractor, per_cell: list[int]
) -> Any:
    config = active(ssd.box_predictor)
    style = conv_style(config.conv_hyperparams, extractor)
    common = {
        "class_slots": ssd.num_classes + ssd.add_background_class,
        "kernel_size": config.kernel_size,
        "class_bias": config.class_prediction_bias_init,
        "dropout_rate": 1 - config.dropout_keep_probability if config.use_dropout else 0.0,
        "separable": config.use_depthwise,
    }
    if chosen(ssd.box_predictor) == "convolutional_box_predictor":
        per_map = PerMapShape(
            anchors_per_cell=per_cell,
            extra_layers=config.num_layers_before_predictor,
            depth_range=(config.min_depth, config.max_depth),
            style_depthwise=extractor.tf1,
            **common,
        )
        return PerMapPredictor(store, style, per_map)
    shared = SharedShape(
        levels=len(per_cell),
        anchors_per_cell=per_cell[0],
        depth=config.depth,
        tower_layers=config.num_layers_before_predictor,
        share_tower=config.share_prediction_tower,
        style_heads=config.apply_conv_hyperparams_to_heads or extractor.tf1,
        **common,
    )
    if config.apply_conv_hyperparams_pointwise:
        style = replace(style, reaches_pointwise=True)
    return SharedPredictor(store, style, shared)


def _loss(ssd: messages.Ssd) -> SsdLoss:
    coder, matcher, loss = ssd.box_coder.faster_rcnn_box_coder, ssd.matcher.argmax_matcher, ssd.loss
    thresholds = matcher.unmatched_threshold, matcher.matched_threshold
    smooth_l1 = functools.partial(huber, delta=loss.localization_loss.weighted_smooth_l1.delta)
    return SsdLoss(
        matcher=ArgMaxMatcher(
            None if matcher.ignore_thresholds else thresholds,
            matcher.negatives_lower_than_unmatched,
            matcher.force_match_for_each_row,
        ),
        coder=BoxCoder((coder.y_scale, coder.x_scale, coder.height_scale, coder.width_scale)),
        box_loss=half_squared if chosen(loss.localization_loss) == "weighted_l2" else smooth_l1,
        class_loss=build_class_loss(loss.classification_loss),
        miner=_miner(loss) if loss.HasField("hard_example_miner") else None,
        has_background_slot=ssd.add_background_class,
        background_as_zeros=ssd.encode_background_as_zeros,
        negative_weight=ssd.negative_class_weight,
        localization_weight=loss.localization_weight,
        classification_weight=loss.classification_weight,
        divide_by_matches=ssd.normalize_loss_by_num_matches,
        divide_by_code_size=ssd.normalize_loc_loss_by_codesize,
    )


def _miner(loss: messages.Loss) -> HardExampleMiner:
    config = loss.hard_example_miner
    localization_weight, classification_weight = {
        "BOTH": (loss.localization_weight, loss.classification_weight),
        "CLASSIFICATION": (0.0, 1.0),
        "LOCALIZATION": (1.0, 0.0),
    }[enum_name(config, "loss_type")]
    return HardExampleMiner(
        max_examples=config.num_hard_examples,
        iou_threshold=config.iou_threshold,
        localization_weight=localization_weight,
        classification_weight=classification_weight,
        negatives_per_positive=config.max_negatives_per_positive,
        min_negatives=config.min_negatives_per_image,
    )
