"""Deciding which box each anchor should learn, for a whole padded batch at once."""

from dataclasses import dataclass

import tensorflow as tf

NEGATIVE = -1
IGNORED = -2


@dataclass(frozen=True)
class ArgMaxMatcher:
    thresholds: tuple[float, float] | None  # unmatched, matched
    negatives_lower_than_unmatched: bool = True
    force_match: bool = False

    def __call__(self, overlaps: tf.Tensor, is_real: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """For overlaps of shape (batch, box, anchor): each anchor's box, NEGATIVE or IGNORED."""
        overlaps = tf.where(is_real[..., None], overlaps, -1.0)
        best = tf.reduce_max(overlaps, 1)
        matches = tf.argmax(overlaps, 1, output_type=tf.int32)
        if self.thresholds:
            unmatched, matched = self.thresholds
            below, between = NEGATIVE, IGNORED
            if not self.negatives_lower_than_unmatched:
                below, between = between, below
            matches = tf.where(best < matched, tf.where(best < unmatched, below, between), matches)
        if self.force_match:
            favourites = tf.where(is_real & (weights > 0), tf.argmax(overlaps, 2), -1)
            claims = tf.one_hot(favourites, tf.shape(overlaps)[2])
            claimants = tf.argmax(claims, 1, output_type=tf.int32)
            matches = tf.where(tf.reduce_max(claims, 1) > 0, claimants, matches)
        return tf.where(best < 0, NEGATIVE, matches)  # An image with no box is all background.


def matched(values: tf.Tensor, matches: tf.Tensor) -> tf.Tensor:
    """For each anchor, its box's row of `values`; the first row where it has no box."""
    return tf.gather(values, tf.maximum(matches, 0), batch_dims=1)
