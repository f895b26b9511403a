"""Distribution refinement: each edge of a box is a distribution over shifts from a first guess.

A box here is its centre's x and y, its width and its height, as fractions of the image. Edges are
left, top, right and bottom, and a shift is outwards.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from harness.models.ops.losses import summed

_LEAST = 1e-5


class Bins(NamedTuple):
    """The shifts that an edge chooses between. They are finest near zero."""

    shifts: tf.Tensor  # [bins + 1], rising, as fractions of the first guess's side

    @classmethod
    def of(cls, count: int, reach: tf.Tensor, curvature: tf.Tensor) -> "Bins":
        """Computes the paper's weighting function. Its `up` and `reg_scale` are each [1]."""
        reach, curvature = tf.abs(reach), tf.abs(curvature)
        powers = np.arange(1, count // 2, dtype=np.float32) / (count // 2 - 1)
        inner = ((reach * curvature + 1) ** powers - 1) / curvature
        outwards = tf.concat([inner, 2 * reach], 0)
        return cls(tf.concat([-tf.reverse(outwards, [0]), [0.0], outwards], 0))

    def boxes(self, guesses: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
        """Moves [..., 4] guesses by the mean of each edge's distribution, [..., 4, bins + 1]."""
        centres, sides = tf.split(guesses, 2, -1)
        before, after = tf.split(summed(probabilities * self.shifts, -1), 2, -1)
        return tf.concat([centres + (after - before) * sides / 2, (1 + before + after) * sides], -1)

    def targets(self, guesses: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
        """Returns [..., 4, bins + 1]: the two bins around each edge's true shift, in proportion.

        A shift that is out of reach goes to the outermost bin.
        """
        (centres, sides), (starts, ends) = tf.split(guesses, 2, -1), tf.split(edges(boxes), 2, -1)
        distances = tf.concat([centres - starts, ends - centres], -1)
        wanted = distances / (tf.concat([sides, sides], -1) + 1e-16) - 0.5
        gaps = self.shifts[1:] - self.shifts[:-1]
        passed = tf.clip_by_value((wanted[..., None] - self.shifts[:-1]) / gaps, 0.0, 1.0)
        ones = tf.ones_like(passed[..., :1])
        return tf.concat([ones, passed], -1) - tf.concat([passed, 0 * ones], -1)


def edges(boxes: tf.Tensor) -> tf.Tensor:
    """Returns the edges of [..., 4] boxes. A side below zero counts as zero."""
    centres, sides = tf.split(boxes, 2, -1)
    halves = tf.nn.relu(sides) / 2
    return tf.concat([centres - halves, centres + halves], -1)


def from_edges(corners: tf.Tensor) -> tf.Tensor:
    starts, ends = tf.split(corners, 2, -1)
    return tf.concat([(starts + ends) / 2, ends - starts], -1)


def logit(fractions: tf.Tensor) -> tf.Tensor:
    """Inverts the sigmoid, and stays finite at 0 and 1."""
    return tf.math.log(tf.maximum(fractions, _LEAST) / tf.maximum(1 - fractions, _LEAST))
