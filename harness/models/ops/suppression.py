"""Greedy non-maximum suppression of a whole batch, with static shapes and on any device.

A pair is a candidate box with one of its classes, numbered candidate x classes + class. Only better
pairs decide a pair's fate. So one walk down the pairs of all classes, by falling score, keeps what
suppressing each class would keep, and can stop as soon as it has enough: most pairs are never seen.
Equal scores go by the pairs' numbers. Integers are int64, as TensorFlow keeps int32 on the host.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

NO_PAIR = -1

_Result = TypeVar("_Result")

_BLOCK = 128  # pairs whose overlaps are taken at once
_QUEUE = 2048  # pairs that are picked out and sorted at once, if there are several classes
_WINDOW, _LEADERS = 768, 8  # pairs that are sifted for a block, by this many kept boxes each


@dataclass(frozen=True, kw_only=True)
class Limits:
    score_threshold: float  # A pair needs more than this.
    iou_threshold: float  # A kept box suppresses those of its class that overlap it by more.
    max_per_class: int | tf.Tensor
    max_total: int | tf.Tensor
    # The OD API's order: suppress unclipped boxes, clip, drop the empty, then cap the total.
    drops_empty: bool = True


class _Kept(NamedTuple):
    """The boxes kept so far. All are floats, because a GPU has no segment sum of integers."""

    boxes: tf.Tensor  # [batch, classes, max_per_class, 4], with zeros in the free places
    counts: tf.Tensor  # [batch, classes]
    found: tf.Tensor  # [batch, max_total]: one more than each pair's number, and then zeros


def suppress(boxes: tf.Tensor, scores: tf.Tensor, limits: Limits) -> tf.Tensor:
    """Returns [batch, max_total]: each image's kept pairs by falling score, and then NO_PAIR.

    `boxes` are [batch, candidates, 1 or classes, 4], and `scores` [batch, candidates, classes].
    """
    boxes, scores = tf.stop_gradient(boxes), tf.stop_gradient(scores)
    images, (_, candidates, classes) = tf.shape(scores)[0], scores.shape
    most = tf.minimum(limits.max_per_class, candidates or limits.max_per_class)
    total = tf.minimum(limits.max_total, limits.max_per_class * classes)
    kept = _Kept(
        tf.zeros([images, classes, most, 4]),
        tf.zeros([images, classes]),
        tf.zeros([images, total], tf.float64),
    )
    if classes == 1 or (candidates and candidates * classes <= _QUEUE):
        flat = tf.reshape(scores, [images, -1])
        kept = _walk(_ranked(flat, tf.shape(flat)[1], limits), boxes, kept, limits)
    else:
        kept = _queue_by_queue(boxes, scores, kept, limits)
    return tf.cast(kept.found, tf.int64) - 1


def has_area(boxes: tf.Tensor) -> tf.Tensor:
    """Marks the fractional boxes of [..., 4] that have some area within the image."""
    boxes = tf.clip_by_value(boxes, 0.0, 1.0)
    return tf.reduce_all(boxes[..., 2:] > boxes[..., :2], -1)


def boxes_of(pairs: tf.Tensor, boxes: tf.Tensor, classes: int) -> tf.Tensor:
    """Returns [batch, n, 4] for pairs of [batch, n], none of which may be NO_PAIR."""
    rows = pairs // classes if boxes.shape[2] == 1 else pairs
    return tf.gather(tf.reshape(boxes, [tf.shape(boxes)[0], -1, 4]), rows, batch_dims=1)


def _queue_by_queue(boxes: tf.Tensor, scores: tf.Tensor, kept: _Kept, limits: Limits) -> _Kept:
    """Walks one sorted queue at a time. Sorting every pair is slow, and one queue usually does."""

    def next_queue(kept: _Kept, scores: tf.Tensor) -> tuple[Any, ...]:
        queue = _best_pairs(scores, limits)
        kept = _walk(queue, boxes, kept, limits)
        goes_on = tf.reduce_any(_has_room(kept) & (queue[:, -1] >= 0))
        return (
            goes_on,
            kept,
            tf.cond(goes_on, lambda: _remaining_scores(scores, queue, kept), lambda: scores),
        )

    return _loop(next_queue, kept, scores)


def _best_pairs(scores: tf.Tensor, limits: Limits) -> tf.Tensor:
    """Returns the best n pairs, which are among those of the n candidates with the best scores."""
    images, candidates, classes = tf.shape(scores)[0], tf.shape(scores)[1], scores.shape[2]
    best = tf.reduce_max(scores, 2)
    best = tf.cond(  # A NaN must not hide the other scores of its candidate.
        tf.reduce_any(tf.math.is_nan(best)),
        lambda: tf.reduce_max(tf.where(tf.math.is_nan(scores), -math.inf, scores), 2),
        lambda: best,
    )
    count = tf.minimum(candidates, _QUEUE)
    values, rows = tf.math.top_k(best, count)
    # A whole queue of pairs reach the last of these values, and the rest are slow to rank.
    floor = tf.where(candidates >= _QUEUE, values[:, -1:], -math.inf)
    rows = -tf.math.top_k(-tf.cast(rows, tf.int64), count).values  # in order, for equal scores
    flat = tf.reshape(tf.gather(scores, rows, batch_dims=1), [images, -1])
    ranked = _ranked(flat, tf.minimum(count * classes, _QUEUE), limits, floor)
    pairs = tf.gather(rows, tf.maximum(ranked, 0) // classes, batch_dims=1) * classes
    return tf.where(ranked >= 0, pairs + ranked % classes, NO_PAIR)


def _ranked(
    scores: tf.Tensor, count: tf.Tensor, limits: Limits, floor: Any = -math.inf
) -> tf.Tensor:
    """Returns the places of the best `count` scores, and NO_PAIR where not over the threshold."""
    best = tf.math.top_k(tf.where(scores >= floor, scores, -math.inf), count)
    is_over = best.values > limits.score_threshold
    return tf.where(is_over, tf.cast(best.indices, tf.int64), NO_PAIR)


def _remaining_scores(scores: tf.Tensor, queue: tf.Tensor, kept: _Kept) -> tf.Tensor:
    """Returns the scores without the pairs of this queue, or any pair of a class that is full."""
    ceilings = tf.where(_is_open(kept), math.inf, -math.inf)[:, None]
    scores = tf.cond(
        tf.reduce_all(_is_open(kept)), lambda: scores, lambda: tf.minimum(scores, ceilings)
    )
    # A queue that holds NO_PAIR was its image's last, so the loss of pair 0 does no harm.
    taken = tf.maximum(queue, 0)
    taken += _starts(queue, tf.shape(scores)[1] * scores.shape[2])
    flat = tf.tensor_scatter_nd_update(
        tf.reshape(scores, [-1]), taken[..., None], tf.fill(tf.shape(taken), -math.inf)
    )
    return tf.ensure_shape(tf.reshape(flat, tf.shape(scores)), scores.shape)


def _walk(queue: tf.Tensor, boxes: tf.Tensor, kept: _Kept, limits: Limits) -> _Kept:
    """Goes down the queue, until it ends or no image has room."""
    images, end = tf.shape(queue)[0], _length(queue, 1)
    queue = tf.concat([queue, tf.fill([images, 1], np.int64(NO_PAIR))], 1)

    def from_queue(start: tf.Tensor, count: int) -> tf.Tensor:
        places = tf.minimum(start + np.arange(count, dtype=np.int64), end)
        return tf.gather(queue, places, batch_dims=1)

    def next_block(kept: _Kept, start: tf.Tensor) -> tuple[Any, ...]:
        if kept.counts.shape[1] == 1:  # Most proposals survive, so sifting would not pay.
            pairs, passed = from_queue(start, _BLOCK), _BLOCK
        else:
            pairs, passed = _sifted(from_queue(start, _WINDOW), boxes, kept, limits)
        kept, start = _take_block(pairs, boxes, kept, limits), start + passed
        return tf.reduce_any(_has_room(kept) & (from_queue(start, 1)[:, 0] >= 0)), kept, start

    return _loop(next_block, kept, tf.zeros([images, 1], tf.int64))


def _sifted(
    window: tf.Tensor, all_boxes: tf.Tensor, kept: _Kept, limits: Limits
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns a block of the window's first pairs that may be kept, and how far it reaches.

    This only saves time. A class's first few kept boxes are cheap to try, and in a trained model
    they suppress most of its other pairs.
    """
    classes, numbers = kept.counts.shape[1], tf.maximum(window, 0)
    boxes, own_class = boxes_of(numbers, all_boxes, classes), numbers % classes
    leaders = tf.gather(kept.boxes[:, :, :_LEADERS], own_class, batch_dims=1)
    is_out = tf.reduce_any(_overlap(boxes[:, :, None], leaders, limits), 2)
    first = tf.math.top_k(_ones(~is_out), _BLOCK)
    is_in, places = first.values > 0, tf.cast(first.indices, tf.int64)
    pairs = tf.where(is_in, tf.gather(window, places, batch_dims=1), NO_PAIR)
    return pairs, tf.where(is_in[:, -1:], places[:, -1:] + 1, _WINDOW)


def _take_block(pairs: tf.Tensor, all_boxes: tf.Tensor, kept: _Kept, limits: Limits) -> _Kept:
    classes, most = kept.boxes.shape[1], _length(kept.boxes, 2)
    is_pair, numbers = pairs >= 0, tf.maximum(pairs, 0)
    boxes, own_class = boxes_of(numbers, all_boxes, classes), numbers % classes

    rivals = kept.boxes if classes == 1 else tf.gather(kept.boxes, own_class, batch_dims=1)
    is_free = is_pair & ~tf.reduce_any(_overlap(boxes[:, :, None], rivals, limits), 2)
    # Row i has the block's earlier pairs of i's class.
    ahead = tf.constant(np.tri(_BLOCK, k=-1, dtype=bool))
    ahead &= tf.equal(own_class[:, :, None], own_class[:, None])
    is_kept = _survivors(is_free, ahead & _overlap(boxes[:, :, None], boxes[:, None], limits))

    ranks = tf.gather(kept.counts, own_class, batch_dims=1)
    ranks += tf.reduce_sum(_ones(ahead & is_kept[:, None]), 2)
    is_kept &= ranks < tf.cast(most, tf.float32)
    is_found = is_kept & has_area(boxes) if limits.drops_empty else is_kept
    places = tf.reduce_sum(_ones(kept.found > 0), 1, keepdims=True)
    places += tf.cumsum(_ones(is_found), 1, exclusive=True)
    is_found &= places < tf.cast(_length(kept.found, 1), tf.float32)
    return _Kept(
        scatter_add(kept.boxes, boxes, own_class * most + tf.cast(ranks, tf.int64), is_kept),
        scatter_add(kept.counts, _ones(is_kept), own_class, is_kept),
        scatter_add(
            kept.found, tf.cast(pairs + 1, tf.float64), tf.cast(places, tf.int64), is_found
        ),
    )


def _survivors(is_free: tf.Tensor, threats: tf.Tensor) -> tf.Tensor:
    """Marks the boxes that no survivor suppresses. Each pass settles one link of each chain."""

    def settle(before: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        after = is_free & ~tf.reduce_any(threats & before[:, None], 2)
        return tf.reduce_any(tf.not_equal(after, before)), after

    return _loop(settle, is_free)


def _overlap(boxes: tf.Tensor, others: tf.Tensor, limits: Limits) -> tf.Tensor:
    """Marks IoU over the threshold, in TensorFlow's order of arithmetic so that it rounds alike."""
    top, left, bottom, right = tf.unstack(boxes, 4, axis=-1)
    other_top, other_left, other_bottom, other_right = tf.unstack(others, 4, axis=-1)
    heights = tf.nn.relu(tf.minimum(bottom, other_bottom) - tf.maximum(top, other_top))
    widths = tf.minimum(right, other_right) - tf.maximum(left, other_left)  # Under 0 does as well.
    areas = (bottom - top) * (right - left) + (other_bottom - other_top) * (
        other_right - other_left
    )
    intersection = heights * widths
    return intersection / (areas - intersection) > limits.iou_threshold


def _is_open(kept: _Kept) -> tf.Tensor:
    return kept.counts < tf.cast(_length(kept.boxes, 2), tf.float32)


def _has_room(kept: _Kept) -> tf.Tensor:
    return tf.equal(kept.found[:, -1], 0) & tf.reduce_any(_is_open(kept), 1)


def scatter_add(table: tf.Tensor, rows: tf.Tensor, places: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Adds those of each image's `rows` that are in `mask`, at `places` among its own rows."""
    length = tf.size(table) // tf.shape(table)[0] // rows.shape[2:].num_elements()
    segments = tf.where(mask, _starts(places, length) + places, -1)  # which is left out
    sums = tf.math.unsorted_segment_sum(rows, segments, tf.shape(table)[0] * length)
    return table + tf.reshape(sums, tf.shape(table))


def _starts(batch: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    """Returns [batch, 1]: where each image's `length` rows start in a flat table."""
    return tf.cast(tf.range(tf.shape(batch)[0]), tf.int64)[:, None] * tf.cast(length, tf.int64)


def _length(values: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.cast(values.shape[axis] or tf.shape(values)[axis], tf.int64)


def _ones(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(mask, tf.float32)


def _loop(body: Callable[..., tuple[Any, ...]], result: _Result, *rest: Any) -> _Result:
    """Repeats `body`, which returns whether to go on (all that the host reads) and the next state.

    The state is `result` and the `rest`.
    """
    state = result, *rest

    def step(_: tf.Tensor, *before: Any) -> tuple[Any, ...]:
        goes_on, *after = body(*before)
        for new, old in zip(tf.nest.flatten(after), tf.nest.flatten(state), strict=True):
            new.set_shape(old.shape)
        return goes_on, *after

    first = tf.constant(True), *state
    _, result, *_ = tf.while_loop(lambda goes_on, *_: goes_on, step, first, parallel_iterations=1)
    return result
