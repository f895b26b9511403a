"""The feature extractors that can be trained, and what is known of each without building it."""

import math
from dataclasses import dataclass
from typing import Literal

from harness.config.schema import Message, active, chosen

TOP_BACKBONE_LEVEL = 5

Neck = Literal["extra_maps", "fpn", "bifpn", "none"]


@dataclass(frozen=True)
class PixelScale:
    """A model sees (pixel - mean) / spread, for pixels from 0 to 255."""

    mean: tuple[float, float, float]
    spread: tuple[float, float, float]


_MINUS_ONE_TO_ONE = PixelScale((127.5,) * 3, (127.5,) * 3)
IMAGENET_SCALE = PixelScale((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))

# By backbone: its input, and its batch norm's decay unless the config overrides that.
_BACKBONES = {
    "mobilenet_v1": (_MINUS_ONE_TO_ONE, 0.9997),
    "mobilenet_v2": (_MINUS_ONE_TO_ONE, 0.9997),
    "inception_v2": (_MINUS_ONE_TO_ONE, 0.9997),
    "resnet": (PixelScale((123.68, 116.779, 103.939), (1.0,) * 3), 0.997),
    "efficientnet": (IMAGENET_SCALE, 0.99),
}


@dataclass(frozen=True)
class Extractor:
    model: Literal["ssd", "faster_rcnn"]
    backbone: str  # its file in models/backbones
    neck: Neck
    size: int = 0  # a ResNet's layers, or an EfficientNet's number
    tf1: bool = False

    @property
    def scale(self) -> PixelScale:
        return _BACKBONES[self.backbone][0]

    @property
    def own_decay(self) -> float:
        return _BACKBONES[self.backbone][1]


EXTRACTORS = {
    "ssd_inception_v2": Extractor("ssd", "inception_v2", "extra_maps", tf1=True),
    "faster_rcnn_inception_v2": Extractor("faster_rcnn", "inception_v2", "none", tf1=True),
}
for _name in ("mobilenet_v1", "mobilenet_v2"):
    for _ending, _tf1 in (("_keras", False), ("", True)):
        EXTRACTORS[f"ssd_{_name}{_ending}"] = Extractor("ssd", _name, "extra_maps", tf1=_tf1)
        EXTRACTORS[f"ssd_{_name}_fpn{_ending}"] = Extractor("ssd", _name, "fpn", tf1=_tf1)
for _n in range(8):
    EXTRACTORS[f"ssd_efficientnet-b{_n}_bifpn_keras"] = Extractor(
        "ssd", "efficientnet", "bifpn", _n
    )
for _n in (18, 34, 50, 101, 152):  # The OD API has no ResNet below 50; timm has weights for them.
    EXTRACTORS[f"ssd_resnet{_n}_v1_fpn_keras"] = Extractor("ssd", "resnet", "fpn", _n)
    EXTRACTORS[f"faster_rcnn_resnet{_n}_keras"] = Extractor("faster_rcnn", "resnet", "none", _n)
    EXTRACTORS[f"faster_rcnn_resnet{_n}_fpn_keras"] = Extractor("faster_rcnn", "resnet", "fpn", _n)
for _n in (50, 101, 152):
    EXTRACTORS[f"ssd_resnet{_n}_v1_fpn"] = Extractor("ssd", "resnet", "fpn", _n, tf1=True)
    EXTRACTORS[f"faster_rcnn_resnet{_n}"] = Extractor("faster_rcnn", "resnet", "none", _n, tf1=True)


def extractor_of(model: Message) -> Extractor | None:
    """For a `model` block: None if it cannot be trained."""
    if chosen(model) not in ("ssd", "faster_rcnn"):
        return None
    found = EXTRACTORS.get(active(model).feature_extractor.type)
    return found if found and found.model == chosen(model) else None


def _known(model: Message) -> tuple[Extractor, Message]:
    extractor = extractor_of(model)
    assert extractor, "lint refuses any other model"
    return extractor, active(model).feature_extractor


def feature_levels(model: Message) -> range:
    """The levels of the maps that anchors lie on. Level n has a stride of 2 to the n."""
    extractor, config = _known(model)
    if extractor.neck == "extra_maps":
        return range(4, 4 + config.num_layers)
    if extractor.neck == "none":
        is_atrous = extractor.tf1 and extractor.size and config.first_stage_features_stride == 8
        return range(3, 4) if is_atrous else range(4, 5)
    if extractor.model == "faster_rcnn" and not config.HasField("fpn"):
        return range(2, 7)
    pyramid = getattr(config, extractor.neck)
    return range(pyramid.min_level, pyramid.max_level + 1)


def pyramid_stride(model: Message) -> int:
    """A number whose multiples are always valid sides for this model."""
    extractor, config = _known(model)
    if extractor.neck == "bifpn":
        return int(2**config.bifpn.max_level)
    is_cropped_to_fit = extractor.model == "ssd" and config.use_explicit_padding
    return 2**TOP_BACKBONE_LEVEL if extractor.neck == "fpn" and not is_cropped_to_fit else 1


def canvas_stride(model: Message) -> int:
    """What aspect buckets are rounded to: a multiple of the stride of the backbone's last map."""
    is_split = _known(model)[0].neck == "none"
    return max(pyramid_stride(model), 2 ** (TOP_BACKBONE_LEVEL - is_split))


def fits_pyramid(side: int, model: Message) -> bool:
    """Whether each doubled map comes out the size of the map that it is added to."""
    extractor, config = _known(model)
    if extractor.model == "faster_rcnn" or pyramid_stride(model) == 1:
        return True
    padded = math.ceil(side / config.pad_to_multiple) * config.pad_to_multiple
    finest_stride = 2 ** feature_levels(model).start
    return bool(math.ceil(padded / finest_stride) * finest_stride % pyramid_stride(model) == 0)
