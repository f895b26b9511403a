"""EfficientNet B0 to B7 (Tan and Le, 2019)."""

import functools
import math
from dataclasses import replace

import tensorflow as tf
from tf_keras import initializers, regularizers

from harness.models.backbones.base import Backbone, BackboneSpec, in_eights, with_shortcut
from harness.models.layers import (
    INFERENCE,
    BatchNorm,
    ConvStyle,
    Layer,
    LayerStore,
    activation,
    chain,
    dropout,
)

_OWN_STYLE = ConvStyle(
    activation=tf.nn.silu,
    initializer=functools.partial(initializers.VarianceScaling, 2.0, "fan_out"),
    regularizer=regularizers.L2(5e-6),
    batch_norm=BatchNorm(momentum=0.99, epsilon=1e-3),
    use_bias=False,
)
# Width and depth, for B0 to B7.
_SCALING = [(1, 1), (1, 1.1), (1.1, 1.2), (1.2, 1.4), (1.4, 1.8), (1.6, 2.2), (1.8, 2.6), (2, 3.1)]
# B0's channels, blocks, kernel size and stride.
_STACKS = [
    (16, 1, 3, 1),
    (24, 2, 3, 2),
    (40, 2, 5, 2),
    (80, 3, 3, 2),
    (112, 3, 5, 1),
    (192, 4, 5, 2),
    (320, 1, 3, 1),
]
# The OD API taps the blocks that end each level in B0, so the deeper ones are tapped mid-stack.
_TAPS = {(1, 1): 2, (2, 1): 3, (4, 2): 4, (6, 0): 5}
_DROP_CONNECT = 0.2


def level_channels(size: int) -> dict[int, int]:
    return {
        level: in_eights(_STACKS[stack][0] * _SCALING[size][0])
        for (stack, _), level in _TAPS.items()
    }


def build(spec: BackboneSpec) -> Backbone:
    width, depth = _SCALING[spec.extractor.size]
    style = replace(spec.own(_OWN_STYLE), regularizer=(spec.override or _OWN_STYLE).regularizer)
    store, channels = spec.store, in_eights(32 * width)
    layers = [store.conv("stem_conv2d", style, channels, 3, 2), store.finish("stem_bn", style)]
    counts = [math.ceil(blocks * depth) for _, blocks, _, _ in _STACKS]
    backbone: Backbone = {}
    for stack, (base_channels, _, size, stride) in enumerate(_STACKS):
        for number in range(counts[stack]):
            name, filters = f"stack_{stack}/block_{number}/", in_eights(base_channels * width)
            shape = channels, 6 if stack else 1, size, 1 if number else stride, filters
            block = _block(store, style, name, *shape)
            if number:
                rate = _DROP_CONNECT * (sum(counts[:stack]) + number) / sum(counts)
                block = with_shortcut(chain(block, dropout(name, rate, whole_examples=True)))
            layers.append(block)
            channels = filters
            if level := _TAPS.get((stack, number)):
                backbone[level], layers = chain(*layers), []
                store = spec.idle_store if level == 5 else store

    # The OD API keeps the rest of the classifier, and its weights count in the regularisation loss.
    top = store.conv("top_conv2d", style, in_eights(1280 * width), 1)
    logits = store.dense("logits", style, 1000, bias_regularizer=style.regularizer)
    chain(*layers, top, logits)(tf.zeros([1, 1, 1, channels]), INFERENCE)
    return backbone


def _block(
    store: LayerStore,
    style: ConvStyle,
    name: str,
    channels: int,
    expansion: int,
    size: int,
    stride: int,
    filters: int,
) -> Layer:
    def squeezing(part: str, units: int) -> Layer:
        biased = replace(style, use_bias=True)
        return store.conv(
            f"{name}se_{part}_conv2d", biased, units, 1, bias_regularizer=style.regularizer
        )

    wide, layers = channels * expansion, []
    if expansion > 1:
        expand = store.normalised_conv(f"{name}expand_conv2d", f"{name}expand_bn", style, wide, 1)
        layers = [expand, activation(style)]
    gate = chain(
        lambda features, _mode: tf.reduce_mean(features, [1, 2], keepdims=True),
        squeezing("reduce", max(1, channels // 4)),
        activation(style),
        squeezing("expand", wide),
    )
    return chain(
        *layers,
        store.depthwise(f"{name}depthwise_conv2d", replace(style, regularizer=None), size, stride),
        store.finish(f"{name}depthwise_bn", style),
        lambda features, mode: features * tf.sigmoid(gate(features, mode)),
        store.conv(f"{name}project_conv2d", style, filters, 1),
        store.batch_norm(f"{name}project_bn", style),
    )
