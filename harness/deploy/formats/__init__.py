"""The export formats. Each is one file here, and one row of `FORMATS`.

A format's file loads no TensorFlow as it is imported: the config is checked before that loads, and
a format with a runtime of its own runs without it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness.deploy.formats import saved_model, tflite
from harness.deploy.signature import Detect
from harness.findings.finding import Finding
from harness.rules.context import Context

if TYPE_CHECKING:
    from harness.deploy.exporter import Exporter
    from harness.deploy.plan import ExportOptions


@dataclass(frozen=True, kw_only=True)
class ExportFormat:
    files: tuple[str, ...]  # every name that it may write in an export's folder
    is_wanted: Callable[["ExportOptions"], bool]
    check: Callable[[Context], list[Finding]]  # of a config whose model block is sound
    # Writes and checks each file, and gives its name with what the check saw.
    write: Callable[["Exporter"], Iterable[tuple[str, str]]]
    find: Callable[[Path], Path | None]  # its model, in the file or folder that a user names
    load: Callable[[Path, bool], Detect]  # from what `find` gave, and whether it may use a GPU


# They are written in this order. Of an export's models, the first is the one that runs.
FORMATS = (
    ExportFormat(
        files=(saved_model.FOLDER,),
        is_wanted=lambda options: True,
        check=lambda context: [],
        write=saved_model.write,
        find=saved_model.find,
        load=saved_model.load,
    ),
    ExportFormat(
        files=(tflite.FLOAT_FILE, tflite.INT8_FILE),
        is_wanted=lambda options: options.tflite is not None,
        check=tflite.check,
        write=tflite.write,
        find=tflite.find,
        load=tflite.load,
    ),
)
