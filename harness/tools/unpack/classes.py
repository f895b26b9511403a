"""A label map for records, from their own ids and texts where none is given."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harness.config.label_map import LabelMap
from harness.records.cache import RecordFile
from harness.records.index import NO_LABEL, NO_TEXT

_HIGHEST_ID = 2**30


def without_empty_texts(file: RecordFile) -> RecordFile:
    """Returns the file with no text for the boxes whose text is empty, so that their ids count."""
    if "" not in file.index.texts:
        return file
    boxes = file.index.boxes.copy()
    boxes["text"][boxes["text"] == file.index.texts.index("")] = NO_TEXT
    return replace(file, index=replace(file.index, boxes=boxes))


def with_stored_classes(label_map: LabelMap, files: Sequence[RecordFile]) -> LabelMap:
    """Adds the classes that only the records have.

    Each text is one class. It gets the id that it is most often stored with, unless that is taken.
    """
    pairs, bare = Counter[tuple[str, int]](), set[int]()
    for index in (file.index for file in files):
        stored = zip(index.boxes["text"].tolist(), index.boxes["label"].tolist(), strict=True)
        for (text, label), count in Counter(stored).items():
            if text != NO_TEXT:
                pairs[index.texts[text], label] += count
            elif label != NO_LABEL:
                bare.add(label)
    ids, names = dict(label_map.ids), dict(label_map.names)
    shift = int(any(label == 0 for _, label in pairs) and not (bare or names))
    for (text, label), _ in pairs.most_common():
        if text not in ids and 0 < label + shift <= _HIGHEST_ID and label + shift not in names:
            ids[text], names[label + shift] = label + shift, text
    for label in sorted(bare - names.keys()):
        if 0 < label <= _HIGHEST_ID:
            names[label] = f"class {label}"
    new = sorted({text for text, _ in pairs} - ids.keys())
    for number, text in enumerate(new, max(names, default=0) + 1):
        ids[text], names[number] = number, text
    return LabelMap(ids, dict(sorted(names.items())), label_map.keypoints)


def with_stored_keypoints(
    label_map: LabelMap, files: Sequence[RecordFile], classes: np.ndarray
) -> LabelMap:
    """Names the keypoints that are labelled and not in the label map. `classes` has each box's."""
    used, start, count = set[tuple[int, int]](), 0, 0
    for index in (file.index for file in files):
        starts = start + np.cumsum([0, *index.records["box_count"]])
        for number in np.flatnonzero(index.keypoint_counts > 0).tolist():
            points = index.keypoints_of(number, index.keypoint_counts[number]).points
            rows, columns = np.nonzero(~np.isnan(points[..., 0]))
            used.update(zip(columns.tolist(), classes[starts[number] + rows].tolist(), strict=True))
            count = max(count, points.shape[1])
        start = int(starts[-1])
    used = {(column, owner) for column, owner in used if owner in label_map.names}
    if used and not label_map.keypoints:  # A column that is never labelled keeps its place.
        for column in set(range(count)) - {column for column, _ in used}:
            used.add((column, min(used, key=lambda pair: (abs(pair[0] - column), pair))[1]))
    named = {owner: dict(points) for owner, points in label_map.keypoints.items()}
    for column, owner in used:
        named.setdefault(owner, {}).setdefault(column, "")
    keypoints = {
        owner: [(column, name or f"point_{column}") for column, name in sorted(points.items())]
        for owner, points in named.items()
    }
    return replace(label_map, keypoints=keypoints)
