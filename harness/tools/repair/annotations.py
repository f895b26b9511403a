"""Mending a record's boxes and classes."""

import math
from collections.abc import Iterator
from typing import Any

from harness.findings.render import plural
from harness.records.boxes import Box, check_boxes, clip, has_area, in_order, overshoot
from harness.records.example import (
    CORNER_KEYS,
    LABEL_KEY,
    OBJECT_KINDS,
    TEXT_KEY,
    store,
    stored_boxes,
    stored_values,
    values_of,
)
from harness.records.fault import Fault, errors_among
from harness.records.labels import spelling
from harness.tools.repair.images import declared_size, real_size
from harness.tools.repair.policy import Policy
from harness.tools.scan.mistakes import AS_WRITTEN, reread

_PIXEL_OVERSHOOT = 0.1
_LARGEST_EXACT = 2**24


def mend_types(features: Any) -> Iterator[Fault]:
    """Numbers that were stored as another kind of number, or as text."""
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


def mend_boxes(features: Any, policy: Policy) -> Iterator[Fault]:
    boxes, size = stored_boxes(features), real_size(features)
    if not (boxes and size and all(math.isfinite(value) for box in boxes for value in box)):
        return
    width, height = size
    count = plural(len(boxes), "box")
    reading = policy.share_reading
    is_far_out = any(fault.code == "box-not-normalized" for fault in check_boxes(boxes))
    if reading and reading.mistake:
        boxes = [reread(box, height, width, reading, in_pixels=False) for box in boxes]
        yield Fault("box-inverted", f"rewrote {count}: throughout this file, {reading.mistake}")
    elif is_far_out:
        reading = policy.pixel_reading
        # With two sizes to choose from, nothing says which one the pixels count in.
        if not reading or declared_size(features) not in ([], size):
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
    if not errors_among(check_boxes(boxes)):
        yield from _clip_and_drop(features, boxes)


def _fits_as_pixels(box: Box, height: int, width: int, policy: Policy) -> bool:
    sides = abs(box[2] - box[0]) * height, abs(box[3] - box[1]) * width
    # A side under a pixel means that some of its numbers were shares already.
    return (
        overshoot(box) <= _PIXEL_OVERSHOOT
        and all(side == 0 or side > 0.99 for side in sides)
        and (policy.mostly_pixels or box == in_order(box))
    )


def _clip_and_drop(features: Any, boxes: list[Box]) -> Iterator[Fault]:
    keys = [key for key in features if key.startswith("image/object/")]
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
    for key, corners in zip(CORNER_KEYS, zip(*boxes, strict=True), strict=True):
        store(features[key], list(corners))
    for key in keys if len(kept) < len(boxes) else ():
        values = stored_values(features, key)
        each = len(values) // len(boxes)
        store(features[key], [v for n in kept for v in values[n * each : (n + 1) * each]])


def _box(number: int, box: Box) -> str:
    return f"box {number} (x {box[1]:.4g} to {box[3]:.4g}, y {box[0]:.4g} to {box[2]:.4g})"


def mend_labels(features: Any, policy: Policy) -> Iterator[Fault]:
    if not policy.label_map:
        return
    ids, labels = policy.label_map.ids, values_of(features, LABEL_KEY, "int64_list")
    stored = values_of(features, TEXT_KEY, "bytes_list")
    texts = [text.decode(errors="backslashreplace") for text in stored]
    if labels and not texts and policy.shift_ids:
        store(features[LABEL_KEY], [label + 1 for label in labels])
        yield Fault("label-out-of-range", "added 1 to each class id, as the ids started at 0")
    for text in dict.fromkeys(text for text in texts if text not in ids):
        alike = [name for name in ids if spelling(name) == spelling(text)]
        if len({ids[name] for name in alike}) == 1:
            texts = [alike[0] if other == text else other for other in texts]
            store(features[TEXT_KEY], texts)
            yield Fault("label-unknown-text", f'respelt "{text}" as "{alike[0]}"')
    if texts and len(labels) == len(texts) and all(text in ids for text in texts):
        store(features[LABEL_KEY], [ids[text] for text in texts])
        for text, label in dict.fromkeys(zip(texts, labels, strict=True)):
            if label != ids[text]:
                yield Fault(
                    "label-id-mismatch", f'changed the id of "{text}" from {label} to {ids[text]}'
                )
