"""What every runtime shares: the names of the input and outputs, and how they are read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from harness.config import messages
from harness.findings.finding import HarnessError, ReportFindings, stop
from harness.images.drawing import Pixels
from harness.specs.resizers import Size
from harness.structures import Detections

INPUT = "input_tensor"
SIGNATURE = "serving_default"
BOXES, SCORES, CLASSES, COUNT = OUTPUTS = (
    "detection_boxes",
    "detection_scores",
    "detection_classes",
    "num_detections",
)
_GREY_WEIGHTS = np.array([[0.2989], [0.587], [0.114]], np.float32)

InputType = Literal[
    "image_tensor", "float_image_tensor", "encoded_image_string_tensor", "tf_example"
]
Detect = Callable[[Pixels], Detections]  # for one image; it may raise DetectionFailed


@runtime_checkable
class Parallel(Protocol):
    """A `Detect` that does more by taking several images at once than by sharing out each one."""

    def for_threads(self, threads: int, cores: int) -> Detect: ...


@dataclass(frozen=True, kw_only=True)
class Loading:
    """What a runtime's `load` is told, beside its file."""

    use_gpu: bool
    report: ReportFindings  # It hears what had to be assumed.
    config: messages.Pipeline | None = None  # for what the file does not say of itself


def output_name(column: str) -> str:
    """Names the output for a column of `Detections`. Each column is an output of every format."""
    return f"detection_{column}"


# The outputs that `read_outputs` reads, of those that a model has.
COLUMNS = frozenset({COUNT, *(output_name(column.name) for column in fields(Detections))})


def read_outputs(outputs: Mapping[str, Any]) -> Detections:
    """Returns the first image's detections, without padding."""
    count = int(np.asarray(outputs[COUNT]).flat[0])
    columns = {
        column.name: np.asarray(outputs[name])[0, :count]
        for column in fields(Detections)
        if (name := output_name(column.name)) in outputs
    }
    return Detections(**columns | {"classes": columns["classes"].astype(np.int32)})


def unreadable(model: Path, message: str, *details: str) -> HarnessError:
    return stop("export-unreadable", message, *details, file=str(model))


class DetectionFailed(Exception):
    """The runtime's reason for failing on one image."""


def network_input(pixels: Pixels, size: Size, channels: int) -> Any:
    """Resizes to [1, height, width, channels], from 0 to 255, sampling as training does."""
    image: Any = pixels
    for axis, side in enumerate(size):
        places = np.arange(side, dtype=np.float32) * np.float32(image.shape[axis] / side)
        before = places.astype(np.intp)
        after = np.minimum(before + 1, image.shape[axis] - 1)
        past = np.expand_dims(places - np.floor(places), (1, 2) if axis == 0 else 1)
        image = image.take(before, axis) * (1 - past) + image.take(after, axis) * past
    return (image @ _GREY_WEIGHTS if channels == 1 else image)[None]
