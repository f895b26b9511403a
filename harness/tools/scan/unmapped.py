"""Making sense of classes when no label map is given."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harness.records.cache import RecordFile
from harness.records.fault import Fault
from harness.records.index import NO_LABEL, NO_TEXT
from harness.records.labels import ANY_CLASS

_BOXES_AT_ONCE = 2**14


def with_own_classes(files: Sequence[RecordFile]) -> tuple[list[RecordFile], dict[int, str]]:
    """The files with an id for every box that has text, and the commonest text of each id."""
    pairs: Counter[tuple[str, int]] = Counter()
    for index in (file.index for file in files):
        for start in range(0, len(index.boxes), _BOXES_AT_ONCE):
            boxes = index.boxes[start : start + _BOXES_AT_ONCE]
            found = Counter(zip(boxes["text"].tolist(), boxes["label"].tolist(), strict=True))
            pairs.update({(index.texts[t], n): c for (t, n), c in found.items() if t != NO_TEXT})
    ids: dict[str, int] = {}
    names: dict[int, str] = {}
    for (text, label), _ in pairs.most_common():
        if label != NO_LABEL:
            ids.setdefault(text, label)
            names.setdefault(label, text)
    # Text with no id needs a label map to train. Here it gets an id that no real one is near.
    unnumbered = sorted({text for text, _ in pairs} - ids.keys())
    for label, text in enumerate(unnumbered, ANY_CLASS - len(unnumbered) + 1):
        ids[text], names[label] = label, text
    return [_numbered(file, ids) for file in files], names


def is_made_up(class_id: int) -> bool:
    return class_id > ANY_CLASS // 2


def _numbered(file: RecordFile, ids: dict[str, int]) -> RecordFile:
    index, boxes = file.index, file.index.boxes
    usual = np.array([*(ids[text] for text in index.texts), NO_LABEL])[boxes["text"]]
    has_text, has_id = boxes["text"] != NO_TEXT, boxes["label"] != NO_LABEL
    odd = np.flatnonzero(has_text & has_id & (boxes["label"] != usual))
    owners = index.owners(odd)
    faults = []
    for number, box in dict(zip(owners.tolist(), odd.tolist(), strict=True)).items():
        text, label = index.texts[boxes["text"][box]], boxes["label"][box]
        message = f'"{text}" is id {label} here, but most often id {usual[box]}'
        faults.append((number, Fault("label-id-mismatch", message)))
    if not has_id.all():
        boxes = boxes.copy()
        boxes["label"] = np.where(has_id, boxes["label"], usual)
    return replace(file, index=replace(index, boxes=boxes, faults=index.faults + faults))
