"""MobileNetV2 (Sandler et al., 2018)."""

from dataclasses import replace

from harness.models.backbones import Backbone, BackboneOptions, make_divisible, with_shortcut
from harness.models.backbones.mobilenet_v1 import OWN_STYLE
from harness.models.layers import Layer, activation, chain
from harness.models.weights.naming import (
    BackboneNames,
    KerasOrder,
)
from harness.specs.backbones import Tap

# Channels, number of blocks, and the stride of the first block.
_STAGES = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
_EXPANSION = 6
_LAST_CHANNELS = 1280


def build(options: BackboneOptions) -> Backbone:
    store, style = (
        options.store,
        replace(options.override or options.own(OWN_STYLE), use_bias=False),
    )
    skips_depthwise_decay = options.extractor.tf1 and not options.override
    depthwise_style = replace(style, regularizer=None) if skips_depthwise_decay else style

    def unit(name: str, norm: str, filters: int, size: int = 1, stride: int = 1) -> Layer:
        return chain(
            store.normalised_conv(name, norm, style, filters, size, stride), activation(style)
        )

    channels = max(make_divisible(32 * options.multiplier), options.min_depth)
    taps: dict[Tap, list[Layer]] = {1: [unit("Conv1", "bn_Conv1", channels, 3, 2)]}
    level, number = 1, 0
    for stage_channels, blocks, first_stride in _STAGES:
        width = make_divisible(int(stage_channels * options.multiplier))
        for stride in [first_stride] + [1] * (blocks - 1):
            name, filters = (
                f"block_{number}" if number else "expanded_conv",
                max(width, options.min_depth),
            )
            layers = []
            if number:
                layers = [unit(f"{name}_expand", f"{name}_expand_BN", channels * _EXPANSION)]
            if (tap := f"{name}_expand") in options.extractor.backbone.outputs:
                taps[tap], layers = layers, []
            block = chain(
                *layers,
                store.depthwise(f"{name}_depthwise", depthwise_style, 3, stride),
                store.finish(f"{name}_depthwise_BN", style),
                store.conv(f"{name}_project", style, filters, 1),
                store.batch_norm(f"{name}_project_BN", style),
            )
            level += stride - 1
            is_residual = stride == 1 and channels == width
            taps.setdefault(level, []).append(with_shortcut(block) if is_residual else block)
            if name in options.extractor.backbone.outputs:
                taps[name] = taps.pop(level)
            channels, number = filters, number + 1

    last_channels = max(make_divisible(_LAST_CHANNELS * options.multiplier), options.min_depth)
    taps[level].append(unit("Conv_1", "Conv_1_bn", last_channels))
    return {tap: chain(*layers) for tap, layers in taps.items()}


def _keras_order() -> KerasOrder:
    order = [("conv", "Conv1"), ("norm", "bn_Conv1")]
    parts = [("conv", "expand"), ("depthwise", "depthwise"), ("conv", "project")]
    for number in range(17):
        block = f"block_{number}" if number else "expanded_conv"
        for kind, part in parts if number else parts[1:]:
            order += [(kind, f"{block}_{part}"), ("norm", f"{block}_{part}_BN")]
    return [*order, ("conv", "Conv_1"), ("norm", "Conv_1_bn")]


NAMES = BackboneNames(
    mark=r"MobilenetV2/.*|expanded_conv_depthwise/.*",
    stem="Conv1",
    narrow_layer="expanded_conv_project",
    wide_layer=("block_16_project", 320),
    tf1_scope="MobilenetV2",
    tf1_renames=[
        (r"Conv1", r"Conv"),
        (r"Conv_1", r"Conv_1"),
        (r"expanded_conv_(\w+)", r"expanded_conv/\1"),
        (r"block_(\d+)_(\w+)", r"expanded_conv_\1/\2"),
    ],
    keras_orders=lambda: [_keras_order()],
)
