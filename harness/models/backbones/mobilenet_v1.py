"""MobileNetV1 (Howard et al., 2017)."""

import functools
from dataclasses import replace

import tensorflow as tf
from tf_keras import initializers, regularizers

from harness.models.backbones import Backbone, BackboneOptions
from harness.models.layers import BatchNorm, ConvStyle, Layer, chain
from harness.models.weights.naming import (
    BackboneNames,
    InferredFields,
    KerasOrder,
    VariableShapes,
)

OWN_STYLE = ConvStyle(
    activation=tf.nn.relu6,
    initializer=functools.partial(initializers.TruncatedNormal, stddev=0.09),
    regularizer=regularizers.L2(2e-5),
    batch_norm=BatchNorm(momentum=0.9997, epsilon=1e-3),
)

_WIDTHS = {1: [64], 2: [128] * 2, 3: [256] * 2, 4: [512] * 6, 5: [1024] * 2}  # by level
_LITE_FPN_WIDTHS = _WIDTHS | {5: [512, 256]}


def build(options: BackboneOptions) -> Backbone:
    store, style = (
        options.store,
        replace(options.override or options.own(OWN_STYLE), use_bias=False),
    )
    layers: list[Layer] = [
        store.conv("conv1", style, options.width(32), 3, 2),
        store.finish("conv1_bn", style),
    ]
    backbone: Backbone = {}
    number = 0
    is_lite_fpn = options.lite and options.extractor.neck == "fpn"
    for level, widths in (_LITE_FPN_WIDTHS if is_lite_fpn else _WIDTHS).items():
        for place, width in enumerate(widths):
            number += 1
            layers += [
                store.depthwise(f"conv_dw_{number}", style, 3, 2 if level > 1 and not place else 1),
                store.finish(f"conv_dw_{number}_bn", style),
                store.conv(f"conv_pw_{number}", style, options.width(width), 1),
                store.finish(f"conv_pw_{number}_bn", style),
            ]
        backbone[level], layers = chain(*layers), []
    return backbone


def _keras_order() -> KerasOrder:
    order = [("conv", "conv1"), ("norm", "conv1_bn")]
    for number in range(1, 14):
        for kind, name in (("depthwise", f"conv_dw_{number}"), ("conv", f"conv_pw_{number}")):
            order += [(kind, name), ("norm", f"{name}_bn")]
    return order


def _lite_mark(layout: VariableShapes) -> InferredFields:
    # Under an FPN, use_depthwise narrows the last level.
    last, earlier = layout.filters("conv_pw_13"), layout.filters("conv_pw_11")
    return {"feature_extractor.use_depthwise": last and earlier and last < earlier}


NAMES = BackboneNames(
    mark=r"MobilenetV1/.*|conv_dw_1/.*",
    stem="conv1",
    narrow_layer="conv1",
    wide_layer=("conv_pw_11", 512),
    other_marks=_lite_mark,
    tf1_scope="MobilenetV1",
    tf1_renames=[
        (r"conv1", r"Conv2d_0"),
        (r"conv_dw_(\d+)", r"Conv2d_\1_depthwise"),
        (r"conv_pw_(\d+)", r"Conv2d_\1_pointwise"),
    ],
    keras_orders=lambda: [_keras_order()],
)
