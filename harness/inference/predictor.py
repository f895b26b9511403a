"""Running a loaded model on one image, and what that gives."""

import functools
import io
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt
from PIL import Image

from harness.boxes import to_xyxy
from harness.evaluation.analysis.errors import DEFAULT_SCORE
from harness.findings.finding import stop
from harness.images.drawing import Pixels, draw_in_place, picture_of
from harness.images.masks import MaskWindow, pasted, patches, run_lengths
from harness.inference.manifest import KeypointNames
from harness.inference.runtimes.base import Detect, DetectionFailed, Parallel
from harness.inference.thinning import thinned
from harness.inference.videos import VideoFrame
from harness.specs.resizers import Resizer, Size
from harness.specs.tiles import MOST_TILES, Tiling
from harness.structures import Detections
from harness.text import plural, printable, table

MinScore: TypeAlias = float | Literal["best"]
BEST: Literal["best"] = "best"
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
        frame: VideoFrame | None = None,
        tiling: Tiling | None = None,
    ) -> None:
        self._pixels, self._tile_side = pixels, max(tiling.size) if tiling else None
        self._found = found[found.scores >= np.float32(min_score)]
        self._best_score: float | None = max(found.scores.tolist(), default=None)
        self.file, self.min_score = file, min_score
        self.frame = frame.number if frame else None
        self.seconds = frame.seconds if frame else None
        self.height, self.width = pixels.shape[:2]
        # As xmin, ymin, xmax and ymax, in pixels of the upright image.
        self.boxes = to_xyxy(self._found.boxes, (self.height, self.width))
        self.scores: npt.NDArray[np.float32] = self._found.scores
        self.classes: npt.NDArray[np.int32] = self._found.classes  # the label map's ids
        self.names = [class_names.get(n, f"class {n}") for n in self.classes.tolist()]
        self._names_by_id = dict(zip(self.classes.tolist(), self.names, strict=True))
        # As x and y in pixels, and NaN for those that belong to another class.
        self.keypoints: npt.NDArray[np.float64] | None = None
        self.keypoint_scores: npt.NDArray[np.float32] | None = self._found.keypoint_scores
        self.keypoint_names = [(keypoint_names or {}).get(n, {}) for n in self.classes.tolist()]
        if (points := self._found.keypoints) is not None:
            self.keypoints = points[..., ::-1] * np.array([self.width, self.height])
            self.keypoints[(self.keypoint_scores == 0) & (points == 0).all(-1)] = np.nan

    @functools.cached_property
    def masks(self) -> npt.NDArray[np.bool_] | None:
        """Returns [detections, height, width], or None if the model gives no masks."""
        size = self.height, self.width
        return None if self._found.masks is None else pasted(self._found, size)

    def run_lengths(self) -> list[dict[str, Any]]:
        """Returns the masks in COCO's run-length code, without holding them all."""
        size = self.height, self.width
        return [] if self._found.masks is None else run_lengths(self._found, size)

    def mask_windows(self) -> list[MaskWindow]:
        """Returns each mask without the empty image around its box."""
        return [] if self._found.masks is None else patches(self._found, (self.height, self.width))

    def __len__(self) -> int:
        return len(self._found)

    def draw(self) -> Image.Image:
        """Returns the image at its own size, with the detections drawn on it."""
        return self._drawn(keep_size=True)

    def draw_in_place(self) -> Pixels:
        """Does `draw` over the image's own pixels, which saves a copy and spoils them."""
        draw_in_place(self._pixels, self._found, self._names_by_id, self._tile_side)
        return self._pixels

    def preview(self) -> Image.Image:
        """Returns the drawn image, scaled to a size that suits a screen."""
        return self._drawn(keep_size=False)

    def lines(self) -> list[str]:
        """Returns a heading, and a line for each detection."""
        title = self.file or f"{self.width} x {self.height} image"
        title = title if self.frame is None else f"{title}, frame {self.frame}"
        heading = f"{title}: {plural(len(self), 'detection')}"
        if not len(self) and self._best_score is not None:
            heading += f"; the best score is {self._best_score:.3f}, below --min_score"
        place = "x {0:.0f} to {2:.0f}, y {1:.0f} to {3:.0f}"
        rows = [(name, f"{score:.2f}", place.format(*box)) for _, name, score, box in self.rows()]
        return [heading, *table(rows, left=3, indent="  ")]

    def rows(self) -> list[tuple[int, str, float, list[float]]]:
        """Returns each detection's class, name, score and box, rounded, in plain Python's types."""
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
        names, tile = self._names_by_id, self._tile_side
        return picture_of(self._pixels, self._found, names, keep_size=keep_size, tile_side=tile)


@dataclass(frozen=True)
class Predictor:
    detect: Detect
    class_names: dict[int, str]
    keypoint_names: KeypointNames = field(default_factory=dict)
    resizer: Resizer = field(default_factory=Resizer)  # the model's own, where that is certain
    tiling: Tiling | None = None  # which `detect` follows

    def for_threads(self, threads: int, cores: int) -> "Predictor | None":
        """Returns the model for that many threads to call at once, if that is faster."""
        if threads > 1 and isinstance(self.detect, Parallel):
            return replace(self, detect=self.detect.for_threads(threads, cores))
        return None

    def __call__(
        self, pixels: Pixels, min_score: float, file: Path | None, frame: VideoFrame | None = None
    ) -> Prediction:
        """Detects in `pixels`, or else in the `frame` of which they are a scaled copy."""
        seen = frame.pixels if frame else pixels
        self._require_few_tiles((seen.shape[0], seen.shape[1]), file)
        try:
            found = self.detect(thinned(seen, self.resizer))
        except DetectionFailed as error:
            height, width = pixels.shape[:2]
            raise stop(
                "prediction-failed",
                f"the model failed on this {width} x {height} image: {error}",
                "fix: if it is large, scale it down",
                file=str(file) if file else None,
            ) from None
        return Prediction(
            pixels,
            found,
            self.class_names,
            min_score,
            file,
            self.keypoint_names,
            frame,
            self.tiling,
        )

    def _require_few_tiles(self, size: Size, file: Path | None) -> None:
        if self.tiling and (count := self.tiling.count(size)) > MOST_TILES:
            raise stop(
                "too-many-tiles",
                f"this {size[1]} x {size[0]} image makes {count:,} {self.tiling}, "
                f"and the limit is {MOST_TILES:,}",
                "fix: give a larger --tile, or cut the image into parts",
                file=str(file) if file else None,
            )
