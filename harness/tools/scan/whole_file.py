"""A fault that a whole file has: naming it once, with the converter's mistake behind it."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harness.config.label_map import LabelMap
from harness.findings.finding import Finding
from harness.records.cache import RecordFile
from harness.records.example import Box, TfExample, in_fractions, in_order, overshoot, stored_boxes
from harness.records.labels import (
    COSTS,
    FEWEST_RECORDS,
    ids_start_at_zero,
    off_by_one,
    records_with_id_zero,
)

_CAUSES = {
    "image-missing": "the export stored no image bytes, perhaps only names or paths",
    "image-undecodable": "the converter stored something other than the image files' own bytes",
    "image-size-mismatch": "the converter wrote a wrong size, or the images were resized",
    "record-not-example": "these records were written for another kind of model",
    "label-unknown-text": "the label map is another data set's",
    "label-id-mismatch": "the records were made with another label map",
    "label-missing": "the converter wrote no classes",
}

# A fault is the converter's once this fraction of the records have it.
_COMMON = 0.2
_SAMPLED_RECORDS = 300
PIXELS_FROM = 3  # A fraction that was divided by the wrong side stays below this.
_EDGE_SLACK = 0.02
_MOST_MISFITS = 0.05
_BOX_CODES = ("box-not-normalized", "box-inverted", "box-out-of-range")


class BoxReading(NamedTuple):
    """One way in which a converter may have written boxes, and the way back."""

    mistake: str
    remedy: str
    undo: Callable[[float, float, float, float, float], Box]  # corners, then width over height


AS_WRITTEN = BoxReading("", "", lambda y0, x0, y1, x1, _: (y0, x0, y1, x1))
_BY_NAME = "read the columns by name"
_READINGS = [
    BoxReading("x and y are swapped", _BY_NAME, lambda y0, x0, y1, x1, _: (x0, y0, x1, y1)),
    BoxReading("xmin and xmax are swapped", _BY_NAME, lambda y0, x0, y1, x1, _: (y0, x1, y1, x0)),
    BoxReading("ymin and ymax are swapped", _BY_NAME, lambda y0, x0, y1, x1, _: (y1, x0, y0, x1)),
    BoxReading("min and max are swapped", _BY_NAME, lambda y0, x0, y1, x1, _: (y1, x1, y0, x0)),
    BoxReading(
        "the ymin and xmax columns are swapped",
        _BY_NAME,
        lambda y0, x0, y1, x1, _: (x1, x0, y1, y0),
    ),
    BoxReading(
        "the xmin and ymax columns are swapped",
        _BY_NAME,
        lambda y0, x0, y1, x1, _: (y0, y1, x0, x1),
    ),
    BoxReading(
        "xmax and ymax hold a width and a height, as in COCO",
        "write x + width and y + height",
        lambda y, x, h, w, _: (y, x, y + h, x + w),
    ),
    BoxReading(
        "the four numbers are a centre, a width and a height, as in YOLO",
        "write the centre minus and plus half the size",
        lambda y, x, h, w, _: (y - h / 2, x - w / 2, y + h / 2, x + w / 2),
    ),
]
WRONG_SIDES = BoxReading(
    "x was divided by the height and y by the width, so the two are swapped",
    "divide x by the width and y by the height",
    lambda y0, x0, y1, x1, aspect: (y0 * aspect, x0 / aspect, y1 * aspect, x1 / aspect),
)


class BoxMistake(NamedTuple):
    code: str
    records: list[int]  # those that show it
    among: int  # how many records have boxes
    in_pixels: bool
    readings: list[BoxReading]  # the best fits, which the boxes cannot tell apart


class SharedFault(NamedTuple):
    summary: Finding
    members: list[Finding]  # the records' own findings, which the summary stands for
    is_universal: bool  # If so, listing the records would tell nothing more.


def shared_faults(
    file: RecordFile, findings: list[Finding], label_map: LabelMap | None, files: list[RecordFile]
) -> list[SharedFault]:
    """Finds the faults that many of a file's `findings` share. `files` are all that are scanned."""
    by_code: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_code[finding.code].append(finding)
    shared = [*_boxes(file, by_code), *_ids(file, by_code, label_map, files)]
    for members in by_code.values():
        is_about_boxes = members[0].code.startswith(("box-", "label-"))
        if len({member.record for member in members}) >= _eligible(file, is_about_boxes):
            shared.append(_in_every_record(file, members, is_about_boxes))
    return shared


def _eligible(file: RecordFile, is_about_boxes: bool) -> int:
    could_have_it = np.ones(len(file.index.records), bool)
    if is_about_boxes:
        could_have_it = file.index.records["box_count"] > 0
        could_have_it[[n for n, f in file.index.faults if f.code.startswith("box-")]] = True
    return max(FEWEST_RECORDS, int(could_have_it.sum()))


def _summary(first: Finding, message: str, *details: str) -> Finding:
    name = f', "{first.filename}"' if first.filename else ""
    example = f"the first is record {first.record} (byte {first.offset}){name}: {first.message}"
    return replace(
        first, message=message, details=(example, *details), record=None, offset=None, filename=None
    )


def _in_every_record(file: RecordFile, members: list[Finding], is_about_boxes: bool) -> SharedFault:
    first, count = members[0], len({member.record for member in members})
    message = f"all {count:,} {'records with boxes' if is_about_boxes else 'records'} have this"
    details = first.details
    if first.code == "image-missing" and _is_from_tfds(file, first.record or 0):
        message += "; they have the features of TensorFlow Datasets (TFDS), not the OD API's"
        details = (
            "fix: run harness pack on the data set's own download, which TFDS was made from",
        )
    elif cause := _CAUSES.get(first.code):
        message += f"; most likely {cause}"
    return SharedFault(_summary(first, message, *details), members, is_universal=True)


def _is_from_tfds(file: RecordFile, number: int) -> bool:
    features = TfExample.FromString(file.frame(number).payload).features.feature
    return "image" in features and any(key.endswith("bbox") for key in features)


def _boxes(file: RecordFile, by_code: dict[str, list[Finding]]) -> Iterator[SharedFault]:
    mistake = box_mistake(file)
    if not mistake or mistake.code not in by_code:
        return
    members = by_code.pop(mistake.code)
    if mistake.readings and not mistake.in_pixels:  # The same mistake shows in other ways too.
        members += [*by_code.pop("box-out-of-range", []), *by_code.pop("box-empty", [])]
    count = len({member.record for member in members})
    is_universal = count >= mistake.among
    who = f"all {count:,}" if is_universal else f"{count:,} of the {mistake.among:,}"
    cause, *details = _explain(mistake)
    if not (is_universal or mistake.in_pixels):
        details.insert(0, "the other records' boxes may be just as wrong, and they would train")
    summary = _summary(members[0], f"{who} records with boxes have this; {cause}", *details)
    yield SharedFault(summary, members, is_universal)


def _explain(mistake: BoxMistake) -> list[str]:
    causes, remedies = [], []
    if mistake.in_pixels:
        causes.append("the boxes are in pixels")
        remedies.append("divide x by the image's width and y by its height")
    if others := [reading for reading in mistake.readings if reading is not AS_WRITTEN]:
        causes.append(", or ".join(reading.mistake for reading in others))
        remedies.insert(0, ", or ".join(dict.fromkeys(reading.remedy for reading in others)))
    elif not mistake.readings:
        causes.append("they do not fit their images" if causes else "the corners are not in order")
        remedies.append("check the order of the columns against one image")
    lines = [f"most likely {', and '.join(causes)}"]
    lines.append(f"fix: in the converter, {', then '.join(remedies)}")
    if len(mistake.readings) == 1:
        lines.append("or: harness repair fixes this")
    return lines


def _ids(
    file: RecordFile,
    by_code: dict[str, list[Finding]],
    label_map: LabelMap | None,
    files: list[RecordFile],
) -> Iterator[SharedFault]:
    if not (code := next((c for c in COSTS if c in by_code), None)):
        return
    # Together first: a shard that happens to lack class 0 must be shifted with the others.
    for group in (files, [file]) if records_with_id_zero([file]) else ():
        if (highest := ids_start_at_zero(group, label_map)) is not None:
            break
    else:
        return
    members = by_code.pop(code)
    summary = _summary(members[0], *off_by_one(highest, code, [each.path for each in group]))
    yield SharedFault(summary, members, len(members) >= _eligible(file, is_about_boxes=True))


def reread(box: Box, height: int, width: int, reading: BoxReading, *, in_pixels: bool) -> Box:
    box = reading.undo(*box, width / height)
    return in_fractions(box, height, width) if in_pixels else box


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
    in_pixels = bool(sample) and statistics.median(max(box) for box, *_ in sample) > PIXELS_FROM
    if not in_pixels:  # The records that look correct would be just as wrong, so they must fit too.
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
            features = TfExample.FromString(file.frame(number).payload).features.feature
            sample += [(box, height, width) for box in stored_boxes(features)]
    return sample


def _best_readings(sample: list[tuple[Box, int, int]], *, in_pixels: bool) -> list[BoxReading]:
    misfits = {
        reading: sum(not is_plausible(reread(*row, reading, in_pixels=in_pixels)) for row in sample)
        for reading in [AS_WRITTEN, *_READINGS, *([] if in_pixels else [WRONG_SIDES])]
    }
    fewest = min(misfits.values())
    if not sample or fewest > _MOST_MISFITS * len(sample):
        return []
    if misfits[AS_WRITTEN] <= _MOST_MISFITS * len(sample):
        return [AS_WRITTEN]  # It needs no second mistake to explain it.
    return [reading for reading, count in misfits.items() if count == fewest]
