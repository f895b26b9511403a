"""Reading TensorFlow's errors."""

import pytest
import tensorflow as tf
import tf_keras

from harness.runtime.tf_logs import cause_of

pytestmark = pytest.mark.tensorflow


def test_the_cause_is_not_the_list_of_arguments_that_keras_adds():
    layer = tf_keras.layers.Lambda(lambda values: tf.gather(values, [5]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="Call arguments") as raised:
        layer(tf.zeros([2]))
    assert cause_of(raised.value) == "indices[0] = 5 is not in [0, 2)"
