"""The hard example miner: only the anchors that are furthest wrong are learned from."""

from dataclasses import dataclass

import tensorflow as tf

from harness.models.ops.matching import NEGATIVE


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
        """1 for each anchor that counts, and 0 for the rest. `boxes` are the predicted ones."""
        hardness = localization * self.localization_weight
        hardness += classification * self.classification_weight
        inputs = tf.stop_gradient(boxes), tf.stop_gradient(hardness), matches
        return tf.map_fn(lambda row: self._one_image(*row), inputs, fn_output_signature=tf.float32)

    def _one_image(self, boxes: tf.Tensor, hardness: tf.Tensor, matches: tf.Tensor) -> tf.Tensor:
        limit = self.max_examples or tf.size(matches)
        hardest = tf.image.non_max_suppression(boxes, hardness, limit, self.iou_threshold)
        is_kept = tf.ones_like(hardest, tf.bool)
        if self.negatives_per_positive > 0:
            kinds = tf.gather(matches, hardest)
            positives = tf.math.count_nonzero(kinds >= 0, dtype=tf.int32)
            allowed = tf.maximum(self.min_negatives, self.negatives_per_positive * positives)
            negatives_so_far = tf.cumsum(tf.cast(tf.equal(kinds, NEGATIVE), tf.int32))
            is_kept = (kinds >= 0) | (negatives_so_far <= allowed)
        return tf.scatter_nd(hardest[:, None], tf.cast(is_kept, tf.float32), tf.shape(matches))
