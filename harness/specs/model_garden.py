"""Model Garden's backbones, which `harness { model_garden_backbone }` puts under an FPN."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from harness.specs.backbones import (
    EFFICIENTNETS,
    IMAGENET_SCALE,
    MOBILEDETS,
    BackboneSpec,
    Extractor,
    by_level,
)

FAMILY = "model_garden"
INSTALL = "install tf-models-official, on a platform that docs/reference/installing.md lists for it"


class GardenBackbone(NamedTuple):
    """A network as Model Garden's experiments set it up, so that their checkpoints fit."""

    kind: str  # a `type` of its `backbone` config
    settings: Mapping[str, object]  # that type's fields
    widths: tuple[int, ...]  # of levels 2 to 5
    epsilon: float = 1e-3
    activation: str = "relu"  # where the network does not choose its own


_BASIC, _BOTTLENECK = (64, 128, 256, 512), (256, 512, 1024, 2048)
_RS = {"stem_type": "v1", "resnetd_shortcut": True, "replace_stem_max_pool": True, "se_ratio": 0.25}
_MOBILENETS = {
    "MobileNetV1": (128, 256, 512, 1024),
    "MobileNetV2": (24, 32, 96, 320),
    "MobileNetV3Large": (24, 40, 112, 160),
    "MobileNetV3Small": (16, 24, 48, 96),
    "MobileNetV3EdgeTPU": (32, 48, 96, 192),
    "MobileNetMultiMAX": (32, 64, 128, 160),
    "MobileNetMultiAVG": (32, 64, 160, 192),
    "MobileNetV4ConvSmall": (32, 64, 96, 128),
    "MobileNetV4ConvMedium": (48, 80, 160, 256),
    "MobileNetV4ConvLarge": (48, 96, 192, 512),
    "MobileNetV4HybridMedium": (48, 80, 160, 256),
    "MobileNetV4HybridLarge": (48, 96, 192, 512),
}

NETWORKS = {
    name: GardenBackbone("mobilenet", {"model_id": name}, widths)
    for name, widths in _MOBILENETS.items()
}
for _net in MOBILEDETS:
    _name, _widths = f"MobileDet{_net.variant}", tuple(_net.widths.values())[1:]
    NETWORKS[_name] = GardenBackbone("mobiledet", {"model_id": _name}, _widths)
for _net in EFFICIENTNETS:
    NETWORKS[f"EfficientNet-B{_net.size}"] = GardenBackbone(
        "efficientnet",
        {"model_id": f"b{_net.size}", "se_ratio": 0.25},
        tuple(_net.widths.values()),
        activation="swish",
    )
for _size in (10, 18, 26, 34, 50, 101, 152, 200):
    _widths = _BASIC if _size in (10, 18, 26, 34) else _BOTTLENECK
    NETWORKS[f"ResNet-{_size}"] = GardenBackbone("resnet", {"model_id": _size}, _widths, 1e-5)
for _size in (50, 101, 152, 200, 270, 350, 420):
    _settings = {"model_id": _size, **_RS}
    NETWORKS[f"ResNet-RS-{_size}"] = GardenBackbone("resnet", _settings, _BOTTLENECK, 1e-5, "swish")


def with_backbone(extractor: Extractor | None, name: str) -> Extractor | None:
    """Returns the same neck over Model Garden's network, unless lint refuses the two together."""
    if not (extractor and extractor.neck == "fpn" and name in NETWORKS):
        return extractor
    backbone = BackboneSpec(
        family=FAMILY,
        title=name,
        variant=name,
        outputs=by_level(*NETWORKS[name].widths, first=2),
        pixel_scale=IMAGENET_SCALE,
        batch_norm_decay=0.99,
        coarse_level_names=extractor.backbone.coarse_level_names,
        has_separable_fpn=extractor.backbone.has_separable_fpn,
        takes_depth_multiplier=False,
    )
    return replace(extractor, backbone=backbone)
