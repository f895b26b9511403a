"""The metadata that Android's Task Library reads: a FlatBuffer in the model, and a zip after it.

Its own writer, tflite-support, needs a protobuf that TensorFlow no longer runs on. So a detector's
few tables are written here, each as a dict by the field's number in metadata_schema.fbs.
"""

import contextlib
import io
import struct
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from flatbuffers.table import Table

from harness.inference.manifest import LABELS
from harness.inference.runtimes.base import BOXES, CLASSES, COUNT, SCORES
from harness.storage.text import decode

NAME = b"TFLITE_METADATA"

_MAX_LABEL_BYTES = 1 << 24
# The members of the schema's unions and enums.
_FEATURE, _IMAGE, _BOUNDING_BOX = 1, 2, 3
_RGB, _GREY = 1, 2
_NORMALISATION = _BOUNDARIES = 1
_VALUE_LABELS = 3
# The Task Library finds its outputs by these names.
_TASK_NAMES = {
    BOXES: "location",
    CLASSES: "category",
    SCORES: "score",
    COUNT: "number of detections",
}


class Normalisation(NamedTuple):
    """A file's input is (pixel - mean) / std. Each has one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, pixels: Any) -> Any:
        return (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)

    def __str__(self) -> str:
        if self == PIXELS:
            return "pixels from 0 to 255"
        mean, std = (", ".join(f"{n:g}" for n in numbers) for numbers in self)
        mean, std = (f"[{text}]" if "," in text else text for text in (mean, std))
        return f"(pixel - {mean}) / {std}"

    @classmethod
    def of(cls, mean: Sequence[float], std: Sequence[float]) -> "Normalisation":
        is_uniform = len(set(mean)) == len(set(std)) == 1
        return cls(*(tuple(numbers[:1] if is_uniform else numbers) for numbers in (mean, std)))


PIXELS = Normalisation((0.0,), (1.0,))
SIGNED = Normalisation((127.5,), (127.5,))  # what nearly every app feeds a float model


def describe(
    normalisation: Normalisation, outputs: Sequence[str], *, channels: int, is_quantized: bool
) -> bytes:
    """Builds the metadata. `outputs` are the SavedModel's names, in this file's order."""
    ends = np.array([[0.0], [255.0]]) if is_quantized else normalisation(np.array([[0], [255]]))
    low, high, mean, std = (np.array(each, np.float32) for each in (*ends, *normalisation))
    image = {
        0: "image",
        3: {0: np.uint8(_IMAGE), 1: {0: np.uint8(_RGB if channels == 3 else _GREY)}},  # content
        4: [{0: np.uint8(_NORMALISATION), 1: {0: mean, 1: std}}],  # process_units
        5: {0: high, 1: low},  # stats
    }
    group = {0: "detection_result", 1: [_TASK_NAMES[name] for name in (BOXES, CLASSES, SCORES)]}
    subgraph = {2: [image], 3: list(map(_output, outputs)), 8: [group]}
    model = {0: "ObjectDetector", 3: [subgraph], 7: "1.2.0"}  # the first parser that knows groups
    builder = flatbuffers.Builder()
    builder.Finish(_built(builder, model), b"M001")
    return bytes(builder.Output())


def _output(name: str) -> dict[int, Any]:
    content: dict[int, Any] = {0: np.uint8(_FEATURE), 1: {}}
    if name == BOXES:
        left_top_right_bottom = np.array([1, 0, 3, 2], np.uint32)
        content = {
            0: np.uint8(_BOUNDING_BOX),
            1: {0: left_top_right_bottom, 1: np.uint8(_BOUNDARIES)},
        }
    if name in (BOXES, CLASSES, SCORES):
        content[2] = {0: np.int32(2), 1: np.int32(2)}  # the axes that it describes
    files = {6: [{0: LABELS, 2: np.uint8(_VALUE_LABELS)}]} if name == CLASSES else {}
    return {0: _TASK_NAMES.get(name, name), 3: content, **files}


def _built(builder: Any, value: Any) -> Any:
    """Writes a value, and returns its offset. A NumPy scalar is returned as it is."""
    if isinstance(value, np.generic):
        return value
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_built(builder, element) for element in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    fields = {slot: _built(builder, field) for slot, field in value.items()}
    builder.StartObject(max(fields, default=-1) + 1)
    scalars = {np.uint8: builder.PrependUint8Slot, np.int32: builder.PrependInt32Slot}
    for slot, field in fields.items():
        scalars.get(type(field), builder.PrependUOffsetTRelativeSlot)(slot, int(field), 0)
    return builder.EndObject()


def read_normalisation(metadata: bytes) -> Normalisation | None:
    """Reads the first input's normalisation, if it has one that can be read."""
    with contextlib.suppress(struct.error, TypeError, ValueError):  # a damaged FlatBuffer
        model = Table(metadata, struct.unpack_from("<I", metadata)[0])
        inputs = [image for subgraph in _tables(model, 3)[:1] for image in _tables(subgraph, 2)[:1]]
        for unit in (unit for image in inputs for unit in _tables(image, 4)):
            if unit.GetSlot(_field(0), 0, flatbuffers.number_types.Uint8Flags) == _NORMALISATION:
                options = Table(metadata, unit.Indirect(unit.Pos + unit.Offset(_field(1))))
                mean, std = (_floats(options, slot) for slot in (0, 1))
                return Normalisation.of(mean, std) if all(std) else None
    return None


def _field(slot: int) -> int:
    return 4 + 2 * slot


def _tables(table: Any, slot: int) -> list[Any]:
    if not (offset := table.Offset(_field(slot))):
        return []
    places = range(table.Vector(offset), table.Vector(offset) + 4 * table.VectorLen(offset), 4)
    return [Table(table.Bytes, table.Indirect(place)) for place in places]


def _floats(table: Any, slot: int) -> list[float]:
    offset = table.Offset(_field(slot))
    return list(table.GetVectorAsNumpy(flatbuffers.number_types.Float32Flags, offset).tolist())


def with_labels(content: bytes, labels: str) -> bytes:
    """Appends the list uncompressed, because the Task Library maps it from the file."""
    with zipfile.ZipFile(file := io.BytesIO(content), "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS), labels)  # It has no date, so exports repeat.
    return file.getvalue()


def packed_labels(path: Path) -> str:
    """Returns the first list of names that is packed in a model, or empty text."""
    with contextlib.suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".txt"):
                with archive.open(name) as file:
                    return decode(file.read(_MAX_LABEL_BYTES)).text
    return ""
