"""MobileNetV3 (Howard et al., 2019), in its detection form, whose last level is half as wide."""

from dataclasses import replace
from typing import NamedTuple

import tensorflow as tf

from harness.models.backbones import (
    Backbone,
    BackboneOptions,
    hard_swish,
    make_divisible,
    squeeze_excite,
    with_shortcut,
)
from harness.models.backbones.mobilenet_v1 import OWN_STYLE
from harness.models.layers import ConvStyle, Layer, activation, chain
from harness.models.weights.naming import BackboneNames, VariableShapes
from harness.specs.backbones import Tap


class _Block(NamedTuple):
    size: int
    expanded: int
    width: int
    stride: int = 1
    excites: bool = False


class _Network(NamedTuple):
    first_hard_swish: int  # the blocks before it have ReLU
    last_width: int
    blocks: list[_Block]


_NETWORKS = {
    "large": _Network(6, 480, [
        _Block(3, 16, 16),
        _Block(3, 64, 24, 2), _Block(3, 72, 24),
        _Block(5, 72, 40, 2, True), *[_Block(5, 120, 40, 1, True)] * 2,
        _Block(3, 240, 80, 2), _Block(3, 200, 80), *[_Block(3, 184, 80)] * 2,
        _Block(3, 480, 112, 1, True), _Block(3, 672, 112, 1, True),
        _Block(5, 672, 80, 2, True), *[_Block(5, 480, 80, 1, True)] * 2,
    ]),
    "small": _Network(3, 288, [
        _Block(3, 16, 16, 2, True),
        _Block(3, 72, 24, 2), _Block(3, 88, 24),
        _Block(5, 96, 40, 2, True), *[_Block(5, 240, 40, 1, True)] * 2,
        _Block(5, 120, 48, 1, True), _Block(5, 144, 48, 1, True),
        _Block(5, 288, 48, 2, True), *[_Block(5, 288, 48, 1, True)] * 2,
    ]),
}  # fmt: skip
_STEM_WIDTH = 16


def build(options: BackboneOptions) -> Backbone:
    store, spec, style = options.store, options.extractor.backbone, _style(options)
    network = _NETWORKS[spec.variant]
    depthwise_style = style if options.override else replace(style, regularizer=None)

    def scaled(width: int) -> int:
        return max(make_divisible(width * options.multiplier), options.min_depth)

    def unit(name: str, style: ConvStyle, filters: int, size: int = 1, stride: int = 1) -> Layer:
        conv = store.normalised_conv(name, f"{name}/BatchNorm", style, filters, size, stride)
        return chain(conv, activation(style))

    channels, unscaled, level = scaled(_STEM_WIDTH), _STEM_WIDTH, 1
    taps: dict[Tap, list[Layer]] = {1: [unit("Conv", style, channels, 3, 2)]}
    for number, block in enumerate(network.blocks):
        name = f"expanded_conv_{number}" if number else "expanded_conv"
        inner = (
            replace(style, activation=tf.nn.relu) if number < network.first_hard_swish else style
        )
        expanded, layers = channels, []
        if number:
            expanded = make_divisible(channels * (block.expanded / unscaled))
            layers.append(unit(f"{name}/expand", inner, expanded))
        if (tap := f"{name}/expand") in spec.outputs:
            taps[tap], layers = layers, []
        layers.append(
            store.depthwise(f"{name}/depthwise", depthwise_style, block.size, block.stride)
        )
        layers.append(store.finish(f"{name}/depthwise/BatchNorm", inner))
        if block.excites:
            relu = replace(style, activation=tf.nn.relu)
            widths = make_divisible(expanded / 4), expanded
            layers.append(squeeze_excite(store, f"{name}/squeeze_excite", relu, widths, _gate))
        width = scaled(block.width)
        layers.append(unit(f"{name}/project", replace(style, activation=tf.identity), width))
        is_residual = block.stride == 1 and channels == width
        level += block.stride - 1
        body = chain(*layers)
        taps.setdefault(level, []).append(with_shortcut(body) if is_residual else body)
        channels, unscaled = width, block.width
    taps[level].append(unit("Conv_1", style, scaled(network.last_width)))
    return {tap: chain(*layers) for tap, layers in taps.items()}


def _style(options: BackboneOptions) -> ConvStyle:
    # The config can change neither its activations, nor that it has a whole batch norm.
    own = options.own(OWN_STYLE)
    style = options.override or own
    norm = style.batch_norm or own.batch_norm
    assert norm
    norm = replace(norm, center=True, scale=True)
    return replace(style, activation=hard_swish, batch_norm=norm, use_bias=False)


def _gate(logits: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu6(logits + 3) * 0.16667  # Its weights were trained with this, not a sixth.


def _variant(stored: VariableShapes) -> str:
    return "large" if stored.names(r"expanded_conv_14/project/.*") else "small"


NAMES = BackboneNames(
    mark=r"expanded_conv_\d+/squeeze_excite/.*",
    variant_of=_variant,
    stem="Conv",
    tf1_scope="MobilenetV3",
    tf1_renames=[(r"(Conv|Conv_1|expanded_conv(_\d+)?)(/.*)?", r"\g<0>")],
)
