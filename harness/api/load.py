"""harness.load"""

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from harness.api import arguments
from harness.api.arguments import ImageSize, PathLike
from harness.api.scope import call_scope
from harness.findings.finding import Finding, HarnessError, WrongCall, errors_in, stop
from harness.findings.reporter import FindingLog, Reporter
from harness.images.drawing import Pixels
from harness.images.photos import find_photos, is_video, pixels_of, read_photo
from harness.inference import streaming, videos
from harness.inference.loading import StoredModel, find_stored
from harness.inference.predictor import BEST, MinScore, Prediction, Predictor
from harness.inference.streaming import Input
from harness.text import plural, printable, short_path

ImageLike = PathLike | Image.Image | Pixels
_LARGEST_BATCH = 4096


class Model:
    """Call it with an image, or with a list of them. `stream` goes through any number."""

    def __init__(self, stored: StoredModel, predictor: Predictor, log: FindingLog) -> None:
        self.threshold = stored.threshold  # the best, with its precision and recall, if it is known
        self.path = stored.path  # the SavedModel, the file or the checkpoint that runs
        self.class_names = predictor.class_names  # by the label map's id
        self.tiles = stored.tiling  # their height, width and overlap, or None
        self._stored, self._predictor, self._log = stored, predictor, log
        self._has_told = False

    @property
    def findings(self) -> list[Finding]:
        """Returns the warnings so far, about the model and about damaged images."""
        return self._log.findings

    @overload
    def __call__(self, image: ImageLike, min_score: MinScore | None = ...) -> Prediction: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(
        self, image: Sequence[ImageLike] | Iterator[ImageLike], min_score: MinScore | None = ...
    ) -> list[Prediction]: ...

    def __call__(
        self, image: Any, min_score: MinScore | None = None
    ) -> Prediction | list[Prediction]:
        """Detects in a path, a PIL image, or an RGB array of uint8. A list gives a list."""
        lowest = self._lowest(min_score)
        if isinstance(image, list | tuple | Iterator):
            inputs = (_input(each, f"image[{n}]") for n, each in enumerate(image))
            batch_size = streaming.batch_size_for(operator.length_hint(image))
            return list(self._stream(inputs, lowest, batch_size))
        file, pixels, _ = _input(image, "image")
        if pixels is None:
            assert file
            pixels = read_photo(file, self._log.report)
        return self._predictor(pixels, lowest, file)

    def stream(
        self,
        source: ImageLike | Iterable[ImageLike],
        min_score: MinScore | None = None,
        *,
        batch_size: int = streaming.BATCH_SIZE,
    ) -> Iterator[Prediction]:
        """Yields the detections of each image in a folder, a video or an iterable, in order.

        It works on `batch_size` images at a time, and holds no others. An image that fails raises
        in its turn. In a folder, the other images come first.
        """
        lowest = self._lowest(min_score)
        batch_size = arguments.whole_number("batch_size", batch_size, 1, _LARGEST_BATCH)
        if isinstance(source, str | os.PathLike):
            path = _existing("source", source)
            if path.is_dir():
                return self._stream_folder(path, lowest, batch_size)
            if is_video(path):
                videos.require_pyav(path)
                return self._stream(_frames(path), lowest, batch_size)
        is_one = isinstance(source, Image.Image) or getattr(source, "ndim", 0) in (2, 3)
        images = [source] if is_one or isinstance(source, str | bytes | os.PathLike) else source
        if not isinstance(images, Iterable):
            kinds = "a folder, a video, an image or an iterable of images"
            raise WrongCall(f"source must be {kinds}, not {type(source).__name__}")
        inputs = (_input(each, f"source[{n}]") for n, each in enumerate(images))
        return self._stream(inputs, lowest, batch_size)

    def __repr__(self) -> str:
        classes = f", {plural(len(self.class_names), 'class')}" if self.class_names else ""
        default = f"min_score {self._stored.min_score(None):g}"
        return f"<Model {printable(short_path(str(self.path)))}{classes}, {default}>"

    def _lowest(self, min_score: Any) -> float:
        if min_score is None and self.threshold and not self._has_told:
            self._has_told = True
            self._log.reporter.info(f"The model is {self._stored.about_min_score()}.")
        return self._stored.min_score(checked_min_score(min_score))

    def _stream(
        self, inputs: Iterable[Input], min_score: float, batch_size: int
    ) -> Iterator[Prediction]:
        report = self._log.report
        for found in streaming.predictions(self._predictor, inputs, min_score, report, batch_size):
            if isinstance(found, HarnessError):
                raise found
            yield found

    def _stream_folder(
        self, folder: Path, min_score: float, batch_size: int
    ) -> Iterator[Prediction]:
        failures: list[Finding] = []

        def report(findings: Iterable[Finding]) -> None:
            self._log.report(findings := list(findings))
            failures.extend(errors_in(findings))

        inputs = (Input(photo.path) for photo in find_photos([folder], report))
        for found in streaming.predictions(self._predictor, inputs, min_score, report, batch_size):
            if isinstance(found, HarnessError):
                report(found.findings)
            else:
                yield found
        if failures:
            raise HarnessError(*failures)


def load(
    path: PathLike,
    *,
    label_map: PathLike | None = None,
    tile: ImageSize = None,
    tile_overlap: float | None = None,
    gpus: int | None = None,
    reporter: Reporter | None = None,
) -> Model:
    """Loads an export, one of its files, or a run folder's best checkpoint, else its newest.

    Keywords are the flags of `harness predict`. A TFLite or ONNX file runs without TensorFlow.
    """
    with call_scope("load", reporter) as reporter:
        names, use_gpu = arguments.optional_path("label_map", label_map), arguments.gpus(gpus) != 0
        log, tiles = FindingLog(reporter), arguments.tiles(tile, tile_overlap)
        stored = find_stored(arguments.model("path", path), names, log, use_gpu=use_gpu)
        stored = stored.with_tiles(*tiles)
        return Model(stored, stored.load(), log)


def checked_min_score(value: Any) -> MinScore | None:
    if value is None or (isinstance(value, str) and value == BEST):
        return value and BEST
    return arguments.fraction("min_score", value, other=BEST)


def _frames(path: Path) -> Iterator[Input]:
    with videos.reading(path) as video:
        yield from streaming.frames_of(video, path)


def _input(image: Any, name: str) -> Input:
    if isinstance(image, str | os.PathLike):
        return Input(_existing(name, image))
    return Input(None, _pixels_in_memory(image, name))


def _existing(name: str, given: PathLike) -> Path:
    if not os.path.lexists(file := arguments.path(name, given)):
        remedy = f"fix: check the path; the working directory is {os.getcwd()}"
        raise stop("path-not-found", "there is no file or folder here", remedy, file=str(file))
    return file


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
