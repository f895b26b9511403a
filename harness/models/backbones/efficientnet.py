"""EfficientNet B0 to B7 (Tan and Le, 2019)."""

import functools
import math
from dataclasses import replace

import tensorflow as tf
from tf_keras import initializers, regularizers

from harness.models.backbones import Backbone, BackboneOptions, make_divisible, with_shortcut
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
from harness.models.weights.naming import (
    BackboneNames,
    KerasOrder,
    VariableShapes,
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


def build(options: BackboneOptions) -> Backbone:
    width, depth = _SCALING[options.extractor.backbone.size]
    style = replace(
        options.own(_OWN_STYLE), regularizer=(options.override or _OWN_STYLE).regularizer
    )
    store, channels = options.store, make_divisible(32 * width)
    layers = [store.conv("stem_conv2d", style, channels, 3, 2), store.finish("stem_bn", style)]
    counts = [math.ceil(blocks * depth) for _, blocks, _, _ in _STACKS]
    backbone: Backbone = {}
    for stack, (base_channels, _, size, stride) in enumerate(_STACKS):
        for number in range(counts[stack]):
            name, filters = f"stack_{stack}/block_{number}/", make_divisible(base_channels * width)
            shape = channels, 6 if stack else 1, size, 1 if number else stride, filters
            block = _block(store, style, name, *shape)
            if number:
                rate = _DROP_CONNECT * (sum(counts[:stack]) + number) / sum(counts)
                block = with_shortcut(chain(block, dropout(name, rate, whole_examples=True)))
            layers.append(block)
            channels = filters
            if level := _TAPS.get((stack, number)):
                backbone[level], layers = chain(*layers), []
                store = options.unused_store if level == 5 else store

    # The OD API keeps the rest of the classifier, and its weights count in the regularisation loss.
    top = store.conv("top_conv2d", style, make_divisible(1280 * width), 1)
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


def _keras_order(depth: float) -> KerasOrder:
    parts = [
        ("conv", "expand_conv2d"),
        ("norm", "expand_bn"),
        ("depthwise", "depthwise_conv2d"),
        ("norm", "depthwise_bn"),
        ("conv", "se_reduce_conv2d"),
        ("conv", "se_expand_conv2d"),
        ("conv", "project_conv2d"),
        ("norm", "project_bn"),
    ]
    order = [("conv", "stem_conv2d"), ("norm", "stem_bn")]
    for stack, (_, blocks, _, _) in enumerate(_STACKS):
        for number in range(math.ceil(blocks * depth)):
            block = f"stack_{stack}/block_{number}"
            order += [(kind, f"{block}/{part}") for kind, part in (parts if stack else parts[2:])]
    return [*order, ("conv", "top_conv2d"), ("norm", "top_bn"), ("dense", "logits")]


def _size(stored: VariableShapes) -> int:
    # B0 and B1 are as wide as each other, and B0 alone has one block in its first stack.
    if not stored.filters("stack_0/block_1/project_conv2d"):
        return 0
    sizes = {
        make_divisible(_STACKS[-1][0] * width): size for size, (width, _) in enumerate(_SCALING)
    }
    return sizes.get(stored.filters("stack_6/block_0/project_conv2d") or 0, 0)


NAMES = BackboneNames(
    mark=r"stem_conv2d/.*",
    size_of=_size,
    stem="stem_conv2d",
    optional_layers=r"stack_\d/block_\d+/\w+",
    keras_orders=lambda: [_keras_order(depth) for _, depth in _SCALING],
)
