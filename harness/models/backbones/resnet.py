"""ResNet v1 (He et al., 2015), as the OD API builds it or as timm does.

The OD API strides on a bottleneck's first 1x1. TensorFlow 1's slim strides on the last 3x3 of the
stage before, which is the same function. timm strides on the 3x3, which is not.
"""

from dataclasses import replace

import tensorflow as tf
from tf_keras import initializers, regularizers

from harness.models.backbones.base import Backbone, BackboneSpec
from harness.models.layers import BatchNorm, ConvStyle, Layer, Mode, activation, chain, max_pool

_OWN_NORM = BatchNorm(momentum=0.997, epsilon=1e-5)
_OWN_STYLE = ConvStyle(tf.nn.relu, initializers.HeNormal, regularizers.L2(1e-4), _OWN_NORM)
_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def build(spec: BackboneSpec) -> Backbone:
    store, style = spec.store, _style(spec)
    pool = max_pool(3, 2)
    if spec.timm:  # After a ReLU, padding with zeros changes no maximum.
        pool = chain(
            lambda x, _: tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), max_pool(3, 2, "VALID")
        )
    stem = store.conv("conv1_conv", style, spec.width(64), 7, 2, pad_evenly=True)
    backbone: Backbone = {1: chain(stem, store.finish("conv1_bn", style))}
    for level, count in enumerate(_BLOCKS[spec.extractor.size], 2):
        # On TensorFlow 1, Faster R-CNN runs the last stage on its crops without halving them.
        is_tf1_tail = level == 5 and spec.extractor.tf1 and spec.extractor.neck == "none"
        is_atrous = level == 4 and spec.atrous
        stride = 1 if level == 2 or is_tf1_tail or is_atrous else 2
        blocks = [
            _block(spec, style, level, number, stride if number == 1 else 1, 2 if is_atrous else 1)
            for number in range(1, count + 1)
        ]
        backbone[level] = chain(*[pool] * (level == 2), *blocks)
    return backbone


def _style(spec: BackboneSpec) -> ConvStyle:
    own = replace(_OWN_STYLE, regularizer=None) if spec.extractor.neck == "none" else _OWN_STYLE
    if not spec.extractor.tf1:  # Keras's variance scaling has half the variance of slim's.
        own = replace(own, initializer=initializers.LecunNormal)
    style = replace(spec.override or spec.own(own), use_bias=False)
    if not spec.timm:
        return style
    # Those weights are right only under the activation and batch norm that they learned with.
    norm = replace(style.batch_norm or _OWN_NORM, epsilon=1e-5, center=True, scale=True)
    return replace(style, activation=tf.nn.relu, batch_norm=norm)


def _block(
    spec: BackboneSpec, style: ConvStyle, level: int, number: int, stride: int, dilation: int
) -> Layer:
    def unit(place: int, width: int, size: int, stride: int = 1) -> Layer:
        name, rate = f"conv{level}_block{number}_{place}", dilation if size > 1 else 1
        return spec.store.normalised_conv(
            f"{name}_conv",
            f"{name}_bn",
            style,
            spec.width(width),
            size,
            stride,
            pad_evenly=True,
            dilation_rate=rate,
        )

    width, activate = 2 ** (level + 4), activation(style)
    is_bottleneck = spec.extractor.size >= 50
    if is_bottleneck:
        first, second = (1, stride) if spec.timm else (stride, 1)
        narrow = unit(1, width, 1, first), activate, unit(2, width, 3, second), activate
        body = chain(*narrow, unit(3, width := 4 * width, 1))
    else:
        body = chain(unit(1, width, 3, stride), activate, unit(2, width, 3))
    is_projected = number == 1 and (is_bottleneck or level > 2)
    shortcut = unit(0, width, 1, stride) if is_projected else chain()

    def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
        return style.activation(body(features, mode) + shortcut(features, mode))

    return call
