"""From one sample to its tf.train.Example, with the checks that scan and training make."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from harness.annotations.files import read_bytes
from harness.annotations.outlines import Shape, Size, draw
from harness.annotations.samples import Object, Sample
from harness.findings.fault import Fault, errors_among, identify
from harness.findings.finding import Finding, HarnessError, errors_in
from harness.images.decoding import Header, ImageFormat, check_header, check_pixels
from harness.images.orientation import SIDEWAYS, UPRIGHT
from harness.images.transcoding import format_name, rescue, to_rgb
from harness.records.example import (
    CORNER_KEYS,
    IMAGE_KEY,
    LABEL_KEY,
    TEXT_KEY,
    check_boxes,
    clip,
    has_area,
    in_fractions,
    serialize,
)
from harness.records.framing import MAX_PAYLOAD_BYTES
from harness.records.keypoints import AREA_KEY, VISIBILITY_KEY, X_KEY, Y_KEY
from harness.records.label_frames import fits, is_shaped_as_turned
from harness.records.masks import LEAST_INSIDE, MASK_KEY, Mask, as_png, fraction_inside, is_its_box
from harness.text import short_path

_TOO_LARGE = Fault("image-too-large", "it is too large for a record, whose limit is 1 GiB")
_LOOK = "check it with harness show"
_ABOUT_BOXES = {
    "box-not-finite": ("is not made of numbers", "correct or remove it"),
    "box-not-normalized": ("lies far outside the image", "check its units, and the image's size"),
    "box-inverted": ("ends before it starts", "swap the two values, or check the columns' names"),
    "box-empty": ("covers none of the image, and is left out", "draw it again, or remove it"),
    "box-out-of-range": ("reaches past the edge, and is clipped", "check the image's size"),
}


class RecordSchema(NamedTuple):
    """What every record holds."""

    ids: dict[str, int]
    has_masks: bool
    keypoints: dict[int, dict[str, int]]  # their columns, by class id and name; empty for none
    num_keypoints: int


class Packed(NamedTuple):
    findings: list[Finding]
    payload: bytes = b""  # empty if there is an error
    digest: bytes = b""
    classes: tuple[int, ...] = ()
    keypoints: int = 0  # labelled ones
    shaped_masks: int = 0  # that are more than their boxes, filled in


def pack_sample(
    sample: Sample, outlines: Mapping[int, Sequence[Shape]], schema: RecordSchema
) -> Packed:
    findings = list(sample.findings)
    if sample.image is None:
        return Packed(findings)
    try:
        data, faults = _usable_image(sample)
    except HarnessError as error:
        return Packed([*findings, *error.findings])
    header = check_header(data)[0]
    if errors_among(faults):
        return Packed([*findings, *(_about_image(sample, fault) for fault in faults)])
    size, frame = (header.height, header.width), _frame(sample, header, faults)
    findings += [_about_image(sample, fault) for fault in faults]
    if sample.size == size[::-1] and _better_fit(sample, size, sample.size) != size:
        message = "its boxes fit only the image turned sideways, and no EXIF tag says which way"
        remedy = "turn the image as it was when it was labelled"
        return Packed([*findings, sample.place.invalid(message, remedy)])
    units = frame if sample.in_pixels else (1, 1)
    objects = _in_fractions(sample, units, findings)
    if errors_in(findings):
        return Packed(findings)

    digest = hashlib.sha256(data)
    features: dict[str, list[Any]] = {
        **_features(sample, objects, schema.ids),
        IMAGE_KEY: [data],
        "image/format": [format_name(data)],
        "image/height": [header.height],
        "image/width": [header.width],
        "image/key/sha256": [digest.hexdigest()],
    }
    shaped_masks = 0
    if schema.has_masks:
        features[MASK_KEY] = []
        for item in objects:
            try:
                mask = _mask(item, outlines, size, frame, units)
                features[MASK_KEY].append(as_png(mask))
                shaped_masks += not is_its_box(mask, item.box)
            except ValueError as error:
                message, remedy = f'this "{item.name}": {error}', "draw its outline, or remove it"
                findings.append(item.place.invalid(message, remedy))
    if schema.num_keypoints:
        features |= _keypoints(objects, schema, units, findings)
        scale = size[0] * size[1] / (frame[0] * frame[1])
        if any(item.area for item in objects):
            features[AREA_KEY] = [item.area * scale for item in objects]
    if len(payload := serialize(features)) > MAX_PAYLOAD_BYTES:
        findings.append(_about_image(sample, _TOO_LARGE))
    if errors_in(findings):
        return Packed(findings)
    labelled = sum(map(bool, features.get(VISIBILITY_KEY, [])))
    classes = tuple(features[LABEL_KEY])
    return Packed(findings, payload, digest.digest(), classes, labelled, shaped_masks)


def packed_image(sample: Sample) -> bytes:
    """Returns the bytes that a sample's record gets, or none if its image cannot be read."""
    try:
        return _usable_image(sample)[0]
    except HarnessError:
        return b""


def _about_image(sample: Sample, fault: Fault) -> Finding:
    named = fault._replace(message=f"{short_path(str(sample.image))}: {fault.message}")
    is_done = fault.code in ("image-converted", "image-exif-rotation", "image-size-mismatch")
    remedy = _LOOK if is_done else "replace or remove that image"
    return sample.place.fault(named, *([] if fault.severity == "note" else [f"fix: {remedy}"]))


def _in_fractions(sample: Sample, units: Size, findings: list[Finding]) -> list[Object]:
    """Returns the objects whose boxes cover some of the image, with those boxes as fractions."""
    objects = []
    frame = "{1} x {0} pixels".format(*units) if sample.in_pixels else "fractions from 0 to 1"
    for item in sample.objects:
        box = in_fractions(item.box, *units)
        findings += [_about_box(item, fault, frame) for fault in check_boxes([box])]
        if has_area(box := clip(box)):
            objects.append(item._replace(box=box))
    return objects


def _mask(
    item: Object, outlines: Mapping[int, Sequence[Shape]], size: Size, frame: Size, units: Size
) -> Mask:
    if item.outline is None:
        raise ValueError("it has only a box, and --masks needs an outline")
    if not (mask := draw(outlines[item.outline], size, frame, units)).any():
        raise ValueError("its mask covers none of the image")
    if (inside := fraction_inside(mask, item.box)) < LEAST_INSIDE:
        raise ValueError(f"{1 - inside:.0%} of its mask lies outside its box")
    return mask


def _keypoints(
    objects: list[Object], schema: RecordSchema, units: Size, findings: list[Finding]
) -> dict[str, list[Any]]:
    """Gives every box every class's keypoints. Visibility is COCO's: 0 is unlabelled, 1 hidden."""
    count = schema.num_keypoints * len(objects)
    ys, xs, visibility = [0.0] * count, [0.0] * count, [0] * count
    for row, item in enumerate(objects):
        for point in item.keypoints:
            y, x = point.y / units[0], point.x / units[1]
            if 0 <= y <= 1 and 0 <= x <= 1:
                at = (
                    row * schema.num_keypoints + schema.keypoints[schema.ids[item.name]][point.name]
                )
                ys[at], xs[at], visibility[at] = y, x, 1 if point.is_hidden else 2
            else:
                where = f'the keypoint "{point.name}" (x {point.x:g}, y {point.y:g})'
                message = f"{where} lies off the image, and is packed as unlabelled"
                remedy = "fix: check its units, and the image's size"
                findings.append(item.place.finding("warning", "annotation-unused", message, remedy))
    return {Y_KEY: ys, X_KEY: xs, VISIBILITY_KEY: visibility}


def _usable_image(sample: Sample) -> tuple[bytes, list[Fault]]:
    assert sample.image
    if os.path.isfile(sample.image) and sample.image.stat().st_size > MAX_PAYLOAD_BYTES:
        return b"", [_TOO_LARGE]
    if not (data := read_bytes(sample.image)):
        return data, [Fault("image-missing", "this file is empty")]
    rescued, errors = rescue(data)
    if errors := errors or errors_among(pixel_faults := check_pixels(rescued)):
        return data, errors
    header, faults = check_header(rescued)
    if rescued is not data:
        what = identify(data) or "in another format"
        faults = [Fault("image-converted", f"it is {what}, and is packed as {header.format.name}")]
    turn, why = _turning(sample, header)
    data, faults = rescued, faults + why
    # An 8-bit JPEG or PNG trains as it is, so only the others are written again.
    if turn or header.is_16_bit or header.format not in (ImageFormat.JPEG, ImageFormat.PNG):
        data = to_rgb(data, upright=turn)
    return data, faults + pixel_faults


def _turning(sample: Sample, header: Header) -> tuple[bool, list[Fault]]:
    """Tells whether the boxes were drawn on the picture as its EXIF tag turns it."""
    if header.orientation == UPRIGHT:
        return False, []
    tag, stored = f"its EXIF tag (orientation {header.orientation})", (header.height, header.width)
    is_turned, evidence = is_shaped_as_turned(header, sample.size), "the annotation's size"
    if header.orientation in SIDEWAYS and (is_turned is None or sample.size == stored):
        # Converters copy the stored size from the file, whatever the annotation tool showed.
        turned = header.width, header.height
        if _better_fit(sample, stored, turned) != stored:
            is_turned, evidence = True, "where its boxes reach"
        elif _better_fit(sample, turned, stored) != turned:
            is_turned, evidence = False, "where its boxes reach"
    if is_turned:
        return True, [Fault("image-converted", f"turned as {tag} says, to agree with {evidence}")]
    if is_turned is False:
        message = f"by {evidence} it was labelled as stored; training turns both as {tag} says"
        return False, [Fault("image-exif-rotation", message)]
    message = f"turned as {tag} says, as most annotation tools show it; no size confirms that"
    return True, [Fault("image-exif-rotation", message)]


def _better_fit(sample: Sample, likely: Size, other: Size) -> Size:
    """Chooses the `other` size only if the boxes' pixels fit it, and not the `likely` one."""
    boxes = [item.box for item in sample.objects] if sample.in_pixels else []
    return other if fits(boxes, other) and not fits(boxes, likely) else likely


def _frame(sample: Sample, header: Header, faults: list[Fault]) -> tuple[int, int]:
    """Returns the size that the boxes' pixels count in."""
    real = header.height, header.width
    if sample.size in (None, real) or not sample.size:
        return real
    # An image that was resized keeps its boxes' fractions. Swapped sides are a converter's slip.
    chosen = real if sample.size == real[::-1] else _better_fit(sample, sample.size, real)
    message = "it is {1} x {0} pixels, but annotated as {3} x {2}".format(*real, *sample.size)
    if sample.in_pixels:
        message += f"; its boxes are read as drawn on {chosen[1]} x {chosen[0]}"
    faults.append(Fault("image-size-mismatch", message))
    return chosen


def _about_box(item: Object, fault: Fault, frame: str) -> Finding:
    complaint, remedy = _ABOUT_BOXES[fault.code]
    ymin, xmin, ymax, xmax = item.box
    where = f"x {xmin:g} to {xmax:g}, y {ymin:g} to {ymax:g}, in {frame}"
    message = f'this "{item.name}" box ({where}) {complaint}'
    return item.place.fault(fault._replace(message=message), f"fix: {remedy}")


def _features(sample: Sample, objects: list[Object], ids: dict[str, int]) -> dict[str, list[Any]]:
    name = os.fsencode(sample.known_as.name)
    return {
        "image/filename": [name],
        "image/source_id": [name],
        **{key: [float(item.box[n]) for item in objects] for n, key in enumerate(CORNER_KEYS)},
        TEXT_KEY: [item.name for item in objects],
        LABEL_KEY: [ids[item.name] for item in objects],
        "image/object/is_crowd": [int(item.is_crowd) for item in objects],
        "image/object/difficult": [int(item.is_difficult) for item in objects],
        "image/object/truncated": [int(item.is_truncated) for item in objects],
    }
