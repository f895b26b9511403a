"""Fixing a record's image and masks, and fitting its labels to the image."""

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.findings.fault import Fault, errors_among, identify
from harness.images.decoding import Header, check_header, check_pixels
from harness.images.orientation import UPRIGHT, turn_boxes, turn_pixels, turn_points, turn_size
from harness.images.transcoding import format_name, rescue, to_rgb
from harness.records.example import (
    CORNER_KEYS,
    IMAGE_KEY,
    SIZE_KEYS,
    Box,
    check_boxes,
    declared_size,
    store,
    stored_boxes,
    values_of,
)
from harness.records.keypoints import X_KEY, Y_KEY
from harness.records.label_frames import is_shaped_as_turned, judge_labels
from harness.records.masks import MASK_KEY, MaskKind, as_png, hidden_mask, read_masks
from harness.specs.resizers import Size
from harness.text import plural
from harness.tools.repair.policy import Policy
from harness.tools.scan.whole_file import PIXELS_FROM, WRONG_SIDES


def labelled_size(features: Any) -> Size | None:
    """Returns the size of the picture that was labelled, or None if there is no image."""
    if not (header := _image(features)[1]).format:
        return None
    size, is_turned = header[1:3], is_shaped_as_turned(header, declared_size(features))
    return turn_size(size, header.orientation) if is_turned else size


def is_turn_in_doubt(features: Any, boxes: list[Box], policy: Policy) -> bool:
    faults = judge_labels(_image(features)[1], declared_size(features), boxes)[1]
    return bool(errors_among(faults)) and not policy.choices.drawn_as


def fix_image(features: Any, policy: Policy) -> Iterator[Fault]:
    data, header, faults = _image(features)
    if data and not header.format:
        rescued, errors = rescue(data)
        if not errors:
            _replace(features, rescued)
            what = identify(data) or "an image in another format"
            yield Fault("image-undecodable", f"transcoded {what} to {_name(rescued)}")
            yield from fix_image(features, policy)
        return
    is_evident = is_shaped_as_turned(header, declared_size(features))
    turns = is_evident or (header.orientation != UPRIGHT and policy.choices.drawn_as == "turned")
    odd_format = next((fault for fault in faults if fault.code == "image-converted"), None)
    if not (turns or odd_format) or _is_damaged(data):
        return
    _replace(features, fixed := to_rgb(data, upright=turns))
    if turns:
        why = "which gives the declared size" if is_evident else "and left its labels as they were"
        yield Fault("image-exif-rotation", f"turned the image as its EXIF tag says, {why}")
    if odd_format:
        stored = odd_format.message.partition(";")[0]
        yield Fault("image-converted", f"transcoded to 8-bit RGB {_name(fixed)}; it was {stored}")


def fix_size(features: Any, policy: Policy) -> Iterator[Fault]:
    """Corrects a wrong declared size, once it is known which size the boxes were drawn at."""
    declared, real, boxes = declared_size(features), labelled_size(features), stored_boxes(features)
    if not (declared and real) or declared == real:
        return
    message = "changed the declared size from {1} x {0} to the real {3} x {2}"
    is_explained = policy.fraction_reading is WRONG_SIDES and declared == real[::-1]
    if boxes and min(declared) > 0 and not is_explained:
        if not (drawn_size := policy.choices.drawn_size):
            return  # The declared size is the only sign that the boxes may be wrong.
        scale = np.divide(declared, real)
        in_pixels = np.max(boxes) > PIXELS_FROM * max(1, *1 / scale)
        if in_pixels == (drawn_size == "declared"):
            _store_boxes(features, np.array(boxes) * np.tile(1 / scale if in_pixels else scale, 2))
            if not in_pixels:
                _store_points(features, _stored_points(features) * scale)
            message += f", and rescaled {plural(len(boxes), 'box')} drawn at the {drawn_size} size"
    _store_size(features, real)
    yield Fault("image-size-mismatch", message.format(*declared, *real))


def fix_masks(features: Any) -> Iterator[Fault]:
    masks = values_of(features, MASK_KEY, "bytes_list")
    for row, png in enumerate(masks):
        if hidden := hidden_mask(png):
            features[MASK_KEY].bytes_list.value[row] = as_png(hidden[0])
            pixels = plural(int(hidden[0].sum()), "pixel")
            yield Fault("mask-wrong-channel", f"moved the {pixels} of mask {row} from {hidden[1]}")


def turn_with_labels(features: Any, policy: Policy) -> Iterator[Fault]:
    """Turns an image that was labelled as stored upright, with its boxes, keypoints and masks."""
    if policy.choices.drawn_as != "stored":
        return
    (data, header, _), boxes = _image(features), stored_boxes(features)
    if (turn := header.orientation) == UPRIGHT or _is_damaged(data):
        return
    if errors_among(check_boxes(boxes)):  # Turning would put a backward box in order.
        return
    _replace(features, to_rgb(data, upright=True))
    if declared := declared_size(features):
        _store_size(features, turn_size(declared, turn))
    if boxes:
        _store_boxes(features, turn_boxes(np.array(boxes), turn))
    points = _stored_points(features)
    is_placeholder = (points <= 0).all(-1, keepdims=True)
    _store_points(features, np.where(is_placeholder, points, turn_points(points, turn)))
    if MASK_KEY in features:
        _turn_masks(features[MASK_KEY], header, len(boxes))
    yield Fault("image-exif-rotation", "turned the image as its EXIF tag says, with its labels")


def _turn_masks(feature: Any, header: Header, count: int) -> None:
    masks, faults = read_masks(feature, header[1:3], count)
    if faults or not masks.kind:
        return
    if masks.kind is MaskKind.NUMERICAL_MASKS:
        turned = [turn_pixels(masks.decode(row), header.orientation) for row in range(count)]
        store(feature, np.ravel(turned).astype(float).tolist())
        return
    for row in range(count):
        with contextlib.suppress(Exception):  # A damaged mask stays, for the checks to name.
            mask = turn_pixels(masks.decode(row), header.orientation)
            feature.bytes_list.value[row] = as_png(mask)


def _image(features: Any) -> tuple[bytes, Header, list[Fault]]:
    images = values_of(features, IMAGE_KEY, "bytes_list")
    return (images[0], *check_header(images[0])) if len(images) == 1 else (b"", Header(), [])


def _is_damaged(data: bytes) -> bool:
    """Returns whether an image is damaged. Writing such an image again would hide that."""
    return any(f.code == "image-damaged" or f.severity == "error" for f in check_pixels(data))


def _name(data: bytes) -> str:
    return format_name(data).upper()


def _replace(features: Any, data: bytes) -> None:
    store(features[IMAGE_KEY], [data])
    described = {
        "image/format": format_name(data),
        "image/key/sha256": hashlib.sha256(data).hexdigest(),
    }
    for key, value in described.items():
        if key in features:
            store(features[key], [value])


def _store_size(features: Any, size: Size) -> None:
    for key, side in zip(SIZE_KEYS, size, strict=True):
        store(features[key], [side])


def _store_boxes(features: Any, boxes: Any) -> None:
    for key, corners in zip(CORNER_KEYS, boxes.T.tolist(), strict=True):
        store(features[key], corners)


def _stored_points(features: Any) -> Any:
    """Returns [keypoints, 2], and none if their lists do not line up."""
    ys, xs = (values_of(features, key, "float_list") for key in (Y_KEY, X_KEY))
    return np.array([ys, xs] if len(ys) == len(xs) else [[], []]).T


def _store_points(features: Any, points: Any) -> None:
    for key, values in zip((Y_KEY, X_KEY), points.T.tolist(), strict=True):
        if values:
            store(features[key], values)
