"""Having each replica's next batch on its device before the step asks for it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest import mock

import tensorflow as tf

# What MirroredStrategy's own datasets use. Those lose their place when one batch fails.
from tensorflow.python.data.ops import multi_device_iterator_ops as dealing

_STEPS_AHEAD = 2
_DEVICE_DATASET = dealing._create_device_dataset


def prefetched(batches: tf.data.Dataset, devices: Sequence[str]) -> list[Callable[[], Any]]:
    """For each device, what fetches its next batch. With none, the batches stay on the host."""
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1  # Sharing one image out only costs time.
    with tf.device("CPU:0"):
        batches = batches.prefetch(_STEPS_AHEAD * max(len(devices), 1)).with_options(options)
        batches = _untuned(batches)
        if not devices or list(devices) == [_host_of(devices[0])]:
            return [iter(batches).get_next]
    # No argument reaches the options of the datasets on the devices.
    with mock.patch.object(
        dealing, "_create_device_dataset", lambda *args: _untuned(_DEVICE_DATASET(*args))
    ):
        dealer = dealing.OwnedMultiDeviceIterator(
            batches, list(devices), source_device=_host_of(devices[0])
        )
    return [partial(dealer.get_next, device) for device in devices]


def _host_of(device: str) -> str:
    host = tf.DeviceSpec.from_string(device).replace(device_type="CPU", device_index=0)
    return str(host.to_string())


def _untuned(batches: tf.data.Dataset) -> tf.data.Dataset:
    """The tuner's thread can miss being cancelled, and closing then waits up to a minute for it."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.with_options(options)
