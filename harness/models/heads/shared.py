"""The predictor whose convolutions are shared by every level, with batch norm kept per level."""

from dataclasses import dataclass, replace

import tensorflow as tf

from harness.models.heads.per_map import RawOutputs
from harness.models.layers import ConvStyle, Layer, LayerStore, Mode, chain, dropout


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
