"""The backbones, and the feature extractors made of them: what is known without building one.

A new backbone is its rows here, and its module in models/backbones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

from harness.config import messages
from harness.config.schema import active, chosen
from harness.specs.hgnet import HGNETS

Neck = Literal["extra_maps", "fpn", "bifpn", "upsampling", "deconvolution", "none"]

# A number names the last map of that level. Any other map has a name of its own.
Tap: TypeAlias = int | str


class FeatureMap(NamedTuple):
    stride: int
    width: int  # at a depth_multiplier of 1


@dataclass(frozen=True)
class PixelScale:
    """A model sees (pixel - mean) / std, for pixels from 0 to 255."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    is_bgr: bool = False  # The channels are reversed first.

    def replaced(self, means: Sequence[float], stds: Sequence[float]) -> "PixelScale":
        """Returns it with a config's three means and three deviations, where those are given."""
        a, b, c, x, y, z = *(means or self.mean), *(stds or self.std)
        return PixelScale((a, b, c), (x, y, z), self.is_bgr)

    def then(self, second: "PixelScale") -> "PixelScale":
        """Returns the one scale that does what this one and then the second do."""
        step = -1 if second.is_bgr else 1
        means, stds = self.mean[::step], self.std[::step]
        a, b, c = (means[n] + second.mean[n] * stds[n] for n in range(3))
        x, y, z = (stds[n] * second.std[n] for n in range(3))
        return PixelScale((a, b, c), (x, y, z), self.is_bgr != second.is_bgr)


UNSCALED = PixelScale((0.0,) * 3, (1.0,) * 3)
ZERO_TO_ONE = PixelScale((0.0,) * 3, (255.0,) * 3)
MINUS_ONE_TO_ONE = PixelScale((127.5,) * 3, (127.5,) * 3)
IMAGENET_SCALE = PixelScale((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))


@dataclass(frozen=True, kw_only=True)
class BackboneSpec:
    family: str  # its module in models/backbones
    title: str
    outputs: Mapping[Tap, FeatureMap]
    size: int = 0  # which of its family: a ResNet's layers, or an EfficientNet's number
    variant: str = ""  # the same, where its family has names for them
    is_stock: bool = False  # as Keras builds it, and not as the OD API does for its other models
    stacks: int = 1  # how many maps lie side by side in its last output
    inner_stride: int = 1  # of any map inside it that is coarser than its outputs
    pixel_scale: PixelScale = MINUS_ONE_TO_ONE
    batch_norm_decay: float = 0.9997  # unless the config overrides it

    # For the necks, whose layers the OD API names after the backbone's last.
    first_maps: tuple[Tap, Tap] = (4, 5)  # that extra maps follow, at strides of 16 and 32
    extra_map_prefix: str = "extra"
    coarse_level_names: tuple[str, int] = ("block", 5)  # in an FPN: a stem, and the first number
    has_separable_fpn: bool = True  # with use_depthwise
    upsampled: Mapping[Tap, int] = field(default_factory=dict)  # from the top: the neck's widths
    deconvolution_kernel: int = 3

    # Which of the config's fields reach it.
    takes_depth_multiplier: bool = True
    takes_hyperparams: bool = True  # with override_base_feature_extractor_hyperparams
    takes_weight_decay: bool = True  # with the same field, even if it takes no more of them
    takes_freeze_batchnorm: bool = True
    takes_explicit_padding: bool = False
    takes_timm_weights: bool = False
    needs_hyperparams: bool = False  # under a neck, the OD API has no style of its own for it
    can_be_atrous: bool = False

    # Sizes.
    least_tf1_crop: int = 1  # that its last level can take, as TensorFlow 1 pads it
    least_od_api_side: int = 1  # The OD API fails on these two, and we do not.
    od_api_needs_one_size: bool = False

    @property
    def widths(self) -> dict[int, int]:
        """Returns each level's channels. Level n has a stride of 2 to the n."""
        return {tap: output.width for tap, output in self.outputs.items() if isinstance(tap, int)}

    @property
    def top_level(self) -> int:
        return max(self.widths)

    @property
    def coarsest_stride(self) -> int:
        return max(self.inner_stride, int(2**self.top_level))


@dataclass(frozen=True)
class Extractor:
    """What one `feature_extractor.type` stands for."""

    architecture: str
    backbone: BackboneSpec
    neck: Neck
    tf1: bool = False

    @property
    def takes_hyperparams(self) -> bool:
        """Returns whether the config's conv_hyperparams can replace the backbone's own."""
        return self.backbone.takes_hyperparams and self.neck != "none"

    @property
    def takes_depth_multiplier(self) -> bool:
        """Returns False under a BiFPN, which is built for the widths that the backbone declares."""
        return self.backbone.takes_depth_multiplier and self.neck != "bifpn"


def by_level(*widths: int, first: int = 1) -> dict[Tap, FeatureMap]:
    """Returns one map for each level in a row."""
    return {level: FeatureMap(2**level, width) for level, width in enumerate(widths, first)}


MOBILENET_V1 = BackboneSpec(
    family="mobilenet_v1",
    title="MobileNetV1",
    outputs=by_level(64, 128, 256, 512, 1024),
    extra_map_prefix="Conv2d_13_pointwise",
    coarse_level_names=("Conv2d_", 14),
    takes_explicit_padding=True,
)
MOBILENET_V2 = BackboneSpec(
    family="mobilenet_v2",
    title="MobileNetV2",
    outputs=by_level(16, 24, 32, 96, 1280) | {"block_13_expand": FeatureMap(16, 576)},
    first_maps=("block_13_expand", 5),
    extra_map_prefix="layer_19",
    coarse_level_names=("Conv2d_", 20),
    takes_explicit_padding=True,
)
INCEPTION_V2 = BackboneSpec(
    family="inception_v2",
    title="Inception v2",
    outputs=by_level(64, 192, 320, 576, 1024) | {"Mixed_4c": FeatureMap(16, 576)},
    first_maps=("Mixed_4c", 5),
    extra_map_prefix="Mixed_5c",
    needs_hyperparams=True,
)
INCEPTION_RESNET_V2 = BackboneSpec(
    family="inception_resnet_v2",
    title="Inception-ResNet v2",
    outputs=by_level(64, 192, 320, 1088, 1536),
    can_be_atrous=True,
    least_tf1_crop=3,
)
MOBILENET_V3S = [
    BackboneSpec(
        family="mobilenet_v3",
        title="MobileNetV3",
        variant=variant,
        outputs=by_level(*widths) | {f"expanded_conv_{block}/expand": FeatureMap(16, expanded)},
        first_maps=(f"expanded_conv_{block}/expand", 5),
        extra_map_prefix=prefix,
        takes_explicit_padding=True,
        least_od_api_side=33,
    )
    for variant, widths, block, expanded, prefix in [
        ("large", (16, 24, 40, 112, 480), 12, 672, "layer_17"),
        ("small", (16, 16, 24, 48, 288), 8, 288, "layer_13"),
    ]
]
MOBILEDETS = [
    BackboneSpec(
        family="mobiledet",
        title="MobileDet",
        variant=variant,
        outputs=by_level(*widths),
        batch_norm_decay=0.99,
        extra_map_prefix="C5",
        takes_hyperparams=False,
        takes_weight_decay=False,
        takes_freeze_batchnorm=False,
        least_od_api_side=33,
        od_api_needs_one_size=variant == "CPU",
    )
    for variant, widths in {
        "CPU": (8, 16, 32, 72, 144),
        "DSP": (24, 32, 64, 144, 240),
        "EdgeTPU": (16, 16, 40, 96, 384),
        "GPU": (16, 32, 64, 128, 384),
    }.items()
]
RESNETS = [
    BackboneSpec(
        family="resnet",
        title="ResNet",
        outputs=by_level(64, width, 2 * width, 4 * width, 8 * width),
        size=layers,
        pixel_scale=PixelScale((123.68, 116.779, 103.939), (1.0,) * 3),
        batch_norm_decay=0.997,
        has_separable_fpn=False,
        takes_timm_weights=True,
        can_be_atrous=True,
    )
    # The OD API has no ResNet below 50; timm has weights for them.
    for layers, width in {18: 64, 34: 64, 50: 256, 101: 256, 152: 256}.items()
]
EFFICIENTNETS = [
    BackboneSpec(
        family="efficientnet",
        title="EfficientNet",
        outputs=by_level(*widths, first=2),
        size=number,
        pixel_scale=IMAGENET_SCALE,
        batch_norm_decay=0.99,
        takes_depth_multiplier=False,
        takes_hyperparams=False,
        takes_freeze_batchnorm=False,
    )
    for number, widths in enumerate([
        (24, 40, 112, 320), (24, 40, 112, 320), (24, 48, 120, 352), (32, 48, 136, 384),
        (32, 56, 160, 448), (40, 64, 176, 512), (40, 72, 200, 576), (48, 80, 224, 640),
    ])
]  # fmt: skip

# By `feature_extractor.type`.
EXTRACTORS = {
    "ssd_inception_v2": Extractor("ssd", INCEPTION_V2, "extra_maps", tf1=True),
    "faster_rcnn_inception_v2": Extractor("faster_rcnn", INCEPTION_V2, "none", tf1=True),
    "faster_rcnn_inception_resnet_v2": Extractor(
        "faster_rcnn", INCEPTION_RESNET_V2, "none", tf1=True
    ),
    "faster_rcnn_inception_resnet_v2_keras": Extractor("faster_rcnn", INCEPTION_RESNET_V2, "none"),
}
for _net in (MOBILENET_V1, MOBILENET_V2):
    EXTRACTORS |= {
        f"ssd_{_net.family}_keras": Extractor("ssd", _net, "extra_maps"),
        f"ssd_{_net.family}_fpn_keras": Extractor("ssd", _net, "fpn"),
        f"ssd_{_net.family}": Extractor("ssd", _net, "extra_maps", tf1=True),
        f"ssd_{_net.family}_fpn": Extractor("ssd", _net, "fpn", tf1=True),
    }
for _net in (*MOBILENET_V3S, *MOBILEDETS):
    _type = f"ssd_{_net.family}_{_net.variant.lower()}"
    EXTRACTORS[_type] = Extractor("ssd", _net, "extra_maps", tf1=True)
for _net in EFFICIENTNETS:
    EXTRACTORS[f"ssd_efficientnet-b{_net.size}_bifpn_keras"] = Extractor("ssd", _net, "bifpn")
for _net in RESNETS:
    EXTRACTORS |= {
        f"ssd_resnet{_net.size}_v1_fpn_keras": Extractor("ssd", _net, "fpn"),
        f"faster_rcnn_resnet{_net.size}_keras": Extractor("faster_rcnn", _net, "none"),
        f"faster_rcnn_resnet{_net.size}_fpn_keras": Extractor("faster_rcnn", _net, "fpn"),
    }
    if _net.size >= 50:
        EXTRACTORS |= {
            f"ssd_resnet{_net.size}_v1_fpn": Extractor("ssd", _net, "fpn", tf1=True),
            f"faster_rcnn_resnet{_net.size}": Extractor("faster_rcnn", _net, "none", tf1=True),
        }
for _size, _layout in HGNETS.items():
    _net = BackboneSpec(
        family="hgnet_v2",
        title="HGNetV2",
        outputs=by_level(*(stage.width for stage in _layout.stages), first=2),
        size=_size,
        pixel_scale=ZERO_TO_ONE,
        batch_norm_decay=0.9,
        takes_depth_multiplier=False,
        takes_hyperparams=False,
    )
    EXTRACTORS[f"d_fine_hgnet_v2_b{_size}"] = Extractor("d_fine", _net, "none")

_CENTRE_MOBILENET = replace(
    MOBILENET_V2,
    outputs=by_level(16, 24, 32, 96, 1280) | {"block_9": FeatureMap(16, 64)},
    first_maps=(4, 5),
    upsampled={5: 64, "block_9": 32, 3: 24, 2: 24},
    deconvolution_kernel=1,
    takes_hyperparams=False,
)
EXTRACTORS |= {
    "mobilenet_v2": Extractor("center_net", _CENTRE_MOBILENET, "deconvolution"),
    "mobilenet_v2_fpn": Extractor("center_net", _CENTRE_MOBILENET, "upsampling"),
    "mobilenet_v2_fpn_sep_conv": Extractor("center_net", _CENTRE_MOBILENET, "upsampling"),
}
for _size in (50, 101):
    _net = BackboneSpec(
        family="resnet",
        title="ResNet",
        outputs=by_level(64, 256, 512, 1024, 2048),
        size=_size,
        is_stock=True,
        pixel_scale=PixelScale((103.939, 116.779, 123.68), (1.0,) * 3, is_bgr=True),
        batch_norm_decay=0.99,
        has_separable_fpn=False,
        upsampled={5: 256, 4: 128, 3: 64, 2: 64},
        takes_depth_multiplier=False,
        takes_hyperparams=False,
    )
    EXTRACTORS[f"resnet_v1_{_size}_fpn"] = Extractor("center_net", _net, "upsampling")
    _net = replace(
        _net,
        family="resnet_v2",
        title="ResNet v2",
        outputs=by_level(2048, first=5),
        pixel_scale=MINUS_ONE_TO_ONE,
        upsampled={},
    )
    EXTRACTORS[f"resnet_v2_{_size}"] = Extractor("center_net", _net, "deconvolution")
for _size in (18, 34):  # Despite their names, their blocks are those of v2.
    _net = replace(
        EXTRACTORS["resnet_v1_50_fpn"].backbone,
        family="resnet_v2",
        outputs=by_level(64, 128, 256, 512, first=2),
        size=_size,
    )
    EXTRACTORS[f"resnet_v1_{_size}_fpn"] = Extractor("center_net", _net, "upsampling")
# By size: a stack's width, how often it halves its map, and the number of stacks.
for _size, (_width, _halvings, _stacks) in {
    10: (64, 1, 1), 20: (96, 2, 1), 32: (96, 3, 1), 52: (128, 5, 1), 104: (256, 5, 2),
}.items():  # fmt: skip
    _net = BackboneSpec(
        family="hourglass",
        title="Hourglass",
        outputs=by_level(_stacks * _width, first=2),
        size=_size,
        stacks=_stacks,
        inner_stride=4 * 2**_halvings,
        pixel_scale=UNSCALED,
        batch_norm_decay=0.1,
        takes_depth_multiplier=False,
        takes_hyperparams=False,
    )
    EXTRACTORS[f"hourglass_{_size}"] = Extractor("center_net", _net, "none")

EXTRACTORS |= {f"detr_resnet{_net.size}": Extractor("detr", _net, "none") for _net in RESNETS}

# The OD API's other extractors: each one's network, and the nearest that is here.
LACKING_EXTRACTORS = {
    "embedded_ssd_mobilenet_v1": ("Embedded SSD", "ssd_mobilenet_v1"),
    "ssd_inception_v3": ("Inception v3", "ssd_inception_v2"),
    "ssd_mobilenet_v1_ppn": ("The pooling pyramid network", "ssd_mobilenet_v1_fpn"),
    "ssd_mobilenet_edgetpu": ("MobileNetEdgeTPU", "ssd_mobiledet_edgetpu"),
    "ssd_spaghettinet": ("SpaghettiNet", "ssd_mobiledet_edgetpu"),
    "ssd_pnasnet": ("PNASNet", "ssd_inception_v2"),
    "faster_rcnn_nas": ("NASNet", "faster_rcnn_inception_resnet_v2"),
    "faster_rcnn_pnas": ("PNASNet", "faster_rcnn_inception_resnet_v2"),
    "ssd_mobilenet_v2_mnasfpn": ("MnasFPN", "ssd_mobilenet_v2_fpn"),
    **{
        f"ssd_resnet{size}_v1_ppn": ("The pooling pyramid network", f"ssd_resnet{size}_v1_fpn")
        for size in (50, 101, 152)
    },
}


def families() -> dict[str, BackboneSpec]:
    """Returns one backbone of each family, for what its sizes have in common."""
    return {row.backbone.family: row.backbone for row in EXTRACTORS.values()}


def extractor_of(model: messages.DetectionModel) -> Extractor | None:
    """Returns the model's extractor, or None if it cannot be trained."""
    if not ((name := chosen(model)) and hasattr(active(model), "feature_extractor")):
        return None
    found = EXTRACTORS.get(active(model).feature_extractor.type)
    return found if found and found.architecture == name else None


class RecognizedModel(NamedTuple):
    type: str  # a feature_extractor.type that it fits
    has_neck: bool  # or else it is a classifier, of which only the backbone loads
    is_grayscale: bool
    fields: dict[str, object]  # of the feature_extractor, by path
