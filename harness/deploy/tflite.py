"""Converting an SSD to TFLite, with built-in ops only."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from harness.deploy.graph import save
from harness.deploy.plan import TFLITE_RESIZE_METHODS
from harness.deploy.samples import Samples
from harness.drawing.pictures import Pixels
from harness.findings.finding import stop
from harness.inputs.preprocess import Preprocessor
from harness.models.detector import Detector
from harness.runtime import tf_compat
from harness.runtime.tf_compat import lite_schema as schema
from harness.runtime.tf_logs import quietly

_CONVOLUTIONS = (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.DEPTHWISE_CONV_2D)
# A node with several outputs cannot be named. No network of ours has one.
_FLOAT_OPS = ["SPLIT", "TOPK_V2", "UNPACK"]


def lite_preprocessor(preprocessor: Preprocessor) -> Preprocessor:
    if preprocessor.resizer.method in TFLITE_RESIZE_METHODS:
        return preprocessor
    return replace(preprocessor, resizer=replace(preprocessor.resizer, method="BILINEAR"))


class Converter:
    def __init__(self, model: Detector, preprocessor: Preprocessor, scratch: Path) -> None:
        save(model, preprocessor, scratch, lite=True)
        self._source = str(scratch)
        self._canvas = preprocessor.resizer.canvas

    def to_float(self) -> bytes:
        with _converting():
            converter = tf.lite.TFLiteConverter.from_saved_model(self._source)
            return self._with_default_size(converter.convert())

    def to_int8(self, calibration: Samples) -> bytes:
        def images() -> Iterator[list[Pixels]]:
            return ([pixels[None]] for pixels, _ in calibration)

        with _converting():
            converter = tf.lite.TFLiteConverter.from_saved_model(self._source)
            calibrated = tf_compat.calibrated_model(converter, images)
            return self._with_default_size(_quantize_network(calibrated))

    def _with_default_size(self, content: bytes) -> bytes:
        """Apps read the input's shape and scale images to it. A free side would read as 1."""
        patched = bytearray(content)
        graph = schema.Model.GetRootAs(patched).Subgraphs(0)
        graph.Tensors(graph.Inputs(0)).ShapeAsNumpy()[1:3] = self._canvas
        return bytes(patched)


@contextlib.contextmanager
def _converting() -> Iterator[None]:
    try:
        with quietly():
            yield
    except (tf_compat.ConverterError, RuntimeError) as error:
        raise stop(
            "tflite-not-supported",
            "TensorFlow's converter failed on this model",
            "..." + str(error).strip().partition("\n")[0][-200:],
            "fix: export without --tflite; TF_CPP_MIN_LOG_LEVEL=0 shows the converter's log",
        ) from None


def _quantize_network(model: Any) -> bytes:
    """What comes before the first convolution or after the last stays in float."""
    graph = model.subgraphs[0]
    inside, outside = _split_nodes(model)
    touched = {tensor for node in inside for tensor in (*node.inputs, *node.outputs)}
    for number, tensor in enumerate(graph.tensors):
        if number not in touched:
            tensor.quantization = None  # The ranges inside a padding resizer crash the quantiser.
    names = [graph.tensors[node.outputs[0]].name.decode() for node in outside]
    return tf_compat.quantized(model, float_ops=_FLOAT_OPS, float_nodes=names)


def _split_nodes(model: Any) -> tuple[list[Any], list[Any]]:
    """The convolutions with all that lies between two of them, and the rest."""
    nodes = model.subgraphs[0].operators

    def is_convolution(node: Any) -> bool:
        return model.operatorCodes[node.opcodeIndex].builtinCode in _CONVOLUTIONS

    after: set[int] = set()  # tensors that come from a convolution
    for node in nodes:
        if is_convolution(node) or after.intersection(node.inputs):
            after.update(node.outputs)
    before: set[int] = set()  # those that a convolution makes, or that lead to one
    for node in reversed(nodes):
        if is_convolution(node) or before.intersection(node.outputs):
            before.update(node.inputs, node.outputs)
    between = after & before
    return (
        [node for node in nodes if node.outputs[0] in between],
        [node for node in nodes if node.outputs[0] not in between],
    )
