"""Running a model on one image: an export in any format, or a run's checkpoint."""

import functools
import io
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image

from harness.config.schema import active
from harness.deploy import layout, threshold
from harness.deploy.class_names import (
    config_beside,
    label_map_of,
    names_of_export,
    read_names_or_list,
)
from harness.deploy.formats import FORMATS, ExportFormat
from harness.deploy.keypoint_names import KeypointNames, exported_keypoint_names, keypoint_names
from harness.deploy.plan import check_model
from harness.deploy.signature import Detect, DetectionFailed, Loading
from harness.evaluation.analysis.errors import DEFAULT_SCORE, Threshold
from harness.findings.finding import HarnessError, stop
from harness.findings.reporter import FindingLog
from harness.images.drawing import Pixels, draw_boxes
from harness.images.masks import pasted, run_lengths
from harness.planning.job import Job
from harness.runs.as_trained import config_for
from harness.runs.checkpoints import checkpoints_in, run_folder_of
from harness.storage.files import unused_name
from harness.structures import Detections
from harness.text import plural, printable

MIN_SCORE = DEFAULT_SCORE
_ROWS_IN_REPR = 20


class Prediction:
    """One image's detections, by falling score. A notebook shows it as a picture."""

    def __init__(
        self,
        pixels: Pixels,
        found: Detections,
        class_names: dict[int, str],
        min_score: float,
        file: Path | None,
        keypoint_names: KeypointNames | None = None,
    ) -> None:
        self._pixels = pixels
        self._found = found[found.scores >= np.float32(min_score)]
        self._best_score: float | None = max(found.scores.tolist(), default=None)
        self.file = file
        self.height, self.width = pixels.shape[:2]
        # As xmin, ymin, xmax and ymax, in pixels of the upright image.
        self.boxes: npt.NDArray[np.float64] = self._found.boxes[:, [1, 0, 3, 2]] * np.tile(
            [self.width, self.height], 2
        )
        self.scores: npt.NDArray[np.float32] = self._found.scores
        self.classes: npt.NDArray[np.int32] = self._found.classes  # the label map's ids
        self.names = [class_names.get(n, f"class {n}") for n in self.classes.tolist()]
        # As x and y in pixels, and NaN for those that belong to another class.
        self.keypoints: npt.NDArray[np.float64] | None = None
        self.keypoint_scores: npt.NDArray[np.float32] | None = self._found.keypoint_scores
        self.keypoint_names = [(keypoint_names or {}).get(n, {}) for n in self.classes.tolist()]
        if (points := self._found.keypoints) is not None:
            self.keypoints = points[..., ::-1] * np.array([self.width, self.height])
            self.keypoints[(self.keypoint_scores == 0) & (points == 0).all(-1)] = np.nan

    @functools.cached_property
    def masks(self) -> npt.NDArray[np.bool_] | None:
        """One of the image's size for each detection, if the model gives masks."""
        size = self.height, self.width
        return None if self._found.masks is None else pasted(self._found, size)

    def run_lengths(self) -> list[dict[str, Any]]:
        """The masks in COCO's run-length code, without holding them all."""
        size = self.height, self.width
        return [] if self._found.masks is None else run_lengths(self._found, size)

    def __len__(self) -> int:
        return len(self._found)

    def draw(self) -> Image.Image:
        """The image at its own size, with the detections drawn on it."""
        return self._drawn(keep_size=True)

    def preview(self) -> Image.Image:
        """As `draw`, scaled to a size that suits a screen."""
        return self._drawn(keep_size=False)

    def lines(self) -> list[str]:
        """A heading, and a line for each detection."""
        title = self.file or f"{self.width} x {self.height} image"
        heading = f"{title}: {plural(len(self), 'detection')}"
        if not len(self) and self._best_score is not None:
            heading += f"; the best score is {self._best_score:.3f}, below --min_score"
        widest = max(map(len, self.names), default=0)
        place = "x {0:.0f} to {2:.0f}, y {1:.0f} to {3:.0f}"
        return [heading] + [
            f"  {name:<{widest}}  {score:.2f}  {place.format(*box)}"
            for _, name, score, box in self.rows()
        ]

    def rows(self) -> list[tuple[int, str, float, list[float]]]:
        """Each detection's class, name, score and box, rounded, in plain Python's types."""
        scores = [round(score, 6) for score in self.scores.tolist()]
        boxes = [[round(edge, 2) for edge in box] for box in self.boxes.tolist()]
        return list(zip(self.classes.tolist(), self.names, scores, boxes, strict=True))

    def __repr__(self) -> str:
        lines = self.lines()[: 1 + _ROWS_IN_REPR]
        if len(self) > _ROWS_IN_REPR:
            lines.append(f"  and {len(self) - _ROWS_IN_REPR:,} more")
        return "\n".join(map(printable, lines))

    def _repr_png_(self) -> bytes:
        self.preview().save(data := io.BytesIO(), "PNG")
        return data.getvalue()

    def _drawn(self, *, keep_size: bool) -> Image.Image:
        names = dict(zip(self.classes.tolist(), self.names, strict=True))
        return Image.fromarray(draw_boxes(self._pixels, self._found, names, keep_size=keep_size))


@dataclass(frozen=True)
class Predictor:
    detect: Detect
    class_names: dict[int, str]
    keypoint_names: KeypointNames = field(default_factory=dict)

    def __call__(self, pixels: Pixels, min_score: float, file: Path | None) -> Prediction:
        try:
            found = self.detect(pixels)
        except DetectionFailed as error:
            height, width = pixels.shape[:2]
            raise stop(
                "prediction-failed",
                f"the model failed on this {width} x {height} image: {error}",
                "fix: if it is large, scale it down",
                file=str(file) if file else None,
            ) from None
        return Prediction(pixels, found, self.class_names, min_score, file, self.keypoint_names)


@dataclass(frozen=True)
class StoredModel:
    """What a user's path means, settled before TensorFlow loads."""

    path: Path
    class_names: dict[int, str]
    load_detect: Callable[[bool], Detect]  # given whether it may use a GPU
    keypoint_names: KeypointNames
    threshold: Threshold | None

    def load(self, *, use_gpu: bool) -> Predictor:
        return Predictor(self.load_detect(use_gpu), self.class_names, self.keypoint_names)


def find_export(given: Path, label_map: Path | None, log: FindingLog) -> StoredModel | None:
    if not (found := find_model(given)):
        return None
    format, path = found
    names = names_of_export(format, path, label_map, log.report)

    def load(use_gpu: bool) -> Detect:
        log.report(layout.changes_in(path))
        config = document.message if (document := config_beside(path)) else None
        return format.load(path, Loading(use_gpu=use_gpu, report=log.report, config=config))

    return StoredModel(path, names, load, exported_keypoint_names(path), threshold.recorded(path))


def find_model(given: Path) -> tuple[ExportFormat, Path] | None:
    return next(((format, path) for format in FORMATS if (path := format.find(given))), None)


def not_an_export(given: Path) -> HarnessError:
    remedy = "fix: name the folder that harness export wrote, or a .tflite, .onnx or .pb file"
    if kept := checkpoints_in(given) or checkpoints_in(given.parent):
        run = run_folder_of(kept[-1])
        out = unused_name("exported")
        config = [] if (run / layout.CONFIG).is_file() else ["--pipeline", "CONFIG"]
        command = shlex.join(["harness", "export", "--model_dir", str(run), *config, "--out", out])
        remedy = f"fix: checkpoints must be exported first, with {command}"
    code = "export-unreadable" if given.exists() else "path-not-found"
    return stop(code, "there is no exported model here", remedy, file=str(given))


def from_checkpoint(checkpoint: Path, label_map: Path | None, log: FindingLog) -> StoredModel:
    """With the model block and class names that it was trained with."""
    source = config_for(checkpoint, None, (), log, reads_records=False)
    context, errors = check_model(source)
    if errors:
        raise HarnessError(*errors)
    config = Job.of(context, checkpoint).config
    labels, count = label_map or label_map_of(context.root), active(config.model).num_classes
    names = read_names_or_list(labels, checkpoint, log.report, count, is_given=bool(label_map))

    def load(use_gpu: bool) -> Detect:
        from harness.deploy.devices import on_devices
        from harness.deploy.serving import load_checkpoint

        return on_devices(lambda: load_checkpoint(config, checkpoint), use_gpu)

    best = threshold.logged(checkpoint, config)
    return StoredModel(checkpoint, names, load, keypoint_names(config), best)
