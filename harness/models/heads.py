"""The box predictors: with convolutions for each map, or shared by every level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import tensorflow as tf

from harness.models.layers import ConvStyle, Layer, LayerStore, Mode, chain, dropout


class RawOutputs(NamedTuple):
    box_codes: tf.Tensor  # [batch, anchors, 4]
    class_logits: tf.Tensor  # [batch, anchors, slots]

    @classmethod
    def of_maps(cls, codes: list[tf.Tensor], logits: list[tf.Tensor], slots: int) -> "RawOutputs":
        def by_anchor(maps: list[tf.Tensor], width: int) -> tf.Tensor:
            rows = [tf.reshape(values, [tf.shape(values)[0], -1, width]) for values in maps]
            return tf.cast(tf.concat(rows, 1), tf.float32)

        return cls(by_anchor(codes, 4), by_anchor(logits, slots))


@dataclass(frozen=True, kw_only=True)
class PerMapShape:
    anchors_per_cell: Sequence[int]
    class_slots: int
    kernel_size: int = 1
    class_bias: float = 0.0
    dropout_rate: float = 0.0
    extra_layers: int = 0
    depth_range: tuple[int, int] = (0, 0)  # Extra layers keep the map's depth, within this.
    separable: bool = False
    style_depthwise: bool = False


class PerMapPredictor:
    def __init__(self, store: LayerStore, style: ConvStyle, shape: PerMapShape) -> None:
        self._store, self._style, self._shape = store, style, shape
        self._towers: dict[int, Layer] = {}
        self._box_heads, self._class_heads = [], []
        for number, count in enumerate(shape.anchors_per_cell):
            box_name = f"ConvolutionalBoxHead_{number}/BoxEncodingPredictor"
            class_name = f"ConvolutionalClassHead_{number}/ClassPredictor"
            class_head = self._head(class_name, count * shape.class_slots, shape.class_bias)
            self._box_heads.append(self._head(box_name, count * 4, 0.0))
            self._class_heads.append(chain(dropout(class_name, shape.dropout_rate), class_head))

    def __call__(self, maps: list[tf.Tensor], mode: Mode) -> RawOutputs:
        maps = [
            self._tower(n, features.shape[-1])(features, mode) for n, features in enumerate(maps)
        ]
        codes, logits = (
            [head(features, mode) for head, features in zip(heads, maps, strict=True)]
            for heads in (self._box_heads, self._class_heads)
        )
        return RawOutputs.of_maps(codes, logits, self._shape.class_slots)

    def _head(self, name: str, filters: int, bias: float) -> Layer:
        store, style, size = self._store, self._style, self._shape.kernel_size
        biased = replace(style, use_bias=True)
        if not self._shape.separable:
            return store.conv(name, biased, filters, size, bias=bias)
        first = style if self._shape.style_depthwise else ConvStyle(use_bias=style.use_bias)
        return chain(
            store.depthwise(f"{name}_depthwise", first, size),
            store.finish(f"{name}_depthwise_batchnorm", style),
            store.conv(name, biased, filters, 1),  # As in the OD API, its bias starts at 0.
        )

    def _tower(self, number: int, channels: int) -> Layer:
        """Returns a map's tower. It is made at the first call, when the map's depth is known."""
        if number not in self._towers:
            lowest, highest = self._shape.depth_range
            depth, layers = max(min(channels, highest), lowest), []
            for layer in range(self._shape.extra_layers if depth > 0 else 0):
                name = f"SharedConvolutions_{number}/Conv2d_{layer}_1x1_{depth}"
                layers.append(self._store.conv(name, self._style, depth, 1))
                layers.append(self._store.finish(f"{name}_norm", self._style))
            self._towers[number] = chain(*layers)
        return self._towers[number]


@dataclass(frozen=True, kw_only=True)
class SharedShape:
    levels: int
    anchors_per_cell: int
    class_slots: int
    depth: int
    tower_layers: int
    kernel_size: int
    class_bias: float
    dropout_rate: float
    share_tower: bool
    separable: bool
    style_heads: bool


class SharedPredictor:
    def __init__(self, store: LayerStore, style: ConvStyle, shape: SharedShape) -> None:
        self._shape = shape
        conv = store.separable if shape.separable else store.conv

        def tower(name: str) -> list[Layer]:
            levels: list[list[Layer]] = [[] for _ in range(shape.levels)]
            for number in range(shape.tower_layers):
                shared = conv(f"{name}/conv2d_{number}", style, shape.depth, shape.kernel_size)
                for level, layers in enumerate(levels):
                    norm_name = f"{name}/conv2d_{number}/BatchNorm/feature_{level}"
                    layers += [shared, store.finish(norm_name, style)]
            return [chain(*layers) for layers in levels]

        def head(name: str, per_anchor: int, bias: float) -> Layer:
            styled = replace(style, use_bias=True, reaches_pointwise=True)
            if shape.separable and not shape.style_heads:
                styled = ConvStyle()
            return conv(
                name, styled, per_anchor * shape.anchors_per_cell, shape.kernel_size, bias=bias
            )

        self._box_towers = tower("PredictionTower" if shape.share_tower else "BoxPredictionTower")
        self._class_towers = None if shape.share_tower else tower("ClassPredictionTower")
        self._box_head = head("BoxPredictor", 4, 0.0)
        self._class_head = head("ClassPredictor", shape.class_slots, shape.class_bias)

    def __call__(self, maps: list[tf.Tensor], mode: Mode) -> RawOutputs:
        codes, logits = [], []
        for level, features in enumerate(maps):
            for_boxes = for_classes = self._box_towers[level](features, mode)
            if self._class_towers:
                for_classes = self._class_towers[level](features, mode)
            for_classes = dropout(f"level {level}", self._shape.dropout_rate)(for_classes, mode)
            codes.append(self._box_head(for_boxes, mode))
            logits.append(self._class_head(for_classes, mode))
        return RawOutputs.of_maps(codes, logits, self._shape.class_slots)
