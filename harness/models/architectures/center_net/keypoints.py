"""One class's keypoints. Lengths are in cells, and each stack has its heads.

Each object regresses its keypoints from its centre. Each guess then snaps to a peak nearby on that
keypoint's own heat map, if there is a good one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from harness.config import messages
from harness.models.architectures.center_net import maps
from harness.models.architectures.center_net.boxes import centres_of
from harness.models.architectures.center_net.maps import FocalLoss, Head, Term
from harness.models.layers import Mode
from harness.specs.architectures.base import KeypointSet
from harness.structures import Instances

_OVERLAP = 0.7  # for the Gaussians' widths, whatever min_box_overlap_iou is
_LEAST_WEIGHT = 1e-3  # of a keypoint that counts as labelled
_FAR = 1e5  # the distance to a peak that scores too low


class KeypointMaps(NamedTuple):
    """The last two have a pair for each keypoint, or the offsets one pair for all."""

    logits: tf.Tensor
    offsets: tf.Tensor  # from a cell to the keypoint near it
    regressions: tf.Tensor  # from an object's cell to its keypoints


@dataclass(frozen=True, kw_only=True)
class KeypointTask:
    config: messages.CenterNet_KeypointEstimation
    points: KeypointSet
    stds: list[float]  # as multiples of the object's
    heads: list[tuple[Head, Head, Head]]  # in the order of KeypointMaps
    loss: FocalLoss

    def predict(self, features: tf.Tensor, stack: int, mode: Mode) -> KeypointMaps:
        logits, *pairs = (head(features, mode) for head in self.heads[stack])
        shape = maps.sides(logits)[:3]
        return KeypointMaps(logits, *(tf.reshape(p, [*shape, p.shape[-1] // 2, 2]) for p in pairs))

    # Training. Points are [batch, objects, keypoints, 2], and weights lack the last axis.

    def labelled(self, objects: Instances) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns this class's points and weights. Missing points and other classes weigh 0."""
        points = tf.gather(objects.keypoints, self.points.ids, axis=2)
        is_own = tf.equal(tf.cast(objects.classes, tf.float32), self.points.class_id)
        is_there = tf.reduce_all(tf.math.is_finite(points), -1) & is_own[..., None]
        weights = tf.cast(is_there, tf.float32) * objects.weights[..., None]
        return tf.where(is_there[..., None], points, 0.0), weights

    def targets(self, logits: tf.Tensor, objects: Instances) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns targets and weights, [batch, y, x, keypoints]. A box lacking one weighs 0."""
        points, weights = self.labelled(objects)
        stds = maps.gaussian_std(objects.boxes, _OVERLAP)
        channels: list[tf.Tensor] = []
        for k, multiple in enumerate(self.stds):
            # One at a time, since each takes a whole map for every object.
            with tf.control_dependencies(channels[-1:]):
                cells = tf.floor(points[:, :, k])
                drawn = maps.gaussians(logits, cells, multiple * stds, weights[:, :, k])
                channels.append(tf.reduce_max(drawn, 1))

        edges = tf.unstack(objects.boxes[..., None], 4, 2)
        rows, columns = (
            tf.cast((numbers >= edges[axis]) & (numbers < edges[axis + 2]), tf.float32)
            for axis, numbers in enumerate(maps.axes(logits))
        )
        lacks = tf.cast(weights < _LEAST_WEIGHT, tf.float32)
        covering = tf.einsum("bny,bnxk->byxk", rows, columns[..., None] * lacks[:, :, None])
        return tf.stack(channels, -1), tf.cast(covering < 0.5, tf.float32)

    def terms(
        self, stacks: list[KeypointMaps], objects: Instances, on_image: tf.Tensor
    ) -> dict[str, Term]:
        config, (points, weights) = self.config, self.labelled(objects)
        targets, is_open = self.targets(stacks[0].logits, objects)
        heat = [self.loss(stack.logits, targets, is_open * on_image) for stack in stacks]
        centres = centres_of(objects)[:, :, None] + tf.zeros_like(points)
        # The OD API rounds each image's count of each keypoint down, which fractional weights show.
        counts = maps.sum_by_image(tf.floor(tf.reduce_sum(weights, 1)))
        terms = {
            "heatmap": Term(maps.over_stacks(heat), counts),
            "offset": self._pointing([one.offsets for one in stacks], points, points, weights),
            "regression": self._pointing(
                [one.regressions for one in stacks], centres, points, weights
            ),
        }
        return {
            f"{config.task_name}/keypoint/{name}": Term(
                config.task_loss_weight * getattr(config, f"keypoint_{name}_loss_weight") * sums,
                divisors,
            )
            for name, (sums, divisors) in terms.items()
        }

    def _pointing(
        self, stacks: list[tf.Tensor], sources: tf.Tensor, points: tf.Tensor, weights: tf.Tensor
    ) -> Term:
        """Returns the loss of pointing to each keypoint from the cells around its source."""
        radius = self.config.offset_peak_radius
        span = range(-radius, radius + 1)
        disc = [[y, x] for y in span for x in span if y * y + x * x <= radius * radius]
        cells = tf.floor(sources)[..., None, :] + tf.constant(disc, tf.float32)
        weights = weights[..., None] * maps.on_map(stacks[0], cells)
        wanted = points[..., None, :] - cells
        sums = [maps.l1(_pairs_at(pairs, cells), wanted, weights) for pairs in stacks]
        return Term(maps.over_stacks(sums), maps.sum_by_image(weights))

    # Detection.

    def decode(
        self, outputs: KeypointMaps, cells: tf.Tensor, boxes: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns points, [batch, detections, keypoints, 2], and scores, ignoring the class."""
        config = self.config
        guesses = cells[:, :, None] + maps.read(outputs.regressions, cells)
        peak_scores, peaks = self._peaks(outputs)
        # These have the axes image, detection, keypoint and peak. TFLite broadcasts over four.
        squares = [
            tf.square(guesses[..., axis][..., None] - peaks[..., axis][:, None]) for axis in (0, 1)
        ]
        is_good = peak_scores >= config.keypoint_candidate_score_threshold
        distances = tf.where(is_good[:, None], tf.sqrt(squares[0] + squares[1]), _FAR)
        ranks = self._ranks(peak_scores[:, None], distances, boxes)
        picks = tf.one_hot(tf.argmax(ranks, -1), maps.sides(peak_scores)[-1])
        is_weighted = config.candidate_ranking_mode == "gaussian_weighted"
        scores = tf.reduce_sum(picks * (ranks if is_weighted else peak_scores[:, None]), -1)
        points = tf.stack([tf.reduce_sum(picks * peaks[..., a][:, None], -1) for a in (0, 1)], -1)

        middles = (boxes[:, :, None, :2] + boxes[:, :, None, 2:]) / 2
        sizes = (boxes[:, :, None, 2:] - boxes[:, :, None, :2]) * config.box_scale
        reach = config.candidate_search_scale * tf.reduce_max(sizes, -1)
        stands = (
            (tf.reduce_max(tf.abs(points - middles) - sizes / 2, -1) <= 0)
            & (scores >= config.keypoint_candidate_score_threshold)
            & (tf.reduce_min(distances, -1) <= reach)
        )
        return (
            tf.where(stands[..., None], points, guesses),
            tf.where(stands, scores, config.unmatched_keypoint_score),
        )

    def rescoring(self, scores: tf.Tensor) -> tf.Tensor:
        """Returns [batch, detections]: what rescore_instances multiplies each score by."""
        counts = tf.cast(scores > self.config.rescoring_threshold, tf.float32)
        return tf.reduce_sum(scores * counts, -1) / tf.maximum(tf.reduce_sum(counts, -1), 1.0)

    def _peaks(self, outputs: KeypointMaps) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the peaks' scores, [batch, keypoints, peaks], and their places, [..., 2]."""
        images, height, width, count = maps.sides(outputs.logits)
        peaks = maps.peaks_only(tf.sigmoid(outputs.logits), self.config.peak_max_pool_kernel_size)
        flat = tf.transpose(tf.reshape(peaks, [images, height * width, count]), [0, 2, 1])
        scores, places = maps.best(flat, self.config.num_candidates_per_keypoint)
        cells = maps.cells_at(places, outputs.logits)
        return scores, cells + _pairs_at(outputs.offsets, cells)

    def _ranks(self, scores: tf.Tensor, distances: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
        config, mode = self.config, self.config.candidate_ranking_mode
        if mode == "min_distance":
            return -distances
        if mode == "score_distance_ratio":
            return scores / (distances + config.score_distance_offset)
        if mode == "score_scaled_distance_ratio":
            longer = tf.reduce_max(boxes[..., 2:] - boxes[..., :2], -1)[..., None, None]
            return scores / (distances + config.score_distance_multiplier * longer)
        multiples = tf.constant(self.stds)[:, None] * config.std_dev_multiplier
        stds = maps.gaussian_std(boxes, _OVERLAP)[..., None, None] * multiples
        return scores * tf.exp(-0.5 * tf.square(distances / stds))


def _pairs_at(pairs: tf.Tensor, cells: tf.Tensor) -> tf.Tensor:
    """Reads each keypoint's pair, or the shared one, at cells of [batch, ..., keypoints, n, 2]."""
    return maps.read(pairs, cells, maps.float_range(pairs.shape[3])[:, None])
