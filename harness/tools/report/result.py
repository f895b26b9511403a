"""What `harness report` finds in one run, as Python objects and as JSON."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from harness.boxes import to_xyxy
from harness.config import messages
from harness.config.source import Source
from harness.evaluation.analysis.errors import Threshold
from harness.evaluation.metrics.names import TOTAL_LOSS, Metrics, headline
from harness.findings.finding import Finding
from harness.runs.journal import Entry
from harness.tools.report.analysis import Analysis, ClassScore

Curve = list[tuple[int, float]]  # steps and values


class Curves(NamedTuple):
    map: Curve
    training_loss: Curve
    evaluation_loss: Curve
    learning_rate: Curve

    @classmethod
    def of(cls, entries: list[Entry]) -> "Curves":
        """Reads the curves from the lines of metrics.jsonl."""

        def curve(points: list[tuple[Any, Any]]) -> Curve:
            return sorted(p for p in points if all(map(_is_finite, p)))

        scored = [(e.get("step"), e["metrics"]) for e in entries if "metrics" in e]
        # Without regularization, unless an earlier release logged only the totals.
        is_apart = all("task_loss" in entry for entry in entries if "loss" in entry)

        def evaluation_loss(metrics: Metrics) -> float | None:
            total, penalty = metrics.get(TOTAL_LOSS), metrics.get("Loss/regularization_loss")
            return total - penalty if total and penalty and is_apart else total

        return cls(
            curve([(step, headline(metrics)[1]) for step, metrics in scored]),
            curve([(e.get("step"), e.get("task_loss" if is_apart else "loss")) for e in entries]),
            curve([(step, evaluation_loss(metrics)) for step, metrics in scored]),
            curve([(entry.get("step"), entry.get("learning_rate")) for entry in entries]),
        )


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


class NextStep(NamedTuple):
    title: str
    evidence: str
    action: str
    command: str = ""  # that does it, if one can


@dataclass(frozen=True, kw_only=True, repr=False)
class RunReport:
    model_dir: str
    checkpoint: Path
    is_best: bool  # or else it is the newest
    step: int
    last_step: int  # of the run's newest checkpoint
    config: messages.Pipeline
    source: Source  # of the config
    pipeline: Path | None = None  # This and the next are as the user gave them.
    overrides: Sequence[str] = ()
    on_training_images: bool = False  # They were scored, as nothing else was left to score.
    left_out: int = 0  # evaluation images that are training images too
    metrics: Metrics
    curves: Curves
    analysis: Analysis | None  # None if there are no records to evaluate on
    diagnosis: list[Finding] = field(default_factory=list)
    next_steps: list[NextStep] = field(default_factory=list)

    @property
    def classes(self) -> list[ClassScore]:
        return self.analysis.classes if self.analysis else []

    @property
    def errors(self) -> dict[str, float]:
        """Returns what each kind of error costs in mAP at IoU 0.5."""
        return self.analysis.errors if self.analysis else {}

    @property
    def threshold(self) -> Threshold | None:
        return self.analysis.threshold if self.analysis else None

    def __repr__(self) -> str:
        return f"<RunReport of {self.model_dir} at step {self.step:,}>"

    def to_json(self) -> dict[str, Any]:
        found = self.analysis
        confusion = sorted(found.confusion.items()) if found else []
        return {
            "model_dir": self.model_dir,
            "checkpoint": str(self.checkpoint),
            "step": self.step,
            "images": len(found.by_image) if found else 0,
            "left_out": self.left_out,
            "on_training_images": self.on_training_images,
            "metrics": self.metrics,
            "training_map": found and found.training_map,
            "classes": [row._asdict() for row in self.classes],
            "errors": self.errors,
            "error_counts": found.error_counts if found else {},
            "threshold": self.threshold and self.threshold._asdict(),
            "by_score": [row._asdict() for row in (found.by_score if found else [])],
            "confusion": [{"true": a, "detected": b, "count": n} for (a, b), n in confusion],
            "worst_images": [
                {**image.place._asdict(), "wrong": image.wrong, "not_found": image.not_found}
                for image in (found.worst_images if found else [])
            ],
            "suspect_labels": [
                {
                    **place._asdict(),
                    "kind": suspect.kind,
                    "box": to_xyxy(suspect.box, split.images[suspect.record_id].size)
                    .round(1)
                    .tolist(),
                    "labelled": suspect.labelled or None,
                    "detected": suspect.detected or None,
                    "score": suspect.score,
                    "message": message,
                }
                for place, split, suspect, message in (found.doubts if found else [])
            ],
            "next_steps": [step._asdict() for step in self.next_steps],
            "curves": self.curves._asdict(),
        }
