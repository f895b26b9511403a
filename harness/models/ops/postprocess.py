"""From a score for every candidate box to a short list of detections."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import tensorflow as tf

from harness.config import messages
from harness.config.schema import enum_name
from harness.models.ops import suppression
from harness.models.ops.suppression import NO_PAIR, Limits, boxes_of, has_area
from harness.structures import Detections

_SCORE_CONVERTERS = {"IDENTITY": tf.identity, "SIGMOID": tf.sigmoid, "SOFTMAX": tf.nn.softmax}
_FEW_CLASSES = 10  # With more, one walk over all classes is faster than an op for each.
_QUEUED, _SAMPLED = 3072, 31  # About so many pairs are tried first, judged by every nth candidate.


def suppress_class_by_class(boxes: tf.Tensor, scores: tf.Tensor, limits: Limits) -> tf.Tensor:
    """Does `suppression.suppress` for one image, with no loop, in ops that converters have."""
    return _best(*_kept_by_class(boxes, scores, limits), limits)


def suppress_on_cpu(boxes: tf.Tensor, scores: tf.Tensor, limits: Limits) -> tf.Tensor:
    """Does `suppression.suppress` in the way that is faster on a CPU, with the same result."""
    if scores.shape[-1] > _FEW_CLASSES:
        return suppression.suppress(boxes, scores, limits)

    def of_image(image: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        boxes, scores = image[0][None], image[1][None]

        def over(floor: tf.Tensor | float) -> tf.Tensor:
            pairs, rank = _kept_by_class(boxes, scores, replace(limits, score_threshold=floor))
            order = tf.math.top_k(-pairs[0], pairs.shape[1]).indices  # for equal scores
            return _best(tf.gather(pairs, order, axis=1), tf.gather(rank, order, axis=1), limits)[0]

        # The op spends most of its time in queueing low scores, which seldom change the result.
        lowest, count = float(limits.score_threshold), _QUEUED // _SAMPLED
        sample = tf.concat([tf.reshape(image[1][::_SAMPLED], [-1]), tf.fill([count], lowest)], 0)
        floor = tf.math.top_k(tf.where(sample > lowest, sample, lowest), count).values[-1]
        pairs = over(floor)
        return tf.cond((floor > lowest) & (pairs[-1] < 0), lambda: over(lowest), lambda: pairs)

    return tf.cast(tf.map_fn(of_image, (boxes, scores), fn_output_signature=tf.int32), tf.int64)


def _kept_by_class(
    boxes: tf.Tensor, scores: tf.Tensor, limits: Limits
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns one image's kept pairs and their scores, as [1, n]. Padding has the lowest score."""
    most, classes, picks, ranks = limits.max_per_class, scores.shape[-1], [], []
    by_slot = tf.unstack(tf.squeeze(boxes, 0), axis=1)
    for number, class_scores in enumerate(tf.unstack(tf.transpose(tf.squeeze(scores, 0)))):
        picked, count = tf.raw_ops.NonMaxSuppressionV4(
            boxes=by_slot[number % len(by_slot)],
            scores=class_scores,
            max_output_size=most,
            iou_threshold=limits.iou_threshold,
            score_threshold=limits.score_threshold,
            pad_to_max_output_size=True,
        )
        picks.append(picked * classes + number)
        is_real = tf.range(most) < count
        ranks.append(tf.where(is_real, tf.gather(class_scores, picked), scores.dtype.min))
    pairs, rank = tf.concat(picks, 0)[None], tf.concat(ranks, 0)[None]
    if limits.drops_empty:
        rank = tf.where(has_area(boxes_of(pairs, boxes, classes)), rank, scores.dtype.min)
    return pairs, rank


def _best(pairs: tf.Tensor, rank: tf.Tensor, limits: Limits) -> tf.Tensor:
    best = tf.math.top_k(rank, min(limits.max_total, pairs.shape[1]))
    pairs = tf.gather(pairs, best.indices, batch_dims=1)
    return tf.where(best.values > rank.dtype.min, pairs, NO_PAIR)


@dataclass(frozen=True, kw_only=True)
class Postprocessor:
    to_scores: Callable[[tf.Tensor], tf.Tensor]
    logit_scale: float = 1.0
    has_background_slot: bool = True
    score_threshold: float
    iou_threshold: float
    max_per_class: int
    max_total: int
    suppress: Callable[[tf.Tensor, tf.Tensor, Limits], tf.Tensor] = suppression.suppress

    def class_scores(self, logits: tf.Tensor) -> tf.Tensor:
        """Turns logits of [..., slots] into scores of [..., classes], without the background."""
        scaled = logits if self.logit_scale == 1 else logits / self.logit_scale
        return self.to_scores(scaled)[..., int(self.has_background_slot) :]

    def __call__(
        self, boxes: tf.Tensor, logits: tf.Tensor, is_candidate: tf.Tensor | None = None
    ) -> Detections:
        """Returns detections for fractional boxes of [batch, candidates, 1 or classes, 4]."""
        return self.select(boxes, logits, is_candidate)[0]

    def select(
        self, boxes: tf.Tensor, logits: tf.Tensor, is_candidate: tf.Tensor | None = None
    ) -> tuple[Detections, tf.Tensor]:
        """Returns the detections, and their candidates as [batch, detections], 0 in the padding."""
        scores = self.class_scores(logits)
        if is_candidate is not None:
            scores = tf.where(is_candidate[..., None], scores, scores.dtype.min)
        limits = Limits(
            score_threshold=self.score_threshold,
            iou_threshold=self.iou_threshold,
            max_per_class=self.max_per_class,
            max_total=self.max_total,
        )
        pairs, classes = self.suppress(boxes, scores, limits), scores.shape[-1]
        is_kept, pairs = pairs >= 0, tf.maximum(pairs, 0)
        candidates = pairs // classes
        boxes = tf.clip_by_value(boxes_of(pairs, boxes, classes), 0.0, 1.0)
        scores = tf.gather(tf.reshape(scores, [tf.shape(scores)[0], -1]), pairs, batch_dims=1)
        detections = Detections(
            boxes=tf.where(is_kept[..., None], boxes, 0.0),
            scores=tf.where(is_kept, scores, 0.0),
            classes=tf.cast(tf.where(is_kept, pairs - candidates * classes + 1, 0), tf.int32),
        )
        return detections, tf.cast(candidates, tf.int32)


def build_postprocessor(
    config: messages.PostProcessing, *, has_background_slot: bool = True
) -> Postprocessor:
    nms = config.batch_non_max_suppression
    return Postprocessor(
        to_scores=_SCORE_CONVERTERS[enum_name(config, "score_converter")],
        logit_scale=config.logit_scale,
        has_background_slot=has_background_slot,
        score_threshold=nms.score_threshold,
        iou_threshold=nms.iou_threshold,
        max_per_class=nms.max_detections_per_class,
        max_total=nms.max_total_detections,
    )


def slot_scores(postprocessor: Postprocessor, logits: tf.Tensor) -> tf.Tensor:
    """Returns scores of [..., slots], with the background's first if it has a slot."""
    return postprocessor.to_scores(logits / postprocessor.logit_scale)


def candidate_outputs(
    boxes: tf.Tensor, scores: tf.Tensor, found: Detections, chosen: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Returns the OD API's raw outputs. `chosen` has the candidate of each detection."""
    own_scores = tf.gather(scores, chosen, batch_dims=1)
    return {
        "detection_anchor_indices": chosen,
        "detection_multiclass_scores": tf.where(found.classes[..., None] > 0, own_scores, 0.0),
        "raw_detection_boxes": boxes,
        "raw_detection_scores": scores,
    }
