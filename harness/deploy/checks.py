"""Holding each exported model to the checkpoint that it came from."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from harness.deploy.samples import Samples
from harness.deploy.signature import Detect, DetectionFailed
from harness.findings.finding import Finding, HarnessError, ReportFindings, stop
from harness.structures import Detections
from harness.text import plural

_COMPARED_IMAGES = 4
_COMPARED_DETECTIONS = 20  # of each image's detections
_TIE = 1e-5  # Rounding decides which of two boxes with scores this close survives suppression.
_SAME_PLACE = 1e-4  # A box without area overlaps nothing, not even itself.
_LEAST_AGREEMENT = 0.9  # A box at suppression's threshold may fall either way.
_LEAST_INT8_AGREEMENT = 0.7


class Tolerance(NamedTuple):
    iou: float
    score: float
    mask: float = 0.02  # the mean difference of its probabilities


FLOAT = Tolerance(iou=0.98, score=0.002)
INT8 = Tolerance(iou=0.5, score=0.15, mask=0.15)


class Checks:
    def __init__(self, checkpoint: Detect, samples: Samples) -> None:
        self._samples = samples
        self._images = [pixels for pixels, _ in itertools.islice(samples, _COMPARED_IMAGES)]
        self._expected = [checkpoint(pixels) for pixels in self._images]

    @property
    def heading(self) -> str:
        images = plural(len(self._images), "image")
        return f"Checked against the checkpoint on {images} from {self._samples.origin}:"

    def require_same(self, name: str, exported: Detect) -> str:
        """Stops unless it detects what the checkpoint does, and otherwise says what it saw."""
        same, total = self._agreement(name, exported, FLOAT)
        if same < _LEAST_AGREEMENT * total:
            raise differs(name, f"only {same} of the {total} best detections agree")
        return _described(same, total)

    def compare_int8(self, name: str, int8: Detect, report: ReportFindings) -> str:
        """Says what it saw. It never stops, as only a score tells what 8 bits cost."""
        same, total = self._agreement(name, int8, INT8)
        verdict = _described(same, total, "agree roughly")
        if same < _LEAST_INT8_AGREEMENT * total and not self._samples.has_objects:
            warning = Finding(
                code="int8-loses-accuracy",
                severity="warning",
                message=f"{name} may be clearly worse than the float model: {verdict}",
                details=("fix: export where the evaluation records can be read, to score it",),
            )
            report([warning])
        return verdict

    def _agreement(self, name: str, exported: Detect, tolerance: Tolerance) -> tuple[int, int]:
        try:
            pairs = zip(self._expected, map(exported, self._images), strict=True)
            same, total = zip(*(agreement(*pair, tolerance) for pair in pairs), strict=True)
        except DetectionFailed as error:
            raise differs(name, f"it fails to run: {error}") from None
        return sum(same), sum(total)


def differs(name: str, how: str) -> HarnessError:
    flag = Path(name).suffix.removeprefix(".")  # A format's flag is named after its suffix.
    remedy = f"without the --{flag} flags" if flag else "again"
    return stop(
        "export-differs",
        f"{name} does not match the checkpoint, so nothing was written",
        how,
        f"fix: export {remedy}, and report this with the config",
    )


def _described(same: int, total: int, verb: str = "agree") -> str:
    if not total:
        return "it runs, but no score reaches score_threshold, so no detection was compared"
    return f"{same} of the {total} best detections {verb}"


def agreement(expected: Detections, actual: Detections, tolerance: Tolerance) -> tuple[int, int]:
    """How many detections agree, and of how many. One that only `actual` has counts against it."""
    count = min(_COMPARED_DETECTIONS, max(len(expected), len(actual)))
    best = expected[:count]
    is_close = np.abs(best.scores[:, None] - actual.scores) <= tolerance.score
    is_same = _iou(best.boxes, actual.boxes) >= tolerance.iou
    is_same |= np.abs(best.boxes[:, None] - actual.boxes).max(2) <= _SAME_PLACE
    is_same &= best.classes[:, None] == actual.classes
    if best.keypoints is not None:
        if actual.keypoints is None:
            return 0, count
        shifts = np.abs(best.keypoints[:, None] - actual.keypoints).mean((2, 3))
        is_same &= shifts <= tolerance.score
    if best.masks is not None:
        if actual.masks is None:
            return 0, count
        is_same &= np.abs(best.masks[:, None] - actual.masks).mean((2, 3)) <= tolerance.mask
    is_tied = (np.abs(best.scores[:, None] - expected.scores) <= _TIE).sum(1) > 1
    return int((is_close & (is_same | is_tied[:, None])).any(1).sum()), count


def _iou(a: npt.NDArray[np.float32], b: npt.NDArray[np.float32]) -> npt.NDArray[np.float32]:
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    overlap = sides.clip(0).prod(-1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (a, b)]
    iou: npt.NDArray[np.float32] = overlap / (areas[0][:, None] + areas[1] - overlap).clip(1e-30)
    return iou
