import numpy as np
import pytest
import tensorflow as tf
from scipy.optimize import linear_sum_assignment

from harness.models.ops import set_prediction
from harness.models.ops.matching import match, objects_of

pytestmark = pytest.mark.tensorflow

ANY_SHAPE = tf.function(
    match,
    input_signature=[tf.TensorSpec([None] * 4), tf.TensorSpec([None] * 2, tf.bool)],
    autograph=False,
)


def problems(kind, objects, queries):
    """Costs of [layers, images, objects, queries], and which objects are real."""
    random, shape = np.random.default_rng(objects), (3, 4, objects, queries)
    costs = {
        "random": random.normal(size=shape),
        "ties": random.integers(0, 3, shape),
        "contested": random.normal(size=shape) + 10 * random.normal(size=queries),
        # Each object displaces all those before it.
        "longest_paths": np.outer(np.arange(objects) + 1, np.arange(queries) + 1) + np.zeros(shape),
    }[kind]
    return costs.astype("float32"), random.random((4, objects)) < [[1], [0.7], [0.3], [0]]


def assert_optimal(costs, is_real, found):
    for layer, image in np.ndindex(*costs.shape[:2]):
        own, ours = costs[layer, image, is_real[image]], found[layer, image, is_real[image]]
        assert (found[layer, image, ~is_real[image]] == -1).all()
        assert len(set(ours) - {-1}) == len(own)
        least = own[linear_sum_assignment(own)].sum(dtype="float64")
        assert own[np.arange(len(own)), ours].sum(dtype="float64") == pytest.approx(least, abs=1e-9)


@pytest.mark.parametrize("kind", ["random", "ties", "contested", "longest_paths"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 7), (12, 13), (30, 100)])
def test_the_cost_is_scipys(kind, shape):
    costs, is_real = problems(kind, *shape)
    assert_optimal(costs, is_real, ANY_SHAPE(costs, is_real).numpy())


def test_xla_compiles_it():
    costs, is_real = problems("contested", 8, 10)
    compiled = tf.function(match, jit_compile=True, autograph=False)
    assert_optimal(costs, is_real, compiled(tf.constant(costs), tf.constant(is_real)).numpy())


def test_it_ends_on_costs_that_are_not_finite_and_on_too_many_objects():
    costs = np.full((1, 1, 5, 3), np.nan, "float32")
    costs[..., 0] = np.inf
    found = ANY_SHAPE(costs, np.array([[True, False, True, True, True]])).numpy()[0, 0]
    assert sorted(found[[0, 2, 3]]) == [0, 1, 2] and found[1] == found[4] == -1


def test_each_query_learns_its_object():
    assert objects_of(tf.constant([[2, -1, 0]], tf.int64), 4).numpy().tolist() == [[2, -1, 0, -1]]


def test_box_losses_of_boxes_that_are_apart_equal_and_empty():
    box = tf.constant([[0.25, 0.25, 0.5, 0.5], [0.5, 0.5, 0.2, 0.4], [0.5, 0.5, 0.0, 0.0]])
    other = tf.constant([[0.75, 0.75, 0.5, 0.5], [0.5, 0.5, 0.2, 0.4], [0.5, 0.5, 0.0, 0.0]])
    with tf.GradientTape() as tape:
        tape.watch(box)
        distance, overlap = set_prediction.box_losses(box, other)
    np.testing.assert_allclose([distance, overlap], [[1, 0, 0], [1.5, 0, 1]], atol=1e-6)
    assert np.isfinite(tape.gradient(overlap, box)).all()


def test_detections_are_the_best_pairs_or_each_querys_best_class():
    scores = tf.constant([[[0.1, 0.5], [0.9, 0.8]]])
    boxes = tf.constant([[[0.5, 0.25, 0.5, 0.25], [0.0, 0.5, 0.5, 2.0]]])
    pairs = set_prediction.best_pairs(scores, boxes, 3).numpy()[0]
    assert (pairs.classes.tolist(), pairs.boxes[1].tolist()) == ([1, 2, 2], [0, 0, 1, 0.25])
    each = set_prediction.best_classes(scores, boxes, 3).numpy()[0]
    assert (each.classes.tolist(), each.boxes[1].tolist()) == ([1, 2], [0.125, 0.25, 0.375, 0.75])
