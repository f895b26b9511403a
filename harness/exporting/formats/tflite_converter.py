"""TensorFlow's converter, from a SavedModel to a file in float or in int8."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from harness.findings.finding import stop
from harness.runtime import tf_compat
from harness.runtime.tf_logs import quietly

# A node with several outputs cannot be named. No network of ours has one.
_FLOAT_OPS = ["SPLIT", "TOPK_V2", "UNPACK"]


def to_float(saved_model: Path) -> bytes:
    with _converter(saved_model) as converter:
        return bytes(converter.convert())


def to_int8(
    saved_model: Path, inputs: Callable[[], Iterable[Any]], *, from_the_input: bool = False
) -> bytes:
    """Quantizes the network, from its first convolution or `from_the_input`, to its last one."""
    with _converter(saved_model) as converter:
        model = tf_compat.calibrated_model(converter, lambda: ([each] for each in inputs()))
        float_nodes = _narrow_to_network(model, from_the_input)
        return tf_compat.quantized(model, float_ops=_FLOAT_OPS, float_nodes=float_nodes)


@contextlib.contextmanager
def _converter(saved_model: Path) -> Iterator[Any]:
    try:
        with quietly():
            yield tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    except (tf_compat.converter_error(), RuntimeError) as error:
        raise stop(
            "tflite-not-supported",
            "TensorFlow's converter failed on this model",
            "..." + str(error).strip().partition("\n")[0][-200:],
            "fix: export without --tflite; TF_CPP_MIN_LOG_LEVEL=0 shows the converter's log",
        ) from None


def _narrow_to_network(model: Any, from_the_input: bool) -> list[str]:
    """Names the nodes that stay in float."""
    graph = model.subgraphs[0]
    inside, outside = _split_nodes(model, from_the_input)
    touched = {tensor for node in inside for tensor in (*node.inputs, *node.outputs)}
    for number, tensor in enumerate(graph.tensors):
        if number not in touched:
            tensor.quantization = None  # The ranges inside a padding resizer crash the quantiser.
    return [graph.tensors[node.outputs[0]].name.decode() for node in outside]


def _split_nodes(model: Any, from_the_input: bool) -> tuple[list[Any], list[Any]]:
    """Returns the convolutions with all that lies between two of them, and then the rest."""
    nodes, ops = model.subgraphs[0].operators, tf_compat.lite_schema().BuiltinOperator

    def kind(node: Any) -> int:
        return int(model.operatorCodes[node.opcodeIndex].builtinCode)

    # Heads that run at the peaks alone are part of decoding, whose positions do not fit in 8 bits.
    ranked: set[int] = set()
    for node in nodes:
        if kind(node) == ops.TOPK_V2 or ranked.intersection(node.inputs):
            ranked.update(node.outputs)

    def is_convolution(node: Any) -> bool:
        return kind(node) in (ops.CONV_2D, ops.DEPTHWISE_CONV_2D) and node.outputs[0] not in ranked

    after: set[int] = set()  # tensors that come from a convolution
    for node in nodes:
        if is_convolution(node) or after.intersection(node.inputs):
            after.update(node.outputs)
    before: set[int] = set()  # those that a convolution makes, or that lead to one
    for node in reversed(nodes):
        if is_convolution(node) or before.intersection(node.outputs):
            before.update(node.inputs, node.outputs)
    between = before if from_the_input else after & before
    return (
        [node for node in nodes if node.outputs[0] in between],
        [node for node in nodes if node.outputs[0] not in between],
    )
