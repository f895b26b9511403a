"""What one checkpoint's detections show: by class, by kind of error, by score and by image."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from harness.evaluation.analysis.confusion import NOTHING, Confusion, count_confusion
from harness.evaluation.analysis.errors import (
    ERRORS,
    MISSED,
    Judged,
    Threshold,
    at_score,
    best_threshold,
    error_costs,
    judge,
)
from harness.evaluation.analysis.suspects import TRUSTED_F1, Suspect, find_suspects
from harness.evaluation.metrics.coco import CocoScorer, mean_over_classes
from harness.evaluation.metrics.names import MAP
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.records.dataset import Dataset

MAP_50 = f"{MAP}@.50IOU"

_WORST_IMAGES = 8
_SCORES = [step / 100 for step in range(101)]


class Split(NamedTuple):
    """Records, and the detections in all of them or in some."""

    name: str
    dataset: Dataset
    images: Mapping[int, ScoredImage]  # by the record's id


class RecordPlace(NamedTuple):
    split: str
    file: str
    record: int
    filename: str


class ClassScore(NamedTuple):
    """The scores are None for a class with no object to find."""

    id: int
    name: str
    objects: int
    training_boxes: int | None  # None if the training records are gone
    ap: float | None
    ap_50: float | None
    precision: float | None  # at the threshold
    recall: float | None


class BadImage(NamedTuple):
    place: RecordPlace
    record_id: int
    wrong: int  # detections, at the threshold
    not_found: int


class Doubt(NamedTuple):
    place: RecordPlace
    split: Split
    suspect: Suspect
    message: str


class Analysis:
    def __init__(self, evaluation: Split, training: Split | None, names: dict[int, str]) -> None:
        self.evaluation, self.training, self.names = evaluation, training, names
        self.by_image = {number: judge(image) for number, image in evaluation.images.items()}
        self.judged = Judged.joined(list(self.by_image.values()))
        self.threshold = best_threshold(self.judged)
        self.errors = error_costs(self.judged)
        self._by_class = CocoScorer(len(names), evaluation.images.values()).by_class()
        means = mean_over_classes(self._by_class)
        self.map, self.map_50 = means[MAP] or 0.0, means[MAP_50] or 0.0

    @cached_property
    def training_map(self) -> float | None:
        if not self.training:
            return None
        return CocoScorer(len(self.names), self.training.images.values()).metrics()[MAP]

    @cached_property
    def by_score(self) -> list[Threshold]:
        return [at_score(self.judged, score) for score in _SCORES]

    @cached_property
    def classes(self) -> list[ClassScore]:
        slots = len(self.names) + 1
        objects = np.bincount(self.judged.object_classes, minlength=slots).tolist()
        trained = [None] * slots
        if self.training:
            classes = self.training.dataset.usable_boxes().classes
            trained = np.bincount(classes, minlength=slots).tolist()
        rows = []
        for number, name in self.names.items():
            scores = self._by_class[number]
            kept = at_score(self.judged, self.threshold.score, number)
            rates = (kept.precision, kept.recall) if objects[number] else (None, None)
            counts = objects[number], trained[number]
            rows.append(ClassScore(number, name, *counts, scores[MAP], scores[MAP_50], *rates))
        return rows

    @cached_property
    def error_counts(self) -> dict[str, int]:
        """Counts errors at the threshold. An object found only at a lower score is missed."""
        is_wrong, not_found = self.judged.mistakes(self.threshold.score)
        verdicts = self.judged.verdicts[is_wrong]
        counts = {kind.name.lower(): int((verdicts == kind).sum()) for kind in ERRORS}
        rescued = int(np.count_nonzero(self.judged.rescued_classes[is_wrong]))
        return counts | {MISSED: int(not_found.sum()) - rescued}

    @cached_property
    def confusion(self) -> Confusion:
        def as_in_coco(image: ScoredImage) -> ScoredImage:
            truth = replace(image.truth, is_difficult=np.zeros(len(image.truth), bool))
            kept = image.detections[image.detections.scores >= self.threshold.score]
            return image._replace(truth=truth, detections=kept)

        return count_confusion(map(as_in_coco, self.evaluation.images.values()), -np.inf)

    @property
    def mix_ups(self) -> list[tuple[int, int, int]]:
        """Returns each true class, detected class and count, the most common first."""
        pairs = self.confusion.most_common()
        return [(*pair, n) for pair, n in pairs if NOTHING not in pair and pair[0] != pair[1]]

    @cached_property
    def worst_images(self) -> list[BadImage]:
        counts = {
            number: [int(flags.sum()) for flags in judged.mistakes(self.threshold.score)]
            for number, judged in self.by_image.items()
        }
        worst = sorted(counts, key=lambda number: -sum(counts[number]))[:_WORST_IMAGES]
        return [
            BadImage(_place(self.evaluation, n), n, *counts[n]) for n in worst if any(counts[n])
        ]

    @property
    def can_judge_labels(self) -> bool:
        return self.threshold.f1 >= TRUSTED_F1

    @cached_property
    def doubts(self) -> list[Doubt]:
        found = [
            Doubt(_place(split, suspect.record_id), split, suspect, self._describe(suspect))
            for split in filter(None, (self.evaluation, self.training))
            for suspect in find_suspects(split.images, self.judged, self.threshold)
        ]
        return sorted(found, key=lambda doubt: -doubt.suspect.doubt)

    def _describe(self, suspect: Suspect) -> str:
        seen = f'the model sees "{self.names.get(suspect.detected)}" ({suspect.score:.2f})'
        if suspect.kind == "unlabelled":
            return f"nothing is labelled where {seen}"
        seen = seen if suspect.detected else "the model sees nothing there"
        return f'labelled "{self.names[suspect.labelled]}", but {seen}'


def _place(split: Split, record_id: int) -> RecordPlace:
    file, number = split.dataset.locate(record_id)
    return RecordPlace(split.name, file.path, number, file.index.filename(number))
