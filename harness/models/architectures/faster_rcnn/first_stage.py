"""The region proposal network, and the sampler of both stages. Boxes here are in pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from harness.models.detector import corner_scale
from harness.models.heads.per_map import PerMapPredictor, RawOutputs
from harness.models.layers import Layer, Mode
from harness.models.ops.anchors import Anchors
from harness.models.ops.boxes import NEGATIVE, ArgMaxMatcher, BoxCoder, matched, pairwise_iou
from harness.models.ops.losses import huber, softmax
from harness.models.ops.postprocess import Postprocessor
from harness.structures import Instances

CODER = BoxCoder((10, 10, 5, 5))  # fixed in both stages, as the matchers are
_MATCHER = ArgMaxMatcher((0.3, 0.7), force_match=True)


@dataclass(frozen=True)
class BalancedSampler:
    size: int
    positive_fraction: float  # at most; negatives fill the rest

    def __call__(
        self, is_positive: tf.Tensor, is_negative: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """For each image, the places drawn, and which of them are real rather than filler."""
        count = tf.shape(is_positive)[1]
        luck = tf.random.stateless_uniform(tf.shape(is_positive), seed, dtype=tf.float64)
        priority = tf.where(is_negative, 1 + luck, tf.zeros_like(luck))
        if quota := int(self.size * self.positive_fraction):
            luckiest = tf.math.top_k(
                tf.where(is_positive, luck, luck - 1), tf.minimum(quota, count)
            )
            priority = tf.where(is_positive & (luck >= luckiest.values[:, -1:]), 2 + luck, priority)
        drawn = tf.math.top_k(priority, tf.minimum(self.size, count))
        return drawn.indices, drawn.values >= 1


class Proposals(NamedTuple):
    boxes: tf.Tensor  # zeros where not real
    is_real: tf.Tensor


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
        """The raw outputs and anchors, less those that cross the border in training."""
        raw = self.predictor([self.conv(features, mode) for features in maps], mode)
        anchors = self.anchors(images, maps)
        clipped = tf.clip_by_value(anchors, 0.0, corner_scale(tf.shape(images)[1:3]))
        if mode.training and not self.clip_anchors_in_training:
            is_used = tf.reduce_all(tf.equal(anchors, clipped), 1)
        else:
            is_used = tf.reduce_all(clipped[:, 2:] > clipped[:, :2], 1)
        # An image smaller than every anchor would leave none, and nothing to learn from.
        used = tf.where(is_used | ~tf.reduce_any(is_used))[:, 0]
        return RawOutputs(*(tf.gather(values, used, axis=1) for values in raw)), tf.gather(
            clipped, used
        )

    def propose(self, raw: RawOutputs, anchors: tf.Tensor, true_sizes: tf.Tensor) -> Proposals:
        """The best boxes, clipped to each image so that none lies in its padding."""
        codes, logits = map(tf.stop_gradient, raw)
        scale = corner_scale(true_sizes)[:, None]
        found = self.suppressor((CODER.decode(codes, anchors) / scale)[:, :, None], logits)
        return Proposals(found.boxes * scale, found.classes > 0)

    def losses(
        self, raw: RawOutputs, anchors: tf.Tensor, truth: Instances, mode: Mode
    ) -> dict[str, tf.Tensor]:
        """Each term, for each image."""
        matches = _MATCHER(pairwise_iou(truth.boxes, anchors), truth.classes > 0, truth.weights)
        is_positive = (matches >= 0) & (matched(truth.weights, matches) > 0)
        drawn, is_real = self.sampler(
            is_positive, tf.equal(matches, NEGATIVE), mode.seed_for("anchors")
        )
        matches, codes, logits = (
            tf.gather(values, drawn, batch_dims=1) for values in (matches, *raw)
        )

        counts = tf.cast(is_real, tf.float32)
        weights = counts / tf.maximum(tf.reduce_sum(counts, 1, keepdims=True), 1.0)
        errors = codes - CODER.encode(matched(truth.boxes, matches), tf.gather(anchors, drawn))
        box_losses = huber(errors) * tf.where(matches >= 0, matched(truth.weights, matches), 0.0)
        objectness = softmax(logits, tf.one_hot(tf.cast(matches >= 0, tf.int32), 2))
        return {
            "RPNLoss/localization_loss": tf.reduce_sum(box_losses * weights, 1)
            * self.localization_weight,
            "RPNLoss/objectness_loss": tf.reduce_sum(objectness * weights, 1)
            * self.objectness_weight,
        }
