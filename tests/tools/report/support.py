"""Reports on real records with made-up detections, so that no model is needed."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.evaluation.metrics.names import MAP
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.runs.changes import side_by_side
from harness.structures import Detections
from harness.tools.report.advice import next_steps
from harness.tools.report.analysis import Analysis, Split
from harness.tools.report.result import Curves, RunReport
from harness.tools.report.text import Report


def perfect(truth, _record_id=0):
    return [(box, int(n), 0.9) for box, n in zip(truth.boxes.tolist(), truth.classes, strict=True)]


def split(name, dataset, detect):
    images = {}
    for record_id in np.flatnonzero(dataset.usable).tolist():
        truth = dataset.instances(record_id)
        rows = sorted(detect(truth, record_id), key=lambda row: -row[2])
        found = Detections(
            boxes=np.float32([row[0] for row in rows]).reshape(-1, 4),
            classes=np.int32([row[1] for row in rows]),
            scores=np.float32([row[2] for row in rows]),
        )
        images[record_id] = ScoredImage(dataset.size(record_id), truth, found)
    return Split(name, dataset, images)


def run_report(job, detect=perfect, *, on_training=None, maps=(0.5, 0.5), name="runs/a", **changes):
    """A finished, fine-tuned run, unless `changes` say otherwise."""
    total = job.config.train_config.num_steps
    steps = [total * n // len(maps) for n in range(1, len(maps) + 1)]
    entries = [{"step": s, "metrics": {MAP: value}} for s, value in zip(steps, maps, strict=True)]
    entries += [{"step": s, "loss": 1 / s, "learning_rate": 0.01} for s in range(1, total + 1)]
    job.config.train_config.fine_tune_checkpoint = changes.pop("weights", "zoo://x")
    training = split("training", job.train_data, on_training or detect)
    run = RunReport(
        model_dir=name,
        checkpoint=Path(name, "best", f"ckpt-{total}"),
        is_best=True,
        step=total,
        last_step=total,
        config=job.config,
        source=job.source,
        metrics={MAP: maps[-1]},
        curves=Curves.of(entries),
        analysis=Analysis(split("evaluation", job.eval_data, detect), training, job.class_names),
    )
    run = replace(run, **changes)
    return replace(run, next_steps=next_steps(run))


def report_of(*runs):
    return Report(runs=runs, differences=side_by_side([r.config for r in runs]), findings=[])
