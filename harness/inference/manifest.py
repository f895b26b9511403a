"""What an export's folder holds, and export.json, which describes it."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from harness.evaluation.analysis.errors import Threshold
from harness.findings.finding import Finding
from harness.specs.resizers import Resizer
from harness.specs.tiles import Tiling

MANIFEST = "export.json"
CONFIG = "pipeline.config"
LABEL_MAP = "label_map.pbtxt"
CHECKPOINT = "checkpoint"

SAVED_MODEL = "saved_model"
TFLITE, TFLITE_INT8 = "model.tflite", "model_int8.tflite"
DETECT, DETECT_INT8, LABELS = "detect.tflite", "detect_quant.tflite", "labelmap.txt"
ONNX = "model.onnx"
TILES = "tiles"  # the key of a tiling in export.json, and in a model file's metadata

FORMAT_FILES = (ONNX, DETECT, DETECT_INT8, LABELS, TFLITE, TFLITE_INT8, SAVED_MODEL)
# They are put in place in this order, so that a folder with a SavedModel has all the rest.
ENTRIES = (MANIFEST, CONFIG, LABEL_MAP, CHECKPOINT, *FORMAT_FILES)

# By class id, and then by the keypoint's place in a detection.
KeypointNames: TypeAlias = dict[int, dict[int, str]]


@dataclass(frozen=True)
class Description:
    """What a model file says of itself, so that it needs no file beside it."""

    class_names: dict[int, str] = field(default_factory=dict)
    keypoint_names: KeypointNames = field(default_factory=dict)
    threshold: Threshold | None = None
    resizer: Resizer | None = None
    tiling: Tiling | None = None


def export_holding(path: Path) -> Path | None:
    """Returns the folder of the export that wrote this file or folder."""
    for entry in (path, *path.parents) if path.exists() else ():
        if entry.name in ENTRIES and (entry.parent / MANIFEST).is_file():
            return entry.parent
    return None


def recorded_digests(export: Path) -> dict[str, str]:
    """Returns the SHA-256 that each file had when it was exported, by its path in the export."""
    return _read(export, "sha256")


def recorded_scores(export: Path) -> dict[str, float]:
    """Returns each model's mAP by its name. An export that was not scored has none."""
    return {name: n for name, n in _read(export, "scores").items() if isinstance(n, int | float)}


def is_as_exported(entry: Path) -> bool:
    """Tells whether the export beside it wrote this file or folder, and nothing has changed it."""
    digests = recorded_digests(entry.parent).items()
    own = {entry.parent / name: sha for name, sha in digests if name.split("/")[0] == entry.name}
    return bool(own) and all(path.is_file() and digest(path) == sha for path, sha in own.items())


def recorded_threshold(model: Path) -> Threshold | None:
    """Returns the model's own best threshold, or else that of the export that holds it."""
    if not (export := export_holding(model.absolute())):
        return None
    return as_threshold(_read(export, "thresholds").get(model.name) or _read(export, "threshold"))


def recorded_keypoint_names(model: Path) -> KeypointNames:
    """Returns no names for a model that is not in an export. Its keypoints then go by number."""
    return as_keypoint_names(_read(model.resolve().parent, "keypoints"))


def as_keypoint_names(by_class: Any) -> KeypointNames:
    """Converts keypoints' names from JSON. Returns none if they are not in the form of ours."""
    try:
        return {
            int(class_id): {int(place): str(label) for place, label in labels.items()}
            for class_id, labels in by_class.items()
        }
    except (ValueError, AttributeError):
        return {}


def changes_in(model: Path) -> list[Finding]:
    """Warns if a file has changed since the export. Only TensorFlow notices damaged weights."""
    recorded = recorded_digests(model.parent).get(model.name)
    if not (recorded and model.is_file() and recorded != digest(model)):
        return []
    warning = Finding(
        code="export-changed",
        severity="warning",
        message=f"this is not the file that was exported: its SHA-256 differs from {MANIFEST}'s",
        file=str(model),
        details=("fix: unless you edited it, it is damaged; copy it again, or export again",),
    )
    return [warning]


def as_threshold(figures: Any) -> Threshold | None:
    """Converts a threshold from JSON. Returns None if a figure is missing or is not a number."""
    try:
        return Threshold(*(float(figures[name]) for name in Threshold._fields))
    except (KeyError, TypeError, ValueError):
        return None


def digest(path: Path) -> str:
    sha256 = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            sha256.update(block)
    return sha256.hexdigest()


def _read(export: Path, key: str) -> dict[str, Any]:
    """Reads one table of export.json. It is empty if the file lacks it, or cannot be read."""
    try:
        return dict(json.loads((export / MANIFEST).read_bytes())[key])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
