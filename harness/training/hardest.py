"""Tracking and showing the training records with the highest loss, which finds wrong labels."""

import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from harness.evaluation.summaries import as_code, write_photograph
from harness.images.drawing import Pixels, beside_truth, captioned
from harness.inputs.preprocess import Preprocessor
from harness.planning.job import Job
from harness.records.dataset import Dataset
from harness.storage.files import write_text
from harness.structures import Detections

_STEP_MEMORY = 0.9
_VISIT_MEMORY = 0.6  # One visit may have cropped the wrong label away.

DetectBatch = Callable[[tf.Tensor, tf.Tensor], Detections]

LISTED = 50
_DRAWN = 8
_LEAST_SCORE, _MOST_BOXES = 0.3, 30


class Hard(NamedTuple):
    record_id: int
    times_typical: float  # its loss, over the mean of the examples around it
    label_doubt: float  # by how much another class outscores that of one of its boxes


class RecordLosses:
    """Keeps each record's loss relative to the running mean, so early visits do not rank first."""

    def __init__(self, count: int) -> None:
        self.state = np.zeros((count, 2), np.float32)  # as in Hard
        self._typical: float | None = None

    def add(self, record_ids: npt.NDArray[np.int64], losses: npt.NDArray[np.float32]) -> None:
        if not np.isfinite(losses).all():
            return
        mean = float(losses[:, 0].mean())
        before = mean if self._typical is None else self._typical
        self._typical = before * _STEP_MEMORY + mean * (1 - _STEP_MEMORY)
        now, old = losses / [max(self._typical, 1e-12), 1], self.state[record_ids]
        mixed = old * _VISIT_MEMORY + now * (1 - _VISIT_MEMORY)
        self.state[record_ids] = np.where(old.any(1, keepdims=True), mixed, now)

    def hardest(self, count: int, usable: npt.NDArray[np.bool_]) -> list[Hard]:
        """Returns records by label doubt and by loss in turn, to find wrong and missing labels."""
        seen = np.flatnonzero(usable & self.state.any(1))
        doubted = seen[self.state[seen, 1] > 0]  # With one class, there are none.
        by_doubt = doubted[np.argsort(-self.state[doubted, 1])[:count]]
        by_loss = seen[np.argsort(-self.state[seen, 0])[:count]]
        turns = itertools.chain(*itertools.zip_longest(by_doubt, by_loss))
        ids = dict.fromkeys(i for i in turns if i is not None)
        return [Hard(int(i), *self.state[i].tolist()) for i in itertools.islice(ids, count)]


def list_hardest(folder: Path, step: int, hardest: list[Hard], dataset: Dataset) -> None:
    rows = []
    for hard in hardest:
        file, number = dataset.locate(hard.record_id)
        place = {"file": file.path, "record": number, "filename": file.index.filename(number)}
        rows.append(place | {name: round(getattr(hard, name), 3) for name in Hard._fields[1:]})
    write_text(
        folder / "hardest.json", json.dumps({"step": step, "records": rows}, indent=2) + "\n"
    )


def draw_hardest(hardest: list[Hard], dataset: Dataset, detect: DetectBatch, job: Job) -> None:
    """Writes their list and pictures to the current summary writer, at its step."""
    lines = [
        f"{dataset.describe(hard.record_id)}: loss {hard.times_typical:.1f} x typical"
        + (f", label doubt {hard.label_doubt:.2f}" if len(job.class_names) > 1 else "")
        for hard in hardest
    ]
    tf.summary.text("hardest_examples", as_code(lines))
    for rank, (hard, line) in enumerate(zip(hardest[:_DRAWN], lines, strict=False), 1):
        picture = captioned(_side_by_side(hard.record_id, dataset, detect, job), line)
        write_photograph(f"hardest/{rank}", picture)


def _side_by_side(record_id: int, dataset: Dataset, detect: DetectBatch, job: Job) -> Pixels:
    if job.tiles:  # All of the image would be too small to read, and slow to detect in.
        dataset, record_id = job.tiles, job.tiles.fullest(record_id)
    pixels, truth = dataset.pixels(record_id), dataset.truth(record_id)
    image, size = Preprocessor.for_config(job.config)(tf.constant(pixels))
    detections = detect(image[None], size[None]).numpy()[0].unpadded()
    return beside_truth(pixels, detections, truth, job.class_names, _LEAST_SCORE, _MOST_BOXES)
