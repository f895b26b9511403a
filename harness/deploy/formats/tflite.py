"""model.tflite: built-in ops only, with the SavedModel's input and its four main outputs."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from harness.deploy import resizing
from harness.deploy.lite.file import LiteFile, missing_runtime
from harness.deploy.signature import (
    INPUT,
    OUTPUTS,
    SIGNATURE,
    Detect,
    Loading,
    Written,
    read_outputs,
)
from harness.findings.finding import Finding
from harness.images.drawing import Pixels
from harness.rules.context import Context
from harness.specs.architectures import ARCHITECTURES, architecture_of
from harness.specs.architectures.base import Architecture
from harness.specs.resizers import Size, build_resizer
from harness.structures import Detections

if TYPE_CHECKING:
    from harness.deploy.exporter import Exporter
    from harness.deploy.plan import ExportOptions

USE_ONNX = "use --onnx in place of the --tflite flags, or leave them out for the SavedModel alone"
FLOAT_FILE = "model.tflite"
INT8_FILE = "model_int8.tflite"


def check(context: Context, _options: "ExportOptions") -> list[Finding]:
    model = context.model
    assert model, "check_model refuses a config without one"
    if not (architecture := architecture_of(context.root.value.model)).exports_to_tflite:
        titles = " and ".join(
            each.title for each in ARCHITECTURES.values() if each.exports_to_tflite
        )
        message = f"--tflite writes {titles} models only, and this is {kind_of(architecture)}"
        return [model.finding("error", "tflite-not-supported", message, f"fix: {USE_ONNX}")]
    field = model / "image_resizer"
    if not build_resizer(field.value).canvas:
        message = "a TFLite network has one input size, and this resizer leaves the size free"
        remedy = f"fix: add {resizing.fixed_size_flags(context, model.value)}"
        return [field.finding("error", "tflite-not-supported", message, remedy, f"or: {USE_ONNX}")]
    return missing_runtime(model) or resizing.method_differs(field, "TFLite")


def kind_of(architecture: Architecture) -> str:
    """Names the model as its users do."""
    return "a Mask R-CNN" if architecture.predicts_masks else f"a {architecture.title}"


def write(export: "Exporter") -> Iterator[Written]:
    from harness.deploy import serving
    from harness.deploy.lite.converting import to_float, to_int8

    preprocessor, checks = export.plain_resizing()
    log, source = export.log, export.scratch / "lite"
    log.reporter.info("Converting to TFLite")
    serving.save(export.model, serving.in_plain_ops(export.model, preprocessor), source)
    path, canvas = export.folder / FLOAT_FILE, preprocessor.resizer.canvas
    path.write_bytes(_with_default_size(to_float(source), canvas))
    full = LiteModel(LiteFile(path))
    yield Written(path.name, checks.require_same(path.name, full), full)
    if (calibration := export.plan.calibration) is not None:
        log.reporter.info(f"Calibrating int8 on {calibration.origin}")
        content = to_int8(source, lambda: (pixels[None] for pixels, _ in calibration))
        path = export.folder / INT8_FILE
        path.write_bytes(_with_default_size(content, canvas))
        int8 = LiteModel(LiteFile(path))
        verdict = checks.compare_int8(path.name, int8, log.report)
        yield Written(path.name, verdict, int8, is_int8=True)


def find(given: Path) -> Path | None:
    path = given if given.is_file() else given / FLOAT_FILE
    return path if path.is_file() and path.suffix.lower() == ".tflite" else None


def load(path: Path, loading: Loading) -> Detect:
    """Any TFLite detector. Its inputs and outputs tell its layout, and its name does not."""
    from harness.deploy.lite.app_model import AppModel

    file = LiteFile(path)
    return LiteModel(file) if _is_our_layout(file) else AppModel(file, loading)


def num_classes(path: Path) -> int | None:
    """Reads it from the post-processing op, in a file that ends in one."""
    content = LiteFile(path).content  # This also refuses a damaged file, or a missing LiteRT.

    from harness.deploy.lite.app_model import op_options

    return op_options(content).get("num_classes")


class LiteModel:
    def __init__(self, file: LiteFile) -> None:
        self._file, self._serve = file, file.interpreter.get_signature_runner(SIGNATURE)

    def __call__(self, pixels: Pixels) -> Detections:
        with self._file.running():
            return read_outputs(self._serve(**{INPUT: pixels[None]}))


def _is_our_layout(file: LiteFile) -> bool:
    signature = file.interpreter.get_signature_list().get(SIGNATURE)
    return bool(
        signature and signature["inputs"] == [INPUT] and {*OUTPUTS} <= {*signature["outputs"]}
    )


def _with_default_size(content: bytes, canvas: Size | None) -> bytes:
    """Apps read the input's shape and scale images to it. A free side would read as 1."""
    from harness.runtime.tf_compat import lite_schema

    patched = bytearray(content)
    graph = lite_schema().Model.GetRootAs(patched).Subgraphs(0)
    graph.Tensors(graph.Inputs(0)).ShapeAsNumpy()[1:3] = canvas
    return bytes(patched)
