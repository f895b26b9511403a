"""harness.load"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from harness.api import arguments
from harness.api.arguments import PathLike
from harness.api.scope import call_scope
from harness.findings.finding import Finding, WrongCall, stop
from harness.findings.reporter import FindingLog, Reporter
from harness.images.drawing import Pixels
from harness.images.photos import pixels_of, read_photo
from harness.inference.loading import StoredModel, as_number, find_export, from_checkpoint
from harness.inference.manifest import export_holding
from harness.inference.predictor import BEST, MIN_SCORE, MinScore, Prediction, Predictor
from harness.runs.checkpoints import checkpoints_in, choose_checkpoint, find_checkpoint
from harness.text import plural, printable, short_path

ImageLike = PathLike | Image.Image | Pixels


class Model:
    """Call it with an image, or with a list of them."""

    def __init__(self, stored: StoredModel, predictor: Predictor, log: FindingLog) -> None:
        self.threshold = stored.threshold  # what `min_score="best"` uses, if one is recorded
        self.path = stored.path  # the SavedModel, the file or the checkpoint that runs
        self.class_names = predictor.class_names  # by the label map's id
        self._predictor, self._log = predictor, log

    @property
    def findings(self) -> list[Finding]:
        """Returns the warnings so far, about the model and about damaged images."""
        return self._log.findings

    @overload
    def __call__(self, image: ImageLike, min_score: MinScore = ...) -> Prediction: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(
        self, image: Sequence[ImageLike] | Iterator[ImageLike], min_score: MinScore = ...
    ) -> list[Prediction]: ...

    def __call__(
        self, image: Any, min_score: MinScore = MIN_SCORE
    ) -> Prediction | list[Prediction]:
        """Detects in a path, a PIL image, or an RGB array of uint8. A list gives a list."""
        if isinstance(min_score, str) and min_score == BEST:
            lowest = as_number(BEST, self.threshold, self.path)
        else:
            lowest = arguments.fraction("min_score", min_score, other=BEST)
        if isinstance(image, list | tuple | Iterator):
            return [self._predict(each, f"image[{n}]", lowest) for n, each in enumerate(image)]
        return self._predict(image, "image", lowest)

    def __repr__(self) -> str:
        classes = f", {plural(len(self.class_names), 'class')}" if self.class_names else ""
        return f"<Model {printable(short_path(str(self.path)))}{classes}>"

    def _predict(self, image: Any, name: str, min_score: float) -> Prediction:
        if not isinstance(image, str | os.PathLike):
            return self._predictor(_pixels_in_memory(image, name), min_score, None)
        file = arguments.path(name, image)
        if not os.path.lexists(file):
            remedy = f"fix: check the path; the working directory is {os.getcwd()}"
            raise stop("path-not-found", "there is no image here", remedy, file=str(file))
        return self._predictor(read_photo(file, self._log.report), min_score, file)


def load(
    path: PathLike,
    *,
    label_map: PathLike | None = None,
    gpus: int | None = None,
    reporter: Reporter | None = None,
) -> Model:
    """Loads an export, one of its files, or a run folder's best checkpoint, else its newest.

    Keywords are the flags of `harness predict`. A TFLite file runs without TensorFlow.
    """
    with call_scope("load", reporter) as reporter:
        names, use_gpu = arguments.optional_path("label_map", label_map), arguments.gpus(gpus) != 0
        log = FindingLog(reporter)
        stored = _find(arguments.run_folder("path", path), names, log)
        return Model(stored, stored.load(use_gpu=use_gpu), log)


def _find(given: Path, label_map: Path | None, log: FindingLog) -> StoredModel:
    for place in filter(None, (given, export_holding(given))):
        if stored := find_export(place, label_map, log):
            return stored
    if checkpoints_in(given) or checkpoints_in(given / "best"):
        return from_checkpoint(choose_checkpoint(given)[0], label_map, log)
    if given.suffix == ".index" or os.path.isfile(f"{given}.index"):
        return from_checkpoint(find_checkpoint(given), label_map, log)
    raise stop(
        "export-unreadable" if given.exists() else "path-not-found",
        "there is no export here, and no run with a checkpoint",
        "fix: name the out of harness.export, a .tflite file in it, or a run's model_dir",
        file=str(given),
    )


def _pixels_in_memory(image: Any, name: str) -> Pixels:
    if isinstance(image, Image.Image):
        pixels = pixels_of(image, name)
    elif hasattr(image, "__array__"):
        pixels = np.asarray(image).copy()  # A camera's loop writes over its frame before `draw`.
    else:
        kinds = "a path, a PIL image or an RGB array"
        raise WrongCall(f"{name} must be {kinds}, not {type(image).__name__}")
    if pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise WrongCall(
            f"{name} must have the shape (height, width, 3), not {pixels.shape}; "
            + _shape_remedy(pixels.shape)
        )
    if pixels.dtype != np.uint8:
        raise WrongCall(
            f"{name} must hold uint8 from 0 to 255, not {pixels.dtype}; "
            'scale it to that range, then call .astype("uint8")'
        )
    return pixels


def _shape_remedy(shape: tuple[int, ...]) -> str:
    if 0 in shape:
        return "it has no pixels, so check how it was read or cropped"
    if len(shape) == 4:
        return "pass a batch as list(images)"
    if len(shape) == 3 and shape[0] == 3:
        return "put the channels last, with .transpose(1, 2, 0)"
    return "pass a grey or RGBA array as PIL.Image.fromarray(array)"
