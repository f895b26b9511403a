"""The box classifier: it names each proposal and refines its box. Boxes here are in pixels."""

from dataclasses import dataclass

import tensorflow as tf

from harness.models.architectures.faster_rcnn.crops import crop_features
from harness.models.architectures.faster_rcnn.first_stage import CODER, Proposals
from harness.models.architectures.faster_rcnn.sampling import BalancedSampler
from harness.models.detector import corner_scale
from harness.models.heads.per_map import RawOutputs
from harness.models.layers import Layer, Mode
from harness.models.ops.boxes import pairwise_iou
from harness.models.ops.losses import ClassLoss, huber
from harness.models.ops.matching import ArgMaxMatcher, matched
from harness.structures import Instances

_MATCHER = ArgMaxMatcher((0.5, 0.5))


@dataclass(frozen=True, kw_only=True)
class SecondStage:
    crop_size: int
    body: Layer  # from a crop to one vector
    box_head: Layer
    class_head: Layer
    box_slots: int  # one for each class, or one for all
    sampler: BalancedSampler
    class_loss: ClassLoss
    localization_weight: float
    classification_weight: float

    def sample(self, proposals: Proposals, truth: Instances, mode: Mode) -> Proposals:
        """The ground truth itself is not added to them, as it is in Model Garden."""
        matches = _match(proposals, truth)
        is_positive = (matches >= 0) & (matched(truth.weights, matches) > 0)
        drawn, is_real = self.sampler(
            proposals.is_real & is_positive,
            proposals.is_real & (matches < 0),
            mode.seed_for("proposals"),
        )
        boxes = tf.gather(proposals.boxes, drawn, batch_dims=1)
        return Proposals(tf.where(is_real[..., None], boxes, 0.0), is_real)

    def predict(
        self, images: tf.Tensor, maps: list[tf.Tensor], proposals: Proposals, mode: Mode
    ) -> RawOutputs:
        """Its box codes are (batch, proposal, box slot, 4)."""
        size, (batch, count) = tf.shape(images)[1:3], tf.unstack(tf.shape(proposals.is_real))
        crops = crop_features(maps, proposals.boxes / corner_scale(size), size, self.crop_size)
        vectors = self.body(crops, mode)
        codes, logits = (
            tf.cast(head(vectors, mode), tf.float32) for head in (self.box_head, self.class_head)
        )
        return RawOutputs(
            tf.reshape(codes, [batch, count, self.box_slots, 4]),
            tf.reshape(logits, [batch, count, logits.shape[-1]]),
        )

    def losses(
        self, raw: RawOutputs, proposals: Proposals, truth: Instances
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """Each term for each image, and each proposal's box."""
        matches = _match(proposals, truth)
        classes = tf.where(matches >= 0, matched(truth.classes, matches), 0)
        counts = tf.cast(proposals.is_real, tf.float32)
        weights = counts / tf.maximum(tf.reduce_sum(counts, 1, keepdims=True), 1.0)
        weights *= tf.where(matches >= 0, matched(truth.weights, matches), 1.0)

        slots = tf.clip_by_value(classes - 1, 0, self.box_slots - 1)
        codes = tf.gather(raw.box_codes, slots, batch_dims=2)
        errors = codes - CODER.encode(matched(truth.boxes, matches), proposals.boxes)
        box_losses = huber(tf.where((matches >= 0)[..., None], errors, 0.0)) * weights
        targets = tf.one_hot(classes, raw.class_logits.shape[-1])
        class_losses = self.class_loss(raw.class_logits, targets)
        terms = {
            "BoxClassifierLoss/localization_loss": tf.reduce_sum(box_losses, 1)
            * self.localization_weight,
            "BoxClassifierLoss/classification_loss": tf.reduce_sum(class_losses * weights, 1)
            * self.classification_weight,
        }
        return terms, tf.where(proposals.is_real, matches, -1)


def _match(proposals: Proposals, truth: Instances) -> tf.Tensor:
    overlaps = pairwise_iou(truth.boxes, proposals.boxes[:, None])
    return _MATCHER(overlaps, truth.classes > 0, truth.weights)
