"""Saying a fault once when a whole file shares it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harness.config.label_map import LabelMap
from harness.findings.finding import Finding
from harness.records.cache import RecordFile
from harness.records.zero_ids import COSTS, FEWEST_RECORDS, ids_start_at_zero, off_by_one
from harness.tools.scan.mistakes import AS_WRITTEN, BoxMistake, box_mistake

_CAUSES = {
    "image-missing": "the export stored no image bytes, perhaps only names or paths",
    "image-undecodable": "the converter stored something other than the image files' own bytes",
    "image-size-mismatch": "the converter swapped width and height, or the images were resized",
    "record-not-example": "these records were written for another kind of model",
    "label-unknown-text": "the label map is another data set's",
    "label-id-mismatch": "the records were made with another label map",
    "label-missing": "the converter wrote no classes",
}


class SharedFault(NamedTuple):
    summary: Finding
    members: list[Finding]  # the records' own findings, which the summary stands for
    is_universal: bool  # If so, listing the records would tell nothing more.


def shared_faults(
    file: RecordFile, findings: list[Finding], label_map: LabelMap | None
) -> list[SharedFault]:
    """`findings` are those of this file's records."""
    by_code: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_code[finding.code].append(finding)
    shared = [*_boxes(file, by_code), *_ids(file, by_code, label_map)]
    for members in by_code.values():
        is_about_boxes = members[0].code.startswith(("box-", "label-"))
        if len({member.record for member in members}) >= _eligible(file, is_about_boxes):
            shared.append(_in_every_record(members, is_about_boxes))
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


def _in_every_record(members: list[Finding], is_about_boxes: bool) -> SharedFault:
    first, count = members[0], len({member.record for member in members})
    message = f"all {count:,} records{' with boxes' * is_about_boxes} have this"
    if cause := _CAUSES.get(first.code):
        message += f"; most likely {cause}"
    return SharedFault(_summary(first, message, *first.details), members, is_universal=True)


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
    causes = ["the boxes are in pixels"] * mistake.in_pixels
    remedies = ["divide x by the image's width and y by its height"] * mistake.in_pixels
    if others := [reading for reading in mistake.readings if reading is not AS_WRITTEN]:
        causes.append(", or ".join(reading.mistake for reading in others))
        remedies.insert(0, ", or ".join(dict.fromkeys(reading.remedy for reading in others)))
    elif not mistake.readings:
        causes.append("they do not fit their images" if causes else "the corners are in no order")
        remedies.append("check the order of the columns against one image")
    lines = [f"most likely {', and '.join(causes)}"]
    lines.append(f"fix: in the converter, {', then '.join(remedies)}")
    return lines + ["or: harness repair mends this"] * (len(mistake.readings) == 1)


def _ids(
    file: RecordFile, by_code: dict[str, list[Finding]], label_map: LabelMap | None
) -> Iterator[SharedFault]:
    code = next((c for c in COSTS if c in by_code), None)
    if not code or (highest := ids_start_at_zero([file], label_map)) is None:
        return
    members = by_code.pop(code)
    summary = _summary(members[0], *off_by_one(highest, code))
    yield SharedFault(summary, members, len(members) >= _eligible(file, is_about_boxes=True))
