"""The MobileDets (Xiong et al., 2021): four networks, each searched for one kind of processor."""

import functools
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import tensorflow as tf
from tf_keras import initializers, regularizers

from harness.models.backbones import (
    Backbone,
    BackboneOptions,
    hard_swish,
    squeeze_excite,
    with_shortcut,
)
from harness.models.layers import BatchNorm, ConvStyle, Layer, activation, chain
from harness.models.weights.naming import BackboneNames, VariableShapes

_OWN_STYLE = ConvStyle(
    tf.nn.relu6, initializers.HeNormal, regularizers.L2(2e-5), BatchNorm(0.99, 0.01), use_bias=False
)
_TRUNCATED_SPREAD = 0.87962566  # of a standard normal that is cut at 2


class _Block(NamedTuple):
    kind: str  # its scope on TensorFlow 1
    size: int = 3
    expansion: float = 1.0  # of its input's width
    squeeze: float = 1.0  # of its output's width, in a Tucker block


def _tucker(expansion: float, squeeze: float) -> _Block:
    return _Block("TuckerConv", 3, expansion, squeeze)


_PLAIN = _Block("IBNNoExpansion")
# Inverted bottlenecks and fused convolutions, by kernel size and expansion.
_I34, _I38, _I54, _I58 = (_Block("IBN", *shape) for shape in [(3, 4), (3, 8), (5, 4), (5, 8)])
_F34, _F38, _F58 = (_Block("FusedConv", *shape) for shape in [(3, 4), (3, 8), (5, 8)])

# The stem's width, and then each stage's level, width and blocks. A stage's first block takes the
# stride where the level is new, and its other blocks add their input.
_NETWORKS: dict[str, tuple[int, list[tuple[int, int, list[_Block]]]]] = {
    "CPU": (16, [
        (1, 8, [_PLAIN]),
        (2, 16, [_I34]),
        (3, 32, [_I38, _I34, _I34, _I34]),
        (4, 72, [_I58, _I38, _I54, _I34]), (4, 72, [_I38] * 4),
        (5, 104, [_I58, _I54, _I54, _I34]), (5, 144, [_I38]),
    ]),
    "DSP": (32, [
        (1, 24, [_PLAIN]),
        (2, 32, [_F34, _F34, _I34, _tucker(0.25, 0.75)]),
        (3, 64, [_F38, _I34, _F34, _F34]),
        (4, 120, [_F38, _I34, _I38, _I38]), (4, 144, [_F38, _I38, _I38, _I38]),
        (5, 160, [_I34, _I34, _F34, _tucker(0.75, 0.75)]), (5, 240, [_I38]),
    ]),
    "EdgeTPU": (32, [
        (1, 16, [_tucker(0.25, 0.75)]),
        (2, 16, [_F38, _F34, _F38, _F34]),
        (3, 40, [_F58, _F34, _F34, _F34]),
        (4, 72, [_I38, _I38, _F34, _F34]), (4, 96, [_I58, _I58, _I38, _I38]),
        (5, 120, [_I58, _I38, _I54, _I38]), (5, 384, [_I58]),
    ]),
    "GPU": (32, [
        (1, 16, [_tucker(0.25, 0.25)]),
        (2, 32, [_F38, *[_tucker(0.25, 0.25)] * 3]),
        (3, 64, [_F38, _F38, _F38, _F34]),
        (4, 128, [_F38, _F34, _F34, _F34]), (4, 128, [_F38] * 4),
        (5, 128, [_F34] * 4), (5, 384, [_I38]),
    ]),
}  # fmt: skip


def build(options: BackboneOptions) -> Backbone:
    stem, stages = _NETWORKS[options.extractor.backbone.variant]
    channels = _eights(stem * options.multiplier)
    levels = {1: [_unit(options, "Conv", channels, 3, 2)]}
    made: Counter[str] = Counter()  # Each kind is numbered on its own.
    for level, unscaled, blocks in stages:
        width = _eights(unscaled * options.multiplier)
        for place, block in enumerate(blocks):
            name = f"{block.kind}_{made[block.kind]}" if made[block.kind] else block.kind
            made[block.kind] += 1
            body = _block(options, name, block, channels, width, 1 if level in levels else 2)
            levels.setdefault(level, []).append(with_shortcut(body) if place else body)
            channels = width
    return {level: chain(*layers) for level, layers in levels.items()}


def _block(
    options: BackboneOptions, name: str, block: _Block, channels: int, width: int, stride: int
) -> Layer:
    names = (f"{name}/{conv}" for conv in ("Conv", "Conv_1", "Conv_2"))
    inner, layers = _eights(channels * block.expansion), []
    if block.kind in ("IBN", "TuckerConv"):
        layers.append(_unit(options, next(names), inner))
    if block.kind == "TuckerConv":
        inner = _eights(width * block.squeeze)
    if block.kind in ("FusedConv", "TuckerConv"):
        layers.append(_unit(options, next(names), inner, block.size, stride))
    else:
        layers.append(_depthwise(options, f"{name}/SeparableConv2d", block.size, stride))
    if _is_for_cpu(options):
        style, widths = _style(options), (_eights(inner / 4), inner)
        gate = squeeze_excite(options.store, f"{name}/SqueezeExcite", style, widths, tf.sigmoid)
        layers.append(gate)
    return chain(*layers, _linear(options, next(names), width))


def _linear(
    options: BackboneOptions, name: str, filters: int, size: int = 1, stride: int = 1
) -> Layer:
    style = _style(options)
    return options.store.normalised_conv(name, f"{name}/BatchNorm", style, filters, size, stride)


def _unit(options: BackboneOptions, name: str, *shape: int) -> Layer:
    return chain(_linear(options, name, *shape), activation(_style(options)))


def _depthwise(options: BackboneOptions, name: str, size: int, stride: int) -> Layer:
    # He's rule for the inputs that one output sees. Keras would count every channel's.
    spread = 2**0.5 / size / _TRUNCATED_SPREAD
    initializer = functools.partial(initializers.TruncatedNormal, stddev=spread)
    store, style = options.store, replace(_style(options), initializer=initializer)
    conv = store.depthwise(name, style, size, stride)
    return chain(conv, store.finish(f"{name}/BatchNorm", style))


def _is_for_cpu(options: BackboneOptions) -> bool:
    return options.extractor.backbone.variant == "CPU"


def _style(options: BackboneOptions) -> ConvStyle:
    style = options.own(_OWN_STYLE)
    return replace(style, activation=hard_swish) if _is_for_cpu(options) else style


def _eights(channels: float) -> int:
    return max(8, int(channels / 8 + 0.5) * 8)


def _variant(stored: VariableShapes) -> str:
    if stored.names(r"IBNNoExpansion/.*"):
        return "DSP" if stored.names(r"FusedConv/.*") else "CPU"
    return "GPU" if stored.names(r"TuckerConv_1/.*") else "EdgeTPU"


NAMES = BackboneNames(
    mark=r"IBN/SeparableConv2d/.*",
    variant_of=_variant,
    stem="Conv",
    tf1_scope="MobileDet{variant}",
    tf1_renames=[(r"(Conv|(IBN|IBNNoExpansion|FusedConv|TuckerConv)(_\d+)?)(/.*)?", r"\g<0>")],
)
