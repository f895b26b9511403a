"""Losses and detections for a model that gives each object one query, and so suppresses nothing.

Such a model predicts centred boxes: the centre's x and y, the width and the height, as fractions
of the image without its padding. Corners are ymin, xmin, ymax and xmax, as everywhere.
"""

from dataclasses import replace

import tensorflow as tf

from harness.inputs.preprocess import Batch
from harness.models.ops.losses import summed
from harness.structures import Detections, Instances

_LEAST_AREA = 1e-12  # keeps the gradients of two empty boxes finite


def to_centred(corners: tf.Tensor) -> tf.Tensor:
    top, left, bottom, right = tf.unstack(corners, 4, axis=-1)
    return tf.stack([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], -1)


def to_corners(centred: tf.Tensor) -> tf.Tensor:
    x, y, width, height = tf.unstack(centred, 4, axis=-1)
    return tf.stack([y - height / 2, x - width / 2, y + height / 2, x + width / 2], -1)


def iou_and_giou(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns IoU and generalized IoU, each [...], of corners that broadcast to [..., 4]."""
    ours, theirs = (tf.unstack(boxes, 4, axis=-1) for boxes in (first, second))

    def area(top: tf.Tensor, left: tf.Tensor, bottom: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(bottom - top) * tf.nn.relu(right - left)

    highest, lowest = (list(map(pick, ours, theirs)) for pick in (tf.maximum, tf.minimum))
    intersection = area(*highest[:2], *lowest[2:])
    hull = tf.maximum(area(*lowest[:2], *highest[2:]), _LEAST_AREA)
    union = tf.maximum(area(*ours) + area(*theirs) - intersection, _LEAST_AREA)
    return (iou := intersection / union), iou - (hull - union) / hull


def box_losses(predicted: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the L1 distance and 1 - GIoU, each [...], of centred boxes that broadcast."""
    _, giou = iou_and_giou(to_corners(predicted), to_corners(targets))
    return summed(tf.abs(predicted - targets), -1), 1 - giou


def targets_of(batch: Batch) -> Instances:
    """Returns the batch's objects with centred boxes. Padding has a harmless box and no weight."""
    truth = batch.instances
    scale = tf.cast(tf.shape(batch.images)[1:3], tf.float32) / tf.cast(batch.true_sizes, tf.float32)
    centred = to_centred(truth.boxes * tf.concat([scale, scale], 1)[:, None])
    is_real = tf.cast(truth.classes, tf.int64) > 0
    boxes, weights = tf.where(is_real[..., None], centred, 0.5), tf.where(is_real, truth.weights, 0)
    return replace(truth, boxes=boxes, weights=weights)


def best_pairs(scores: tf.Tensor, centred: tf.Tensor, count: int) -> Detections:
    """Returns the best pairs of a query and a class, for scores of [batch, queries, classes]."""
    _, queries, classes = scores.shape
    best, pairs = tf.math.top_k(
        tf.reshape(scores, [-1, queries * classes]), min(count, queries * classes)
    )
    rows = pairs // classes
    return Detections(
        boxes=_boxes_at(centred, rows), classes=pairs - rows * classes + 1, scores=best
    )


def best_classes(scores: tf.Tensor, centred: tf.Tensor, count: int) -> Detections:
    """Returns the best queries, each with its best class, for [batch, queries, classes]."""
    best, rows = tf.math.top_k(tf.reduce_max(scores, 2), min(count, scores.shape[1]))
    classes = tf.gather(tf.argmax(scores, 2) + 1, rows, batch_dims=1)
    return Detections(
        boxes=_boxes_at(centred, rows), classes=tf.cast(classes, tf.int32), scores=best
    )


def _boxes_at(centred: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(to_corners(tf.gather(centred, rows, batch_dims=1)), 0.0, 1.0)
