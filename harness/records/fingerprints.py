"""Digests that tell whether a record, or a whole data set, has changed."""

import hashlib
import zlib
from typing import Any

import numpy as np
import numpy.typing as npt

from harness.records.index import FileIndex

Fingerprints = npt.NDArray[np.uint32]  # a row for each record: image, labels

_MIXER = np.uint32(0x9E3779B1)
_WIDE_MIXER = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(index: FileIndex) -> Fingerprints:
    boxes = index.boxes
    texts = np.array([*(zlib.crc32(text.encode()) for text in index.texts), 0], np.uint32)
    columns = [
        *boxes["box"].view(np.uint32).T,
        boxes["weight"].view(np.uint32),
        texts[boxes["text"]],
        *(boxes[name].astype(np.uint32) for name in ("label", "is_crowd", "is_difficult")),
    ]
    mixed = np.ones(len(boxes), np.uint32)
    for column in columns:
        mixed = (mixed ^ column) * _MIXER
        mixed ^= mixed >> 15
    sums = np.concatenate([np.zeros(1, np.uint32), np.cumsum(mixed, dtype=np.uint32)])
    ends = np.cumsum(index.records["box_count"])
    labels = sums[ends] - sums[ends - index.records["box_count"]]
    return np.stack([index.records["image_digest"].astype(np.uint32), labels], 1)


def what_changed(before: Fingerprints, after: Fingerprints) -> str:
    """Names what has changed in one record, or returns "" if nothing that training reads has."""
    parts = zip(("its image", "its labels"), before, after, strict=True)
    return " and ".join(name for name, old, new in parts if old != new)


def pair_up(before: Fingerprints, after: Fingerprints) -> npt.NDArray[np.intp]:
    """Returns each record's earlier place, for the same records of [records, 2] in two orders."""
    places = np.empty(len(after), np.intp)
    places[np.lexsort(after.T[::-1])] = np.lexsort(before.T[::-1])
    return places


def label_digests(
    boxes: npt.NDArray[Any], classes: npt.NDArray[np.int32], counts: npt.NDArray[np.int32]
) -> npt.NDArray[np.uint64]:
    """Hashes each record's boxes as a model is given them, however their classes were written."""
    mixed = np.ones(len(boxes), np.uint64)
    floats = [*boxes["box"].view(np.uint32).T, boxes["weight"].view(np.uint32)]
    for column in (*floats, classes, boxes["is_crowd"], boxes["is_difficult"]):
        mixed = (mixed ^ column.astype(np.uint64)) * _WIDE_MIXER
        mixed ^= mixed >> np.uint64(31)
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed, dtype=np.uint64)])
    ends = np.cumsum(counts)
    digests: npt.NDArray[np.uint64] = sums[ends] - sums[ends - counts]
    return digests


def digest_of(*arrays: npt.NDArray[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]


def unordered_digest(rows: npt.NDArray[np.uint64]) -> str:
    return digest_of(rows[np.lexsort(rows.T)])
