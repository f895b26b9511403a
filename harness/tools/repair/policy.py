"""What whole files show about their converter, which no single record could."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from harness.config.label_map import LabelMap
from harness.findings.finding import Finding
from harness.records.cache import RecordFile
from harness.records.label_frames import also_in_doubt
from harness.records.labels import FEWEST_RECORDS, ids_start_at_zero, records_with_id_zero
from harness.tools.scan.whole_file import AS_WRITTEN, BoxReading, box_mistake

DrawnSize = Literal["declared", "real"]
DrawnAs = Literal["stored", "turned"]


class RepairChoices(NamedTuple):
    """The user's answers to what the records cannot show, each named as its flag."""

    shift_class_ids: int | None = None
    drawn_size: DrawnSize | None = None
    drawn_as: DrawnAs | None = None


@dataclass(frozen=True)
class Policy:
    label_map: LabelMap | None
    choices: RepairChoices
    id_shift: int = 0
    # How to read the boxes that are in pixels, and the others. None if there is no clear way.
    pixel_reading: BoxReading | None = AS_WRITTEN
    fraction_reading: BoxReading | None = AS_WRITTEN
    mostly_pixels: bool = False
    doubts_every_box: bool = False  # The converter made a mistake, and it is not clear which.
    doubts_every_turn: bool = False  # Records that seem labelled as stored probably were not.


def id_shift(
    files: Sequence[RecordFile], label_map: LabelMap | None, choices: RepairChoices
) -> int:
    if choices.shift_class_ids is not None:
        return choices.shift_class_ids
    # The files are judged together, since one shard may happen to lack the first or last class.
    fits_map = label_map and ids_start_at_zero(files, label_map) == label_map.highest_id - 1
    return int(bool(fits_map) and records_with_id_zero(files) >= FEWEST_RECORDS)


def doubtful_ids(
    files: Sequence[RecordFile], label_map: LabelMap | None, choices: RepairChoices
) -> tuple[str, int] | None:
    """Returns a file and its highest id, if ids seem to start at 0 and nothing settles that."""
    if choices.shift_class_ids is not None or id_shift(files, label_map, choices):
        return None
    by_id = [file for file in files if not (label_map and file.index.texts)]
    for group in (by_id, *([file] for file in by_id)):
        if (highest := ids_start_at_zero(group, label_map)) is not None:
            return group[0].path, highest
    return None


def choose_policies(
    files: Sequence[RecordFile], label_map: LabelMap | None, choices: RepairChoices
) -> tuple[list[Policy], list[Finding]]:
    """Returns a policy for each file, and a warning for each mistake with no one clear reading."""
    shift = id_shift(files, label_map, choices)
    policies, doubts = [], []
    for file in files:
        doubted = also_in_doubt(file.index.details, file.index.faults)
        plain = Policy(label_map, choices, shift, doubts_every_turn=bool(doubted))
        mistake = box_mistake(file)
        if mistake is None:
            policies.append(plain)
            continue
        reading = mistake.readings[0] if len(mistake.readings) == 1 else None
        policy = replace(
            plain,
            pixel_reading=reading if mistake.in_pixels else None,
            fraction_reading=AS_WRITTEN if mistake.in_pixels else reading,
            mostly_pixels=mistake.in_pixels,
            doubts_every_box=len(mistake.readings) > 1 and not mistake.in_pixels,
        )
        policies.append(policy)
        if reading is None:
            doubts.append(_doubt(file, mistake.code, policy))
    return policies, doubts


def _doubt(file: RecordFile, code: str, policy: Policy) -> Finding:
    cost = "the records that show it are set aside; the others are kept, and may be just as wrong"
    return Finding(
        code=code,
        severity="warning",
        message="many of its boxes share a mistake that has no one clear reading",
        file=file.path,
        details=(
            "every record with boxes is set aside" if policy.doubts_every_box else cost,
            "fix: see what harness scan says of it, and correct the converter",
        ),
    )
