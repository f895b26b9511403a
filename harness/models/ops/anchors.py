"""Anchors, in pixels: by map, row, column, and then shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import tensorflow as tf

from harness.config import messages
from harness.config.schema import active, chosen
from harness.specs.anchors import ssd_anchor_shapes

Shapes = Sequence[tuple[float, float]]  # pairs of scale and aspect ratio


class Anchors(Protocol):
    @property
    def per_cell(self) -> list[int]:
        """For each map."""

    def __call__(self, images: tf.Tensor, maps: list[tf.Tensor]) -> tf.Tensor: ...


def _tiled(features: tf.Tensor, shapes: Shapes, base: Any, stride: Any, offset: Any) -> tf.Tensor:
    """`base`, `stride` and `offset` are each a height and a width."""
    grid = tf.shape(features)[1:3]
    centres = [tf.cast(tf.range(grid[n]), tf.float32) * stride[n] + offset[n] for n in (0, 1)]
    points = tf.reshape(tf.stack(tf.meshgrid(*centres, indexing="ij"), -1), [-1, 1, 2])
    sizes = [(scale / math.sqrt(ratio), scale * math.sqrt(ratio)) for scale, ratio in shapes]
    halves = tf.constant(sizes, tf.float32) * base / 2
    return tf.reshape(tf.concat([points - halves, points + halves], -1), [-1, 4])


@dataclass(frozen=True)
class MultiscaleAnchors:
    levels: range
    anchor_scale: float
    aspect_ratios: tuple[float, ...]
    scales_per_octave: int
    always_centred: bool = False

    @property
    def per_cell(self) -> list[int]:
        return [len(self.aspect_ratios) * self.scales_per_octave] * len(self.levels)

    def __call__(self, images: tf.Tensor, maps: list[tf.Tensor]) -> tf.Tensor:
        scales = [2 ** (step / self.scales_per_octave) for step in range(self.scales_per_octave)]
        shapes = [(scale, ratio) for ratio in self.aspect_ratios for scale in scales]
        boxes = []
        for level, features in zip(self.levels, maps, strict=True):
            # In SSD, the OD API centres anchors in their cells unless it can see that the stride
            # does not divide the side. Checkpoints have learned that quirk.
            stride = 2**level
            is_centred = [self.always_centred or not (s and s % stride) for s in images.shape[1:3]]
            offset = [stride / 2 if centred else 0 for centred in is_centred]
            boxes.append(_tiled(features, shapes, self.anchor_scale * stride, [stride] * 2, offset))
        return tf.concat(boxes, 0)


@dataclass(frozen=True)
class GridAnchors:
    shapes: Shapes
    base: tuple[float, float]
    stride: tuple[float, float]
    offset: tuple[float, float]

    @property
    def per_cell(self) -> list[int]:
        return [len(self.shapes)]

    def __call__(self, images: tf.Tensor, maps: list[tf.Tensor]) -> tf.Tensor:
        return _tiled(maps[0], self.shapes, self.base, self.stride, self.offset)


@dataclass(frozen=True)
class SsdAnchors:
    """Scales are fractions of the image's shorter side."""

    shapes: Sequence[Shapes]
    base: tuple[float, float]
    strides: Sequence[tuple[int, int]]  # if empty, each map's cells divide the image evenly
    offsets: Sequence[tuple[int, int]]

    @property
    def per_cell(self) -> list[int]:
        return [len(shapes) for shapes in self.shapes]

    def __call__(self, images: tf.Tensor, maps: list[tf.Tensor]) -> tf.Tensor:
        size = tf.cast(tf.shape(images)[1:3], tf.float32)
        boxes = []
        for layer, (shapes, features) in enumerate(zip(self.shapes, maps, strict=True)):
            stride = size / tf.cast(tf.shape(features)[1:3], tf.float32)
            if self.strides:
                stride = tf.constant(self.strides[layer], tf.float32)
            offset = self.offsets[layer] if self.offsets else stride / 2
            boxes.append(_tiled(features, shapes, tf.reduce_min(size) * self.base, stride, offset))
        return tf.concat(boxes, 0)


def build_anchors(generator: messages.AnchorGenerator, *, always_centred: bool = False) -> Anchors:
    config = active(generator)
    if chosen(generator) == "multiscale_anchor_generator":
        levels, ratios = range(config.min_level, config.max_level + 1), tuple(config.aspect_ratios)
        return MultiscaleAnchors(
            levels, config.anchor_scale, ratios, config.scales_per_octave, always_centred
        )
    if chosen(generator) == "grid_anchor_generator":
        return GridAnchors(
            [(scale, ratio) for ratio in config.aspect_ratios for scale in config.scales],
            (config.height, config.width),
            (config.height_stride, config.width_stride),
            (config.height_offset, config.width_offset),
        )
    return SsdAnchors(
        ssd_anchor_shapes(config),
        (config.base_anchor_height, config.base_anchor_width),
        list(zip(config.height_stride, config.width_stride, strict=True)),
        list(zip(config.height_offset, config.width_offset, strict=True)),
    )
