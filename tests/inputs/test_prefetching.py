import pytest
import tensorflow as tf

from harness.inputs.prefetching import prefetched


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
    iterators = fetches[0].func.__self__._device_iterators if devices else [fetches[0].__self__]
    assert not any(map(is_tuned, iterators))
    usual = iter(tf.data.Dataset.range(8).prefetch(1))
    next(usual)
    assert is_tuned(usual)
