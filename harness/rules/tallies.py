"""Counts over a data set's index. It needs NumPy, so rules import it only once there is data."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from harness.config.label_map import LabelMap
from harness.records.dataset import Dataset
from harness.records.tiles import TiledDataset


class UnknownText(NamedTuple):
    text: str
    boxes: int
    records: int


def boxes_by_class(dataset: Dataset) -> Counter[int]:
    classes = dataset.usable_boxes().classes
    return Counter(dict(enumerate(np.bincount(classes).tolist())))


def skipped_classes(dataset: Dataset) -> set[int]:
    """Returns the classes that have a box in a record which is skipped."""
    skipped = map(dataset.instances, np.flatnonzero(~dataset.usable).tolist())
    return {number for truth in skipped for number in truth.classes.tolist()}


def most_objects(dataset: Dataset) -> tuple[int, int]:
    """Returns the most boxes that an image has, and the most that it has of one class."""
    if isinstance(dataset, TiledDataset):  # The index counts a tile's objects, but not by class.
        most = int(dataset.records["box_count"].max())
        return most, most
    usable = dataset.usable_boxes()
    pairs = usable.classes.astype(np.int64) * len(dataset) + usable.record_ids
    of_class = np.unique(pairs, return_counts=True)[1]
    return int(np.bincount(usable.record_ids).max(initial=0)), int(of_class.max(initial=0))


def flagged_boxes_by_class(dataset: Dataset, flag: str) -> Counter[int]:
    """Counts each class's boxes that have `flag`, which is is_crowd or is_difficult."""
    counts = Counter[int]()
    if any(file.index.boxes[flag].any() for file in dataset.files):
        for truth in map(dataset.instances, np.flatnonzero(dataset.usable).tolist()):
            counts.update(truth.classes[getattr(truth, flag)].tolist())
    return counts


def images_by_class(dataset: Dataset) -> tuple[list[int], int]:
    """Counts the images of each class that has any, and the images that have no box."""
    owners, _, classes = dataset.usable_boxes()
    pairs = np.unique(classes.astype(np.int64) * len(dataset) + owners)
    counts = np.unique(pairs // len(dataset), return_counts=True)[1]
    return counts.tolist(), int((dataset.usable & (dataset.records["box_count"] == 0)).sum())


def unknown_texts(dataset: Dataset, label_map: LabelMap) -> list[UnknownText]:
    """Lists the class texts that the label map lacks, the commonest first."""
    boxes, records = Counter[str](), Counter[str]()
    for index in (file.index for file in dataset.files):
        owners = np.repeat(np.arange(len(index.records)), index.records["box_count"])
        for number, text in enumerate(index.texts):
            if text not in label_map.ids:
                found = owners[index.boxes["text"] == number]
                boxes[text] += len(found)
                records[text] += len(np.unique(found))
    return [UnknownText(text, count, records[text]) for text, count in boxes.most_common()]
