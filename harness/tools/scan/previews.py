"""One record in full: its features as text, and its picture with the boxes and masks drawn."""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from google.protobuf.message import DecodeError
from PIL import Image

from harness.config.label_map import LabelMap
from harness.findings.fault import errors_among
from harness.images.decoding import check_pixels, decode
from harness.images.drawing import draw_boxes
from harness.images.orientation import turn_boxes, turn_pixels, turn_points
from harness.records.example import (
    IMAGE_KEY,
    LABEL_KEY,
    TEXT_KEY,
    Box,
    Record,
    TfExample,
    check_boxes,
    clip,
    in_fractions,
    in_order,
    read_record,
    stored_boxes,
    stored_values,
)
from harness.records.framing import Frame
from harness.records.tiles import View
from harness.specs.resizers import Resizer
from harness.structures import Instances

_LONGEST_TEXT = 80
_LONGEST_LABEL = 40


class Preview(NamedTuple):
    picture: Image.Image
    caveat: str  # how it differs from what is stored, if it does


def features_of(frame: Frame) -> Any:
    try:
        return TfExample.FromString(frame.payload).features.feature
    except DecodeError:
        return {}


def readable_features(frame: Frame) -> dict[str, list[Any]]:
    """Returns each feature's values, with bytes as text or else as their length."""
    features = features_of(frame)
    return {
        key: [_readable(key, value) for value in stored_values(features, key)]
        for key in sorted(features)
    }


def _readable(key: str, value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else str(value)
    if not isinstance(value, bytes):
        return value
    if len(value) <= _LONGEST_TEXT or (key != IMAGE_KEY and value.isascii()):
        return value.decode(errors="backslashreplace")
    return f"({len(value):,} bytes)"


def preview(
    frame: Frame,
    label_map: LabelMap | None,
    *,
    resizer: Resizer | None = None,
    max_boxes: int | None = None,
    longest_side: int | None = None,
    view: View | None = None,
) -> Preview | None:
    """Draws a record, or a view of it, with its labels. Returns None if no image can be decoded."""
    record = read_record(frame.payload)
    if frame.fault or not record.header.format or errors_among(check_pixels(record.image)):
        return None
    rows = [(a.box, a.label, a.text) for a in record.annotations][:max_boxes]
    caveat = ""
    if not rows and errors_among(record.faults):
        rows, caveat = _unusable_boxes(features_of(frame), *record.labelled_size)
    pixels, turn, points = decode(record.image), record.label_orientation, None
    if record.keypoint_count > 0 and not caveat:
        points = turn_points(record.keypoints.points[:max_boxes], turn)
    # Until the objects are chosen, each one's class is its row.
    objects = Instances(
        boxes=turn_boxes(np.array([box for box, *_ in rows]), turn),
        classes=np.arange(len(rows)),
        weights=np.ones(len(rows)),
        keypoints=points,
    )
    if view:
        objects, pixels = view.objects(objects, (len(pixels), pixels.shape[1])), view.of(pixels)
    image, (down, across) = _resized(Image.fromarray(pixels), resizer or Resizer())
    if longest_side:
        image.thumbnail((longest_side, longest_side))
    labels = [_class_of(rows[n][1], rows[n][2], label_map) for n in objects.classes]
    # The colour follows the class id, so that it is the same in every picture.
    numbers: dict[tuple[int, str], int] = {}
    for label in labels:
        taken = numbers.values()
        numbers.setdefault(label, max(taken) + 1 if label[0] in taken else label[0])
    names = {number: name[:_LONGEST_LABEL] for (_, name), number in numbers.items()}
    classes = np.array([numbers[label] for label in labels])
    shown = [] if caveat or not record.annotations else objects.classes.tolist()
    instances = Instances(
        boxes=objects.boxes * (down, across, down, across),
        classes=classes,
        weights=objects.weights,
        masks=_masks(record, shown, view, image.size, (across, down)),
        keypoints=None if points is None else objects.keypoints * (down, across),
    )
    drawn = draw_boxes(np.asarray(image), instances, names)
    return Preview(Image.fromarray(drawn), caveat)


def _masks(
    record: Record,
    rows: list[int],
    view: View | None,
    canvas: tuple[int, int],
    filled: tuple[float, float],
) -> npt.NDArray[np.bool_] | None:
    """Returns [boxes, height, width] on the canvas, even for masks that miss their boxes."""
    is_damaged = any(fault.code == "mask-undecodable" for fault in record.check_masks())
    if not record.masks.kind or record.mask_faults or is_damaged:
        return None
    width, height = (max(1, round(side * part)) for side, part in zip(canvas, filled, strict=True))
    annotations = [record.annotations[row] for row in rows]
    masks = np.zeros((len(annotations), *canvas[::-1]), bool)
    for mask, annotation in zip(masks, annotations, strict=True):
        upright = turn_pixels(record.masks.decode(annotation.row), record.label_orientation)
        upright = view.of(upright) if view else upright
        resized = Image.fromarray(upright).resize((width, height), Image.Resampling.NEAREST)
        mask[:height, :width] = resized
    return masks


def _unusable_boxes(
    features: Any, height: int, width: int
) -> tuple[list[tuple[Box, int | None, str | None]], str]:
    boxes = stored_boxes(features)
    labels, texts = (stored_values(features, key) for key in (LABEL_KEY, TEXT_KEY))
    rows, caveat = [], ""
    for number, box in enumerate(boxes):
        if not all(map(math.isfinite, box)):
            continue
        if any(fault.code == "box-not-normalized" for fault in check_boxes([box])):
            box, caveat = in_fractions(box, height, width), "boxes are drawn as if in pixels"
        label = labels[number] if len(labels) == len(boxes) else None
        text = texts[number].decode(errors="backslashreplace") if len(texts) == len(boxes) else None
        rows.append((clip(in_order(box)), label, text))
    return rows, caveat


def _class_of(label: int | None, text: str | None, label_map: LabelMap | None) -> tuple[int, str]:
    if text is not None:
        known = label_map.ids.get(text) if label_map else label
        return known or zlib.crc32(text.encode()) % 1000, text
    if label is None:
        return 0, "no class"
    return label, (label_map.names if label_map else {}).get(label, f"class {label}")


def _resized(image: Image.Image, resizer: Resizer) -> tuple[Image.Image, list[float]]:
    """Returns the image on the resizer's canvas, and the fractions of its sides that it fills."""
    size = image.height, image.width
    (height, width), canvas_size = resizer.resized(size), resizer.padded(size)
    if (height, width) != size:
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    if resizer.grayscale:
        image = image.convert("L").convert("RGB")
    if canvas_size != (height, width):
        colour = tuple(round(value) for value in resizer.pad_value[:3])
        canvas = Image.new("RGB", canvas_size[::-1], colour if len(colour) == 3 else 0)
        canvas.paste(image)
        image = canvas
    return image, [height / canvas_size[0], width / canvas_size[1]]
