"""What whole files show about their converter, which no single record could."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.config.label_map import LabelMap
from harness.findings.finding import Finding
from harness.records.cache import RecordFile
from harness.records.labels import ids_start_at_zero
from harness.tools.scan.whole_file import AS_WRITTEN, Reading, box_mistake


@dataclass(frozen=True)
class Policy:
    label_map: LabelMap | None
    shift_ids: bool = False
    # How to read the boxes that are in pixels, and the others. None if there is no clear way.
    pixel_reading: Reading | None = AS_WRITTEN
    fraction_reading: Reading | None = AS_WRITTEN
    mostly_pixels: bool = False


def choose_policies(
    files: Sequence[RecordFile], label_map: LabelMap | None
) -> tuple[list[Policy], list[Finding]]:
    """A policy for each file, and a warning for each mistake that has no one clear reading."""
    # The files are judged together, since one shard may happen to lack the first or last class.
    highest = ids_start_at_zero(files, label_map)
    shift_ids = label_map is not None and highest == label_map.highest_id - 1
    policies, doubts = [], []
    for file in files:
        is_named = label_map and file.index.texts
        if not (shift_ids or is_named) and ids_start_at_zero([file], label_map) is not None:
            message = "its ids seem to be off by one, but that is not certain"
            remedy = "repair the whole data set in one call, with the --label_map that it follows"
            doubts.append(_doubt(file, "label-out-of-range", message, remedy))
        mistake = box_mistake(file)
        if mistake is None:
            policies.append(Policy(label_map, shift_ids))
            continue
        reading = mistake.readings[0] if len(mistake.readings) == 1 else None
        fraction_reading = AS_WRITTEN if mistake.in_pixels else reading
        pixel_reading = reading if mistake.in_pixels else None
        policies.append(
            Policy(label_map, shift_ids, pixel_reading, fraction_reading, mistake.in_pixels)
        )
        if reading is None:
            message = "many of its boxes share a mistake that has no one clear reading"
            remedy = "see what harness scan says of it, and correct the converter"
            doubts.append(_doubt(file, mistake.code, message, remedy))
    return policies, doubts


def _doubt(file: RecordFile, code: str, message: str, remedy: str) -> Finding:
    cost = "the records that show it are set aside; the others are kept, and may be just as wrong"
    details = cost, f"fix: {remedy}"
    return Finding(code=code, severity="warning", message=message, file=file.path, details=details)
