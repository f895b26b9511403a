"""Backbones. A new one is a module here with a `build`, and its rows in specs/backbones.py."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import tensorflow as tf

from harness.models.layers import ConvStyle, Layer, LayerStore, Mode
from harness.specs.backbones import Extractor, Tap

# The layers that lead to each of the spec's outputs from the one before, in order.
Backbone: TypeAlias = dict[Tap, Layer]


@dataclass(frozen=True, kw_only=True)
class BackboneOptions:
    extractor: Extractor
    store: LayerStore
    unused_store: LayerStore  # for layers that the OD API keeps and never runs
    override: ConvStyle | None = None
    multiplier: float = 1.0
    min_depth: int = 1
    lite: bool = False  # use_depthwise
    atrous: bool = False  # level 4 keeps the stride of level 3
    timm: bool = False
    synchronized: bool = False  # batch norm, even where the backbone keeps its own style

    def own(self, style: ConvStyle) -> ConvStyle:
        assert style.batch_norm
        return replace(style, batch_norm=replace(style.batch_norm, synchronized=self.synchronized))

    def width(self, channels: int) -> int:
        return max(int(channels * self.multiplier), self.min_depth)


def run(backbone: Backbone, images: tf.Tensor, mode: Mode) -> dict[Tap, tf.Tensor]:
    features, maps = images, {}
    for tap, layers in backbone.items():
        maps[tap] = features = layers(features, mode)
    return maps


def make_divisible(channels: float) -> int:
    """Returns the nearest multiple of 8 that loses at most a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest


def with_shortcut(block: Layer) -> Layer:
    return lambda features, mode: features + block(features, mode)


def joined(*branches: Layer) -> Layer:
    return lambda features, mode: tf.concat([branch(features, mode) for branch in branches], -1)


def average_pool(features: tf.Tensor, _mode: Mode) -> tf.Tensor:
    return tf.nn.avg_pool2d(features, 3, 1, "SAME")


def hard_swish(features: tf.Tensor) -> tf.Tensor:
    return features * tf.nn.relu6(features + 3) * (1 / 6)


def squeeze_excite(
    store: LayerStore,
    scope: str,
    style: ConvStyle,
    widths: tuple[int, int],
    gate: Callable[[tf.Tensor], tf.Tensor],
) -> Layer:
    """Scales each channel by a function of every channel's mean (Hu et al., 2018)."""
    biased = replace(style, use_bias=True)
    squeeze = store.conv(f"{scope}/Conv", biased, widths[0], 1)
    excite = store.conv(f"{scope}/Conv_1", biased, widths[1], 1)

    def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
        means = tf.reduce_mean(features, [1, 2], keepdims=True)
        return features * gate(excite(style.activation(squeeze(means, mode)), mode))

    return call


def build_backbone(options: BackboneOptions) -> Backbone:
    module = importlib.import_module(f"{__name__}.{options.extractor.backbone.family}")
    backbone: Backbone = module.build(options)
    return backbone
