"""ResNet v2 (He et al., 2016), as Keras builds it, up to but without its closing batch norm.

The OD API's resnet_v1_18 and resnet_v1_34 are of this kind too, despite their names.
"""

from dataclasses import replace

import tensorflow as tf

from harness.models.backbones import Backbone, BackboneOptions
from harness.models.backbones.resnet import BLOCKS, KERAS_STYLE, padded_pool
from harness.models.layers import Layer, LayerStore, Mode, chain
from harness.models.weights.naming import BackboneNames, KerasOrder, VariableShapes

_NO_BIAS = replace(KERAS_STYLE, use_bias=False)


def build(options: BackboneOptions) -> Backbone:
    store, size = options.store, options.extractor.backbone.size
    backbone: Backbone = {}
    layers = [store.conv("conv1_conv", KERAS_STYLE, 64, 7, 2, pad_evenly=True), padded_pool]
    for stage, count in enumerate(BLOCKS[size], 2):
        # It is a stage's last block that halves the map.
        halves = stage < 5 if size >= 50 else stage > 2
        for number in range(1, count + 1):
            stride = 2 if halves and number == count else 1
            layers.append(_block(store, stage, number, stride, is_bottleneck=size >= 50))
        if stage in options.extractor.backbone.outputs:
            backbone[stage], layers = chain(*layers), []
    return backbone


def _block(
    store: LayerStore, stage: int, number: int, stride: int, *, is_bottleneck: bool
) -> Layer:
    name, width = f"conv{stage}_block{number}", 2 ** (stage + 4)
    wide = 4 * width if is_bottleneck else width
    activate = store.finish(f"{name}_preact_bn", KERAS_STYLE)
    project = store.conv(f"{name}_0_conv", KERAS_STYLE, wide, 1) if number == 1 else None
    body = chain(
        store.conv(f"{name}_1_conv", _NO_BIAS, width, 1 if is_bottleneck else 3),
        store.finish(f"{name}_1_bn", KERAS_STYLE),
        store.conv(f"{name}_2_conv", _NO_BIAS, width, 3, stride, pad_evenly=True),
        store.finish(f"{name}_2_bn", KERAS_STYLE),
        store.conv(f"{name}_3_conv", KERAS_STYLE, wide, 1) if is_bottleneck else chain(),
    )

    def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
        activated = activate(features, mode)
        if project:
            features = project(activated, mode)
        elif stride > 1:
            features = features[:, ::stride, ::stride]
        return features + body(activated, mode)

    return call


def _keras_order(size: int) -> KerasOrder:
    names, last = ["conv1_conv"], ["3_conv"] if size >= 50 else []
    for stage, count in enumerate(BLOCKS[size], 2):
        for number in range(1, count + 1):
            shortcut = ["0_conv"] if number == 1 else []
            parts = ["preact_bn", "1_conv", "1_bn", "2_conv", "2_bn", *shortcut, *last]
            names += [f"conv{stage}_block{number}_{part}" for part in parts]
    return [("norm" if name.endswith("_bn") else "conv", name) for name in [*names, "post_bn"]]


def _size(stored: VariableShapes) -> int:
    sizes = {6: 50, 23: 101} if stored.filters("conv2_block1_3_conv") else {2: 18, 6: 34}
    return sizes.get(stored.count("conv4_block{}_1_conv", start=1), 0)


NAMES = BackboneNames(
    mark=r"conv2_block1_preact_bn/.*",
    size_of=_size,
    stem="conv1_conv",
    optional_layers=r"conv\d_block\d+_\d_conv",
    keras_orders=lambda: map(_keras_order, (18, 34, 50, 101)),
)
