"""Comparing each exported model with its checkpoint: detection by detection, and by mAP."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness.boxes import iou
from harness.evaluation.analysis.errors import Judged, Threshold, best_threshold, judge
from harness.evaluation.metrics.coco import CocoScorer
from harness.evaluation.metrics.names import MAP
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.exporting.samples import Samples
from harness.findings.finding import Finding, HarnessError, ReportFindings, Severity, stop
from harness.findings.reporter import FindingLog
from harness.inference.manifest import CHECKPOINT
from harness.inference.runtimes.base import Detect, DetectionFailed
from harness.structures import Detections
from harness.text import plural

_COMPARED_IMAGES = 4
_COMPARED_DETECTIONS = 20  # of each image's detections
_TIE = 1e-5  # Rounding decides which of two boxes with scores this close survives suppression.
_FAINT = 1e-6  # ONNX Runtime's sigmoid may round a score below this to 0, which drops its box.
_SAME_PLACE = 1e-4  # A box without area overlaps nothing, not even itself.
_LEAST_AGREEMENT = 0.9  # A box at suppression's threshold may fall either way.
_LEAST_INT8_AGREEMENT = 0.7
_MOST_LOST = 0.1  # of the checkpoint's mAP
_NOISE = 0.01  # Near mAP 0, the order of a few tied scores moves it by more than a tenth.


class Tolerance(NamedTuple):
    iou: float
    score: float
    mask: float = 0.02  # the mean difference of its probabilities


FLOAT = Tolerance(iou=0.98, score=0.002)
INT8 = Tolerance(iou=0.5, score=0.15, mask=0.15)
_EXACT = Tolerance(iou=0.999, score=1e-4)


class Written(NamedTuple):
    """A file that a format has written, and compared with the checkpoint."""

    name: str
    verdict: str  # what that comparison saw
    detect: Detect
    is_int8: bool = False
    rows: int | None = None  # the most detections that it gives, if the config does not decide
    is_exact: bool = False  # It is the checkpoint's own network, so one score serves for both.


class Checks:
    """Compares an exported model's detections with the checkpoint's, on a few images."""

    def __init__(self, checkpoint: Detect, samples: Samples) -> None:
        self._samples = samples
        self._images = [pixels for pixels, _ in itertools.islice(samples, _COMPARED_IMAGES)]
        self._expected = [checkpoint(pixels) for pixels in self._images]

    @property
    def heading(self) -> str:
        images = plural(len(self._images), "image")
        return f"Checked against the checkpoint on {images} from {self._samples.origin}:"

    def require_same(self, name: str, exported: Detect) -> str:
        """Stops unless the model detects what the checkpoint does. Returns the verdict."""
        same, total = self._agreement(name, exported, FLOAT)
        if same < _LEAST_AGREEMENT * total:
            raise differs(name, f"only {same} of the {total} best detections agree")
        return _described(same, total)

    def is_exact(self, exported: Detect) -> bool:
        """Tells whether every detection agrees. Call it once `require_same` has passed."""
        pairs = zip(self._expected, map(exported, self._images), strict=True)
        same, total = zip(*(agreement(*pair, _EXACT, most=None) for pair in pairs), strict=True)
        return same == total and any(total)

    def compare_int8(self, name: str, int8: Detect, report: ReportFindings) -> str:
        """Returns the verdict. It never stops, because only a score tells what 8 bits cost."""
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
        return "it runs, but finds nothing in these images, so no detection was compared"
    return f"{same} of the {total} best detections {verb}"


def agreement(
    expected: Detections,
    actual: Detections,
    tolerance: Tolerance,
    most: int | None = _COMPARED_DETECTIONS,
) -> tuple[int, int]:
    """Counts the detections that agree, and those compared. Extra ones in `actual` disagree."""
    count = max(len(each) - int((each.scores < _FAINT).sum()) for each in (expected, actual))
    count = min(most or count, count)
    best = expected[:count]
    is_close = np.abs(best.scores[:, None] - actual.scores) <= tolerance.score
    is_same = iou(best.boxes[:, None], actual.boxes) >= tolerance.iou
    is_same |= np.abs(best.boxes[:, None] - actual.boxes).max(2) <= _SAME_PLACE
    is_same &= best.classes[:, None] == actual.classes
    rows, columns = np.nonzero(is_same)  # All pairs of masks could take gigabytes.
    if best.keypoints is not None:
        if actual.keypoints is None:
            return 0, count
        shifts = np.abs(best.keypoints[rows] - actual.keypoints[columns]).mean((1, 2))
        is_same[rows, columns] &= shifts <= tolerance.score
    if best.masks is not None:
        if actual.masks is None:
            return 0, count
        errors = np.abs(best.masks[rows] - actual.masks[columns]).mean((1, 2))
        is_same[rows, columns] &= errors <= tolerance.mask
    is_tied = (np.abs(best.scores[:, None] - expected.scores) <= _TIE).sum(1) > 1
    return int((is_close & (is_same | is_tied[:, None])).any(1).sum()), count


def loses_accuracy(score: float, own: float) -> bool:
    return own - score > max(_MOST_LOST * own, _NOISE)


class Accuracy:
    """Scores the checkpoint and each file on the same images, if those have any object."""

    def __init__(
        self,
        checkpoint: Detect,
        samples: Samples,
        num_classes: int,
        log: FindingLog,
        *,
        accept_loss: bool,
    ) -> None:
        """Scores `checkpoint`, which detects with the model block that it was trained with."""
        self._samples, self._num_classes = samples, num_classes
        self._log, self._accept_loss = log, accept_loss
        self._checkpoint = checkpoint
        self._own = self._detected(CHECKPOINT, checkpoint)
        own = self._map(self._own)
        self.scores: dict[str, float] = {} if own is None else {CHECKPOINT: own}
        self.thresholds: dict[str, Threshold] = {}

    def require_kept(
        self, name: str, exported: Detect, advice: Callable[[], Sequence[str]]
    ) -> None:
        """Scores a file, and stops if it loses accuracy. `advice` gives the causes and fixes."""
        if not self.scores:
            return
        images = self._own if exported is self._checkpoint else self._detected(name, exported)
        self.scores[name] = score = self._map(images) or 0.0
        self.thresholds[name] = best_threshold(Judged.joined(list(map(judge, images))))
        if not loses_accuracy(score, own := self.scores[CHECKPOINT]):
            return
        message = (
            f"{name} scores mAP {score:.4f} and the checkpoint {own:.4f}, "
            f"on the same {plural(len(images), 'image')}"
        )
        if self._accept_loss:
            outcome = "it is written anyway, because of --accept_accuracy_loss"
            self._log.report([_loss("warning", message, outcome)])
            return
        outcome = "that is a loss of more than a tenth, so nothing was written"
        accept = "or: add --accept_accuracy_loss, if this loss is wanted"
        raise HarnessError(_loss("error", message, outcome, *advice(), accept))

    def needs_more_rows(self, rows: int) -> bool:
        """Tells whether the checkpoint scores clearly less with only this many detections."""
        cut = [image._replace(detections=image.detections[:rows]) for image in self._own]
        return self.scores[CHECKPOINT] - (self._map(cut) or 0.0) > _NOISE

    def facts(self) -> dict[str, Any]:
        """Returns what export.json keeps."""
        return {
            "scores": self.scores,
            "score_metric": MAP,
            "scored_images": len(self._own) if self.scores else 0,
            "scored_on_training_images": self._samples.on_training_images,
            "thresholds": {name: best._asdict() for name, best in self.thresholds.items()},
        }

    def lines(self) -> list[str]:
        if not self.scores:
            return ["The export was not scored, as there is no evaluation image with an object."]
        images = f"{plural(len(self._own), 'image')} from {self._samples.origin}"
        if self._samples.on_training_images:
            images += " (on training images, so these figures and the threshold's are too high)"
        return [
            f"mAP on {images}:",
            *(f"  {name}: {score:.4f}" for name, score in self.scores.items()),
        ]

    def _detected(self, name: str, detect: Detect) -> list[ScoredImage]:
        images = []
        with self._log.reporter.progress(f"Scoring {name}", len(self._samples.readers)) as advance:
            for pixels, truth in self._samples:
                assert truth is not None
                truth = truth[truth.classes <= self._num_classes]  # --label_map may have more.
                try:
                    found = detect(pixels)  # Its masks are left behind, as they are large.
                except DetectionFailed as error:
                    raise differs(name, f"it fails to run: {error}") from None
                found = Detections(boxes=found.boxes, classes=found.classes, scores=found.scores)
                images.append(ScoredImage(pixels.shape[:2], truth, found))
                advance(1)
        return images

    def _map(self, images: Sequence[ScoredImage]) -> float | None:
        return CocoScorer(self._num_classes, images).metrics()[MAP]


def _loss(severity: Severity, message: str, *details: str) -> Finding:
    return Finding(
        code="export-loses-accuracy", severity=severity, message=message, details=details
    )
