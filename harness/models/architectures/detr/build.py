"""From a `detr` block to its detector."""

from dataclasses import replace

from harness.models.architectures.detr import transformer
from harness.models.architectures.detr.detector import Detr
from harness.models.backbones import BackboneOptions, build_backbone
from harness.models.detector import PARTS
from harness.models.layers import ConvStyle, LayerOptions, LayerStore, chain
from harness.models.transformer import linear, mlp
from harness.specs.architectures.detr import DetrSpec
from harness.specs.resizers import FixedShape, build_resizer


def build(spec: DetrSpec, options: LayerOptions, *, timm: bool) -> Detr:
    config, width = spec.config, spec.config.hidden_size
    options = replace(options, fixed_batch_norm=config.freeze_batchnorm)
    stores = {part: LayerStore(options) for part in PARTS}
    backbone = build_backbone(
        BackboneOptions(
            extractor=spec.extractor,
            store=stores["backbone"],
            unused_store=stores["unused_layers"],
            multiplier=config.feature_extractor.depth_multiplier,
            timm=True,
        )
    )
    neck, predictor = stores["neck"], stores["predictor"]
    return Detr(
        extractor=spec.extractor,
        timm=True,  # Its checkpoints say so, in case another model takes their backbone.
        stores=stores,
        config=config,
        is_padded=not isinstance(build_resizer(config.image_resizer), FixedShape),
        backbone=chain(*backbone.values(), neck.conv("input_projection", ConvStyle(), width, 1)),
        encoder=transformer.encoder(neck, config),
        decoder=transformer.decoder(neck, config),
        class_head=linear(predictor, "class_head", width, 1 + config.num_classes),
        box_head=mlp(predictor, "box_head", [width, width, width, 4]),
    )
