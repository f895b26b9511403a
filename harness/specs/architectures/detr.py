"""DETR (Carion et al., 2020): a ResNet, and a transformer whose queries each find one object."""

from collections.abc import Iterator

from harness.config import messages
from harness.config.document import Field
from harness.findings.finding import Finding
from harness.specs.architectures.base import Architecture, conflict
from harness.specs.backbones import EXTRACTORS, IMAGENET_SCALE, PixelScale
from harness.specs.fields import (
    KEPT_BOXES,
    NOT_NEGATIVE,
    POSITIVE,
    Range,
    Table,
    each,
    honoured,
    refused,
)
from harness.specs.published import Published, set_changed, values_at

_DROPOUTS = "dropout attention_dropout activation_dropout"
_COSTS = "class_cost l1_cost giou_cost"
_WEIGHTS = "classification_weight l1_weight giou_weight"
_STACK = "num_layers num_heads feed_forward_size"

_STATUS: Table = {
    **honoured(
        "Detr",
        "num_classes image_resizer feature_extractor num_queries hidden_size encoder decoder"
        f" freeze_batchnorm normalize_between_layers boxes_span_padding matcher loss"
        f" {_DROPOUTS}",
    ),
    **honoured("Detr.FeatureExtractor", "type depth_multiplier channel_means channel_stds"),
    **honoured("Detr.Stack", _STACK),
    **honoured("Detr.Matcher", _COSTS),
    **honoured("Detr.Loss", f"{_WEIGHTS} background_weight auxiliary"),
    **refused("FixedShapeResizer", "convert_to_grayscale"),
    **refused("KeepAspectRatioResizer", "convert_to_grayscale"),
    **refused("ConditionalShapeResizer", "convert_to_grayscale"),
    **refused("PadToMultipleResizer", "convert_to_grayscale"),
}

_RATE: Range = "from 0 to under 1", lambda value: 0 <= value < 1
_COUNT: Range = "from 1 to 64", lambda value: 1 <= value <= 64
# A position takes a sine and a cosine of each frequency, for each axis.
_WIDTH: Range = "a multiple of 4, up to 4096", lambda value: 0 < value <= 4096 and value % 4 == 0
_RANGES: dict[str, dict[str, Range]] = {
    "Detr": {
        "num_classes": POSITIVE,
        "num_queries": KEPT_BOXES,
        "hidden_size": _WIDTH,
        **each(_DROPOUTS, _RATE),
    },
    "Detr.FeatureExtractor": each("depth_multiplier channel_stds", POSITIVE),
    "Detr.Stack": {
        **each("num_layers num_heads", _COUNT),
        "feed_forward_size": ("from 1 to 32768", lambda value: 1 <= value <= 32768),
    },
    "Detr.Matcher": each(_COSTS, NOT_NEGATIVE),
    "Detr.Loss": {**each(_WEIGHTS, NOT_NEGATIVE), "background_weight": POSITIVE},
}
_REQUIRED = {"Detr": "image_resizer feature_extractor"}
_LOSS_WEIGHTS = {"loss.classification_weight": "which query has an object"}

# By its name in transformers' config, each field's path here. The defaults are the same.
_FROM_TRANSFORMERS = {
    "num_queries": "num_queries",
    "d_model": "hidden_size",
    **{name: name for name in _DROPOUTS.split()},
    **{f"{stack}_layers": f"{stack}.num_layers" for stack in ("encoder", "decoder")},
    **{f"{stack}_attention_heads": f"{stack}.num_heads" for stack in ("encoder", "decoder")},
    **{f"{stack}_ffn_dim": f"{stack}.feed_forward_size" for stack in ("encoder", "decoder")},
    "auxiliary_loss": "normalize_between_layers",
    "class_cost": "matcher.class_cost",
    "bbox_cost": "matcher.l1_cost",
    "giou_cost": "matcher.giou_cost",
    "bbox_loss_coefficient": "loss.l1_weight",
    "giou_loss_coefficient": "loss.giou_weight",
    "eos_coefficient": "loss.background_weight",
}
_ONLY = {
    "architectures": ["DetrForObjectDetection"],
    "activation_function": "relu",
    "position_embedding_type": "sine",
    "dilation": False,
    "num_channels": 3,
    "encoder_layerdrop": 0,
    "decoder_layerdrop": 0,
    "scale_embedding": False,
    "pruned_heads": {},
}
_WITHOUT_EFFECT = (
    "backbone_config use_timm_backbone use_pretrained_backbone init_std init_xavier_std"
    " mask_loss_coefficient dice_loss_coefficient classifier_dropout max_position_embeddings"
    " num_hidden_layers"
)
_BACKBONE_ONLY = {
    "num_channels": 3,
    "in_chans": 3,
    "output_stride": 32,
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
    "pruned_heads": {},
}
_BACKBONE_WITHOUT_EFFECT = (
    "out_features out_indices stage_names features_only use_pretrained_backbone use_timm_backbone"
    " freeze_batch_norm_2d"
)
_USUAL_SIZE = {"shortest_edge": 800, "longest_edge": 1333}
_RESNETS = {
    ("basic", 2, 2, 2, 2): 18,
    ("basic", 3, 4, 6, 3): 34,
    ("bottleneck", 3, 4, 6, 3): 50,
    ("bottleneck", 3, 4, 23, 3): 101,
    ("bottleneck", 3, 8, 36, 3): 152,
}


class DetrSpec(Architecture):
    config: messages.Detr

    name, title = "detr", "DETR"
    transformers_type = "detr"
    exports_to_tflite = True
    status, ranges, required = _STATUS, _RANGES, _REQUIRED
    levels = range(5, 6)
    queries_field = "num_queries"
    fixed_by_weights = (
        *("num_queries", "hidden_size", "normalize_between_layers"),
        *("feature_extractor.type", "feature_extractor.depth_multiplier"),
        *("feature_extractor.channel_means", "feature_extractor.channel_stds"),
        *(f"{stack}.{name}" for stack in ("encoder", "decoder") for name in _STACK.split()),
    )
    batch_norm_switch = "freeze_batchnorm", False
    loss_weights = _LOSS_WEIGHTS

    @classmethod
    def from_transformers(cls, published: Published) -> messages.DetectionModel:
        block = (model := messages.DetectionModel()).detr
        block.num_classes = len(published.class_names)
        block.image_resizer.CopyFrom(published.resizer(_USUAL_SIZE))
        is_padded = block.image_resizer.keep_aspect_ratio_resizer.pad_to_max_dimension
        if is_padded and published.preprocessor.get("do_convert_annotations") is not False:
            block.boxes_span_padding = True
        defaults = values_at(block, _FROM_TRANSFORMERS)
        others = {"backbone": "resnet50", "backbone_kwargs": {}}
        given = published.settings(published.config, defaults | others, _ONLY, _WITHOUT_EFFECT)
        set_changed(block, _FROM_TRANSFORMERS, given)
        block.loss.auxiliary = given["auxiliary_loss"]

        published.settings(given["backbone_kwargs"], {}, _BACKBONE_ONLY, _BACKBONE_WITHOUT_EFFECT)
        network, multiplier = _backbone(published, given["backbone"])
        features = block.feature_extractor
        features.type = f"detr_{network}"
        if features.type not in EXTRACTORS:
            raise published.refusal(f"its backbone is {network}, and must be a plain ResNet")
        if multiplier != 1:
            features.depth_multiplier = multiplier
        if (scale := published.pixel_scale(normalises=True)) != IMAGENET_SCALE:
            features.channel_means[:], features.channel_stds[:] = scale.mean, scale.std
        return model

    @property
    def trains_batch_norm(self) -> bool:
        return not self.config.freeze_batchnorm

    def live_batch_norms(self) -> dict[str, bool]:
        return {"backbone": False} if self.trains_batch_norm else {}

    @property
    def pixel_scale(self) -> PixelScale:
        features = self.config.feature_extractor
        return IMAGENET_SCALE.replaced(features.channel_means, features.channel_stds)

    def conflicts(self, model: Field) -> Iterator[Finding]:
        for name in ("channel_means", "channel_stds"):
            if len((field := model / "feature_extractor" / name).value) not in (0, 3):
                yield conflict(field, "images have 3 channels", "give 3 values")
        for heads in (model / stack / "num_heads" for stack in ("encoder", "decoder")):
            if heads.value > 0 and (width := self.config.hidden_size) % heads.value:
                message = f"{heads.value} heads cannot share a hidden_size of {width} equally"
                yield conflict(heads, message, "make hidden_size a multiple of num_heads")
        if not any(getattr(self.config.matcher, name) for name in _COSTS.split()):
            message = "every cost is 0, so objects would go to queries by chance"
            yield conflict(model / "matcher", message, "remove the matcher block")
        if not (self.config.loss.l1_weight or self.config.loss.giou_weight):
            message = "l1_weight and giou_weight are both 0, so no box would be learned"
            yield conflict(model / "loss", message, "remove them")


def _backbone(published: Published, name: str) -> tuple[str, float]:
    """Returns the backbone's name in timm, and its depth multiplier."""
    if (config := published.config.get("backbone_config")) is None:
        return name.partition(".")[0], 1  # After the dot, timm names the first weights.
    defaults = {"model_type": "resnet", "backbone": name, "layer_type": "bottleneck"}
    sizes = {"depths": [3, 4, 6, 3], "embedding_size": 64, "hidden_sizes": [256, 512, 1024, 2048]}
    kind = config.get("model_type", "resnet") if isinstance(config, dict) else "resnet"
    if kind not in ("resnet", "timm_backbone"):
        return str(kind), 1
    given = published.settings(config, defaults | sizes, _BACKBONE_ONLY, _BACKBONE_WITHOUT_EFFECT)
    if kind == "timm_backbone":
        return given["backbone"].partition(".")[0], 1
    size, stem = _RESNETS.get((given["layer_type"], *given["depths"])), given["embedding_size"]
    first = stem * (4 if given["layer_type"] == "bottleneck" else 1)
    if not size or given["hidden_sizes"] != [first * 2**stage for stage in range(4)]:
        return f"a ResNet of depths {given['depths']} and widths {given['hidden_sizes']}", 1
    return f"resnet{size}", stem / 64
