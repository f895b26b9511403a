"""Working out which converter mistake would give a file's boxes and ids."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from harness.records.boxes import Box, in_order, in_shares, overshoot
from harness.records.cache import RecordFile
from harness.records.example import Example, stored_boxes
from harness.records.zero_ids import FEWEST_RECORDS

# A fault is the converter's once this share of the records have it.
_COMMON = 0.2
_SAMPLED_RECORDS = 300
_PIXELS_FROM = 3  # A share that was divided by the wrong side stays below this.
_EDGE_SLACK = 0.02
_MOST_MISFITS = 0.05
_BOX_CODES = ("box-not-normalized", "box-inverted", "box-out-of-range")


class Reading(NamedTuple):
    """One way in which a converter may have written boxes, and the way back."""

    mistake: str
    remedy: str
    undo: Callable[[float, float, float, float, float], Box]  # corners, then width over height


AS_WRITTEN = Reading("", "", lambda y0, x0, y1, x1, _: (y0, x0, y1, x1))
_BY_NAME = "read the columns by name"
_READINGS = [
    Reading("x and y are swapped", _BY_NAME, lambda y0, x0, y1, x1, _: (x0, y0, x1, y1)),
    Reading("xmin and xmax are swapped", _BY_NAME, lambda y0, x0, y1, x1, _: (y0, x1, y1, x0)),
    Reading("ymin and ymax are swapped", _BY_NAME, lambda y0, x0, y1, x1, _: (y1, x0, y0, x1)),
    Reading("min and max are swapped", _BY_NAME, lambda y0, x0, y1, x1, _: (y1, x1, y0, x0)),
    Reading(
        "the ymin and xmax columns are swapped",
        _BY_NAME,
        lambda y0, x0, y1, x1, _: (x1, x0, y1, y0),
    ),
    Reading(
        "the xmin and ymax columns are swapped",
        _BY_NAME,
        lambda y0, x0, y1, x1, _: (y0, y1, x0, x1),
    ),
    Reading(
        "xmax and ymax hold a width and a height, as in COCO",
        "write x + width and y + height",
        lambda y, x, h, w, _: (y, x, y + h, x + w),
    ),
    Reading(
        "the four numbers are a centre, a width and a height, as in YOLO",
        "write the centre less and plus half the size",
        lambda y, x, h, w, _: (y - h / 2, x - w / 2, y + h / 2, x + w / 2),
    ),
]
_WRONG_SIDES = Reading(
    "x was divided by the height and y by the width, so the two are swapped",
    "divide x by the width and y by the height",
    lambda y0, x0, y1, x1, aspect: (y0 * aspect, x0 / aspect, y1 * aspect, x1 / aspect),
)


class BoxMistake(NamedTuple):
    code: str
    records: list[int]  # those that show it
    among: int  # how many records have boxes
    in_pixels: bool
    readings: list[Reading]  # the best fits: none, one, or several that the boxes cannot tell apart


def reread(box: Box, height: int, width: int, reading: Reading, *, in_pixels: bool) -> Box:
    box = reading.undo(*box, width / height)
    return in_shares(box, height, width) if in_pixels else box


def is_plausible(box: Box) -> bool:
    return box == in_order(box) and overshoot(box) <= _EDGE_SLACK


def box_mistake(file: RecordFile) -> BoxMistake | None:
    faults = [(number, f.code) for number, f in file.index.faults if f.code in _BOX_CODES]
    showing = sorted({number for number, _ in faults})
    boxed = np.union1d(np.flatnonzero(file.index.records["box_count"]), showing).astype(int)
    if len(showing) < max(FEWEST_RECORDS, _COMMON * len(boxed)):
        return None
    counts = Counter(code for _, code in faults)
    sample = _sample(file, showing)
    in_pixels = bool(sample) and statistics.median(max(box) for box, *_ in sample) > _PIXELS_FROM
    if not in_pixels:  # The records that look sound would be just as wrong, so they must fit too.
        sample = _sample(file, boxed.tolist())
    readings = _best_readings(sample, in_pixels=in_pixels)
    if not in_pixels and readings in ([], [AS_WRITTEN]):
        readings = []
        showing = [number for number, code in faults if code == "box-inverted"]
        if len(showing) < max(FEWEST_RECORDS, _COMMON * len(boxed)):
            return None  # Many data sets do draw boxes past the edge.
        counts = Counter(["box-inverted"])
    code = max(counts, key=lambda code: (code != "box-out-of-range", counts[code]))
    return BoxMistake(code, showing, len(boxed), in_pixels, readings)


def _sample(file: RecordFile, numbers: Sequence[int]) -> list[tuple[Box, int, int]]:
    sample = []
    for number in numbers[:: max(1, len(numbers) // _SAMPLED_RECORDS)]:
        height, width = (int(file.index.records[side][number]) for side in ("height", "width"))
        if height and width:
            features = Example.FromString(file.frame(number).payload).features.feature
            sample += [(box, height, width) for box in stored_boxes(features)]
    return sample


def _best_readings(sample: list[tuple[Box, int, int]], *, in_pixels: bool) -> list[Reading]:
    misfits = {
        reading: sum(not is_plausible(reread(*row, reading, in_pixels=in_pixels)) for row in sample)
        for reading in [AS_WRITTEN, *_READINGS, *([] if in_pixels else [_WRONG_SIDES])]
    }
    fewest = min(misfits.values())
    if not sample or fewest > _MOST_MISFITS * len(sample):
        return []
    if misfits[AS_WRITTEN] <= _MOST_MISFITS * len(sample):
        return [AS_WRITTEN]  # It needs no second mistake to explain it.
    return [reading for reading, count in misfits.items() if count == fewest]
