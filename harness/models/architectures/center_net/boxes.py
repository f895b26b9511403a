"""Objects as peaks, and the box around each. Lengths are in cells, and each stack has its heads."""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from harness.models.architectures.center_net import maps
from harness.models.architectures.center_net.maps import FocalLoss, Head, Term
from harness.models.layers import Mode
from harness.structures import Instances


def centres_of(objects: Instances) -> tf.Tensor:
    return (objects.boxes[..., :2] + objects.boxes[..., 2:]) / 2


def _counts(objects: Instances) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(tf.not_equal(objects.weights, 0.0), tf.float32), 1)


class Peaks(NamedTuple):
    """Each image's peaks, by falling score."""

    scores: tf.Tensor  # [batch, peaks]
    cells: tf.Tensor  # [batch, peaks, 2]
    classes: tf.Tensor  # from 1


@dataclass(frozen=True, kw_only=True)
class CentreTask:
    heads: list[Head]
    loss: FocalLoss
    weight: float
    overlap: float
    peak_window: int
    max_peaks: int

    def targets(self, logits: tf.Tensor, objects: Instances) -> tf.Tensor:
        images, height, width, classes = maps.sides(logits)
        stds = maps.gaussian_std(objects.boxes, self.overlap)
        drawn = maps.gaussians(logits, tf.floor(centres_of(objects)), stds, objects.weights)
        # Rows of padding draw zeros, so it does no harm that they fall to the first class.
        channels = tf.maximum(tf.cast(objects.classes, tf.float32) - 1, 0)
        places = tf.cast(maps.float_range(images)[:, None] * classes + channels, tf.int64)
        highest = tf.maximum(tf.math.unsorted_segment_max(drawn, places, images * classes), 0.0)
        return tf.transpose(tf.reshape(highest, [images, classes, height, width]), [0, 2, 3, 1])

    def terms(
        self, logits: list[tf.Tensor], objects: Instances, on_image: tf.Tensor
    ) -> dict[str, Term]:
        targets = self.targets(logits[0], objects)
        sums = maps.over_stacks([self.loss(one, targets, on_image) for one in logits])
        return {"object_center": Term(self.weight * sums, _counts(objects))}

    def peaks(self, logits: tf.Tensor, on_image: tf.Tensor) -> Peaks:
        images, height, width, classes = maps.sides(logits)
        peaks = maps.peaks_only(tf.sigmoid(logits) * on_image, self.peak_window)
        flat = tf.reshape(peaks, [images, height * width * classes])
        scores, places = maps.best(flat, self.max_peaks)
        cells = places // classes
        return Peaks(scores, maps.cells_at(cells, logits), places - cells * classes + 1)


def label_doubt(logits: tf.Tensor, objects: Instances) -> tf.Tensor:
    """Returns [batch]: the most by which another class outscores a box's own at its centre."""
    scores = tf.sigmoid(maps.read(tf.stop_gradient(logits), tf.floor(centres_of(objects))))
    is_own = tf.one_hot(tf.cast(objects.classes, tf.int64) - 1, logits.shape[-1])
    doubts = tf.reduce_max(scores, -1) - tf.reduce_sum(scores * is_own, -1)
    return tf.reduce_max(doubts * tf.reduce_sum(is_own, -1), 1)


@dataclass(frozen=True, kw_only=True)
class BoxTask:
    size_heads: list[Head]
    offset_heads: list[Head]
    size_weight: float
    offset_weight: float

    def terms(self, features: list[tf.Tensor], objects: Instances, mode: Mode) -> dict[str, Term]:
        centres = centres_of(objects)
        cells = tf.floor(centres)
        # A crop that does not clip its boxes can leave a centre off the map.
        weights = objects.weights * maps.on_map(features[0], cells)

        def term(heads: list[Head], targets: tf.Tensor, weight: float) -> Term:
            stacks = zip(heads, features, strict=True)
            sums = [maps.l1(head.at(one, cells, mode), targets, weights) for head, one in stacks]
            return Term(weight * maps.over_stacks(sums), _counts(objects))

        sizes = objects.boxes[..., 2:] - objects.boxes[..., :2]
        return {
            "box/scale": term(self.size_heads, sizes, self.size_weight),
            "box/offset": term(self.offset_heads, centres - cells, self.offset_weight),
        }

    def decode(self, features: tf.Tensor, cells: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Returns the last stack's boxes, [batch, peaks, 4], at cells of [batch, peaks, 2]."""
        centres = cells + self.offset_heads[-1].at(features, cells, mode)
        halves = tf.maximum(self.size_heads[-1].at(features, cells, mode), 0.0) / 2
        boxes = tf.concat([centres - halves, centres + halves], -1)
        return tf.clip_by_value(boxes, 0.0, tf.tile(maps.map_size(features), [2]))
