"""Plain SSD's maps: two from the backbone, and up to four more that each halve the last."""

import tensorflow as tf

from harness.models.backbones.base import BackboneOptions
from harness.models.layers import ConvStyle, Layer, LayerStore, Mode, chain
from harness.specs.backbones import Tap

_WIDTHS = {2: 512, 3: 256, 4: 256, 5: 128}  # by the map's number


class ExtraMaps:
    def __init__(
        self, store: LayerStore, style: ConvStyle, options: BackboneOptions, count: int
    ) -> None:
        def unit(name: str, filters: int, size: int, stride: int = 1) -> Layer:
            conv = store.conv(f"{name}_conv", style, filters, size, stride)
            return chain(conv, store.finish(f"{name}_batchnorm", style))

        def stage(number: int) -> Layer:
            base = options.extractor.backbone.extra_map_prefix
            half, full = options.width(_WIDTHS[number] // 2), options.width(_WIDTHS[number])
            narrow = unit(f"{base}_1_Conv2d_{number}_1x1_{half}", half, 1)
            name = f"{base}_2_Conv2d_{number}_3x3_s2_{full}"
            if not options.lite:
                return chain(narrow, unit(name, full, 3, 2))
            depthwise = store.depthwise(f"{name}_depthwise_conv", style, 3, 2)
            finish = store.finish(f"{name}_depthwise_batchnorm", style)
            return chain(narrow, depthwise, finish, unit(name, full, 1))

        self._count, self._taps = count, options.extractor.backbone.first_maps
        self._stages = [stage(number) for number in range(2, count)]

    def __call__(self, backbone: dict[Tap, tf.Tensor], mode: Mode) -> list[tf.Tensor]:
        maps = [backbone[tap] for tap in self._taps]
        for stage in self._stages:
            maps.append(stage(maps[-1], mode))
        return maps[: self._count]
