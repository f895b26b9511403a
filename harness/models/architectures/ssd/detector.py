"""A single-stage detector: backbone, neck, predictor, and its losses as the OD API has them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from harness.inputs.preprocess import Batch
from harness.models.backbones import Backbone, run
from harness.models.detector import (
    AnchoredDetector,
    Assessment,
    Undecoded,
    corner_scale,
    image_by_image,
    label_doubt,
    padded_to,
)
from harness.models.heads import RawOutputs
from harness.models.layers import INFERENCE, Mode
from harness.models.ops.anchors import Anchors
from harness.models.ops.boxes import NEGATIVE, ArgMaxMatcher, BoxCoder, matched, pairwise_iou
from harness.models.ops.losses import ClassLoss, summed
from harness.models.ops.postprocess import candidate_outputs, slot_scores
from harness.models.ops.suppression import Limits, scatter_add, suppress
from harness.specs.backbones import Tap
from harness.structures import Detections, Instances


@dataclass(frozen=True, kw_only=True)
class HardExampleMiner:
    max_examples: int  # 0 for no limit
    iou_threshold: float
    localization_weight: float  # in the ranking only
    classification_weight: float
    negatives_per_positive: int  # 0 for no limit
    min_negatives: int

    def __call__(
        self,
        boxes: tf.Tensor,
        localization: tf.Tensor,
        classification: tf.Tensor,
        matches: tf.Tensor,
    ) -> tf.Tensor:
        """Returns [batch, anchors]: 1 where an anchor counts. `boxes` are the predicted ones."""
        hardness = localization * self.localization_weight
        hardness += classification * self.classification_weight
        anchors = hardness.shape[1] or tf.shape(hardness)[1]
        most = tf.minimum(self.max_examples or anchors, anchors)
        limits = Limits(
            score_threshold=-math.inf,
            iou_threshold=self.iou_threshold,
            max_per_class=most,
            max_total=most,
            drops_empty=False,
        )
        hardest = suppress(boxes[:, :, None], hardness[..., None], limits)
        is_kept = hardest >= 0
        if self.negatives_per_positive > 0:
            kinds = matched(matches, hardest)
            positives = tf.reduce_sum(tf.cast(is_kept & (kinds >= 0), tf.float32), 1, keepdims=True)
            allowed = tf.maximum(self.negatives_per_positive * positives, self.min_negatives)
            negatives_so_far = tf.cumsum(tf.cast(tf.equal(kinds, NEGATIVE), tf.float32), 1)
            is_kept &= (kinds >= 0) | (negatives_so_far <= allowed)
        return scatter_add(tf.zeros_like(hardness), tf.cast(is_kept, tf.float32), hardest, is_kept)


@dataclass(frozen=True, kw_only=True)
class SsdLoss:
    matcher: ArgMaxMatcher
    coder: BoxCoder
    box_loss: Callable[[tf.Tensor], tf.Tensor]
    class_loss: ClassLoss
    miner: HardExampleMiner | None = None
    has_background_slot: bool
    background_as_zeros: bool
    negative_weight: float
    localization_weight: float
    classification_weight: float
    divide_by_matches: bool
    divide_by_code_size: bool

    def match(self, truth: Instances, anchors: tf.Tensor) -> tf.Tensor:
        return self.matcher(pairwise_iou(truth.boxes, anchors), truth.classes > 0, truth.weights)

    def __call__(
        self, raw: RawOutputs, anchors: tf.Tensor, truth: Instances
    ) -> dict[str, tf.Tensor]:
        return self.assess(raw, anchors, truth, self.match(truth, anchors))[0]

    def assess(
        self, raw: RawOutputs, anchors: tf.Tensor, truth: Instances, matches: tf.Tensor
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """Returns the scalar terms, and as [batch] the loss that each image would have alone."""
        is_positive, is_negative = matches >= 0, tf.equal(matches, NEGATIVE)
        box_weights = tf.where(is_positive, matched(truth.weights, matches), 0.0)
        errors = raw.box_codes - self.coder.encode(matched(truth.boxes, matches), anchors)
        box_losses = self.box_loss(errors) * box_weights

        no_slot = -1
        background = 0 if self.has_background_slot and not self.background_as_zeros else no_slot
        slots = tf.cast(truth.classes, tf.int64) - 1 + int(self.has_background_slot)
        targets = tf.one_hot(
            tf.where(is_positive, matched(slots, matches), background), raw.class_logits.shape[-1]
        )
        class_weights = tf.where(is_negative, self.negative_weight, box_weights)
        class_losses = self.class_loss(raw.class_logits, targets) * class_weights

        if self.miner:
            boxes = self.coder.decode(raw.box_codes, anchors)
            counts = self.miner(boxes, box_losses, class_losses, matches)
            box_losses, class_losses = box_losses * counts, class_losses * counts
        box_weight = self.localization_weight / (4 if self.divide_by_code_size else 1)
        sums = {
            "localization_loss": summed(box_losses, 1) * box_weight,
            "classification_loss": summed(class_losses, 1) * self.classification_weight,
        }
        match_counts = tf.reduce_sum(box_weights, 1) * float(self.divide_by_matches)
        divisor = tf.maximum(tf.reduce_sum(match_counts), 1.0)
        terms = {name: tf.reduce_sum(losses) / divisor for name, losses in sums.items()}
        return terms, sum(sums.values()) / tf.maximum(match_counts, 1.0)


@dataclass(frozen=True, kw_only=True)
class Ssd(AnchoredDetector):
    pad_to_multiple: int
    backbone: Backbone
    neck: Callable[[dict[Tap, tf.Tensor], Mode], list[tf.Tensor]]
    predictor: Callable[[list[tf.Tensor], Mode], RawOutputs]
    anchors: Anchors
    loss: SsdLoss

    def predict(self, images: tf.Tensor, mode: Mode) -> tuple[RawOutputs, tf.Tensor]:
        """Returns the raw outputs, and anchors of [anchors, 4] as fractions of the padded image."""
        maps = self.neck(run(self.backbone, padded_to(images, self.pad_to_multiple), mode), mode)
        anchors = self.anchors(images, maps) * (1 / corner_scale(tf.shape(images)[1:3]))
        return self.predictor(maps, mode), anchors

    def assess(self, batch: Batch, mode: Mode) -> Assessment:
        raw, anchors = self.predict(batch.images, mode)
        matches = self.loss.match(batch.instances, anchors)
        doubt = label_doubt(
            self.postprocessor.class_scores, raw.class_logits, matches, batch.instances.classes
        )
        return Assessment(*self.loss.assess(raw, anchors, batch.instances, matches), doubt)

    def detect(self, images: tf.Tensor, true_sizes: tf.Tensor) -> Detections:
        return self._detections(*self.predict(images, INFERENCE), images, true_sizes)[0]

    def detect_in_full(
        self, images: tf.Tensor, true_sizes: tf.Tensor
    ) -> tuple[Detections, dict[str, tf.Tensor]]:
        """Also returns the OD API's raw boxes: unclipped fractions of the padded image."""
        raw, anchors = self.predict(images, INFERENCE)
        found, chosen = self._detections(raw, anchors, images, true_sizes)
        boxes = self.loss.coder.decode(raw.box_codes, anchors)
        scores = slot_scores(self.postprocessor, raw.class_logits)
        return found, candidate_outputs(boxes, scores, found, chosen)

    def undecoded(self, images: tf.Tensor) -> Undecoded:
        raw, anchors = self.predict(images, INFERENCE)
        scores = slot_scores(self.postprocessor, raw.class_logits)
        return Undecoded(raw.box_codes, scores, anchors, self.loss.coder)

    def validate(self, batch: Batch, mode: Mode) -> tuple[Detections, dict[str, tf.Tensor]]:
        raw, anchors = self.predict(batch.images, mode)
        losses = image_by_image(
            lambda outputs, one: self.loss(outputs, anchors, one), raw, batch.instances
        )
        return self._detections(raw, anchors, batch.images, batch.true_sizes)[0], losses

    def _detections(
        self, raw: RawOutputs, anchors: tf.Tensor, images: tf.Tensor, true_sizes: tf.Tensor
    ) -> tuple[Detections, tf.Tensor]:
        """Returns the detections, and the anchor of each as [batch, detections]."""
        # Divided as floats, since whole numbers would give float64, which TFLite lacks.
        true_fractions = corner_scale(true_sizes) / corner_scale(tf.shape(images)[1:3])
        boxes = self.loss.coder.decode(raw.box_codes, anchors) / true_fractions[:, None]
        return self.postprocessor.select(boxes[:, :, None], raw.class_logits)
