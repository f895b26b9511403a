"""ResNet v1 (He et al., 2015), as the OD API, Keras or timm builds it.

The OD API strides on a bottleneck's first 1x1. TensorFlow 1's slim strides on the last 3x3 of the
stage before, which is the same function. timm strides on the 3x3, which is not.
"""

from dataclasses import replace

import tensorflow as tf
from tf_keras import initializers, regularizers

from harness.models.backbones import Backbone, BackboneOptions
from harness.models.layers import BatchNorm, ConvStyle, Layer, Mode, activation, chain, max_pool
from harness.models.weights.naming import (
    BackboneNames,
    KerasOrder,
    VariableShapes,
)

_OWN_NORM = BatchNorm(momentum=0.997, epsilon=1e-5)
_OWN_STYLE = ConvStyle(tf.nn.relu, initializers.HeNormal, regularizers.L2(1e-4), _OWN_NORM)
KERAS_STYLE = ConvStyle(tf.nn.relu, batch_norm=BatchNorm(momentum=0.99, epsilon=1.001e-5))
BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def build(options: BackboneOptions) -> Backbone:
    store, style = options.store, _style(options)
    pool = padded_pool if options.timm or options.extractor.backbone.is_stock else max_pool(3, 2)
    stem = store.conv("conv1_conv", style, options.width(64), 7, 2, pad_evenly=True)
    backbone: Backbone = {1: chain(stem, store.finish("conv1_bn", style))}
    for level, count in enumerate(BLOCKS[options.extractor.backbone.size], 2):
        # On TensorFlow 1, Faster R-CNN runs the last stage on its crops without halving them.
        is_tf1_tail = level == 5 and options.extractor.tf1 and options.extractor.neck == "none"
        is_atrous = level == 4 and options.atrous
        stride = 1 if level == 2 or is_tf1_tail or is_atrous else 2
        blocks = [
            _block(
                options, style, level, number, stride if number == 1 else 1, 2 if is_atrous else 1
            )
            for number in range(1, count + 1)
        ]
        backbone[level] = chain(pool, *blocks) if level == 2 else chain(*blocks)
    return backbone


def padded_pool(features: tf.Tensor, _mode: Mode) -> tf.Tensor:
    """Pads every side with zeros, which after a ReLU changes no maximum."""
    return tf.nn.max_pool2d(tf.pad(features, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")


def _style(options: BackboneOptions) -> ConvStyle:
    if options.extractor.backbone.is_stock:
        return KERAS_STYLE
    own = replace(_OWN_STYLE, regularizer=None) if options.extractor.neck == "none" else _OWN_STYLE
    if not options.extractor.tf1:  # Keras's variance scaling has half the variance of slim's.
        own = replace(own, initializer=initializers.LecunNormal)
    style = replace(options.override or options.own(own), use_bias=False)
    if not options.timm:
        return style
    # Those weights are right only under the activation and batch norm that they learned with.
    norm = replace(style.batch_norm or _OWN_NORM, epsilon=1e-5, center=True, scale=True)
    return replace(style, activation=tf.nn.relu, batch_norm=norm)


def _block(
    options: BackboneOptions, style: ConvStyle, level: int, number: int, stride: int, dilation: int
) -> Layer:
    def unit(place: int, width: int, size: int, stride: int = 1) -> Layer:
        name, rate = f"conv{level}_block{number}_{place}", dilation if size > 1 else 1
        return options.store.normalised_conv(
            f"{name}_conv",
            f"{name}_bn",
            style,
            options.width(width),
            size,
            stride,
            pad_evenly=True,
            dilation_rate=rate,
        )

    width, activate = 2 ** (level + 4), activation(style)
    is_bottleneck = options.extractor.backbone.size >= 50
    if is_bottleneck:
        first, second = (1, stride) if options.timm else (stride, 1)
        narrow = unit(1, width, 1, first), activate, unit(2, width, 3, second), activate
        body = chain(*narrow, unit(3, width := 4 * width, 1))
    else:
        body = chain(unit(1, width, 3, stride), activate, unit(2, width, 3))
    is_projected = number == 1 and (is_bottleneck or level > 2)
    shortcut = unit(0, width, 1, stride) if is_projected else chain()

    def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
        return style.activation(body(features, mode) + shortcut(features, mode))

    return call


def _keras_order(blocks: tuple[int, ...]) -> KerasOrder:
    plain = ["1_conv", "1_bn", "2_conv", "2_bn", "3_conv", "3_bn"]
    # Keras numbers by depth in the graph, so a shortcut interleaves with the last convolution.
    projected = [*plain[:4], "0_conv", "3_conv", "0_bn", "3_bn"]
    names = ["conv1_conv", "conv1_bn"]
    for level, count in enumerate(blocks, 2):
        for number in range(1, count + 1):
            parts = projected if number == 1 else plain
            names += [f"conv{level}_block{number}_{part}" for part in parts]
    return [("norm" if name.endswith("_bn") else "conv", name) for name in names]


def _size(stored: VariableShapes) -> int:
    if names := stored.names(r"resnet_v1_\d+/.*"):
        return int(names[0].partition("/")[0].removeprefix("resnet_v1_"))
    blocks = stored.count("conv4_block{}_1_conv", start=1)
    if stored.filters("conv2_block1_3_conv"):
        return {6: 50, 23: 101, 36: 152}.get(blocks, 0)
    return {2: 18, 6: 34}.get(blocks, 0)


NAMES = BackboneNames(
    mark=r"resnet_v1_\d+/.*|conv2_block1_1_conv/.*",
    size_of=_size,
    stem="conv1_conv",
    narrow_layer="conv1_conv",
    wide_layer=("conv5_block1_1_conv", 512),
    optional_layers=r"conv\d_block\d+_\d_conv",  # On TensorFlow 1, the depth is in every name.
    last_level="conv5",
    tf1_scope="resnet_v1_{size}",
    tf1_renames=[
        (r"conv1(_conv)?", r"conv1"),
        *(
            (
                rf"conv{level}_block(\d+)_{place}(_conv)?",
                rf"block{level - 1}/unit_\1/bottleneck_v1/{name}",
            )
            for level in range(2, 6)
            for place, name in enumerate(["shortcut", "conv1", "conv2", "conv3"])
        ),
    ],
    tf1_strides_differ=True,
    keras_orders=lambda: [_keras_order(BLOCKS[size]) for size in (50, 101, 152)],
)
