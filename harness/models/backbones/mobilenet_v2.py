"""MobileNetV2 (Sandler et al., 2018)."""

from dataclasses import replace

from harness.models.backbones.base import SSD_TAP, Backbone, BackboneSpec, in_eights, with_shortcut
from harness.models.backbones.mobilenet_v1 import OWN_STYLE
from harness.models.layers import Layer, activation, chain

# Channels, number of blocks, and the stride of the first block.
_STAGES = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
_EXPANSION = 6
_LAST_CHANNELS = 1280
_SSD_BLOCK = 13  # Plain SSD reads this block's expansion.


def build(spec: BackboneSpec) -> Backbone:
    store, style = spec.store, replace(spec.override or spec.own(OWN_STYLE), use_bias=False)
    skips_depthwise_decay = spec.extractor.tf1 and not spec.override
    depthwise_style = replace(style, regularizer=None) if skips_depthwise_decay else style

    def unit(name: str, norm: str, filters: int, size: int = 1, stride: int = 1) -> Layer:
        return chain(
            store.normalised_conv(name, norm, style, filters, size, stride), activation(style)
        )

    channels = max(in_eights(32 * spec.multiplier), spec.min_depth)
    taps: dict[int | str, list[Layer]] = {1: [unit("Conv1", "bn_Conv1", channels, 3, 2)]}
    level, number = 1, 0
    for stage_channels, blocks, first_stride in _STAGES:
        width = in_eights(int(stage_channels * spec.multiplier))
        for stride in [first_stride] + [1] * (blocks - 1):
            name, filters = (
                f"block_{number}" if number else "expanded_conv",
                max(width, spec.min_depth),
            )
            layers = []
            if number:
                layers = [unit(f"{name}_expand", f"{name}_expand_BN", channels * _EXPANSION)]
            if number == _SSD_BLOCK:
                taps[SSD_TAP], layers = layers, []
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
            channels, number = filters, number + 1

    last_channels = max(in_eights(_LAST_CHANNELS * spec.multiplier), spec.min_depth)
    taps[level].append(unit("Conv_1", "Conv_1_bn", last_channels))
    return {tap: chain(*layers) for tap, layers in taps.items()}
