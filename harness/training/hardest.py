"""Showing the training records with the highest loss, which is how wrong labels are found."""

import json
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from harness.drawing.pictures import Pixels, beside_truth, captioned
from harness.evaluation.summaries import as_code, write_photograph
from harness.inputs.preprocess import Preprocessor
from harness.planning.job import Job
from harness.records.dataset import Dataset
from harness.storage.files import write_text
from harness.structures import Detections
from harness.training.record_losses import Hard

Detect = Callable[[tf.Tensor, tf.Tensor], Detections]

LISTED = 50
_DRAWN = 8
_LEAST_SCORE, _MOST_BOXES = 0.3, 30


def list_hardest(folder: Path, step: int, hardest: list[Hard], dataset: Dataset) -> None:
    rows = []
    for hard in hardest:
        file, number = dataset.locate(hard.record_id)
        place = {"file": file.path, "record": number, "filename": file.index.filename(number)}
        rows.append(place | {name: round(getattr(hard, name), 3) for name in Hard._fields[1:]})
    write_text(
        folder / "hardest.json", json.dumps({"step": step, "records": rows}, indent=2) + "\n"
    )


def draw_hardest(hardest: list[Hard], dataset: Dataset, detect: Detect, job: Job) -> None:
    """Under the current summary writer and step."""
    lines = [
        f"{dataset.describe(hard.record_id)}: loss {hard.times_typical:.1f} x typical"
        + (f", label doubt {hard.label_doubt:.2f}" if len(job.class_names) > 1 else "")
        for hard in hardest
    ]
    tf.summary.text("hardest_examples", as_code(lines))
    for rank, (hard, line) in enumerate(zip(hardest[:_DRAWN], lines, strict=False), 1):
        picture = captioned(_side_by_side(hard.record_id, dataset, detect, job), line)
        write_photograph(f"hardest/{rank}", picture)


def _side_by_side(record_id: int, dataset: Dataset, detect: Detect, job: Job) -> Pixels:
    pixels, truth = dataset.pixels(record_id), dataset.instances(record_id)
    image, size = Preprocessor.for_config(job.config)(tf.constant(pixels))
    detections = detect(image[None], size[None]).numpy()[0].unpadded()
    return beside_truth(pixels, detections, truth, job.class_names, _LEAST_SCORE, _MOST_BOXES)
