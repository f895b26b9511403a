"""Having each replica's next batch on its device before the step asks for it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

# What MirroredStrategy's own datasets use. Those lose their place when one batch fails.
from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator

_STEPS_AHEAD = 2


def prefetched(batches: tf.data.Dataset, devices: Sequence[str]) -> list[Callable[[], Any]]:
    """For each device, what fetches its next batch. With none, the batches stay on the host."""
    options = tf.data.Options()
    # One image on each core. Sharing an image out, or tuning that, only costs time.
    options.threading.max_intra_op_parallelism = 1
    options.autotune.enabled = False
    with tf.device("CPU:0"):
        batches = batches.prefetch(_STEPS_AHEAD * max(len(devices), 1)).with_options(options)
        if not devices:
            return [iter(batches).get_next]
    host = tf.DeviceSpec.from_string(devices[0]).replace(device_type="CPU", device_index=0)
    dealer = OwnedMultiDeviceIterator(batches, list(devices), source_device=host.to_string())
    return [partial(dealer.get_next, device) for device in devices]
