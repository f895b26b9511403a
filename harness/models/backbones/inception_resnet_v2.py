"""Inception-ResNet v2 (Szegedy et al., 2017), padded throughout, as the OD API has it.

Layers have their TensorFlow 1 names. Keras's are numbers that depend on what was built before.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from harness.models.backbones import Backbone, BackboneOptions, average_pool, joined
from harness.models.layers import BatchNorm, ConvStyle, Layer, Mode, chain, max_pool
from harness.models.weights.naming import BackboneNames, KerasOrder

_OWN_STYLE = ConvStyle(tf.nn.relu, batch_norm=BatchNorm(0.9997, 1e-3, scale=False), use_bias=False)

# Widths by the end of a convolution's name, which holds its size. One numbered 1a halves the map.
_Branch = dict[str, int]


class _Block(NamedTuple):
    name: str
    branches: Sequence[_Branch]
    scale: float = 0.0  # on what a residual block adds to its input


_STEM = {1: {"1a_3x3": 32, "2a_3x3": 32, "2b_3x3": 64}, 2: {"3b_1x1": 80, "4a_3x3": 192}}
_MIXED_5B = [
    {"1x1": 96},
    {"0a_1x1": 48, "0b_5x5": 64},
    {"0a_1x1": 64, "0b_3x3": 96, "0c_3x3": 96},
    {"0b_1x1": 64},  # after an average pool
]
_BLOCK_35 = [{"1x1": 32}, {"0a_1x1": 32, "0b_3x3": 32}, {"0a_1x1": 32, "0b_3x3": 48, "0c_3x3": 64}]
_MIXED_6A = [{"1a_3x3": 384}, {"0a_1x1": 256, "0b_3x3": 256, "1a_3x3": 384}]
_BLOCK_17 = [{"1x1": 192}, {"0a_1x1": 128, "0b_1x7": 160, "0c_7x1": 192}]
_MIXED_7A = [
    {"0a_1x1": 256, "1a_3x3": 384},
    {"0a_1x1": 256, "1a_3x3": 288},
    {"0a_1x1": 256, "0b_3x3": 288, "1a_3x3": 320},
]
_BLOCK_8 = [{"1x1": 192}, {"0a_1x1": 192, "0b_1x3": 224, "0c_3x1": 256}]
_LEVELS = {
    3: [_Block("Mixed_5b", _MIXED_5B)]
    + [_Block(f"block35_{number}", _BLOCK_35, 0.17) for number in range(1, 11)],
    4: [_Block("Mixed_6a", _MIXED_6A)]
    + [_Block(f"block17_{number}", _BLOCK_17, 0.1) for number in range(1, 21)],
    5: [_Block("Mixed_7a", _MIXED_7A)]
    + [_Block(f"block8_{number}", _BLOCK_8, 0.2) for number in range(1, 10)]
    + [_Block("Block8", _BLOCK_8, 1.0)],
}
_RESIDUAL_WIDTHS = {3: 320, 4: 1088, 5: 2080}
_LAST_LAYER, _LAST_WIDTH = "Conv2d_7b_1x1", 1536


def build(options: BackboneOptions) -> Backbone:
    def blocks(level: int) -> Layer:
        return chain(*(_block(options, level, block) for block in _LEVELS[level]))

    return {
        1: _branch(options, "stem", _STEM[1]),
        2: chain(max_pool(3, 2), _branch(options, "stem", _STEM[2])),
        3: chain(max_pool(3, 2), blocks(3)),
        4: blocks(4),
        5: chain(blocks(5), _unit(options, _LAST_LAYER, _LAST_WIDTH)),
    }


def _block(options: BackboneOptions, level: int, block: _Block) -> Layer:
    is_atrous = level == 4 and options.atrous
    stride, dilation = 1 if is_atrous else 2, 2 if is_atrous and block.scale else 1
    # TensorFlow 1 leaves these strided layers unpadded, so a crop of 17 becomes 8, not 9.
    padding = "VALID" if level == 5 and options.extractor.tf1 else "SAME"
    branches = [
        _branch(options, f"{block.name}/Branch_{number}", widths, stride, padding, dilation)
        for number, widths in enumerate(block.branches)
    ]
    if not block.scale:
        if level == 3:
            return joined(*branches[:-1], chain(average_pool, branches[-1]))
        return joined(*branches, max_pool(3, stride, padding))

    back = options.store.conv(f"{block.name}/Conv2d_1x1", ConvStyle(), _RESIDUAL_WIDTHS[level], 1)
    body = chain(joined(*branches), back)
    finish = tf.identity if block.name == "Block8" else tf.nn.relu

    def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
        return finish(features + block.scale * body(features, mode))

    return call


def _branch(
    options: BackboneOptions,
    scope: str,
    widths: _Branch,
    stride: int = 2,
    padding: str = "SAME",
    dilation: int = 1,
) -> Layer:
    """Builds a branch. Only its halving layer gets `stride` and `padding`. No 1x1 is dilated."""
    layers = []
    for end, width in widths.items():
        name = f"{scope}/Conv2d_{end}"
        if end.startswith("1a"):
            layers.append(_unit(options, name, width, stride, padding))
        else:
            layers.append(_unit(options, name, width, rate=1 if end.endswith("1x1") else dilation))
    return chain(*layers)


def _unit(
    options: BackboneOptions,
    name: str,
    filters: int,
    stride: int = 1,
    padding: str = "SAME",
    rate: int = 1,
) -> Layer:
    store, style, size = options.store, options.own(_OWN_STYLE), (int(name[-3]), int(name[-1]))
    conv = store.conv(name, style, filters, size, stride, padding=padding, dilation_rate=rate)
    return chain(conv, store.finish(f"{name}/BatchNorm", style))


def _keras_order() -> KerasOrder:
    def side_by_side(*branches: list[str]) -> Iterator[tuple[str, str]]:
        """Interleaves branches from their ends, since Keras numbers by distance from the output."""
        for distance in range(max(map(len, branches)), 0, -1):
            names = [branch[-distance] for branch in branches if len(branch) >= distance]
            yield from (("conv", name) for name in names)
            yield from (("norm", f"{name}/BatchNorm") for name in names)

    order = [*side_by_side([f"stem/Conv2d_{end}" for part in _STEM.values() for end in part])]
    for block in (block for blocks in _LEVELS.values() for block in blocks):
        branches = [
            [f"{block.name}/Branch_{number}/Conv2d_{end}" for end in widths]
            for number, widths in enumerate(block.branches)
        ]
        order += side_by_side(*branches)
        if block.scale:
            order.append(("conv", f"{block.name}/Conv2d_1x1"))
    return [*order, *side_by_side([_LAST_LAYER])]


NAMES = BackboneNames(
    mark=r"block35_1/.*",
    stem="stem/Conv2d_1a_3x3",
    last_level=r"Mixed_7a|[bB]lock8|Conv2d_7b",
    tf1_scope="InceptionResnetV2",
    tf1_renames=[
        (r"stem/(.*)", r"\1"),
        (r"block(35|8)_.*", r"Repeat/\g<0>"),
        (r"block17_.*", r"Repeat_1/\g<0>"),
        (r"(Mixed_|Block8|Conv2d_7b).*", r"\g<0>"),
    ],
    tf1_classifier_rename=("/Repeat/block8_", "/Repeat_2/block8_"),
    tf1_strides_differ=True,
    keras_orders=lambda: [_keras_order()],
)
