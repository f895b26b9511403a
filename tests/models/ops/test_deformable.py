import numpy as np
import pytest
import tensorflow as tf
from scipy.ndimage import map_coordinates

from harness.models.ops.deformable import Pyramid, sample

pytestmark = pytest.mark.tensorflow

SIZES, POINTS, HEADS = [(5, 3), (2, 1)], [2, 1], 2  # Sizes are width and height.


def inputs():
    draw = np.random.default_rng(0)
    maps = [draw.normal(size=(2, height, width, 6)).astype("float32") for width, height in SIZES]
    cells = np.concatenate([one.reshape(2, -1, 6) for one in maps], 1)
    x, y, weights = draw.uniform(-0.4, 1.4, (3, 2, 9, HEADS, 3)).astype("float32")
    return maps, Pyramid(tf.constant(cells), tf.constant(SIZES, tf.float32)), x, y, weights


@pytest.mark.parametrize("xla", [False, True])
def test_samples_are_scipys_inside_the_maps_and_beyond_them(xla):
    maps, pyramid, x, y, weights = inputs()
    expected = np.zeros((2, 9, 6))
    for place in np.ndindex(x.shape):
        image, query, head, point = place
        one = maps[point >= POINTS[0]][image]
        at = [[y[place] * one.shape[0] - 0.5], [x[place] * one.shape[1] - 0.5]]
        for channel in range(3 * head, 3 * head + 3):
            [value] = map_coordinates(one[..., channel], at, order=1, mode="grid-constant")
            expected[image, query, channel] += weights[place] * value
    call = tf.function(lambda *rest: sample(pyramid, POINTS, *rest), jit_compile=xla)
    np.testing.assert_allclose(call(x, y, weights), expected, atol=1e-5)


def test_a_nan_reaches_its_own_query_alone_and_raises_nothing():
    _, pyramid, x, y, weights = inputs()
    x[1, 4, 0, 0], y[0, 2, 1, 2] = np.nan, 1e30
    is_nan = np.isnan(sample(pyramid, POINTS, x, y, tf.constant(weights))).any(2)
    assert np.argwhere(is_nan).tolist() == [[1, 4]]
