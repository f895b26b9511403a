"""From the config.json of a D-FINE that transformers saved to its block in a config."""

from typing import Any

from harness.config import messages
from harness.specs.backbones import ZERO_TO_ONE
from harness.specs.hgnet import HGNETS, HgNet, Stage
from harness.specs.published import Published, set_changed, values_at

# Each of their fields that is one of ours, with the same default.
_SAME = {
    "num_queries": "num_queries",
    "encoder_hidden_dim": "encoder.hidden_size",
    "encoder_layers": "encoder.num_layers",
    "encoder_attention_heads": "encoder.num_heads",
    "encoder_ffn_dim": "encoder.feed_forward_size",
    "d_model": "decoder.hidden_size",
    "decoder_layers": "decoder.num_layers",
    "decoder_attention_heads": "decoder.num_heads",
    "decoder_ffn_dim": "decoder.feed_forward_size",
    "max_num_bins": "decoder.num_bins",
    "lqe_hidden_dim": "decoder.quality_size",
    "num_denoising": "denoising.num_queries",
    "label_noise_ratio": "denoising.label_noise_ratio",
    "box_noise_scale": "denoising.box_noise_scale",
    "matcher_class_cost": "matcher.class_cost",
    "matcher_bbox_cost": "matcher.l1_cost",
    "matcher_giou_cost": "matcher.giou_cost",
    "matcher_alpha": "matcher.alpha",
    "matcher_gamma": "matcher.gamma",
    "weight_loss_vfl": "loss.classification_weight",
    "weight_loss_bbox": "loss.l1_weight",
    "weight_loss_giou": "loss.giou_weight",
    "weight_loss_fgl": "loss.distribution_weight",
    "weight_loss_ddf": "loss.distillation_weight",
    "focal_loss_alpha": "loss.alpha",
    "focal_loss_gamma": "loss.gamma",
}
_OTHERS = {
    "backbone_config": {},
    "freeze_backbone_batch_norms": True,
    "hidden_expansion": 1.0,
    "depth_mult": 1.0,
    "num_feature_levels": 3,
    "encode_proj_layers": [2],
    "decoder_in_channels": [256, 256, 256],
    "decoder_n_points": [4],
    "eval_idx": -1,
    "transformers_version": "",
}
_FIXED = {
    **dict.fromkeys(("dropout", "activation_dropout", "attention_dropout"), 0),
    **dict.fromkeys(("layer_norm_eps", "batch_norm_eps"), 1e-5),
    **dict.fromkeys(("with_box_refine", "use_focal_loss", "auxiliary_loss"), True),
    **dict.fromkeys(("normalize_before", "learn_initial_query", "use_timm_backbone"), False),
    **dict.fromkeys(("eval_size", "backbone")),
    "activation_function": "silu",
    "encoder_activation_function": "gelu",
    "decoder_activation_function": "relu",
    "positional_encoding_temperature": 10000,
    "layer_scale": 1,
    "top_prob_values": 4,
    "lqe_layers": 2,
    "decoder_offset_scale": 0.5,
    "decoder_method": "default",
}
# They are for first weights, repeat other fields, or give way to stored tensors, there as here.
_IGNORED = (
    "initializer_range initializer_bias_prior_prob use_pretrained_backbone backbone_kwargs"
    " encoder_in_channels feat_strides head_dim anchor_image_size eos_coefficient up reg_scale"
    " disable_custom_kernels"
)

# In the order of our Stage's fields.
_STAGES = {
    "stage_mid_channels": [48, 96, 192, 384],
    "stage_out_channels": [128, 512, 1024, 2048],
    "stage_num_blocks": [1, 1, 3, 1],
    "stage_numb_of_layers": [6, 6, 6, 6],
    "stage_kernel_size": [3, 3, 5, 5],
    "stage_light_block": [False, False, True, True],
}
_BACKBONE = _STAGES | {
    "stem_channels": [3, 32, 48],
    "use_learnable_affine_block": False,
    "out_indices": [2, 3, 4],
}
_BACKBONE_FIXED = {
    "model_type": "hgnet_v2",
    "num_channels": 3,
    "hidden_act": "relu",
    "stem_strides": [2, 1, 1, 2, 1],
    "stage_downsample": [False, True, True, True],
    "stage_downsample_strides": [2, 2, 2, 2],
}
# They repeat other fields, or are left over from a ResNet's config.
_BACKBONE_IGNORED = (
    "stage_in_channels hidden_sizes stage_names out_features initializer_range depths"
    " embedding_size layer_type downsample_in_bottleneck downsample_in_first_stage"
)


def model_of(published: Published) -> messages.DetectionModel:
    model, config = messages.DetectionModel(), dict(published.config)
    block = model.d_fine
    block.num_classes = len(published.class_names)
    if isinstance(points := config.get("decoder_n_points"), int):
        config["decoder_n_points"] = [points]
    usual = values_at(block, _SAME)
    given = published.settings(config, usual | _OTHERS, _FIXED, _IGNORED)
    backbone = published.settings(
        given["backbone_config"], _BACKBONE, _BACKBONE_FIXED, _BACKBONE_IGNORED
    )
    levels = len(backbone["out_indices"])
    points = given["decoder_n_points"] * (levels if len(given["decoder_n_points"]) == 1 else 1)
    _require_usual_pyramid(published, given | backbone, levels, points)

    block.image_resizer.CopyFrom(published.resizer({"height": 640, "width": 640}))
    _set_backbone(block.feature_extractor, published, backbone)
    if given["freeze_backbone_batch_norms"]:
        block.freeze_batchnorm = True
    set_changed(block, _SAME, given)
    block.encoder.fusion_size = round(given["hidden_expansion"] * block.encoder.hidden_size // 2)
    block.encoder.fusion_blocks = round(3 * given["depth_mult"])
    block.decoder.num_points.extend(points)
    block.max_detections = block.num_queries
    # Before release 5 it had the authors' order. A square input never showed the weights that.
    size = block.image_resizer.fixed_shape_resizer
    is_square = 0 < size.height == size.width
    block.encoder.positions_by_row = is_square or not given["transformers_version"].startswith("4.")
    return model


def _require_usual_pyramid(
    published: Published, given: dict[str, Any], levels: int, points: list[int]
) -> None:
    """Refuses any but the backbone's last maps, with attention on the coarsest."""
    if len(points) != levels:
        raise published.refusal(f"its decoder_n_points must have a value for each of {levels} maps")
    only = {
        "out_indices": [1, 2, 3, 4][-levels:],
        "num_feature_levels": levels,
        "encode_proj_layers": [levels - 1],
        "decoder_in_channels": [given["encoder_hidden_dim"]] * levels,
        "eval_idx": given["decoder_layers"] - 1 if given["eval_idx"] >= 0 else -1,
    }
    published.settings({name: given[name] for name in only}, {}, only)


def _set_backbone(
    features: messages.DFine_FeatureExtractor, published: Published, given: dict[str, Any]
) -> None:
    if {len(given[name]) for name in _STAGES} != {4} or len(given["stem_channels"]) != 3:
        raise published.refusal("its backbone must have 4 stages, and 3 values in stem_channels")
    stages = tuple(map(Stage, *(given[name] for name in _STAGES)))
    layout = HgNet(tuple(given["stem_channels"][1:]), stages, given["use_learnable_affine_block"])
    number = next((number for number, known in HGNETS.items() if known == layout), 0)
    features.type = f"d_fine_hgnet_v2_b{number}"
    if layout != HGNETS[number]:
        features.stem_widths.extend(layout.stem_widths)
        features.learnable_affine = layout.learnable_affine
        for stage in stages:
            features.stage.add(**stage._asdict())
    if (scale := published.pixel_scale(normalises=False)) != ZERO_TO_ONE:
        features.channel_means.extend(scale.mean)
        features.channel_stds.extend(scale.std)
