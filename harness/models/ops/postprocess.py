"""From a score for every candidate box to a short list of detections."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from harness.config import messages
from harness.config.schema import enum_name
from harness.structures import Detections

_SCORE_CONVERTERS = {"IDENTITY": tf.identity, "SIGMOID": tf.sigmoid, "SOFTMAX": tf.nn.softmax}


def _suppress_all_classes(
    boxes: tf.Tensor, scores: tf.Tensor, most: int, iou_threshold: float, score_threshold: float
) -> tuple[tf.Tensor, ...]:
    """Boxes, scores, classes from 0 and counts: up to `most` of each class, by falling score."""
    total = most * scores.shape[-1]
    return tuple(
        tf.image.combined_non_max_suppression(
            boxes, scores, most, total, iou_threshold, score_threshold, clip_boxes=False
        )
    )


def suppress_class_by_class(
    boxes: tf.Tensor, scores: tf.Tensor, most: int, iou_threshold: float, score_threshold: float
) -> tuple[tf.Tensor, ...]:
    """The same for one image whose classes share boxes, in ops that TFLite has built in."""
    shared_boxes, picks, ranks = tf.reshape(boxes, [-1, 4]), [], []
    for class_scores in tf.unstack(tf.transpose(tf.squeeze(scores, 0))):
        picked, count = tf.raw_ops.NonMaxSuppressionV4(
            boxes=shared_boxes,
            scores=class_scores,
            max_output_size=most,
            iou_threshold=iou_threshold,
            score_threshold=score_threshold,
            pad_to_max_output_size=True,
        )
        picks.append(picked)
        is_real = tf.range(most) < count
        ranks.append(tf.where(is_real, tf.gather(class_scores, picked), scores.dtype.min))
    best_scores, order = tf.math.top_k(tf.concat(ranks, 0), most * len(ranks))
    best_boxes = tf.gather(shared_boxes, tf.gather(tf.concat(picks, 0), order))
    total = tf.reduce_sum(tf.cast(best_scores > scores.dtype.min, tf.int32))
    return best_boxes[None], best_scores[None], (order // most)[None], total[None]


@dataclass(frozen=True, kw_only=True)
class Postprocessor:
    to_scores: Callable[[tf.Tensor], tf.Tensor]
    logit_scale: float = 1.0
    has_background_slot: bool = True
    score_threshold: float
    iou_threshold: float
    max_per_class: int
    max_total: int
    suppress: Callable[..., tuple[tf.Tensor, ...]] = _suppress_all_classes

    def class_scores(self, logits: tf.Tensor) -> tf.Tensor:
        """Without the background's."""
        return self.to_scores(logits / self.logit_scale)[..., int(self.has_background_slot) :]

    def __call__(
        self, boxes: tf.Tensor, logits: tf.Tensor, is_candidate: tf.Tensor | None = None
    ) -> Detections:
        """`boxes` are (batch, candidate, 1 or class, 4), as fractions of the image itself."""
        scores = self.class_scores(logits)
        if is_candidate is not None:
            scores = tf.where(is_candidate[..., None], scores, scores.dtype.min)
        # The OD API's order: suppress unclipped boxes, clip, drop the empty, then cap the total.
        candidates = self.max_per_class * scores.shape[-1]
        boxes, scores, classes, counts = self.suppress(
            boxes, scores, self.max_per_class, self.iou_threshold, self.score_threshold
        )
        boxes = tf.clip_by_value(boxes, 0.0, 1.0)
        has_area = tf.reduce_all(boxes[..., 2:] > boxes[..., :2], -1)
        is_kept = has_area & tf.sequence_mask(counts, candidates)
        ranks = tf.where(is_kept, scores, scores.dtype.min)
        best = tf.math.top_k(ranks, min(self.max_total, candidates)).indices
        is_kept, boxes, scores, classes = (
            tf.gather(values, best, batch_dims=1) for values in (is_kept, boxes, scores, classes)
        )
        return Detections(
            boxes=tf.where(is_kept[..., None], boxes, 0.0),
            scores=tf.where(is_kept, scores, 0.0),
            classes=tf.where(is_kept, tf.cast(classes, tf.int32) + 1, 0),
        )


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
