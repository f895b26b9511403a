"""Drawing a minibatch of positives and negatives from each image's anchors or proposals."""

from dataclasses import dataclass

import tensorflow as tf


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
