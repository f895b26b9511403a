"""Every private name of TensorFlow and Keras that we use, because no public one does the job.

Each has a test in tests/runtime/test_tf_compat.py. Run those first on a new TensorFlow. Each is
imported where it is used, so a build that lacks one loses only that feature.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

NOT_INLINED = {"_noinline": True}  # attributes for `tf.function`


def split_running_cpu(count: int) -> None:
    """Makes `count` logical CPUs of one. The public call refuses once an operation has run."""
    from tensorflow.python.eager import context

    context.context().set_logical_cpu_devices(count)


def assume_whole_batches(strategy: tf.distribute.Strategy) -> None:
    """Stops Keras from tracing a second branch of each batch norm, for a replica with no images."""
    strategy.extended.experimental_enable_get_next_as_optional = False


def unchecked(concrete: Any) -> Callable[[list[tf.Tensor]], Any]:
    """Calls a concrete function without matching each input to its spec, which is slow."""
    return functools.partial(concrete._call_flat, captured_inputs=concrete.captured_inputs)


@contextlib.contextmanager
def without_grappler() -> Iterator[None]:
    """Turns Grappler off for this thread's calls. The public switch is for the whole process.

    Trace nothing inside it, or the functions that the trace calls go without Grappler too.
    """
    from tensorflow.python.eager import context

    options = context.context().function_call_options
    before, config = (
        tf.compat.v1.ConfigProto.FromString(options.config_proto_serialized) for _ in range(2)
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    options.config_proto_serialized = config
    try:
        yield
    finally:
        options.config_proto_serialized = before


def slurm_hosts(compressed: str) -> list[str]:
    """Returns the names in a list such as node[01-04], in its order."""
    from tensorflow.python.distribute.cluster_resolver import slurm_cluster_resolver

    return list(slurm_cluster_resolver.expand_hostlist(compressed))


def step_trace(step: int) -> tf.profiler.experimental.Trace:
    """Marks a step for the profiler, which groups events under a root marked `_r`."""
    return tf.profiler.experimental.Trace("train", step_num=step, _r=1)


def lite_schema() -> Any:
    """Returns the classes that read a TFLite file."""
    from tensorflow.lite.python import schema_py_generated

    return schema_py_generated


def converter_error() -> Any:
    from tensorflow.lite.python import convert_phase

    return convert_phase.ConverterError


def calibrated_model(converter: tf.lite.TFLiteConverter, inputs: Callable[[], Any]) -> Any:
    """Returns a float TFLite model that holds each tensor's range, as an editable object."""
    from tensorflow.lite.tools import flatbuffer_utils

    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = inputs
    converter._experimental_calibrate_only = True
    return flatbuffer_utils.convert_bytearray_to_object(bytearray(converter.convert()))


def quantized(model: Any, *, float_ops: list[str], float_nodes: list[str]) -> bytes:
    """Returns the file of a `calibrated_model` in int8. A node is named by its first output."""
    from tensorflow.lite.python import convert
    from tensorflow.lite.tools import flatbuffer_utils

    content = flatbuffer_utils.convert_object_to_bytearray(model)
    return bytes(
        convert.mlir_quantize(content, denylisted_ops=float_ops, denylisted_nodes=float_nodes)
    )
