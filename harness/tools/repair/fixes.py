"""Fixing records, then checking them as a scan would, so that no error is passed on."""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from harness.config.label_map import spelling
from harness.findings.fault import Fault, errors_among
from harness.images.orientation import UPRIGHT
from harness.records.example import (
    CORNER_KEYS,
    LABEL_KEY,
    OBJECT_KINDS,
    TEXT_KEY,
    Box,
    TfExample,
    check_boxes,
    clip,
    declared_size,
    has_area,
    in_order,
    overshoot,
    store,
    stored_boxes,
    stored_values,
    values_of,
)
from harness.records.framing import Frame
from harness.records.index import NO_LABEL, NO_TEXT, FileIndex, index_frames
from harness.records.label_frames import LIKE_THE_OTHERS
from harness.records.labels import ANY_CLASS, resolve_labels
from harness.text import plural
from harness.tools.repair import pictures
from harness.tools.repair.policy import Policy
from harness.tools.scan.whole_file import AS_WRITTEN, reread

_SHARES_MISTAKE = Fault("box-inverted", "its boxes probably share the mistake of its file's others")
_PIXEL_OVERSHOOT = 0.1
_LARGEST_EXACT = 2**24


class RepairChunk(NamedTuple):
    file_number: int
    frames: list[Frame]
    policy: Policy


class RepairOutcome(NamedTuple):
    frame: Frame  # where it was, with the fixed payload
    filename: str
    changes: list[Fault]  # the code of what was wrong, and what was done about it
    faults: list[Fault]  # what is still wrong
    # Those of its masks and keypoints. It stays, since a detector of boxes can still use it.
    other_faults: list[Fault]


def fix_chunk(chunk: RepairChunk) -> tuple[int, list[RepairOutcome]]:
    fixed = [_fix(frame, chunk.policy) for frame in chunk.frames]
    index = index_frames((frame for frame, _ in fixed), with_pixels=True, with_masks=True)
    outcomes = [
        RepairOutcome(frame, index.filename(number), changes, [], [])
        for number, (frame, changes) in enumerate(fixed)
    ]
    for number, fault in [*index.faults, *_label_faults(index, chunk.policy)]:
        outcomes[number].faults.append(fault)
    for number, fault in [*index.mask_faults, *index.keypoint_faults]:
        outcomes[number].other_faults.append(fault)
    for number, outcome in enumerate(outcomes):
        if errors := errors_among(outcome.faults) or _doubts(index, number, chunk.policy):
            outcomes[number] = outcome._replace(changes=[], faults=errors)
    return chunk.file_number, outcomes


def _doubts(index: FileIndex, number: int, policy: Policy) -> list[Fault]:
    """Returns the errors of a record that looks correct, if its file shows that it may not be."""
    if policy.doubts_every_box and index.records["box_count"][number]:
        return [_SHARES_MISTAKE]
    seems_as_stored = index.details["label_orientation"][number] != UPRIGHT
    return [LIKE_THE_OTHERS] if policy.doubts_every_turn and seems_as_stored else []


def _fix(frame: Frame, policy: Policy) -> tuple[Frame, list[Fault]]:
    if frame.fault:
        return frame, []
    try:
        example = TfExample.FromString(frame.payload)
    except DecodeError:
        return frame, []
    features = example.features.feature
    changes = [
        *_fix_types(features),
        *pictures.fix_image(features, policy),
        *pictures.fix_size(features, policy),
        *_fix_boxes(features, policy),
        *pictures.fix_masks(features),
        *pictures.turn_with_labels(features, policy),
        *_fix_labels(features, policy),
    ]
    if changes:  # A correct record keeps its exact bytes.
        frame = frame._replace(payload=example.SerializeToString(deterministic=True))
    return frame, changes


def _label_faults(index: FileIndex, policy: Policy) -> list[tuple[int, Fault]]:
    if policy.label_map:
        return resolve_labels(index, policy.label_map, policy.label_map.highest_id)[1]
    # With no label map to go by, any text is a class.
    boxes = index.boxes.copy()
    boxes["label"][(boxes["label"] == NO_LABEL) & (boxes["text"] != NO_TEXT)] = ANY_CLASS
    return resolve_labels(replace(index, boxes=boxes), None, ANY_CLASS)[1]


def _fix_types(features: Any) -> Iterator[Fault]:
    """Converts numbers that were stored as another kind of number, or as text."""
    for key, kind in OBJECT_KINDS.items():
        values = stored_values(features, key)
        if kind == "bytes_list" or not values or (was := features[key].WhichOneof("kind")) == kind:
            continue
        try:
            numbers = [float(value) for value in values]
        except ValueError:
            continue
        if kind == "float_list":
            store(features[key], numbers)
        elif all(number.is_integer() and abs(number) <= _LARGEST_EXACT for number in numbers):
            store(features[key], [int(number) for number in numbers])
        else:
            continue
        yield Fault("feature-wrong-type", f"converted {key} from {was} to {kind}")


def _fix_boxes(features: Any, policy: Policy) -> Iterator[Fault]:
    boxes, size = stored_boxes(features), pictures.labelled_size(features)
    if not (boxes and size and all(math.isfinite(value) for box in boxes for value in box)):
        return
    height, width = size
    is_size_in_doubt = declared_size(features) not in (None, size)
    count = plural(len(boxes), "box")
    reading = policy.fraction_reading
    is_far_out = any(fault.code == "box-not-normalized" for fault in check_boxes(boxes))
    if reading and reading.mistake:
        boxes = [reread(box, height, width, reading, in_pixels=False) for box in boxes]
        yield Fault("box-inverted", f"rewrote {count}: throughout this file, {reading.mistake}")
    elif is_far_out:
        reading = policy.pixel_reading
        # With two sizes to choose from, nothing says which one the pixels count in.
        if not reading or is_size_in_doubt:
            return
        boxes = [reread(box, height, width, reading, in_pixels=True) for box in boxes]
        if not all(_fits_as_pixels(box, height, width, policy) for box in boxes):
            return
        also = f"; throughout this file, {reading.mistake}" if reading != AS_WRITTEN else ""
        yield Fault("box-not-normalized", f"divided {count} by {width} x {height} pixels{also}")
    for number, box in enumerate(boxes):
        if reading and box != in_order(box):
            boxes[number] = in_order(box)
            yield Fault("box-inverted", f"put the corners of {_box(number, box)} in order")
    if errors_among(check_boxes(boxes)):
        return
    kept = list(range(len(boxes)))
    # A box past the edge may be the sign that it was drawn at another size, or on a turned picture.
    if not (is_size_in_doubt or pictures.is_turn_in_doubt(features, boxes, policy)):
        kept = yield from _clip_and_drop(features, boxes)
    _store_kept(features, boxes, kept)


def _fits_as_pixels(box: Box, height: int, width: int, policy: Policy) -> bool:
    sides = abs(box[2] - box[0]) * height, abs(box[3] - box[1]) * width
    # A side under a pixel means that some of its numbers were fractions already.
    return (
        overshoot(box) <= _PIXEL_OVERSHOOT
        and all(side == 0 or side > 0.99 for side in sides)
        and (policy.mostly_pixels or box == in_order(box))
    )


def _object_keys(features: Any) -> list[str]:
    return [key for key in features if key.startswith("image/object/")]


def _clip_and_drop(features: Any, boxes: list[Box]) -> Generator[Fault, None, list[int]]:
    """Clips `boxes` in place, and returns the numbers of those to keep."""
    keys = _object_keys(features)
    # Keypoints come several to a box. A list of any other length could not be kept in step.
    can_drop = all(len(stored_values(features, key)) % len(boxes) == 0 for key in keys)
    kept = []
    for number, box in enumerate(boxes):
        if not has_area(clip(box)):
            if can_drop:
                yield Fault("box-empty", f"removed {_box(number, box)}, which has no area")
                continue
        elif check_boxes([box]):
            boxes[number] = clip(box)
            yield Fault("box-out-of-range", f"clipped {_box(number, box)} to the image")
        kept.append(number)
    return kept


def _store_kept(features: Any, boxes: list[Box], kept: list[int]) -> None:
    for key, corners in zip(CORNER_KEYS, zip(*boxes, strict=True), strict=True):
        store(features[key], list(corners))
    for key in _object_keys(features) if len(kept) < len(boxes) else ():
        values = stored_values(features, key)
        each = len(values) // len(boxes)
        store(features[key], [v for n in kept for v in values[n * each : (n + 1) * each]])


def _box(number: int, box: Box) -> str:
    return f"box {number} (x {box[1]:.4g} to {box[3]:.4g}, y {box[0]:.4g} to {box[2]:.4g})"


def _fix_labels(features: Any, policy: Policy) -> Iterator[Fault]:
    labels = values_of(features, LABEL_KEY, "int64_list")
    stored = values_of(features, TEXT_KEY, "bytes_list")
    texts = [text.decode(errors="backslashreplace") for text in stored]
    if labels and policy.id_shift and not (texts and policy.label_map):
        shifted = [label + policy.id_shift for label in labels]
        store(features[LABEL_KEY], [n if abs(n) <= ANY_CLASS else 0 for n in shifted])  # 0 is bad.
        yield Fault("label-out-of-range", f"added {policy.id_shift} to each class id")
    if not policy.label_map:
        return
    ids = policy.label_map.ids
    for text in dict.fromkeys(text for text in texts if text not in ids):
        alike = [name for name in ids if spelling(name) == spelling(text)]
        if len({ids[name] for name in alike}) == 1:
            texts = [alike[0] if other == text else other for other in texts]
            store(features[TEXT_KEY], texts)
            yield Fault("label-unknown-text", f'changed "{text}" to "{alike[0]}"')
    if texts and len(labels) == len(texts) and all(text in ids for text in texts):
        store(features[LABEL_KEY], [ids[text] for text in texts])
        for text, label in dict.fromkeys(zip(texts, labels, strict=True)):
            if label != ids[text]:
                yield Fault(
                    "label-id-mismatch", f'changed the id of "{text}" from {label} to {ids[text]}'
                )
