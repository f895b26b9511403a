"""A backbone and a neck that give a map of stride 4, and the tasks that read it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from harness.inputs.preprocess import Batch
from harness.models.architectures.center_net import maps
from harness.models.architectures.center_net.boxes import BoxTask, CentreTask, label_doubt
from harness.models.architectures.center_net.keypoints import KeypointMaps, KeypointTask
from harness.models.architectures.center_net.maps import Term
from harness.models.backbones import Backbone, run
from harness.models.detector import Assessment, Detector
from harness.models.layers import INFERENCE, Mode
from harness.models.ops.postprocess import Postprocessor
from harness.specs.architectures.base import detection_width
from harness.specs.backbones import Tap
from harness.structures import Detections, Instances

STRIDE = 4


class Outputs(NamedTuple):
    """Maps of [batch, y, x, channels] for each stack. The box heads run later, at objects."""

    features: list[tf.Tensor]
    logits: list[tf.Tensor]
    keypoints: list[list[KeypointMaps]]  # by task, and then by stack


@dataclass(frozen=True, kw_only=True)
class CenterNet(Detector):
    backbone: Backbone
    neck: Callable[[dict[Tap, tf.Tensor], Mode], list[tf.Tensor]]
    centres: CentreTask
    boxes: BoxTask
    keypoints: list[KeypointTask]
    suppression: Postprocessor | None

    @property
    def max_detections(self) -> int:
        return self.suppression.max_total if self.suppression else self.centres.max_peaks

    def with_suppression(self, suppress: Callable[..., Any]) -> "CenterNet":
        changed = replace(self.suppression, suppress=suppress) if self.suppression else None
        return replace(self, suppression=changed)

    def predict(self, images: tf.Tensor, mode: Mode) -> Outputs:
        features = self.neck(run(self.backbone, images, mode), mode)
        return Outputs(
            features,
            [head(one, mode) for head, one in zip(self.centres.heads, features, strict=True)],
            [
                [task.predict(one, stack, mode) for stack, one in enumerate(features)]
                for task in self.keypoints
            ],
        )

    def make_variables(self, channels: int) -> None:
        """Runs every head once. Detection alone would run only those of the last stack."""
        side = self.extractor.backbone.coarsest_stride
        features = self.predict(tf.zeros([1, side, side, channels]), INFERENCE).features
        for heads in (self.boxes.size_heads, self.boxes.offset_heads):
            for head, one in zip(heads, features, strict=True):
                head(one, INFERENCE)

    def assess(self, batch: Batch, mode: Mode) -> Assessment:
        outputs = self.predict(batch.images, mode)
        terms = self._terms(outputs, batch, mode)
        return Assessment(
            {name: term.of_batch() for name, term in terms.items()},
            tf.add_n([term.of_each_image() for term in terms.values()]),
            label_doubt(outputs.logits[-1], in_cells(batch.instances, outputs.logits[-1])),
        )

    def detect(self, images: tf.Tensor, true_sizes: tf.Tensor) -> Detections:
        return self.detect_in_full(images, true_sizes)[0]

    def detect_in_full(
        self, images: tf.Tensor, true_sizes: tf.Tensor
    ) -> tuple[Detections, dict[str, tf.Tensor]]:
        return self.decode(self.predict(images, INFERENCE), true_sizes)

    def validate(self, batch: Batch, mode: Mode) -> tuple[Detections, dict[str, tf.Tensor]]:
        outputs = self.predict(batch.images, mode)
        terms = self._terms(outputs, batch, mode)
        found, _ = self.decode(outputs, batch.true_sizes)
        return found, {name: term.of_each_image() for name, term in terms.items()}

    def _terms(self, outputs: Outputs, batch: Batch, mode: Mode) -> dict[str, Term]:
        objects = in_cells(batch.instances, outputs.logits[0])
        on_image = maps.on_image(outputs.logits[0], _extents(batch.true_sizes))
        terms = self.centres.terms(outputs.logits, objects, on_image)
        terms |= self.boxes.terms(outputs.features, objects, mode)
        for task, stacks in zip(self.keypoints, outputs.keypoints, strict=True):
            terms |= task.terms(stacks, objects, on_image)
        return terms

    def decode(
        self, outputs: Outputs, true_sizes: tf.Tensor
    ) -> tuple[Detections, dict[str, tf.Tensor]]:
        """Returns the last stack's detections, and the OD API's other outputs for the same rows."""
        logits, extents = outputs.logits[-1], _extents(true_sizes)
        scores, cells, classes = self.centres.peaks(logits, maps.on_image(logits, extents))
        strided = self.boxes.decode(outputs.features[-1], cells, INFERENCE)
        boxes = tf.clip_by_value(strided / tf.tile(extents, [1, 2])[:, None], 0.0, 1.0)
        if self.suppression:
            found, rows = self.suppression.select(
                boxes[:, :, None], maps.read(logits, cells), scores > 0
            )
            cells, strided = (tf.gather(one, rows, batch_dims=1) for one in (cells, strided))
            is_real = found.classes > 0
        else:
            found, is_real = Detections(boxes=boxes, scores=scores, classes=classes), scores > 0
        if self.keypoints:
            found = self._with_keypoints(found, outputs, cells, strided, extents)
        if any(task.config.rescore_instances for task in self.keypoints):
            order = tf.math.top_k(found.scores, maps.sides(found.scores)[1]).indices
            found, cells, strided, is_real = tf.nest.map_structure(
                lambda column: tf.gather(column, order, batch_dims=1),
                (found, cells, strided, is_real),
            )
        others = {
            "detection_boxes_strided": strided,
            "detection_multiclass_scores": tf.sigmoid(maps.read(logits, cells)),
        }
        zeroed = partial(_zeroed, is_kept=is_real)
        return found.map(zeroed), {name: zeroed(column) for name, column in others.items()}

    def _with_keypoints(
        self,
        found: Detections,
        outputs: Outputs,
        cells: tf.Tensor,
        strided: tf.Tensor,
        extents: tf.Tensor,
    ) -> Detections:
        """Adds every task's keypoints to each detection. Those of other classes are zeros."""
        width = detection_width([task.points for task in self.keypoints])
        scores, all_points, all_scores = found.scores, [], []
        for task, stacks in zip(self.keypoints, outputs.keypoints, strict=True):
            points, point_scores = task.decode(stacks[-1], cells, strided)
            points /= extents[:, None, None]
            if task.config.clip_out_of_frame_keypoints:
                clipped = tf.clip_by_value(points, 0.0, 1.0)
                is_inside = tf.reduce_max(tf.abs(clipped - points), -1) <= 0
                points, point_scores = clipped, tf.where(is_inside, point_scores, 0.0)
            is_own = tf.equal(found.classes, task.points.class_id)
            if task.config.rescore_instances:
                scores = tf.where(is_own, scores * task.rescoring(point_scores), scores)
            all_points.append(_placed(_zeroed(points, is_own), task.points.places, width))
            all_scores.append(_placed(_zeroed(point_scores, is_own), task.points.places, width))
        points, point_scores = tf.add_n(all_points), tf.add_n(all_scores)
        return replace(found, scores=scores, keypoints=points, keypoint_scores=point_scores)


def in_cells(instances: Instances, like: tf.Tensor) -> Instances:
    size = maps.map_size(like)
    keypoints = None if instances.keypoints is None else instances.keypoints * size
    return replace(instances, boxes=instances.boxes * tf.tile(size, [2]), keypoints=keypoints)


def _extents(true_sizes: tf.Tensor) -> tf.Tensor:
    return tf.cast(true_sizes, tf.float32) / STRIDE


def _zeroed(column: tf.Tensor, is_kept: tf.Tensor) -> tf.Tensor:
    """Zeroes the rows of [batch, detections, ...] that `is_kept`, of [batch, detections], omits."""
    for _ in range(column.shape.rank - 2):
        is_kept = is_kept[..., None]
    return tf.where(is_kept, column, tf.zeros([], column.dtype))


def _placed(values: tf.Tensor, places: tuple[int, ...], width: int) -> tf.Tensor:
    """Spreads the third axis out over `width` places, with zeros in between."""
    if places == tuple(range(width)):
        return values
    padded = tf.concat([values, tf.zeros_like(values[:, :, :1])], 2)
    sources = [places.index(place) if place in places else len(places) for place in range(width)]
    return tf.gather(padded, sources, axis=2)
