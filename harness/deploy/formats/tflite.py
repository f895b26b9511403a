"""TFLite, with built-in ops only. TensorFlow converts to it, and LiteRT alone runs it."""

import contextlib
import importlib.util
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.deploy.samples import Samples
from harness.deploy.signature import (
    INPUT,
    OUTPUTS,
    SIGNATURE,
    Detect,
    DetectionFailed,
    read_outputs,
)
from harness.drawing.pictures import Pixels
from harness.findings.finding import Finding, stop
from harness.rules.context import Context
from harness.runtime.tf_logs import quietly
from harness.specs.architectures import ARCHITECTURES, architecture_of
from harness.specs.resizers import Size, build_resizer
from harness.structures import Detections

if TYPE_CHECKING:
    from harness.deploy.exporter import Exporter

FLOAT_FILE = "model.tflite"
INT8_FILE = "model_int8.tflite"

_RESIZE_METHODS = ("BILINEAR", "NEAREST_NEIGHBOR")
# A node with several outputs cannot be named. No network of ours has one.
_FLOAT_OPS = ["SPLIT", "TOPK_V2", "UNPACK"]
_MAX_THREADS = 4


def check(context: Context) -> list[Finding]:
    model = context.model
    assert model, "check_model refuses a config without one"
    without = "export without --tflite; the SavedModel runs in TensorFlow and TF Serving"
    if not (architecture := architecture_of(context.root.value.model)).exports_to_tflite:
        titles = " and ".join(
            each.title for each in ARCHITECTURES.values() if each.exports_to_tflite
        )
        message = f"--tflite writes {titles} models only, and this is a {architecture.title}"
        return [model.finding("error", "tflite-not-supported", message, f"fix: {without}")]
    field = model / "image_resizer"
    resizer = build_resizer(field.value)
    if not resizer.canvas:
        block = "{ fixed_shape_resizer { height: 320 width: 320 } }"
        fixed = f"model.{model.name}.image_resizer={block}"
        message = "a TFLite network has one input size, and this resizer leaves the size free"
        remedy = f"fix: choose a size near those it trained on, as in --set '{fixed}'"
        return [field.finding("error", "tflite-not-supported", message, remedy, f"or: {without}")]
    if not importlib.util.find_spec("ai_edge_litert"):
        message = "LiteRT is not installed, so a TFLite model could not be checked"
        remedy = "fix: pip install ai-edge-litert, or export on Linux or macOS"
        return [model.finding("error", "tflite-not-supported", message, remedy)]
    if resizer.method not in _RESIZE_METHODS:
        message = f"TFLite has no {resizer.method} resizing, so its model resizes bilinearly"
        remedy = "fix: where that costs accuracy, resize images to the input's size yourself"
        return [field.finding("warning", "tflite-resize-differs", message, remedy)]
    return []


def write(export: "Exporter") -> Iterator[tuple[str, str]]:
    from harness.deploy import serving

    preprocessor, checks, log = export.preprocessor, export.checks, export.log
    if preprocessor.resizer.method not in _RESIZE_METHODS:
        resizer = replace(preprocessor.resizer, method="BILINEAR")
        preprocessor = replace(preprocessor, resizer=resizer)
        checks = export.checks_with(preprocessor)
    log.reporter.info("Converting to TFLite")
    source, canvas = export.scratch / "lite", preprocessor.resizer.canvas
    serving.save(export.model, preprocessor, source, plain_ops=True)
    path = export.folder / FLOAT_FILE
    path.write_bytes(_with_default_size(_to_float(source), canvas))
    full = LiteModel(path)
    yield path.name, checks.require_same(path.name, full)
    if (calibration := export.plan.calibration) is not None:
        log.reporter.info(f"Calibrating int8 on {calibration.origin}")
        path = export.folder / INT8_FILE
        path.write_bytes(_with_default_size(_to_int8(source, calibration), canvas))
        yield path.name, checks.weigh_int8(path.name, LiteModel(path), full, log.report)


def find(given: Path) -> Path | None:
    path = given if given.is_file() else given / FLOAT_FILE
    return path if path.is_file() and path.suffix.lower() == ".tflite" else None


def load(path: Path, _use_gpu: bool) -> Detect:
    return LiteModel(path)


class LiteModel:
    def __init__(self, path: Path) -> None:
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ImportError:
            remedy = "fix: pip install ai-edge-litert, or run the SavedModel"
            message = "LiteRT is not installed"
            raise stop("export-unreadable", message, remedy, file=str(path)) from None
        remedy = "fix: use a whole file from harness export --tflite"
        threads = min(os.cpu_count() or 1, _MAX_THREADS)
        try:
            with quietly():
                interpreter = Interpreter(model_content=path.read_bytes(), num_threads=threads)
                signature = interpreter.get_signature_list().get(SIGNATURE)
        except (ValueError, RuntimeError) as error:
            message, reason = "LiteRT cannot load this file", str(error).splitlines()[:1]
            raise stop("export-unreadable", message, *reason, remedy, file=str(path)) from None
        if not signature or (signature["inputs"], {*signature["outputs"]}) != ([INPUT], {*OUTPUTS}):
            message = "its inputs and outputs are not those that harness export writes"
            raise stop("export-unreadable", message, remedy, file=str(path))
        self._serve = interpreter.get_signature_runner(SIGNATURE)
        self._lock, self._has_run = threading.Lock(), False  # An interpreter serves one thread.

    def __call__(self, pixels: Pixels) -> Detections:
        try:
            # LiteRT announces its delegate at the first run. Silence is costly in a notebook.
            with self._lock, contextlib.nullcontext() if self._has_run else quietly():
                self._has_run = True
                return read_outputs(self._serve(**{INPUT: pixels[None]}))
        except (ValueError, RuntimeError) as error:
            raise DetectionFailed(str(error).strip().partition("\n")[0]) from None


def _to_float(saved_model: Path) -> bytes:
    with _converter(saved_model) as converter:
        return bytes(converter.convert())


def _to_int8(saved_model: Path, calibration: Samples) -> bytes:
    from harness.runtime import tf_compat

    def images() -> Iterator[list[Pixels]]:
        return ([pixels[None]] for pixels, _ in calibration)

    with _converter(saved_model) as converter:
        model = tf_compat.calibrated_model(converter, images)
        float_nodes = _narrow_to_network(model)
        return tf_compat.quantized(model, float_ops=_FLOAT_OPS, float_nodes=float_nodes)


def _with_default_size(content: bytes, canvas: Size | None) -> bytes:
    """Apps read the input's shape and scale images to it. A free side would read as 1."""
    from harness.runtime.tf_compat import lite_schema

    patched = bytearray(content)
    graph = lite_schema().Model.GetRootAs(patched).Subgraphs(0)
    graph.Tensors(graph.Inputs(0)).ShapeAsNumpy()[1:3] = canvas
    return bytes(patched)


@contextlib.contextmanager
def _converter(saved_model: Path) -> Iterator[Any]:
    import tensorflow as tf

    from harness.runtime import tf_compat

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


def _narrow_to_network(model: Any) -> list[str]:
    """Names the nodes before the first convolution or after the last, which stay in float."""
    graph = model.subgraphs[0]
    inside, outside = _split_nodes(model)
    touched = {tensor for node in inside for tensor in (*node.inputs, *node.outputs)}
    for number, tensor in enumerate(graph.tensors):
        if number not in touched:
            tensor.quantization = None  # The ranges inside a padding resizer crash the quantiser.
    return [graph.tensors[node.outputs[0]].name.decode() for node in outside]


def _split_nodes(model: Any) -> tuple[list[Any], list[Any]]:
    """The convolutions with all that lies between two of them, and the rest."""
    from harness.runtime.tf_compat import lite_schema

    nodes, ops = model.subgraphs[0].operators, lite_schema().BuiltinOperator

    def is_convolution(node: Any) -> bool:
        code = model.operatorCodes[node.opcodeIndex].builtinCode
        return code in (ops.CONV_2D, ops.DEPTHWISE_CONV_2D)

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
