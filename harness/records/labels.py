"""Giving each box its class, by the OD API's rule: text wins wherever there is any."""

import functools
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from harness.config.label_map import LabelMap
from harness.findings.fault import Fault
from harness.records.cache import RecordFile
from harness.records.index import NO_LABEL, NO_TEXT, FileIndex
from harness.storage.files import unused_name
from harness.text import plural

# The `num_classes` of records that are checked without a config or a label map.
ANY_CLASS = 2**31 - 1

# Each class text, or id of boxes with no text, and a model's id for it. 0 leaves its boxes out.
LaterClasses = tuple[tuple[str | int, int], ...]

FEWEST_RECORDS = 3  # with a fault, before it is put down to the converter

# The faults that records then have, the graver first, and what each costs.
COSTS = {
    "label-out-of-range": (
        "records with id 0 are skipped, and the other classes train under the wrong names"
    ),
    "label-id-mismatch": "the text wins, so the right classes train",
}


def resolve_labels(
    index: FileIndex, label_map: LabelMap | None, num_classes: int
) -> tuple[npt.NDArray[np.int32], list[tuple[int, Fault]]]:
    """Returns each box's class id, from 1, and the faults by record number."""
    stored, texts = index.boxes["label"], index.boxes["text"]
    ids = label_map.ids if label_map else {}
    by_text = (texts != NO_TEXT) & (label_map is not None)
    text_ids = np.array([*(ids.get(text, -1) for text in index.texts), -1], np.int64)
    classes = np.where(by_text, text_ids[texts], stored)

    unknown = by_text & (classes == -1)
    missing = ~by_text & (stored == NO_LABEL)
    out_of_range = ~unknown & ~missing & ((classes < 1) | (classes > num_classes))
    mismatched = by_text & ~unknown & ~out_of_range & (stored != NO_LABEL) & (stored != classes)

    outside = (
        "not valid: ids start at 1" if num_classes == ANY_CLASS else f"outside 1 to {num_classes}"
    )

    @functools.cache
    def describe_text(text: str) -> str:
        assert label_map
        return unknown_text(text, label_map)

    checks: list[tuple[str, npt.NDArray[np.bool_], Callable[[int], str]]] = [
        ("label-unknown-text", unknown, lambda box: describe_text(index.texts[texts[box]])),
        ("label-missing", missing, lambda _: "it has neither a class id nor text to look up"),
        ("label-out-of-range", out_of_range, lambda box: f"class id {classes[box]} is {outside}"),
        (
            "label-id-mismatch",
            mismatched,
            lambda box: (
                f'"{index.texts[texts[box]]}" is id {classes[box]} in the label map '
                f"but {stored[box]} in the record, and the text wins"
            ),
        ),
    ]
    faults = []
    for code, is_wrong, describe in checks:
        wrong = np.flatnonzero(is_wrong)
        numbers, firsts, counts = np.unique(
            index.owners(wrong), return_index=True, return_counts=True
        )
        for number, box, count in zip(numbers, wrong[firsts], counts, strict=True):
            message = f"{describe(box)} ({plural(int(count), 'box')})"
            faults.append((int(number), Fault(code, message)))
    return np.where(unknown | missing | out_of_range, 0, classes).astype(np.int32), faults


def boxes_of_class(index: FileIndex, name: str | int) -> npt.NDArray[np.bool_]:
    """Marks the boxes with this class text or, for a number, those with that id and no text."""
    texts = index.boxes["text"]
    if isinstance(name, int):
        return np.asarray((texts == NO_TEXT) & (index.boxes["label"] == name))
    return np.isin(texts, [number for number, text in enumerate(index.texts) if text == name])


def for_earlier_model(index: FileIndex, label_map: LabelMap, later: LaterClasses) -> FileIndex:
    """Renumbers or removes the boxes of classes that a model's label map does not have."""
    boxes, is_kept = index.boxes.copy(), np.ones(len(index.boxes), bool)
    for name, class_id in later:
        if name not in label_map.ids and name not in label_map.names:
            rows = boxes_of_class(index, name)
            boxes["text"][rows], boxes["label"][rows], is_kept[rows] = NO_TEXT, class_id, class_id
    return replace(index, boxes=boxes).with_only(is_kept)


def unknown_text(text: str, label_map: LabelMap) -> str:
    near = label_map.nearest(text)
    hint = f' (the nearest is "{near}")' if near else ""
    return f'class "{text}" is not in the label map{hint}'


def records_with_id_zero(files: Sequence[RecordFile]) -> int:
    owners = (f.index.owners(np.flatnonzero(f.index.boxes["label"] == 0)) for f in files)
    return sum(len(np.unique(numbers)) for numbers in owners)


def ids_start_at_zero(files: Sequence[RecordFile], label_map: LabelMap | None) -> int | None:
    """Returns the highest stored id, if 0 is in use and the label map's last id is not.

    Class 0 may be rare, so one record will do where the ids end just short of the label map's.
    """
    highest = max((int(file.index.boxes["label"].max(initial=0)) for file in files), default=0)
    if label_map and highest >= label_map.highest_id:
        return None
    ends_one_short = label_map and highest == label_map.highest_id - 1
    fewest = 1 if ends_one_short else FEWEST_RECORDS
    return highest if records_with_id_zero(files) >= fewest else None


def off_by_one(highest: int, code: str, paths: Sequence[str] = ()) -> tuple[str, str, str]:
    """Returns a finding's message, cost and remedy. `paths` are the files that share these ids."""
    message = (
        f"class ids run from 0 to {highest}, and should start at 1; "
        "most likely every id is off by one"
    )
    files, out = shlex.join(paths) or "FILE...", unused_name("shifted")
    command = f"harness repair {files} --out {out} --shift_class_ids 1"
    return message, COSTS[code], f"fix: add 1 to every id in the converter, or run: {command}"
