"""Mending records, then checking them as a scan would, so that no error is passed on."""

from dataclasses import replace
from typing import NamedTuple

from google.protobuf.message import DecodeError

from harness.records.example import Example
from harness.records.fault import Fault, errors_among
from harness.records.framing import Frame
from harness.records.index import NO_LABEL, NO_TEXT, FileIndex, index_frames
from harness.records.labels import ANY_CLASS, resolve_labels
from harness.tools.repair.annotations import mend_boxes, mend_labels, mend_types
from harness.tools.repair.images import mend_image, mend_size
from harness.tools.repair.policy import Policy


class Stretch(NamedTuple):
    file_number: int
    frames: list[Frame]
    policy: Policy


class Outcome(NamedTuple):
    frame: Frame  # where it was, with the mended payload
    filename: str
    changes: list[Fault]  # the code of what was wrong, and what was done about it
    faults: list[Fault]  # what is still wrong


def mend_stretch(stretch: Stretch) -> tuple[int, list[Outcome]]:
    mended = [_mend(frame, stretch.policy) for frame in stretch.frames]
    index = index_frames((frame for frame, _ in mended), with_pixels=True)
    outcomes = [
        Outcome(frame, index.filename(number), changes, [])
        for number, (frame, changes) in enumerate(mended)
    ]
    for number, fault in [*index.faults, *_label_faults(index, stretch.policy)]:
        outcomes[number].faults.append(fault)
    for number, outcome in enumerate(outcomes):
        if errors := errors_among(outcome.faults):
            outcomes[number] = outcome._replace(changes=[], faults=errors)
    return stretch.file_number, outcomes


def _mend(frame: Frame, policy: Policy) -> tuple[Frame, list[Fault]]:
    if frame.fault:
        return frame, []
    try:
        example = Example.FromString(frame.payload)
    except DecodeError:
        return frame, []
    features = example.features.feature
    changes = [
        *mend_types(features),
        *mend_image(features),
        *mend_boxes(features, policy),
        *mend_size(features),
        *mend_labels(features, policy),
    ]
    if changes:  # A sound record keeps its very bytes.
        frame = frame._replace(payload=example.SerializeToString(deterministic=True))
    return frame, changes


def _label_faults(index: FileIndex, policy: Policy) -> list[tuple[int, Fault]]:
    if policy.label_map:
        return resolve_labels(index, policy.label_map, policy.label_map.highest_id)[1]
    # With no label map to go by, any text is a class.
    boxes = index.boxes.copy()
    boxes["label"][(boxes["label"] == NO_LABEL) & (boxes["text"] != NO_TEXT)] = ANY_CLASS
    return resolve_labels(replace(index, boxes=boxes), None, ANY_CLASS)[1]
