"""Which of a model's batch norms take a batch's statistics, and whether over all replicas."""

from harness.config.schema import Message, active, chosen
from harness.specs.backbones import Extractor


def live_batch_norms(model: Message, extractor: Extractor) -> dict[str, bool]:
    """For an `ssd` or `faster_rcnn` block: each part that has any, and if they are synchronised."""
    features = model.feature_extractor
    kind = chosen(features.conv_hyperparams) if extractor.neck != "none" else None
    is_overridden = features.override_base_feature_extractor_hyperparams
    has_own = not is_overridden or extractor.neck in ("none", "bifpn")
    kinds = {"backbone": kind or ("batch_norm" if has_own else None), "neck": kind}
    if extractor.model == "faster_rcnn":
        kinds["RPN"] = chosen(model.first_stage_box_predictor_conv_hyperparams)
        kinds = kinds if features.batch_norm_trainable else {}
    elif model.freeze_batchnorm:
        kinds = {"backbone": kinds["backbone"]} if extractor.backbone == "efficientnet" else {}
    else:
        kinds["predictor"] = _in_predictor(model.box_predictor)
    return {part: kind == "sync_batch_norm" for part, kind in kinds.items() if kind}


def _in_predictor(block: Message) -> str | None:
    if chosen(block) == "convolutional_box_predictor":
        config = active(block)
        has_tower = config.num_layers_before_predictor and max(config.min_depth, config.max_depth)
        return chosen(config.conv_hyperparams) if has_tower or config.use_depthwise else None
    config = block.weight_shared_convolutional_box_predictor
    return chosen(config.conv_hyperparams) if config.num_layers_before_predictor else None
