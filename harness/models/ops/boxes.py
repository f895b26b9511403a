"""Overlap, coding and matching of boxes. A box is ymin, xmin, ymax, xmax on the last axis."""

from dataclasses import dataclass

import tensorflow as tf

_EPSILON = 1e-8  # keeps an empty box's code finite

NEGATIVE = -1
IGNORED = -2


def pairwise_iou(boxes: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    """Returns [batch, boxes, anchors], for anchors of [anchors, 4] or [batch, 1, anchors, 4]."""
    top, left, bottom, right = tf.unstack(boxes[:, :, None, :], 4, axis=-1)
    anchor_top, anchor_left, anchor_bottom, anchor_right = tf.unstack(anchors, 4, axis=-1)
    heights = tf.nn.relu(tf.minimum(bottom, anchor_bottom) - tf.maximum(top, anchor_top))
    widths = tf.nn.relu(tf.minimum(right, anchor_right) - tf.maximum(left, anchor_left))
    intersection = heights * widths
    anchor_areas = (anchor_bottom - anchor_top) * (anchor_right - anchor_left)
    return tf.math.divide_no_nan(
        intersection, (bottom - top) * (right - left) + anchor_areas - intersection
    )


def _centres_and_sizes(boxes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    sizes = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + sizes / 2, sizes


@dataclass(frozen=True)
class BoxCoder:
    """A box as its centre's shift from an anchor, and the logarithm of its relative size."""

    scales: tuple[float, float, float, float]  # y, x, height, width

    def encode(self, boxes: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
        centres, sizes = _centres_and_sizes(boxes)
        anchor_centres, anchor_sizes = _centres_and_sizes(anchors)
        shifts = (centres - anchor_centres) / (anchor_sizes + _EPSILON)
        growth = tf.math.log((sizes + _EPSILON) / (anchor_sizes + _EPSILON))
        return tf.concat([shifts, growth], -1) * self.scales

    def decode(self, codes: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
        anchor_centres, anchor_sizes = _centres_and_sizes(anchors)
        shifts, growth = tf.split(codes / self.scales, 2, axis=-1)
        centres, sizes = anchor_centres + shifts * anchor_sizes, tf.exp(growth) * anchor_sizes
        return tf.concat([centres - sizes / 2, centres + sizes / 2], -1)


@dataclass(frozen=True)
class ArgMaxMatcher:
    """Decides which box each anchor should learn, for a whole padded batch at once."""

    thresholds: tuple[float, float] | None  # unmatched, matched
    negatives_lower_than_unmatched: bool = True
    force_match: bool = False

    def __call__(self, overlaps: tf.Tensor, is_real: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Turns overlaps, [batch, boxes, anchors], into each anchor's box, NEGATIVE or IGNORED.

        They are int64, because TensorFlow does arithmetic in int32 on the host.
        """
        overlaps = tf.where(is_real[..., None], overlaps, -1.0)
        best = tf.reduce_max(overlaps, 1)
        matches = tf.argmax(overlaps, 1)
        if self.thresholds:
            unmatched, matched = self.thresholds
            below, between = (tf.constant(mark, tf.int64) for mark in (NEGATIVE, IGNORED))
            if not self.negatives_lower_than_unmatched:
                below, between = between, below
            matches = tf.where(best < matched, tf.where(best < unmatched, below, between), matches)
        if self.force_match:
            favourites = tf.where(is_real & (weights > 0), tf.argmax(overlaps, 2), -1)
            claims = tf.one_hot(favourites, tf.shape(overlaps)[2])
            claimants = tf.argmax(claims, 1)
            matches = tf.where(tf.reduce_max(claims, 1) > 0, claimants, matches)
        return tf.where(best >= 0, matches, NEGATIVE)  # An image with no box is all background.


def matched(values: tf.Tensor, matches: tf.Tensor) -> tf.Tensor:
    """Turns [batch, boxes, ...] into [batch, anchors, ...]. Unmatched anchors get the first box."""
    return tf.gather(values, tf.maximum(matches, 0), batch_dims=1)
