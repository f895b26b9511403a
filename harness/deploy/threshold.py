"""The score threshold that travels with a model: the one with the best F1 in evaluation."""

import json
from pathlib import Path
from typing import Any, Literal, TypeAlias

from harness.config import messages
from harness.deploy import layout
from harness.evaluation.analysis.errors import Threshold
from harness.findings.finding import stop
from harness.runs.changes import changes
from harness.runs.checkpoints import run_folder_of
from harness.runs.journal import read_entries
from harness.runs.provenance import read_provenance

MinScore: TypeAlias = float | Literal["best"]

BEST: Literal["best"] = "best"


def logged(checkpoint: Path, config: messages.Pipeline) -> Threshold | None:
    """What the run found when it scored this checkpoint, if that holds under this config."""
    folder = run_folder_of(checkpoint)
    if checkpoint.parent not in (folder, folder / "best"):  # An earlier best is another run's.
        return None
    if not (trained := read_provenance(checkpoint)):
        return None
    # A copy of a label map is read where the file is gone, and that changes nothing.
    paths = (c.path for c in changes(trained.config, config) if "label_map_path" not in c.path)
    if any(path.startswith(("model.", "eval_")) for path in paths):
        return None
    entries = reversed(read_entries(folder / "metrics.jsonl"))
    own = (e for e in entries if "threshold" in e and checkpoint.name == f"ckpt-{e.get('step')}")
    return _read(next(own, {}).get("threshold"))


def recorded(model: Path) -> Threshold | None:
    """Reads this file's or folder's own from the export that holds it, or else the export's."""
    if not (export := layout.export_holding(model.absolute())):
        return None
    try:
        manifest = json.loads((export / layout.MANIFEST).read_bytes())
        return _read(manifest.get("thresholds", {}).get(model.name) or manifest["threshold"])
    except (OSError, ValueError, KeyError, AttributeError):
        return None


def _read(figures: Any) -> Threshold | None:
    try:
        return Threshold(*(float(figures[name]) for name in Threshold._fields))
    except (KeyError, TypeError, ValueError):
        return None


def describe(threshold: Threshold | None) -> str:
    if not threshold:
        return "No threshold is recommended, as there are no evaluation records to choose it on."
    score, precision, recall, f1 = threshold
    if not f1:
        return f"No detection is right at any score, so --min_score best stays at {score:g}."
    return f"--min_score best is {score:g}, for precision {precision:.2f} and recall {recall:.2f}."


def as_number(min_score: MinScore, threshold: Threshold | None, model: Path) -> float:
    if min_score != BEST:
        return float(min_score)
    if threshold:
        return threshold.score
    raise stop(
        "threshold-unknown",
        "no best threshold is recorded for this model",
        "fix: export it again, where the config's evaluation records can be read",
        "or: give --min_score the number that harness report shows",
        file=str(model),
    )
