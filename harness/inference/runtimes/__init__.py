"""The runtimes that run exported models. Each has a row in `RUNTIMES`.

Their modules load no TensorFlow when they are imported, so TFLite and ONNX files run without it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.inference.manifest import DETECT, DETECT_INT8, ONNX, TFLITE, Description
from harness.inference.runtimes import onnx, onnx_metadata, saved_model, tflite
from harness.inference.runtimes.base import Detect, Loading
from harness.inference.runtimes.tflite_metadata import packed_labels


@dataclass(frozen=True, kw_only=True)
class Runtime:
    find: Callable[[Path], Path | None]  # its model, in the file or folder that a user names
    load: Callable[[Path, Loading], Detect]  # from what `find` gave
    labels: Callable[[Path], str] = lambda model: ""  # the list of names that the model holds
    num_classes: Callable[[Path], int | None] = lambda model: None  # if the model tells
    describe: Callable[[Path], Description] = lambda model: Description()
    tiles_itself: bool = True  # A model that has a tiling takes the whole image, and not a tile.


def _file_like(*names: str) -> Callable[[Path], Path | None]:
    """Makes a `find` for any file with these names' suffix, or a folder with one of the names."""

    def find(given: Path) -> Path | None:
        paths = (given, *(given / name for name in names))
        suffix = Path(names[0]).suffix
        return next((p for p in paths if p.is_file() and p.suffix.lower() == suffix), None)

    return find


# In a folder with several models, the first that is found stands for it.
RUNTIMES = (
    Runtime(find=saved_model.find, load=saved_model.load, describe=saved_model.describe),
    Runtime(
        find=_file_like(TFLITE, DETECT, DETECT_INT8),
        load=tflite.load,
        labels=packed_labels,
        num_classes=tflite.num_classes,
        describe=tflite.describe,
        tiles_itself=False,
    ),
    Runtime(
        find=_file_like(ONNX),
        load=lambda path, loading: onnx.OnnxModel(path),
        describe=onnx_metadata.describe,
    ),
    Runtime(find=_file_like(saved_model.FROZEN_GRAPH), load=saved_model.load_frozen_graph),
)
