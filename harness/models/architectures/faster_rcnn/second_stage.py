"""The box classifier: it names each proposal and refines its box. Boxes here are in pixels."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from harness.models.architectures.faster_rcnn.first_stage import CODER, BalancedSampler, Proposals
from harness.models.detector import corner_scale
from harness.models.layers import Layer, Mode
from harness.models.ops.boxes import ArgMaxMatcher, matched, pairwise_iou
from harness.models.ops.losses import ClassLoss, huber, summed
from harness.structures import Instances

_MATCHER = ArgMaxMatcher((0.5, 0.5))

_PRETRAINING_SIDE = 224


class BoxOutputs(NamedTuple):
    box_codes: tf.Tensor  # [batch, proposals, box slots, 4]
    class_logits: tf.Tensor  # [batch, proposals, classes + 1]
    # For a mask head: each proposal's features, and the maps that they were cropped from.
    features: tf.Tensor
    maps: list[tf.Tensor]


@dataclass(frozen=True, kw_only=True)
class SecondStage:
    crop_size: int
    body: Layer  # from a crop to a smaller map, whose mean the heads read
    box_head: Layer
    class_head: Layer
    box_slots: int  # one for each class, or one for all
    sampler: BalancedSampler
    class_loss: ClassLoss
    localization_weight: float
    classification_weight: float

    def sample(self, proposals: Proposals, truth: Instances, mode: Mode) -> Proposals:
        """Samples the proposals to train on. Unlike Model Garden, it adds no ground truth."""
        matches = match_proposals(proposals, truth)
        is_positive = (matches >= 0) & (matched(truth.weights, matches) > 0)
        drawn, is_real = self.sampler(
            proposals.is_real & is_positive,
            proposals.is_real & (matches < 0),
            mode.uniform("proposals", tf.shape(matches), tf.float64),
        )
        boxes = tf.gather(proposals.boxes, drawn, batch_dims=1)
        return Proposals(tf.where(is_real[..., None], boxes, 0.0), is_real)

    def predict(
        self, images: tf.Tensor, maps: list[tf.Tensor], proposals: Proposals, mode: Mode
    ) -> BoxOutputs:
        batch, count = tf.unstack(tf.shape(proposals.is_real))
        features = self.features(images, maps, proposals.boxes, mode)
        cells = tf.reshape(features, [-1, features.shape[2:4].num_elements(), features.shape[4]])
        vectors = summed(cells, 1) / cells.shape[1]
        codes, logits = (
            tf.cast(head(vectors, mode), tf.float32) for head in (self.box_head, self.class_head)
        )
        return BoxOutputs(
            tf.reshape(codes, [batch, count, self.box_slots, 4]),
            tf.reshape(logits, [batch, count, logits.shape[-1]]),
            features,
            maps,
        )

    def features(
        self, images: tf.Tensor, maps: list[tf.Tensor], boxes: tf.Tensor, mode: Mode
    ) -> tf.Tensor:
        """Returns [batch, boxes, y, x, depth] for boxes of [batch, boxes, 4]."""
        size, (batch, count) = tf.shape(images)[1:3], tf.unstack(tf.shape(boxes)[:2])
        crops = crop_features(maps, boxes / corner_scale(size), size, self.crop_size)
        features = self.body(crops, mode)
        return tf.reshape(features, [batch, count, *features.shape[1:]])

    def losses(
        self, raw: BoxOutputs, proposals: Proposals, truth: Instances
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """Returns each term as [batch], and each proposal's object as [batch, proposals]."""
        matches = match_proposals(proposals, truth)
        classes = tf.where(matches >= 0, matched(tf.cast(truth.classes, tf.int64), matches), 0)
        counts = tf.cast(proposals.is_real, tf.float32)
        weights = counts / tf.maximum(tf.reduce_sum(counts, 1, keepdims=True), 1.0)
        weights *= tf.where(matches >= 0, matched(truth.weights, matches), 1.0)

        slots = tf.one_hot(tf.clip_by_value(classes - 1, 0, self.box_slots - 1), self.box_slots)
        codes = summed(raw.box_codes * slots[..., None], 2)
        errors = codes - CODER.encode(matched(truth.boxes, matches), proposals.boxes)
        box_losses = huber(tf.where((matches >= 0)[..., None], errors, 0.0)) * weights
        targets = tf.one_hot(classes, raw.class_logits.shape[-1])
        class_losses = self.class_loss(raw.class_logits, targets)
        terms = {
            "BoxClassifierLoss/localization_loss": summed(box_losses, 1) * self.localization_weight,
            "BoxClassifierLoss/classification_loss": summed(class_losses * weights, 1)
            * self.classification_weight,
        }
        return terms, tf.where(proposals.is_real, matches, -1)


def match_proposals(proposals: Proposals, truth: Instances) -> tf.Tensor:
    overlaps = pairwise_iou(truth.boxes, proposals.boxes[:, None])
    return _MATCHER(overlaps, truth.classes > 0, truth.weights)


def crop_features(
    maps: list[tf.Tensor], boxes: tf.Tensor, image_size: tf.Tensor, side: int
) -> tf.Tensor:
    """Crops to [batch x boxes, side, side, depth], for fractional boxes of [batch, boxes, 4].

    It is bilinear, with the corners aligned. tf.image.crop_and_resize does this for one map. But it
    gives zeros when rounding puts a sample just past the edge, and XLA cannot compile it.
    """
    images, count = tf.unstack(tf.shape(boxes)[:2])
    owners = tf.cast(tf.range(images * count) // count, tf.int64)
    boxes = tf.reshape(boxes, [-1, 4])
    levels = _levels(boxes, image_size, len(maps))

    # Every cell of every map is a row of one table, so that one gather serves all levels.
    flat = tf.concat([tf.reshape(features, [-1]) for features in maps], 0)
    shapes = tf.cast(tf.stack([tf.shape(features)[:3] for features in maps]), tf.int64)
    heights, widths = (tf.gather(shapes[:, axis], levels) for axis in (1, 2))
    starts = tf.gather(
        tf.cumsum(shapes[:, 0] * shapes[:, 1] * shapes[:, 2], exclusive=True), levels
    )
    starts += owners * heights * widths

    corners = []
    for rows, row_weights in _neighbours(boxes[:, 0], boxes[:, 2], heights, side):
        for columns, column_weights in _neighbours(boxes[:, 1], boxes[:, 3], widths, side):
            places = (starts[:, None] + rows * widths[:, None])[:, :, None] + columns[:, None]
            weights = tf.cast(row_weights[:, :, None] * column_weights[:, None], flat.dtype)
            # A reshape for each corner makes its gradient dense by itself. Sparse ones would be
            # joined into a tensor of four times the crops' size, or split for the maps by a Where.
            cells = tf.reshape(flat, [-1, maps[0].shape[-1]])
            corners.append(tf.gather(cells, places) * weights[..., None])
    return tf.ensure_shape(tf.add_n(corners), [None, side, side, maps[0].shape[-1]])


def _levels(boxes: tf.Tensor, image_size: tf.Tensor, count: int) -> tf.Tensor:
    """Picks each box's map: the last but one at 224 pixels, and a finer one for each halving."""
    pixels = tf.reduce_prod((boxes[:, 2:] - boxes[:, :2]) * tf.cast(image_size, tf.float32), 1)
    octaves = tf.math.log(tf.sqrt(pixels) / _PRETRAINING_SIDE) / math.log(2)
    levels = tf.cast(tf.clip_by_value(tf.floor(octaves) + count - 2, 0, count - 1), tf.int64)
    return tf.clip_by_value(levels, 0, count - 1)  # A diverged model's NaN must not index a map.


def _neighbours(
    start: tf.Tensor, end: tf.Tensor, cells: tf.Tensor, side: int
) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """Returns, on one axis, the cells before and after the samples, each with their weights."""
    steps = tf.linspace(0.0, 1.0, side) if side > 1 else tf.constant([0.5])
    last = cells[:, None] - 1
    samples = (start[:, None] + steps * (end - start)[:, None]) * tf.cast(last, tf.float32)
    before = tf.clip_by_value(tf.cast(samples, tf.int64), 0, last)
    past = samples - tf.cast(before, tf.float32)
    return [(before, 1 - past), (tf.minimum(before + 1, last), past)]
