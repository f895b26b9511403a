import pytest
import tensorflow as tf

from harness.inputs.loading import prefetched

pytestmark = pytest.mark.tensorflow


def is_tuned(iterator):
    try:
        tf.raw_ops.IteratorGetModelProto(iterator=iterator._iterator_resource)
    except tf.errors.NotFoundError:
        return False
    return True


@pytest.mark.parametrize("devices", [[], ["/device:CPU:1", "/device:CPU:2"]])
def test_no_iterator_has_a_tuner_that_closing_could_wait_for(devices):
    fetches = prefetched(tf.data.Dataset.range(8), devices)
    assert [int(fetch()) for fetch in fetches] == list(range(len(fetches)))
    assert not any(is_tuned(fetch.__self__) for fetch in fetches)
    usual = iter(tf.data.Dataset.range(8).prefetch(1))
    next(usual)
    assert is_tuned(usual)
