"""The estimate, on graphs whose peaks can be counted by hand."""

import pytest
import tensorflow as tf

from harness.training.sizing import peak_bytes

pytestmark = pytest.mark.tensorflow

SIDE = 2**20  # A square of these would take four terabytes, so nothing can have been allocated.


def squares_held(function):
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([SIDE] * 2))
    return round(peak_bytes(traced.graph) / (4 * SIDE**2), 2)


def chain(x, length=6):
    for _ in range(length):
        x = tf.matmul(x, x)
    return x


def gradient_of_chain(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = chain(x)
    return tape.gradient(y, x, x)


@pytest.mark.parametrize(
    ("function", "squares"),
    [
        (chain, 2),  # Each is freed at its last use.
        (gradient_of_chain, 7),  # The tape keeps five, and the first product back has two parts.
        (lambda x: tf.reshape(tf.identity(chain(x, 1)), [-1]), 1),
        (lambda x: tf.nn.relu(chain(x, 1)) * 2, 1),
        (lambda x: (y := chain(x, 1), tf.nn.relu(y)), 2),
        (lambda x: (chain(x), tf.reduce_sum(x))[1], 0),
        (lambda x: tf.cast(x, tf.bfloat16), 0.5),
        (lambda x: tf.gather(x, tf.where(x[:, 0] > 0)[:, 0]), 1),
    ],
)
def test_the_peak(function, squares):
    assert squares_held(function) == squares
