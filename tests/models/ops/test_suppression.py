"""Suppression against TensorFlow's own ops."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from harness.models.ops import postprocess, suppression
from harness.models.ops.postprocess import Postprocessor, suppress_class_by_class, suppress_on_cpu

pytestmark = pytest.mark.tensorflow

# Classes, box slots, and the fields of a Postprocessor.
CASES = {
    "one class": (1, 1, 0.0, 0.5, 30, 30),
    "the total is reached": (5, 1, 0.2, 0.25, 20, 20),
    "classes fill up": (5, 5, -1.0, 0.6, 3, 40),
    "nearly all is suppressed": (3, 1, 0.1, 0.0, 400, 500),
}


def postprocessor_for(case):
    names = "score_threshold", "iou_threshold", "max_per_class", "max_total"
    fields = dict(zip(names, CASES[case][2:], strict=True))
    return Postprocessor(to_scores=tf.identity, has_background_slot=False, **fields)


@functools.cache
def traced(case):
    """For any count of images and candidates. Short blocks and queues make it need many."""
    classes, slots, *_ = CASES[case]
    specs = tf.TensorSpec([None, None, slots, 4]), tf.TensorSpec([None, None, classes])
    function = tf.function(postprocessor_for(case).select, autograph=False)
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {"_BLOCK": 6, "_WINDOW": 14, "_LEADERS": 2, "_QUEUE": 32}.items():
            patch.setattr(suppression, name, size)
        return function.get_concrete_function(*specs)


def drawn(case, seed):
    """Corners on a grid give overlaps right at the threshold, copies, and boxes of no area."""
    (classes, slots, *_), random = CASES[case], np.random.default_rng(seed)
    shape = random.integers(1, 4), random.choice([1, 7, 24, 60, 150])
    corners = random.integers(-3, 10, (*shape, slots, 2))
    boxes = np.concatenate([corners, corners + random.integers(0, 6, corners.shape)], -1)
    size = np.prod(shape) * classes
    scores = random.permutation(size).reshape(*shape, classes) / size
    scores += random.integers(-1, 2, classes) * (seed % 3 == 0) * (1 + 0.1 / size)
    scores[random.random(scores.shape) < 0.05 * (seed % 5 == 0)] = np.nan
    return np.float32(boxes / random.choice([8, 10])), np.float32(scores)


def rows_of(boxes, scores, classes):
    return np.column_stack([boxes, scores, classes]).tolist()


def clipped_and_capped(rows, total):
    rows = [[*np.clip(row[:4], 0, 1).tolist(), *row[4:]] for row in rows]
    return [row for row in rows if row[2] > row[0] and row[3] > row[1]][:total]


def by_the_combined_op(case, boxes, scores):
    classes, _, least, iou, most, total = CASES[case]
    outputs = tf.image.combined_non_max_suppression(
        boxes, scores, most, most * classes, iou, least, clip_boxes=False
    )
    return [
        clipped_and_capped(rows_of(boxes, scores, classes + 1)[:count], total)
        for boxes, scores, classes, count in zip(*(o.numpy() for o in outputs), strict=True)
    ]


def by_the_plain_op(case, boxes, scores):
    """For one image. Unlike the combined op, it takes equal scores in the boxes' order."""
    classes, slots, least, iou, most, total = CASES[case]
    pairs = sorted(
        (-scores[row, n], row, n)
        for n in range(classes)
        for row in tf.image.non_max_suppression(
            boxes[:, n % slots], scores[:, n], most, iou, least
        ).numpy()
    )
    return clipped_and_capped([[*boxes[row, n % slots], -s, n + 1] for s, row, n in pairs], total)


def listed(detections):
    images = [detections.numpy()[row].unpadded() for row in range(len(detections))]
    return [rows_of(one.boxes, one.scores, one.classes) for one in images]


@pytest.mark.parametrize("case", CASES)
def test_it_keeps_just_what_the_combined_op_keeps(case):
    for seed in range(60):
        boxes, scores = drawn(case, seed)
        detections, candidates = traced(case)(tf.constant(boxes), tf.constant(scores))
        assert listed(detections) == by_the_combined_op(case, boxes, scores), seed
        image, row = np.nonzero(detections.classes)
        places = image, candidates.numpy()[image, row], detections.classes.numpy()[image, row] - 1
        assert scores[places].tolist() == detections.scores.numpy()[image, row].tolist()


@pytest.mark.parametrize("case", CASES)
def test_equal_scores_go_by_candidate_and_then_by_class(case):
    for seed in range(40):
        boxes, scores = drawn(case, seed)
        scores = np.round(scores * (seed % 4) + 0.6) / np.float32(4)
        detections, _ = traced(case)(tf.constant(boxes), tf.constant(scores))
        wanted = [by_the_plain_op(case, *image) for image in zip(boxes, scores, strict=True)]
        assert listed(detections) == wanted, seed


@pytest.mark.parametrize("case", CASES)
def test_the_form_for_converters_keeps_the_same(case):
    plain = replace(postprocessor_for(case), suppress=suppress_class_by_class)
    for seed in range(1, 5):
        boxes, scores = (values[:1] for values in drawn(case, seed))
        assert listed(plain(boxes, scores)) == by_the_combined_op(case, boxes, scores)


@pytest.mark.parametrize("case", CASES)
def test_the_form_for_a_cpu_keeps_the_same_with_equal_scores_too(case, monkeypatch):
    """So few pairs are tried first that they are sometimes enough, and sometimes not."""
    monkeypatch.setattr(postprocess, "_QUEUED", 90)
    monkeypatch.setattr(postprocess, "_SAMPLED", 3)
    on_cpu = tf.function(
        replace(postprocessor_for(case), suppress=suppress_on_cpu).select, autograph=False
    )
    on_cpu = on_cpu.get_concrete_function(*traced(case).structured_input_signature[0][:2])
    for seed in range(60):
        boxes, scores = drawn(case, seed)
        scores = np.round(scores * 8) / np.float32(8) if seed % 2 else scores
        given = tf.constant(boxes), tf.constant(scores)
        (ours, rows), (wanted, wanted_rows) = on_cpu(*given), traced(case)(*given)
        assert listed(ours) == listed(wanted), seed
        assert rows.numpy().tolist() == wanted_rows.numpy().tolist()


@pytest.mark.parametrize("case", ["one class", "classes fill up"])
def test_xla_compiles_it_with_static_shapes_and_keeps_the_same(case):
    classes, slots, *_ = CASES[case]
    random = np.random.default_rng(0)
    corners = random.uniform(-0.3, 1.1, (2, 600, slots, 2))
    boxes = np.float32(np.concatenate([corners, corners + 0.3], -1))
    scores = np.float32(random.random((2, 600, classes)) + np.arange(classes))
    boxes, scores = tf.constant(boxes), tf.constant(scores)
    detect = postprocessor_for(case)
    compiled = tf.function(lambda *both: detect(*both), jit_compile=True, autograph=False)
    assert listed(compiled(boxes, scores)) == by_the_combined_op(case, boxes, scores)
    assert "[<=" not in compiled.experimental_get_compiler_ir(boxes, scores)(stage="hlo")
