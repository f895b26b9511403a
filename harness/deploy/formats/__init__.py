"""The export formats. Each is one file here, and one row of `FORMATS`.

A format's file loads no TensorFlow as it is imported: the config is checked before that loads, and
a format with a runtime of its own runs without it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness.deploy.formats import detect_tflite, frozen_graph, onnx, saved_model, tflite
from harness.deploy.label_lists import names_by_line
from harness.deploy.lite.metadata import packed_labels
from harness.deploy.signature import Detect, Loading, Written
from harness.findings.finding import Finding
from harness.rules.context import Context

if TYPE_CHECKING:
    from harness.deploy.exporter import Exporter
    from harness.deploy.plan import ExportOptions


@dataclass(frozen=True, kw_only=True)
class ExportFormat:
    find: Callable[[Path], Path | None]  # its model, in the file or folder that a user names
    load: Callable[[Path, Loading], Detect]  # from what `find` gave
    labels: Callable[[Path], str] = lambda model: ""  # the list of names that it holds itself
    num_classes: Callable[[Path], int | None] = lambda model: None  # if the file tells

    # A format that is only read has none of the rest.
    files: tuple[str, ...] = ()  # every name that it may write in an export's folder
    is_wanted: Callable[["ExportOptions"], bool] = lambda options: False
    # Once the model block is sound.
    check: Callable[[Context, "ExportOptions"], list[Finding]] = lambda context, options: []
    write: Callable[["Exporter"], Iterable[Written]] = lambda export: ()

    def class_names(self, model: Path) -> dict[int, str]:
        return names_by_line(self.labels(model), is_packed=True)


# They are written in this order. Of an export's models, the first is the one that runs.
FORMATS = (
    ExportFormat(
        files=(saved_model.FOLDER,),
        is_wanted=lambda options: True,
        write=saved_model.write,
        find=saved_model.find,
        load=saved_model.load,
    ),
    ExportFormat(
        files=(tflite.FLOAT_FILE, tflite.INT8_FILE),
        is_wanted=lambda options: bool(options.tflite and not options.tflite_layout),
        check=tflite.check,
        write=tflite.write,
        find=tflite.find,
        load=tflite.load,
        labels=packed_labels,
        num_classes=tflite.num_classes,
    ),
    ExportFormat(
        files=detect_tflite.FILES,
        is_wanted=lambda options: options.tflite_layout is not None,
        check=detect_tflite.check,
        write=detect_tflite.write,
        find=detect_tflite.find,
        load=tflite.load,
        labels=packed_labels,
        num_classes=tflite.num_classes,
    ),
    ExportFormat(
        files=(onnx.FILE,),
        is_wanted=lambda options: options.onnx,
        check=onnx.check,
        write=onnx.write,
        find=onnx.find,
        load=onnx.load,
    ),
    ExportFormat(find=frozen_graph.find, load=frozen_graph.load),
)
