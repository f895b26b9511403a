"""Reading one tf.train.Example, with every check that needs neither a config nor its pixels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from harness.config.schema import message_class
from harness.findings.fault import Fault, errors_among
from harness.images.decoding import Header, check_header
from harness.images.orientation import UPRIGHT, turn_size
from harness.records.keypoints import X_KEY, Y_KEY, StoredKeypoints, read_keypoints
from harness.records.label_frames import judge_labels
from harness.records.masks import MASK_KEY, StoredMasks, check_masks, read_masks
from harness.specs.resizers import Size

TfExample = message_class("Example")

IMAGE_KEY = "image/encoded"
LABEL_KEY = "image/object/class/label"
TEXT_KEY = "image/object/class/text"
DIFFICULT_KEY = "image/object/difficult"
SIZE_KEYS = "image/height", "image/width"
CORNER_KEYS = [f"image/object/bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")]
OBJECT_KINDS = {
    **dict.fromkeys(CORNER_KEYS, "float_list"),
    LABEL_KEY: "int64_list",
    TEXT_KEY: "bytes_list",
    "image/object/weight": "float_list",
    "image/object/is_crowd": "int64_list",
}
_KINDS = {IMAGE_KEY: "bytes_list", **OBJECT_KINDS}

Box = tuple[float, float, float, float]  # ymin, xmin, ymax, xmax, as fractions of the image

# Overshoot up to here is a box drawn past the edge. Beyond it, the numbers are no fractions.
_MAX_OVERSHOOT = 0.5
# Less than this is the rounding of a division, not worth a warning.
_ROUNDING = 1e-5


class Annotation(NamedTuple):
    """One object as it is stored. The label map turns these into `Instances`."""

    box: Box  # clipped to the image
    label: int | None
    text: str | None
    weight: float
    is_crowd: bool
    is_difficult: bool
    row: int  # in the record's lists, where boxes that are left out keep their places


@dataclass
class Record:
    filename: str = ""
    image: bytes = b""
    header: Header = field(default_factory=Header)
    label_orientation: int = UPRIGHT  # by which its labels must be turned, to be upright
    annotations: list[Annotation] = field(default_factory=list)
    boxes_read: int = 0  # usable or not
    faults: list[Fault] = field(default_factory=list)
    masks: StoredMasks = field(default_factory=StoredMasks)
    mask_faults: list[Fault] = field(default_factory=list)  # that their headers show
    keypoint_count: int = 0  # for each box
    keypoints: StoredKeypoints = field(default_factory=StoredKeypoints)
    keypoint_faults: list[Fault] = field(default_factory=list)

    @property
    def labelled_size(self) -> Size:
        """Returns the size of the picture that was labelled: the stored one, or the turned one."""
        upright = turn_size((self.header.height, self.header.width), self.header.orientation)
        return turn_size(upright, self.label_orientation)

    def check_masks(self) -> list[Fault]:
        """Decodes them, unless their headers are faulty already."""
        boxes = ((each.row, each.box) for each in self.annotations)
        return self.mask_faults or check_masks(self.masks, boxes)


def serialize(features: dict[str, list[Any]]) -> bytes:
    example = TfExample()
    for key, values in features.items():
        store(example.features.feature[key], values)
    return bytes(example.SerializeToString(deterministic=True))


def store(feature: Any, values: list[Any]) -> None:
    """Replaces a feature's values. With none, it keeps its kind."""
    if kind := feature.WhichOneof("kind"):
        del getattr(feature, kind).value[:]
    values = [value.encode() if isinstance(value, str) else value for value in values]
    if values:
        kinds = {bytes: feature.bytes_list, float: feature.float_list, int: feature.int64_list}
        kinds[type(values[0])].value.extend(values)


def stored_values(features: Any, key: str) -> list[Any]:
    """Returns a feature's values, of whatever kind."""
    kind = features[key].WhichOneof("kind") if key in features else None
    return values_of(features, key, kind) if kind else []


def read_record(payload: bytes) -> Record:
    try:
        features = TfExample.FromString(payload).features.feature
    except DecodeError:
        return Record(faults=[Fault("record-not-example", "it is not a tf.train.Example")])
    names = values_of(features, "image/filename", "bytes_list")
    names = [name for name in names + values_of(features, "image/source_id", "bytes_list") if name]
    record = Record(filename=_text(names[0]) if names else "")
    record.faults += _wrong_types(features)
    if not record.faults:
        _read_image(features, record)
        _read_annotations(features, record)
    # Where only the labels' turn is in doubt, show still draws them all.
    is_readable = all(f.code == "image-exif-ambiguous" for f in errors_among(record.faults))
    if MASK_KEY in features and is_readable:
        size = record.labelled_size
        record.masks, record.mask_faults = read_masks(features[MASK_KEY], size, record.boxes_read)
    if (Y_KEY in features or X_KEY in features) and is_readable:
        rows, boxes = [a.row for a in record.annotations], [a.box for a in record.annotations]
        found = read_keypoints(features, record.boxes_read, rows, boxes)
        record.keypoint_count, record.keypoints, record.keypoint_faults = found
    return record


def declared_size(features: Any) -> Size | None:
    size = [value for key in SIZE_KEYS for value in values_of(features, key, "int64_list")]
    return (size[0], size[1]) if len(size) == 2 else None


def stored_boxes(features: Any) -> list[Box]:
    """Returns the boxes as they are written, valid or not, or none if their lists differ."""
    corners = [values_of(features, key, "float_list") for key in CORNER_KEYS]
    return list(zip(*corners, strict=True)) if len(set(map(len, corners))) == 1 else []


def _text(value: bytes) -> str:
    return value.decode("utf-8", "backslashreplace")


def values_of(features: Any, key: str, kind: str) -> list[Any]:
    values: list[Any] = getattr(features[key], kind).value[:] if key in features else []
    return values


def _wrong_types(features: Any) -> list[Fault]:
    for key, kind in _KINDS.items():
        stored = features[key].WhichOneof("kind") if key in features else None
        if stored not in (None, kind) and values_of(features, key, stored):
            return [Fault("feature-wrong-type", f"{key} is stored as {stored}, not as {kind}")]
    return []


def _read_image(features: Any, record: Record) -> None:
    images = values_of(features, IMAGE_KEY, "bytes_list")
    if len(images) > 1:
        message = f"{IMAGE_KEY} holds {len(images)} values, not one"
        record.faults.append(Fault("feature-wrong-type", message))
        return
    if not images or not images[0]:
        keys = ", ".join(sorted(features)[:6]) or "none"
        message = f"{IMAGE_KEY} is empty" if images else f"it has no {IMAGE_KEY} (it has: {keys})"
        record.faults.append(Fault("image-missing", message))
        return
    record.image = images[0]
    record.header, faults = check_header(record.image)
    record.faults += faults
    if not record.header.format:
        return
    declared = declared_size(features)
    boxes = stored_boxes(features) if record.header.orientation != UPRIGHT else []
    record.label_orientation, faults = judge_labels(record.header, declared, boxes)
    record.faults += faults
    real = record.labelled_size
    if declared and declared != real and (boxes or declared != record.header[1:3]):
        message = "declared as {1} x {0} pixels, but it is {3} x {2}, and is used at that size"
        record.faults.append(Fault("image-size-mismatch", message.format(*declared, *real)))


def _read_annotations(features: Any, record: Record) -> None:
    lists = {key: values_of(features, key, kind) for key, kind in OBJECT_KINDS.items()}
    lengths = {key: len(values) for key, values in lists.items() if values or key in CORNER_KEYS}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{key.rpartition('/')[2]} {n}" for key, n in lengths.items())
        record.faults.append(Fault("box-lists-ragged", f"its lists differ in length: {counts}"))
        return
    *corners, labels, texts, weights, crowds = lists.values()
    boxes: list[Box] = list(zip(*corners, strict=True))
    record.boxes_read = len(boxes)
    faults = check_boxes(boxes)
    if not all(math.isfinite(weight) and weight >= 0 for weight in weights):
        faults = [Fault("box-not-finite", "a box's weight is negative or not a number")]
    record.faults += faults
    if any(fault.severity == "error" for fault in faults):
        return
    rows = zip(
        map(clip, boxes) if faults else boxes,
        labels or repeat(None),
        map(_text, texts) if texts else repeat(None),
        weights or repeat(1.0),
        map(bool, crowds or repeat(0)),
        map(bool, _difficult_flags(features, record) or repeat(0)),
        count(),
        strict=False,
    )
    annotations = list(map(Annotation._make, rows))
    record.annotations = [a for a in annotations if has_area(a.box)] if faults else annotations


def _difficult_flags(features: Any, record: Record) -> list[Any]:
    """Reads the flags. Only Pascal scoring needs them, so a bad list skips no record."""
    flags = stored_values(features, DIFFICULT_KEY)
    if len(flags) == record.boxes_read and all(flag in (0, 1) for flag in flags):
        return flags
    if any(flags):
        message = f"{DIFFICULT_KEY} is not a 0 or 1 for each box, so no box counts as difficult"
        record.faults.append(Fault("difficult-flags-unused", message))
    return []


def clip(box: Box) -> Box:
    ymin, xmin, ymax, xmax = (min(max(value, 0.0), 1.0) for value in box)
    return ymin, xmin, ymax, xmax


def has_area(box: Box) -> bool:
    return box[2] > box[0] and box[3] > box[1]


def in_fractions(box: Box, height: float, width: float) -> Box:
    return box[0] / height, box[1] / width, box[2] / height, box[3] / width


def in_order(box: Box) -> Box:
    (ymin, ymax), (xmin, xmax) = sorted(box[::2]), sorted(box[1::2])
    return ymin, xmin, ymax, xmax


def overshoot(box: Box) -> float:
    return max(-min(box), max(box) - 1)


_ERRORS: list[tuple[str, Callable[[Box], bool], str]] = [
    ("box-not-finite", lambda box: not all(map(math.isfinite, box)), "is not made of numbers"),
    (
        "box-not-normalized",
        lambda box: overshoot(box) > _MAX_OVERSHOOT,
        "lies far outside 0 to 1, so it is probably in pixels",
    ),
    ("box-inverted", lambda box: box[2] < box[0] or box[3] < box[1], "ends before it starts"),
]
_WARNINGS: list[tuple[str, Callable[[Box], bool], str]] = [
    ("box-empty", lambda box: not has_area(clip(box)), "covers none of the image, and is left out"),
    (
        "box-out-of-range",
        lambda box: overshoot(box) > _ROUNDING and has_area(clip(box)),
        "reaches past the edge, and is clipped",
    ),
]


def check_boxes(boxes: Sequence[Box]) -> list[Fault]:
    """Returns the first error, which would only echo in the other checks, or else every warning."""
    if all(0 <= y0 < y1 <= 1 and 0 <= x0 < x1 <= 1 for y0, x0, y1, x1 in boxes):
        return []
    errors, warnings = (
        [fault for check in checks if (fault := _apply(boxes, *check))]
        for checks in (_ERRORS, _WARNINGS)
    )
    return errors[:1] or warnings


def _apply(
    boxes: Sequence[Box], code: str, is_wrong: Callable[[Box], bool], complaint: str
) -> Fault | None:
    wrong = [number for number, box in enumerate(boxes) if is_wrong(box)]
    if not wrong:
        return None
    ymin, xmin, ymax, xmax = boxes[wrong[0]]
    box = f"box {wrong[0]} (x {xmin:.4g} to {xmax:.4g}, y {ymin:.4g} to {ymax:.4g})"
    others = f"; likewise {len(wrong) - 1} more" if len(wrong) > 1 else ""
    return Fault(code, f"{box} {complaint}{others}")
