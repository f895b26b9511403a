"""The region proposal network, and the sampler of both stages. Boxes here are in pixels."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from harness.models.detector import corner_scale
from harness.models.heads import PerMapPredictor, RawOutputs
from harness.models.layers import Layer, Mode
from harness.models.ops.anchors import Anchors
from harness.models.ops.boxes import NEGATIVE, ArgMaxMatcher, BoxCoder, matched, pairwise_iou
from harness.models.ops.losses import huber, softmax, summed
from harness.models.ops.postprocess import Postprocessor
from harness.structures import Instances

CODER = BoxCoder((10, 10, 5, 5))  # fixed in both stages, as the matchers are
_MATCHER = ArgMaxMatcher((0.3, 0.7), force_match=True)


@dataclass(frozen=True)
class BalancedSampler:
    size: int
    positive_fraction: float  # at most; negatives fill the rest

    def __call__(
        self, is_positive: tf.Tensor, is_negative: tf.Tensor, priorities: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Samples places from [batch, n]. Returns [batch, size], and which of those are not filler.

        `priorities` has a uniform float64 for each place. Positives come first.
        """
        count = is_positive.shape[1] or tf.shape(is_positive)[1]
        priority = tf.where(is_negative, 1 + priorities, tf.zeros_like(priorities))
        if quota := int(self.size * self.positive_fraction):
            chosen = tf.math.top_k(
                tf.where(is_positive, priorities, priorities - 1), tf.minimum(quota, count)
            )
            priority = tf.where(
                is_positive & (priorities >= chosen.values[:, -1:]), 2 + priorities, priority
            )
        drawn = tf.math.top_k(priority, tf.minimum(self.size, count))
        return tf.cast(drawn.indices, tf.int64), drawn.values >= 1


class Proposals(NamedTuple):
    boxes: tf.Tensor  # [batch, proposals, 4], with zeros where not real
    is_real: tf.Tensor  # [batch, proposals]


@dataclass(frozen=True, kw_only=True)
class FirstStage:
    conv: Layer
    predictor: PerMapPredictor
    anchors: Anchors
    clip_anchors_in_training: bool
    suppressor: Postprocessor
    sampler: BalancedSampler
    localization_weight: float
    objectness_weight: float

    def predict(
        self, images: tf.Tensor, maps: list[tf.Tensor], mode: Mode
    ) -> tuple[RawOutputs, tf.Tensor]:
        """Returns the raw outputs, and the anchors as [anchors, 4], clipped to the image.

        An anchor that is left out, as one that crosses the border in training is, has no area.
        """
        raw = self.predictor([self.conv(features, mode) for features in maps], mode)
        anchors = self.anchors(images, maps)
        clipped = tf.clip_by_value(anchors, 0.0, corner_scale(tf.shape(images)[1:3]))
        if mode.training and not self.clip_anchors_in_training:
            is_inside = tf.reduce_all(tf.equal(anchors, clipped), 1, keepdims=True)
            # An image smaller than every anchor would leave none, and nothing to learn from.
            clipped = tf.where(is_inside | ~tf.reduce_any(is_inside), clipped, 0.0)
        return raw, clipped

    def propose(self, raw: RawOutputs, anchors: tf.Tensor, true_sizes: tf.Tensor) -> Proposals:
        """Returns the best boxes, clipped to each image so that none lies in its padding."""
        codes, logits = map(tf.stop_gradient, raw)
        scale = corner_scale(true_sizes)[:, None]
        boxes = (CODER.decode(codes, anchors) / scale)[:, :, None]
        found = self.suppressor(boxes, logits, is_used(anchors))
        return Proposals(found.boxes * scale, is_used(found.boxes))

    def losses(
        self, raw: RawOutputs, anchors: tf.Tensor, truth: Instances, mode: Mode
    ) -> dict[str, tf.Tensor]:
        """Returns each term as [batch]."""
        used = is_used(anchors)
        overlaps = tf.minimum(pairwise_iou(truth.boxes, anchors), tf.where(used, math.inf, -1.0))
        matches = _MATCHER(overlaps, truth.classes > 0, truth.weights)
        is_positive = (matches >= 0) & (matched(truth.weights, matches) > 0)
        is_negative = used & tf.equal(matches, NEGATIVE)
        drawn, is_real = self.sampler(
            is_positive, is_negative, _random_priorities(used, matches, mode)
        )
        matches = tf.gather(matches, drawn, batch_dims=1)
        codes, logits = (_rows(values, drawn) for values in raw)

        counts = tf.cast(is_real, tf.float32)
        weights = counts / tf.maximum(tf.reduce_sum(counts, 1, keepdims=True), 1.0)
        errors = codes - CODER.encode(matched(truth.boxes, matches), tf.gather(anchors, drawn))
        box_losses = huber(errors) * tf.where(matches >= 0, matched(truth.weights, matches), 0.0)
        objectness = softmax(logits, tf.one_hot(tf.cast(matches >= 0, tf.int64), 2))
        return {
            "RPNLoss/localization_loss": summed(box_losses * weights, 1) * self.localization_weight,
            "RPNLoss/objectness_loss": summed(objectness * weights, 1) * self.objectness_weight,
        }


def is_used(boxes: tf.Tensor) -> tf.Tensor:
    """Marks the boxes of [..., 4] with an area. Unused anchors and filler proposals have none."""
    return tf.reduce_all(boxes[..., 2:] > boxes[..., :2], -1)


def _rows(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Gathers with `batch_dims=1`, in a way whose gradient has shapes that XLA can know."""
    images, count = tf.unstack(tf.shape(values)[:2])
    starts = tf.cast(tf.range(images) * count, tf.int64)[:, None]
    return tf.gather(tf.reshape(values, [-1, values.shape[2]]), starts + places)


def _random_priorities(used: tf.Tensor, matches: tf.Tensor, mode: Mode) -> tf.Tensor:
    """Returns [batch, anchors]. Only the anchors in use take a number from the random stream."""
    stream = mode.uniform("anchors", [tf.size(matches)], tf.float64)
    takes = tf.broadcast_to(tf.cast(used, tf.int64), tf.shape(matches))
    turns = tf.cumsum(tf.reshape(takes, [-1]), exclusive=True)
    return tf.reshape(tf.gather(stream, turns), tf.shape(matches))
