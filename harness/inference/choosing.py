"""Choosing the fastest of an export's models that gives the SavedModel's detections."""

import importlib.util
from pathlib import Path

from harness.config.schema import active, chosen
from harness.inference.class_names import config_beside
from harness.inference.manifest import ONNX, SAVED_MODEL, TFLITE, is_as_exported, recorded_scores
from harness.runtime.devices import find_hardware
from harness.specs.architectures import ARCHITECTURES
from harness.specs.resizers import Resizer, build_resizer

PORTABLE_METHODS = ("BILINEAR", "NEAREST_NEIGHBOR")  # the resizing that TFLite and ONNX have
# The fastest on a CPU comes first. Files in int8, or in a layout, give other detections.
_PACKAGES = {TFLITE: "ai_edge_litert", ONNX: "onnxruntime"}
_SAME_MAP = 0.002  # Rounding orders tied scores differently.


def fastest_in(export: Path, *, use_gpu: bool) -> Path | None:
    """Finds a file that detects as the export's SavedModel does, and runs faster here."""
    installed = (name for name, package in _PACKAGES.items() if importlib.util.find_spec(package))
    file = next(filter(_passed, (export / name for name in installed)), None)
    if not file or not (saved_model := export / SAVED_MODEL).exists():
        return file
    resizer = resizer_beside(file)
    is_same = resizer and resizer.method in PORTABLE_METHODS and is_as_exported(saved_model)
    return file if is_same and not (use_gpu and _has_gpu()) else None


def resizer_beside(model: Path) -> Resizer | None:
    config = config_beside(model)
    if not config or chosen(config.message.model) not in ARCHITECTURES:
        return None
    return build_resizer(active(config.message.model).image_resizer)


def _passed(model: Path) -> bool:
    """Tells whether export checked this very file, and any score is the SavedModel's."""
    scores = recorded_scores(model.parent)
    is_as_good = abs(scores.get(model.name, 0) - scores.get(SAVED_MODEL, 0)) <= _SAME_MAP
    return is_as_good and is_as_exported(model)


def _has_gpu() -> bool:
    """Tells whether TensorFlow can use a GPU. It is imported only on a machine that has one."""
    if not (find_hardware().visible and importlib.util.find_spec("tensorflow")):
        return False
    from harness.runtime.tf_devices import visible_gpus

    return bool(visible_gpus())
