"""Anchors as a tensor, laid out as specs/anchors.py describes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from harness.config import messages
from harness.specs.anchors import MapAnchors, anchor_layout


@dataclass(frozen=True)
class Anchors:
    layout: Sequence[MapAnchors]

    @property
    def per_cell(self) -> list[int]:
        """Returns how many anchors a cell has, for each map."""
        return [len(anchors.shapes) for anchors in self.layout]

    def __call__(self, images: tf.Tensor, maps: list[tf.Tensor]) -> tf.Tensor:
        """Returns boxes of [anchors, 4] in pixels, ordered by map, row, column and then shape.

        `images` and each map are [batch, height, width, channels].
        """
        pairs = zip(self.layout, maps, strict=True)
        return tf.concat([_tiled(anchors, images, features) for anchors, features in pairs], 0)


def build_anchors(generator: messages.AnchorGenerator, *, always_centred: bool = False) -> Anchors:
    return Anchors(anchor_layout(generator, always_centred=always_centred))


def _tiled(anchors: MapAnchors, images: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
    size, cells = tf.cast(tf.shape(images)[1:3], tf.float32), tf.shape(features)[1:3]
    base = tf.reduce_min(size) * anchors.base if anchors.is_relative else anchors.base
    stride: Any = anchors.stride or size / tf.cast(cells, tf.float32)
    centres = []
    for axis, side in enumerate(images.shape[1:3]):
        offset = anchors.offset[axis] if anchors.offset else stride[axis] / 2
        if anchors.offset_needs_whole_cells and side and side % stride[axis]:
            offset = 0
        centres.append(tf.cast(tf.range(cells[axis]), tf.float32) * stride[axis] + offset)
    points = tf.reshape(tf.stack(tf.meshgrid(*centres, indexing="ij"), -1), [-1, 1, 2])
    halves = tf.constant(anchors.sizes, tf.float32) * base / 2
    return tf.reshape(tf.concat([points - halves, points + halves], -1), [-1, 4])
