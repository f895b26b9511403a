"""The export formats. Each has a module here, and a row in `FORMATS`.

These modules load no TensorFlow when they are imported, because the config is checked first.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.exporting.checks import Written
from harness.exporting.formats import detect_tflite, onnx, saved_model, tflite
from harness.exporting.plan import ExportOptions
from harness.findings.finding import Finding
from harness.inference import manifest
from harness.rules.context import Context

if TYPE_CHECKING:
    from harness.exporting.exporter import Exporter


@dataclass(frozen=True, kw_only=True)
class ExportFormat:
    files: tuple[str, ...]  # every name that it may write in an export's folder
    is_wanted: Callable[[ExportOptions], bool]
    # It runs before TensorFlow loads, and only on a model block without errors.
    check: Callable[[Context, ExportOptions], list[Finding]] = lambda context, options: []
    write: Callable[["Exporter"], Iterable[Written]]


# They are written in this order.
FORMATS = (
    ExportFormat(
        files=(manifest.SAVED_MODEL,), is_wanted=lambda options: True, write=saved_model.write
    ),
    ExportFormat(
        files=(manifest.TFLITE, manifest.TFLITE_INT8),
        is_wanted=lambda options: bool(options.tflite and not options.tflite_layout),
        check=tflite.check,
        write=tflite.write,
    ),
    ExportFormat(
        files=(manifest.DETECT, manifest.DETECT_INT8, manifest.LABELS),
        is_wanted=lambda options: options.tflite_layout is not None,
        check=detect_tflite.check,
        write=detect_tflite.write,
    ),
    ExportFormat(
        files=(manifest.ONNX,),
        is_wanted=lambda options: options.onnx,
        check=onnx.check,
        write=onnx.write,
    ),
)
