import math
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from harness.models.architectures.ssd.detector import HardExampleMiner, SsdLoss
from harness.models.detector import label_doubt
from harness.models.heads import RawOutputs
from harness.models.layers import Mode
from harness.models.ops.boxes import IGNORED, NEGATIVE, ArgMaxMatcher, BoxCoder
from harness.models.ops.losses import half_squared, huber, sigmoid_focal, softmax
from harness.structures import Instances

pytestmark = pytest.mark.tensorflow

# Two boxes and a row of padding, against four anchors.
OVERLAPS = [[0.7, 0.5, 0.1, 0.0], [0.0, 0.1, 0.2, 0.0], [0.0] * 4]


@pytest.mark.parametrize(
    ("matcher", "weights", "expected"),
    [
        (ArgMaxMatcher((0.4, 0.6)), [1, 1, 0], [0, IGNORED, NEGATIVE, NEGATIVE]),
        (ArgMaxMatcher((0.4, 0.5)), [1, 1, 0], [0, 0, NEGATIVE, NEGATIVE]),
        (ArgMaxMatcher((0.4, 0.6), False), [1, 1, 0], [0, NEGATIVE, IGNORED, IGNORED]),
        (ArgMaxMatcher((0.6, 0.6), force_match=True), [1, 1, 0], [0, NEGATIVE, 1, NEGATIVE]),
        (ArgMaxMatcher((0.8, 0.8), force_match=True), [0, 1, 0], [NEGATIVE] * 2 + [1, NEGATIVE]),
        (ArgMaxMatcher(None), [1, 1, 0], [0, 0, 1, 0]),
    ],
)
def test_matching(matcher, weights, expected):
    is_real = tf.constant([[True, True, False], [False] * 3])
    matches = matcher(tf.constant([OVERLAPS] * 2), is_real, tf.constant([weights] * 2, tf.float32))
    assert matches.numpy().tolist() == [expected, [NEGATIVE] * 4]


def test_a_code_decodes_to_its_box():
    coder, anchors = BoxCoder((10, 10, 5, 5)), tf.constant([[0.0, 0.0, 0.5, 0.5]])
    boxes = tf.constant([[0.25, 0.0, 0.75, 1.0]])
    codes = coder.encode(boxes, anchors)
    assert codes.numpy()[0] == pytest.approx([5, 5, 0, 5 * math.log(2)], abs=1e-5)
    np.testing.assert_allclose(coder.decode(codes, anchors), boxes, atol=1e-6)


@pytest.mark.parametrize(("gamma", "alpha"), [(0, None), (2, None), (0.5, 0.25)])
def test_focal_loss_is_its_formula_with_a_finite_gradient(gamma, alpha):
    logits, targets = tf.constant([-2.0, 1.0, 3.0, 200.0]), np.float32([1, 0, 1, 1])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        losses = sigmoid_focal(logits[:, None], targets[:, None], gamma, alpha)
    right = 1 / (1 + np.exp(-logits.numpy() * (2 * targets - 1)))
    balance = 1 if alpha is None else np.where(targets, alpha, 1 - alpha)
    np.testing.assert_allclose(losses, -balance * (1 - right) ** gamma * np.log(right), atol=1e-6)
    assert np.isfinite(tape.gradient(losses, logits)).all()


PLAIN = SsdLoss(
    matcher=ArgMaxMatcher((0.5, 0.5)),
    coder=BoxCoder((1, 1, 1, 1)),
    has_background_slot=True,
    background_as_zeros=False,
    negative_weight=1.0,
    box_loss=huber,
    class_loss=sigmoid_focal,
    localization_weight=1.0,
    classification_weight=1.0,
    divide_by_matches=False,
    divide_by_code_size=False,
)


def cross_entropy(*targets):
    """Of the logits -1 and 2."""
    return sum(math.log1p(math.exp(-x if t else x)) for x, t in zip((-1, 2), targets, strict=True))


POSITIVE, BACKGROUND = 2 * cross_entropy(0, 1), cross_entropy(1, 0)


@pytest.mark.parametrize(
    ("changes", "localization", "classification"),
    [
        ({}, 5, POSITIVE + BACKGROUND),
        ({"box_loss": lambda errors: huber(errors, 2)}, 8, POSITIVE + BACKGROUND),
        ({"box_loss": half_squared}, 9, POSITIVE + BACKGROUND),
        ({"class_loss": softmax}, 5, 2 * math.log1p(math.exp(-3)) + math.log1p(math.exp(3))),
        ({"background_as_zeros": True}, 5, POSITIVE + cross_entropy(0, 0)),
        ({"has_background_slot": False}, 5, 2 * cross_entropy(1, 0) + cross_entropy(0, 0)),
        ({"negative_weight": 0.5}, 5, POSITIVE + BACKGROUND / 2),
        ({"divide_by_matches": True}, 2.5, (POSITIVE + BACKGROUND) / 2),
        ({"divide_by_code_size": True}, 1.25, POSITIVE + BACKGROUND),
        ({"localization_weight": 2.0, "classification_weight": 0.0}, 10, 0),
    ],
)
def test_each_setting_of_the_loss(changes, localization, classification):
    """One box, of class 1 and weight 2, lies exactly on the first of two anchors."""
    anchors = tf.constant([[0.0, 0.0, 0.5, 0.5], [0.5, 0.5, 1.0, 1.0]])
    truth = Instances(
        boxes=anchors[None, :1], classes=tf.constant([[1]]), weights=tf.constant([[2.0]])
    )
    raw = RawOutputs(tf.constant([[[3.0, 0, 0, 0]] * 2]), tf.constant([[[-1.0, 2.0]] * 2]))
    losses = replace(PLAIN, **changes)(raw, anchors, truth)
    assert list(map(float, losses.values())) == pytest.approx([localization, classification], 1e-5)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [1, 1, 0, 1, 1]),  # The third is suppressed by the second, which it overlaps.
        ({"max_examples": 2}, [0, 1, 0, 1, 0]),
        ({"negatives_per_positive": 1}, [1, 1, 0, 0, 0]),
        ({"negatives_per_positive": 1, "min_negatives": 2}, [1, 1, 0, 1, 0]),
        ({"max_examples": 1, "localization_weight": 9.0}, [1, 0, 0, 0, 0]),
    ],
)
def test_the_miner_keeps_the_hardest(changes, expected):
    settings = {
        "max_examples": 0,
        "iou_threshold": 0.5,
        "negatives_per_positive": 0,
        "min_negatives": 0,
    }
    miner = HardExampleMiner(**settings, localization_weight=0.0, classification_weight=1.0)
    boxes = tf.constant([[[0, left, 1, left + 1] for left in (0, 2, 2.1, 4, 6)]], tf.float32)
    losses = tf.constant([[1.0, 0, 0, 0, 0]]), tf.constant([[1.0, 5, 4, 3, 2]])
    kept = replace(miner, **changes)(boxes, *losses, tf.constant([[0] + [NEGATIVE] * 4]))
    assert kept.numpy().tolist() == [expected]


def test_a_label_is_doubted_when_another_class_outscores_it_and_not_when_it_is_only_faint():
    scores = tf.constant(
        [[[0.1, 0.9], [0.2, 0.6], [0.0, 1.0]], [[0.02, 0.01], [0.9, 0.0], [0.0, 0.5]]]
    )
    matches = tf.constant([[1, 1, -1], [0, -2, -1]], tf.int64)
    classes = tf.constant([[2, 1], [1, 0]])
    assert label_doubt(tf.identity, scores, matches, classes).numpy() == pytest.approx([0.6, 0])


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
def test_a_draw_is_the_same_with_xla_and_without(dtype):
    def draw(seed):
        return Mode(True, seed).uniform("name", [3, 5], dtype)

    seed = tf.constant([5, 77], tf.int64)
    expected = tf.random.stateless_uniform([3, 5], Mode(True, seed).seed_for("name"), dtype=dtype)
    for found in (draw(seed), tf.function(draw, jit_compile=True)(seed)):
        assert found.numpy().tolist() == expected.numpy().tolist()
