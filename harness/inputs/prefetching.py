"""Having each replica's next batch on its device before the step asks for it."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from harness.runtime.tf_compat import dealt_datasets

_STEPS_AHEAD = 2


def prefetched(batches: tf.data.Dataset, devices: Sequence[str]) -> list[Callable[[], Any]]:
    """For each device, what fetches its next batch. With none, the batches stay on the host."""
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1  # Sharing one image out only costs time.
    with tf.device("CPU:0"):
        batches = batches.prefetch(_STEPS_AHEAD * max(len(devices), 1)).with_options(options)
        batches = _untuned(batches)
        if not devices or list(devices) == [_host_of(devices[0])]:
            return [iter(batches).get_next]
    fetches = []
    dealt = dealt_datasets(batches, devices, _host_of(devices[0]))
    for device, own_batches in zip(devices, dealt, strict=True):
        with tf.device(device):
            fetches.append(iter(_untuned(own_batches.prefetch(1))).get_next)
    return fetches


def _host_of(device: str) -> str:
    host = tf.DeviceSpec.from_string(device).replace(device_type="CPU", device_index=0)
    return str(host.to_string())


def _untuned(batches: tf.data.Dataset) -> tf.data.Dataset:
    """The tuner's thread can miss being cancelled, and closing then waits up to a minute for it."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.with_options(options)
