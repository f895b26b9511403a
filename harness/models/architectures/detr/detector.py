"""DETR's predictions, the matching of its queries to objects, and its loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from harness.config import messages
from harness.inputs.preprocess import Batch
from harness.models.architectures.detr.transformer import Memory, as_memory
from harness.models.detector import Assessment, Detector, corner_scale, label_doubt
from harness.models.layers import INFERENCE, Layer, Mode
from harness.models.ops import losses
from harness.models.ops.boxes import matched
from harness.models.ops.losses import summed
from harness.models.ops.matching import match, objects_of
from harness.models.ops.set_prediction import best_classes, box_losses, targets_of
from harness.structures import Detections, Instances


class Outputs(NamedTuple):
    logits: tf.Tensor  # [batch, layers, queries, 1 + classes], with the background first
    boxes: tf.Tensor  # [batch, layers, queries, 4], centred


class _Term(NamedTuple):
    """A weighted loss before its division, and what it is divided by. Both are [batch, layers]."""

    sums: tf.Tensor
    divisors: tf.Tensor
    least: float  # of a divisor

    def of_batch(self) -> tf.Tensor:
        return summed(self.sums, 0) / tf.maximum(tf.reduce_sum(self.divisors, 0), self.least)

    def of_each_image(self) -> tf.Tensor:
        return self.sums / tf.maximum(self.divisors, self.least)


@dataclass(frozen=True, kw_only=True)
class Detr(Detector):
    config: messages.Detr
    is_padded: bool  # whether an input may hold more than its image
    backbone: Layer  # up to the map that the encoder reads
    encoder: Callable[[Memory, Mode], Memory]
    decoder: Callable[[Memory, Mode], list[tf.Tensor]]
    class_head: Layer
    box_head: Layer

    @property
    def max_detections(self) -> int:
        return self.config.num_queries

    def make_variables(self, channels: int) -> None:
        self.backbone(tf.zeros([1, 32, 32, channels]), INFERENCE)  # The rest have theirs already.

    def predict(
        self, images: tf.Tensor, true_sizes: tf.Tensor, mode: Mode, *, every_layer: bool = False
    ) -> Outputs:
        sizes = true_sizes if self.is_padded else None
        memory = as_memory(self.backbone(images, mode), tf.shape(images)[1:3], sizes)
        layers = self.decoder(self.encoder(memory, mode), mode)
        queries = tf.stack(layers if every_layer else layers[-1:], 1)
        logits, boxes = (
            tf.cast(h(queries, mode), tf.float32) for h in (self.class_head, self.box_head)
        )
        boxes = tf.sigmoid(boxes)
        if self.config.boxes_span_padding:
            scales = corner_scale(tf.shape(images)[1:3]) / corner_scale(true_sizes)
            boxes *= tf.reverse(scales, [1])[:, None, None]  # Centred boxes have x first.
        return Outputs(logits, boxes)

    def detect(self, images: tf.Tensor, true_sizes: tf.Tensor) -> Detections:
        return self._decode(self.predict(images, true_sizes, INFERENCE))

    def assess(self, batch: Batch, mode: Mode) -> Assessment:
        outputs, owners, terms = self._compare(batch, mode)
        of_batch = _by_name({name: term.of_batch() for name, term in terms.items()})
        by_image = tf.add_n([tf.reduce_sum(term.of_each_image(), 1) for term in terms.values()])
        doubt = label_doubt(_scores, outputs.logits[:, -1], owners[:, -1], batch.instances.classes)
        return Assessment(of_batch, by_image, doubt)

    def validate(self, batch: Batch, mode: Mode) -> tuple[Detections, dict[str, tf.Tensor]]:
        outputs, _, terms = self._compare(batch, mode)
        return self._decode(outputs), _by_name({n: t.of_each_image() for n, t in terms.items()})

    def _decode(self, outputs: Outputs) -> Detections:
        logits, boxes = (tf.unstack(values, axis=1)[-1] for values in outputs)
        return best_classes(_scores(logits), boxes, self.max_detections)

    def _compare(self, batch: Batch, mode: Mode) -> tuple[Outputs, tf.Tensor, dict[str, _Term]]:
        """Returns the outputs, each query's object as [batch, layers, queries], and the loss."""
        weights, truth = self.config.loss, targets_of(batch)
        outputs = self.predict(batch.images, batch.true_sizes, mode, every_layer=weights.auxiliary)
        classes = tf.cast(truth.classes, tf.int64)
        matches = match(self._costs(outputs, truth, classes), classes[:, None] > 0)
        owners = objects_of(matches, self.config.num_queries)

        box_weights = tf.where(owners >= 0, matched(truth.weights, owners), 0.0)
        class_weights = tf.where(owners >= 0, box_weights, weights.background_weight)
        slots = tf.where(owners >= 0, matched(classes, owners), 0)
        entropy = losses.softmax(outputs.logits, tf.one_hot(slots, 1 + self.config.num_classes))
        distance, overlap = box_losses(outputs.boxes, matched(truth.boxes, owners))
        objects = tf.reduce_sum(tf.cast(box_weights > 0, tf.float32), 2)
        terms = {
            "classification_loss": _Term(
                weights.classification_weight * summed(entropy * class_weights, 2),
                tf.reduce_sum(class_weights, 2),
                weights.background_weight,
            ),
            "localization_loss": _Term(
                weights.l1_weight * summed(distance * box_weights, 2), objects, 1.0
            ),
            "giou_loss": _Term(
                weights.giou_weight * summed(overlap * box_weights, 2), objects, 1.0
            ),
        }
        return outputs, owners, terms

    def _costs(self, outputs: Outputs, truth: Instances, classes: tf.Tensor) -> tf.Tensor:
        """Returns [batch, layers, objects, queries]."""
        logits, boxes = map(tf.stop_gradient, outputs)
        by_class = tf.transpose(tf.nn.softmax(logits), [0, 3, 1, 2])
        likelihood = tf.transpose(tf.gather(by_class, classes, batch_dims=1), [0, 2, 1, 3])
        distance, overlap = box_losses(boxes[:, :, None], truth.boxes[:, None, :, None])
        cost = self.config.matcher
        return cost.l1_cost * distance + cost.giou_cost * overlap - cost.class_cost * likelihood


def _scores(logits: tf.Tensor) -> tf.Tensor:
    return tf.nn.softmax(logits)[..., 1:]


def _by_name(terms: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Turns terms of [..., layers] into the last layer's, and one for all the layers before it."""
    layers = {name: tf.unstack(values, axis=-1) for name, values in terms.items()}
    earlier = [values for each in layers.values() for values in each[:-1]]
    last = {name: each[-1] for name, each in layers.items()}
    return last | ({"auxiliary_loss": tf.add_n(earlier)} if earlier else {})
