"""Faster R-CNN (Ren et al., 2015): propose boxes, then classify and refine each.

With a third stage, it is Mask R-CNN.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import tensorflow as tf

from harness.inputs.preprocess import Batch
from harness.models.architectures.faster_rcnn.first_stage import CODER, FirstStage, Proposals
from harness.models.architectures.faster_rcnn.mask_stage import MASK_LOSS, MaskStage, of_class
from harness.models.architectures.faster_rcnn.second_stage import BoxOutputs, SecondStage
from harness.models.detector import (
    AnchoredDetector,
    Assessment,
    corner_scale,
    image_by_image,
    label_doubt,
)
from harness.models.heads import RawOutputs
from harness.models.layers import INFERENCE, Mode
from harness.models.ops.postprocess import candidate_outputs, slot_scores
from harness.structures import Detections, Instances


class StageOutputs(NamedTuple):
    anchors: tf.Tensor
    first: RawOutputs
    proposals: Proposals
    second: BoxOutputs


@dataclass(frozen=True, kw_only=True)
class FasterRcnn(AnchoredDetector):
    features: Callable[[tf.Tensor, Mode], list[tf.Tensor]]
    first_stage: FirstStage
    second_stage: SecondStage
    mask_stage: MaskStage | None = None

    def predict(
        self, images: tf.Tensor, true_sizes: tf.Tensor, mode: Mode, truth: Instances | None = None
    ) -> StageOutputs:
        maps = self.features(images, mode)
        first, anchors = self.first_stage.predict(images, maps, mode)
        proposals = self.first_stage.propose(first, anchors, true_sizes)
        if mode.training and truth is not None:
            proposals = self.second_stage.sample(proposals, truth, mode)
        second = self.second_stage.predict(images, maps, proposals, mode)
        return StageOutputs(anchors, first, proposals, second)

    def assess(self, batch: Batch, mode: Mode) -> Assessment:
        truth = _in_pixels(batch)
        anchors, first, proposals, second = self.predict(
            batch.images, batch.true_sizes, mode, truth
        )
        second_terms, matches = self.second_stage.losses(second, proposals, truth)
        terms = self.first_stage.losses(first, anchors, truth, mode) | second_terms
        means = {name: tf.reduce_mean(losses) for name, losses in terms.items()}
        if self.mask_stage and mode.training:
            rows = self.mask_stage.rows_in_training
            logits = self.mask_stage.predict(second.features[:, :rows], mode)
            boxes = Proposals(proposals.boxes[:, :rows], proposals.is_real[:, :rows])
            means[MASK_LOSS], terms[MASK_LOSS] = self.mask_stage.losses(logits, boxes, truth)
        elif self.mask_stage:
            found = self._detections(proposals, second, batch.true_sizes)
            _, logits, boxes = self._with_masks(found, batch.images, batch.true_sizes, second)
            means[MASK_LOSS], terms[MASK_LOSS] = self.mask_stage.losses(logits, boxes, truth)
        doubt = label_doubt(
            self.postprocessor.class_scores, second.class_logits, matches, truth.classes
        )
        return Assessment(means, sum(terms.values()), doubt)

    def detect(self, images: tf.Tensor, true_sizes: tf.Tensor) -> Detections:
        _, _, proposals, second = self.predict(images, true_sizes, INFERENCE)
        found = self._detections(proposals, second, true_sizes)
        return self._with_masks(found, images, true_sizes, second)[0] if self.mask_stage else found

    def detect_in_full(
        self, images: tf.Tensor, true_sizes: tf.Tensor
    ) -> tuple[Detections, dict[str, tf.Tensor]]:
        """Also returns each proposal's best class's box, as clipped fractions of the image."""
        _, _, proposals, second = self.predict(images, true_sizes, INFERENCE)
        boxes, logits = _refined(proposals, second, true_sizes), second.class_logits
        found, chosen = self.postprocessor.select(boxes, logits, proposals.is_real)
        if self.mask_stage:
            found = self._with_masks(found, images, true_sizes, second)[0]
        slots = self.second_stage.box_slots
        is_best = tf.one_hot(tf.argmax(logits[..., -slots:], 2), slots)[..., None] > 0
        best = tf.reduce_sum(tf.where(is_best, tf.clip_by_value(boxes, 0.0, 1.0), 0.0), 2)
        scores = slot_scores(self.postprocessor, logits)
        return found, candidate_outputs(best, scores, found, chosen)

    def with_suppression(self, suppress: Callable[..., Any]) -> AnchoredDetector:
        suppressor = replace(self.first_stage.suppressor, suppress=suppress)
        model = replace(self, first_stage=replace(self.first_stage, suppressor=suppressor))
        return AnchoredDetector.with_suppression(model, suppress)

    def validate(self, batch: Batch, mode: Mode) -> tuple[Detections, dict[str, tf.Tensor]]:
        truth = _in_pixels(batch)
        anchors, first, proposals, second = self.predict(batch.images, batch.true_sizes, mode)
        losses = image_by_image(
            lambda outputs, one: self.first_stage.losses(outputs, anchors, one, mode),
            first,
            replace(truth, masks=None),  # A GPU cannot loop over uint8, and this stage reads none.
        )
        losses |= self.second_stage.losses(second, proposals, truth)[0]
        found = self._detections(proposals, second, batch.true_sizes)
        if self.mask_stage:
            found, logits, boxes = self._with_masks(found, batch.images, batch.true_sizes, second)
            losses[MASK_LOSS] = self.mask_stage.losses(logits, boxes, truth)[1]
        return found, losses

    def _with_masks(
        self, found: Detections, images: tf.Tensor, true_sizes: tf.Tensor, second: BoxOutputs
    ) -> tuple[Detections, tf.Tensor, Proposals]:
        """Adds masks in a second pass. Also returns their logits, and the boxes in pixels."""
        assert self.mask_stage
        boxes = Proposals(found.boxes * corner_scale(true_sizes)[:, None], found.classes > 0)
        features = self.second_stage.features(images, second.maps, boxes.boxes, INFERENCE)
        logits = self.mask_stage.predict(features, INFERENCE)
        masks = tf.sigmoid(of_class(logits, found.classes))
        masks = tf.where(boxes.is_real[..., None, None], masks, 0.0)
        return replace(found, masks=masks), logits, boxes

    def _detections(
        self, proposals: Proposals, second: BoxOutputs, true_sizes: tf.Tensor
    ) -> Detections:
        boxes = _refined(proposals, second, true_sizes)
        return self.postprocessor(boxes, second.class_logits, proposals.is_real)


def _refined(proposals: Proposals, second: BoxOutputs, true_sizes: tf.Tensor) -> tf.Tensor:
    boxes = CODER.decode(second.box_codes, proposals.boxes[:, :, None])
    return boxes / corner_scale(true_sizes)[:, None, None]


def _in_pixels(batch: Batch) -> Instances:
    boxes = batch.instances.boxes * corner_scale(tf.shape(batch.images)[1:3])
    return replace(batch.instances, boxes=boxes)
