"""A record's image with all of its labels, upright, as a writer takes them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.annotations.writing.items import LabelledImage, LabelledObject, Point, cropped
from harness.config.label_map import LabelMap
from harness.findings.fault import Fault, errors_among
from harness.findings.finding import Finding
from harness.images.masks import MaskWindow
from harness.images.orientation import turn_pixels, turn_points
from harness.records.cache import RecordFile
from harness.records.dataset import Dataset
from harness.records.example import (
    DIFFICULT_KEY,
    IMAGE_KEY,
    OBJECT_KINDS,
    SIZE_KEYS,
    Record,
    TfExample,
    read_record,
    stored_values,
)
from harness.records.keypoints import AREA_KEY, VISIBILITY_KEY, X_KEY, Y_KEY
from harness.records.labels import ANY_CLASS
from harness.records.masks import MASK_KEY
from harness.tools.unpack.classes import with_stored_keypoints

_WEIGHT_KEY, _TRUNCATED_KEY = "image/object/weight", "image/object/truncated"
_READ = {IMAGE_KEY, *OBJECT_KINDS, *SIZE_KEYS, DIFFICULT_KEY, _TRUNCATED_KEY, MASK_KEY}
_READ |= {X_KEY, Y_KEY, VISIBILITY_KEY, AREA_KEY}
_READ |= {"image/filename", "image/source_id", "image/format", "image/key/sha256"}
_HIDDEN = 1  # as a keypoint's visibility


class RecordLabels:
    """Faulty masks or keypoints cost a record only those, and not its image or its boxes."""

    def __init__(self, files: Sequence[RecordFile], label_map: LabelMap) -> None:
        self.dataset = Dataset(files, label_map, ANY_CLASS)
        self.label_map = with_stored_keypoints(label_map, files, self.dataset.box_classes)
        self._faults: dict[int, list[Fault]] = {}
        for record_id, fault in self.dataset.faults:
            self._faults.setdefault(record_id, []).append(fault)
        self._unwritten: Counter[str] = Counter()
        self._weights = 0
        self._findings: list[Finding] = []

    def read(self, record_id: int) -> LabelledImage | None:
        """Returns None for a bad record, which is then among the findings."""
        file, number = self.dataset.locate(record_id)
        faults, image = list(self._faults.get(record_id, [])), None
        if not errors_among(faults):
            classes = self.dataset.instances(record_id).classes.tolist()
            if unknown := sorted(set(classes) - self.label_map.names.keys()):
                message = f"class id {unknown[0]} is not in the label map"
                faults = [Fault("label-out-of-range", message)]
            elif (frame := file.frame(number)).fault:
                faults = [frame.fault]
            else:
                image = self._image(record_id, frame.payload, faults)
        self._findings += [self.dataset.finding(record_id, fault) for fault in faults]
        return image

    def findings(self) -> list[Finding]:
        """Lists the faults of the records that were read, and what they held beyond labels."""
        parts = [f"{key} ({count:,})" for key, count in sorted(self._unwritten.items())]
        parts += [f"weights other than 1 ({self._weights:,})"] if self._weights else []
        if not parts:
            return self._findings
        unwritten = Finding(
            code="format-lacks",
            severity="warning" if self._weights else "note",
            message=f"these are in the records, and are not written: {'; '.join(parts)}",
            file=self.dataset.files[0].path,
        )
        return [*self._findings, unwritten]

    def _image(self, record_id: int, payload: bytes, faults: list[Fault]) -> LabelledImage:
        record, features = read_record(payload), TfExample.FromString(payload).features.feature
        self._unwritten.update(k for k in features if k not in _READ and stored_values(features, k))
        self._weights += sum(each.weight != 1 for each in record.annotations)
        truncated = _numbers(features, _TRUNCATED_KEY, record.boxes_read)
        areas = _numbers(features, AREA_KEY, record.boxes_read)
        instances = self.dataset.instances(record_id)
        masks, points = _masks(record, faults), _keypoints(record, features, faults)
        objects = [
            LabelledObject(
                int(instances.classes[n]),
                tuple(instances.boxes[n].tolist()),
                masks[n],
                points[n],
                is_crowd=stored.is_crowd,
                is_difficult=stored.is_difficult,
                is_truncated=bool(truncated[stored.row]),
                area=max(areas[stored.row], 0),
            )
            for n, stored in enumerate(record.annotations)
        ]
        return LabelledImage(record.filename, record.image, self.dataset.size(record_id), objects)


def _numbers(features: Any, key: str, count: int) -> list[float]:
    """Returns a feature's values, or zeros unless it has `count` finite numbers."""
    values = stored_values(features, key)
    fits = len(values) == count and not any(isinstance(value, bytes) for value in values)
    return values if fits and np.isfinite(values).all() else [0] * count


def _without(what: str, found: list[Fault], faults: list[Fault]) -> bool:
    """Adds the faults of masks or keypoints to the record's, and tells whether one is an error."""
    for fault in found:
        outcome = f"; its boxes are written with no {what}" if fault.severity == "error" else ""
        faults.append(fault._replace(message=fault.message + outcome))
    return bool(errors_among(found))


def _masks(record: Record, faults: list[Fault]) -> Sequence[MaskWindow | None]:
    if not record.masks.kind or _without("masks", record.check_masks(), faults):
        return [None] * len(record.annotations)
    return [
        cropped(turn_pixels(record.masks.decode(each.row), record.label_orientation))
        for each in record.annotations
    ]


def _keypoints(record: Record, features: Any, faults: list[Fault]) -> list[list[Point]]:
    count = record.keypoint_count
    if not count or _without("keypoints", record.keypoint_faults, faults):
        return [[] for _ in record.annotations]
    flags = _numbers(features, VISIBILITY_KEY, record.boxes_read * count)
    upright = turn_points(record.keypoints.points, record.label_orientation)
    return [
        [
            Point(column, y, x, flags[each.row * count + column] == _HIDDEN)
            for column, (y, x) in enumerate(points.tolist())
            if not np.isnan(y)
        ]
        for each, points in zip(record.annotations, upright, strict=True)
    ]
