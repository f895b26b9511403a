"""Each exported file's mAP beside the checkpoint's own, on the same evaluation images."""

from collections.abc import Callable, Sequence
from typing import Any

from harness.deploy.checks import differs
from harness.deploy.samples import Samples
from harness.deploy.signature import Detect, DetectionFailed
from harness.evaluation.analysis.errors import Judged, Threshold, best_threshold, judge
from harness.evaluation.metrics.coco import CocoScorer
from harness.evaluation.metrics.names import MAP
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.findings.finding import Finding, HarnessError, Severity
from harness.findings.reporter import FindingLog
from harness.structures import Detections
from harness.text import plural

CHECKPOINT = "checkpoint"  # its key among the files' names

_MOST_LOST = 0.1  # of the checkpoint's mAP
_NOISE = 0.01  # Near mAP 0, the order of a few tied scores moves it by more than a tenth.


def loses_accuracy(score: float, own: float) -> bool:
    return own - score > max(_MOST_LOST * own, _NOISE)


class Accuracy:
    """It holds no scores where no evaluation image has an object."""

    def __init__(
        self,
        checkpoint: Detect,
        samples: Samples,
        num_classes: int,
        log: FindingLog,
        *,
        accept_loss: bool,
    ) -> None:
        """`checkpoint` detects under the model block that it was trained with."""
        self._samples, self._num_classes = samples, num_classes
        self._log, self._accept_loss = log, accept_loss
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
        try:
            images = self._detected(name, exported)
        except DetectionFailed as error:
            raise differs(name, f"it fails to run: {error}") from None
        self.scores[name] = score = self._map(images) or 0.0
        self.thresholds[name] = best_threshold(Judged.joined(list(map(judge, images))))
        if not loses_accuracy(score, own := self.scores[CHECKPOINT]):
            return
        message = (
            f"{name} scores mAP {score:.4f} and the checkpoint {own:.4f}, "
            f"on the same {plural(len(images), 'image')}"
        )
        if self._accept_loss:
            outcome = "it is written all the same, as --accept_accuracy_loss asks"
            self._log.report([_loss("warning", message, outcome)])
            return
        outcome = "that is a loss of more than a tenth, so nothing was written"
        accept = "or: add --accept_accuracy_loss, if this loss is wanted"
        raise HarnessError(_loss("error", message, outcome, *advice(), accept))

    def needs_more_rows(self, rows: int) -> bool:
        """Whether the checkpoint scores clearly less when it may give only so many detections."""
        cut = [image._replace(detections=image.detections[:rows]) for image in self._own]
        return self.scores[CHECKPOINT] - (self._map(cut) or 0.0) > _NOISE

    def facts(self) -> dict[str, Any]:
        """Gives what export.json keeps."""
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
                found = detect(pixels)  # Its masks are left behind, as they are large.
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
