"""Inception v2 (Ioffe and Szegedy, 2015), which the OD API has on TensorFlow 1 only."""

from collections.abc import Sequence
from dataclasses import replace

import tensorflow as tf
from tf_keras import initializers

from harness.models.backbones import Backbone, BackboneOptions, average_pool, joined
from harness.models.layers import BatchNorm, ConvStyle, Layer, chain, max_pool
from harness.models.weights.naming import (
    BackboneNames,
)
from harness.specs.backbones import Tap

_OWN_STYLE = ConvStyle(tf.nn.relu, initializers.HeNormal, batch_norm=BatchNorm(0.9997, 1e-3))

# Each branch's widths. A block with two branches halves the size, and adds a bare max-pool.
_BLOCKS: dict[str, Sequence[Sequence[int]]] = {
    "3b": [[64], [64, 64], [64, 96, 96], [32]],
    "3c": [[64], [64, 96], [64, 96, 96], [64]],
    "4a": [[128, 160], [64, 96, 96]],
    "4b": [[224], [64, 96], [96, 128, 128], [128]],
    "4c": [[192], [96, 128], [96, 128, 128], [128]],
    "4d": [[160], [128, 160], [128, 160, 160], [96]],
    "4e": [[96], [128, 192], [160, 192, 192], [96]],
    "5a": [[128, 192], [192, 256, 256]],
    "5b": [[352], [192, 320], [160, 224, 224], [128]],
    "5c": [[352], [192, 320], [192, 224, 224], [128]],
}
_TAPS: dict[Tap, str] = {3: "3b 3c", "Mixed_4c": "4a 4b 4c", 4: "4d 4e", 5: "5a 5b 5c"}
_CONV_NAMES = ("Conv2d_0a_1x1", "Conv2d_0b_3x3", "Conv2d_0c_3x3")


def build(options: BackboneOptions) -> Backbone:
    store = options.store
    style = options.override or replace(
        options.own(_OWN_STYLE), use_bias=False, reaches_pointwise=True
    )

    def unit(name: str, width: int, stride: int = 1) -> Layer:
        conv = store.conv(name, style, options.width(width), int(name[-1]), stride)
        return chain(conv, store.finish(f"{name}/BatchNorm", style))

    def branch(scope: str, widths: Sequence[int], halves: bool) -> Layer:
        layers = [
            unit(f"{scope}/{name}", width)
            for name, width in zip(_CONV_NAMES, widths[:-1] if halves else widths, strict=False)
        ]
        return chain(*layers, *([unit(f"{scope}/Conv2d_1a_3x3", widths[-1], 2)] if halves else []))

    def block(name: str) -> Layer:
        scope, halves = f"Mixed_{name}/Branch_", len(_BLOCKS[name]) == 2
        branches = [branch(f"{scope}{n}", w, halves) for n, w in enumerate(_BLOCKS[name][:3])]
        if halves:
            branches.append(max_pool(3, 2))
        else:
            pool = max_pool(3, 1) if name == "5c" else average_pool
            branches.append(chain(pool, unit(f"{scope}3/Conv2d_0b_1x1", _BLOCKS[name][3][0])))
        return joined(*branches)

    first = options.width(64)
    stem = store.separable(
        "Conv2d_1a_7x7", style, first, 7, 2, depth_multiplier=min(max(first // 3, 1), 8)
    )
    backbone: Backbone = {
        1: chain(stem, store.finish("Conv2d_1a_7x7/BatchNorm", style)),
        2: chain(max_pool(3, 2), unit("Conv2d_2b_1x1", 64), unit("Conv2d_2c_3x3", 192)),
        **{tap: chain(*map(block, names.split())) for tap, names in _TAPS.items()},
    }
    return backbone | {3: chain(max_pool(3, 2), backbone[3])}


NAMES = BackboneNames(
    mark=r"InceptionV2/.*|Conv2d_1a_7x7/.*",
    wide_layer=("Mixed_5c/Branch_0/Conv2d_0a_1x1", 352),
    last_level="Mixed_5",
    tf1_scope="InceptionV2",
    tf1_renames=[(r"(Conv2d_\w+|Mixed_\w\w)(/.*)?", r"\g<0>")],
)
