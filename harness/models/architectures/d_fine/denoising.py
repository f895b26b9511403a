"""Denoising queries: noisy copies of the true boxes, which the decoder learns to put right.

They come in groups, which cannot see each other. A group has two slots for each object of the
batch's fullest image: a near copy, which must find that object, and a far one, which must find
nothing. The number of slots depends on shapes alone, and those after the last group are idle.
"""

from typing import NamedTuple

import tensorflow as tf

from harness.config import messages
from harness.models.architectures.d_fine.refinement import edges, from_edges, logit
from harness.models.layers import Mode
from harness.models.ops.boxes import NEGATIVE
from harness.models.ops.deformable import numbers
from harness.models.transformer import sides


class NoisyQueries(NamedTuple):
    labels: tf.Tensor  # [batch, slots, classes]: one-hot, or zeros where the image has no object
    boxes: tf.Tensor  # [batch, slots, 4]
    matches: tf.Tensor  # [batch, slots]: the object that each must find, or NEGATIVE
    groups: tf.Tensor  # [slots]
    is_used: tf.Tensor  # [slots]

    def visibility(self, queries: int) -> tf.Tensor:
        """Returns what each query may attend to, [all, all], with the ordinary queries last."""
        groups = tf.concat([self.groups, tf.constant([-1] * queries, tf.int64)], 0)
        return tf.equal(groups[:, None], groups) | (groups < 0)


def noisy_queries(
    classes: tf.Tensor, boxes: tf.Tensor, config: messages.DFine, mode: Mode
) -> NoisyQueries:
    """Draws them for [batch, rows] classes, which count from 1, and [batch, rows, 4] boxes."""
    settings, (batch, rows) = config.denoising, sides(classes)
    most = tf.reduce_max((numbers(rows) + 1) * tf.cast(classes > 0, tf.int64))
    length = tf.maximum(most, 1)
    slots = numbers(count := 2 * tf.maximum(rows, settings.num_queries))
    groups, objects = slots // (2 * length), slots % length
    is_far = slots % (2 * length) >= length
    is_used = (groups < tf.maximum(settings.num_queries // length, 1)) & (most > 0)
    classes, boxes = tf.gather(classes, objects, axis=1), tf.gather(boxes, objects, axis=1)
    is_real = (classes > 0) & is_used

    # With the slots first, more padding leaves the draws of the others as they were.
    noise = mode.uniform("denoising", tf.stack([count, batch, 10]))
    relabel, label, signs, lengths = tf.split(tf.transpose(noise, [1, 0, 2]), [1, 1, 4, 4], 2)
    drawn = tf.cast(label[..., 0] * config.num_classes, tf.int64)
    classes = tf.where(relabel[..., 0] < settings.label_noise_ratio / 2, drawn, classes - 1)
    labels = tf.one_hot(tf.where(is_real, classes, NEGATIVE), config.num_classes)

    lengths += tf.cast(is_far, tf.float32)[:, None]
    shifts = tf.where(signs < 0.5, -lengths, lengths) * tf.tile(boxes[..., 2:], [1, 1, 2])
    moved = tf.clip_by_value(edges(boxes) + shifts * (settings.box_noise_scale / 2), 0.0, 1.0)
    boxes = tf.sigmoid(logit(tf.abs(from_edges(moved))))  # A far copy's edges can cross.
    matches = tf.where(is_real & ~is_far, objects, NEGATIVE)
    return NoisyQueries(labels, boxes, matches, groups, is_used)
