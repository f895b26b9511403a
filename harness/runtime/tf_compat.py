"""Every private name of TensorFlow and Keras that we use, because no public one does the job.

Each has a test in tests/runtime/test_tf_compat.py. Run those first on a new TensorFlow. Each is
imported where it is used, so a build that lacks one loses only that feature.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


def split_running_cpu(count: int) -> None:
    """Makes `count` logical CPUs of one. The public call refuses once an operation has run."""
    from tensorflow.python.eager import context

    context.context().set_logical_cpu_devices(count)


def dealt_datasets(
    batches: tf.data.Dataset, devices: Sequence[str], host: str
) -> list[tf.data.Dataset]:
    """A dataset on each device, to which the batches are dealt in turn. Iterate each once.

    It is what MirroredStrategy's own datasets are made of. Those lose their place when one batch
    fails, and take no options.
    """
    from tensorflow.python.data.ops import multi_device_iterator_ops

    dealer = multi_device_iterator_ops.OwnedMultiDeviceIterator(
        batches, list(devices), prefetch_buffer_size=0, source_device=host
    )
    return [iterator._dataset for iterator in dealer._device_iterators]


def assume_whole_batches(strategy: tf.distribute.Strategy) -> None:
    """Otherwise Keras traces a second branch of each batch norm, for a replica with no images."""
    strategy.extended.experimental_enable_get_next_as_optional = False


def loss_scale_variable(scaler: Any) -> tf.Variable:
    """Of a LossScaleOptimizer, whose `loss_scale` can only be read."""
    return scaler._loss_scale.current_loss_scale


def slurm_hosts(compressed: str) -> list[str]:
    """The names in a list such as node[01-04], in its order."""
    from tensorflow.python.distribute.cluster_resolver import slurm_cluster_resolver

    return list(slurm_cluster_resolver.expand_hostlist(compressed))


def step_trace(step: int) -> tf.profiler.experimental.Trace:
    """`_r` marks the root of a step's events, by which the profiler groups them."""
    return tf.profiler.experimental.Trace("train", step_num=step, _r=1)


def lite_schema() -> Any:
    """The classes that read a TFLite file."""
    from tensorflow.lite.python import schema_py_generated

    return schema_py_generated


def converter_error() -> Any:
    from tensorflow.lite.python import convert_phase

    return convert_phase.ConverterError


def calibrated_model(converter: tf.lite.TFLiteConverter, inputs: Callable[[], Any]) -> Any:
    """A float TFLite model that holds each tensor's range, as an object that can be edited."""
    from tensorflow.lite.tools import flatbuffer_utils

    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = inputs
    converter._experimental_calibrate_only = True
    return flatbuffer_utils.convert_bytearray_to_object(bytearray(converter.convert()))


def quantized(model: Any, *, float_ops: list[str], float_nodes: list[str]) -> bytes:
    """The file of a `calibrated_model` in int8. A node is named by its first output."""
    from tensorflow.lite.python import convert
    from tensorflow.lite.tools import flatbuffer_utils

    content = flatbuffer_utils.convert_object_to_bytearray(model)
    return bytes(
        convert.mlir_quantize(content, denylisted_ops=float_ops, denylisted_nodes=float_nodes)
    )
