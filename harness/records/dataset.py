"""The records of one input reader. A record's id is its place among them, from 0."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from harness.config.label_map import LabelMap
from harness.findings.fault import Fault, errors_among
from harness.findings.finding import Finding
from harness.images.decoding import check_pixels, decode, decode_if_sound
from harness.images.orientation import SIDEWAYS, UPRIGHT, turn_boxes, turn_pixels, turn_points
from harness.records.cache import RecordFile
from harness.records.example import read_record
from harness.records.fingerprints import digest_of, fingerprints, label_digests, unordered_digest
from harness.records.framing import Frame
from harness.records.index import FileIndex
from harness.records.keypoints import UNREADABLE, X_KEY, StoredKeypoints
from harness.records.label_frames import LIKE_THE_OTHERS, also_in_doubt
from harness.records.labels import resolve_labels
from harness.records.masks import MASK_KEY, Mask, MaskKind
from harness.specs.resizers import Size
from harness.structures import Instances
from harness.text import plural, short_path

_LONGEST_DRAWN_MASK = 1600  # At full size, a large photograph's could take gigabytes.


class UsableBoxes(NamedTuple):
    record_ids: npt.NDArray[np.int32]
    boxes: npt.NDArray[np.float32]
    classes: npt.NDArray[np.int32]


def _joined(parts: list[npt.NDArray[Any]]) -> npt.NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)  # An index can be large.


def _mask_faults(index: FileIndex, wanted: MaskKind) -> list[tuple[int, Fault]]:
    if not wanted:
        return []
    counts, kinds = index.records["box_count"], index.mask_kinds
    faults = [entry for entry in index.mask_faults if kinds[entry[0]] == wanted]
    for number in np.flatnonzero((kinds != wanted) & (counts > 0)).tolist():
        if kind := MaskKind(kinds[number]):
            message = f"it holds {kind.name}, and the masks are read as {wanted.name}"
            faults.append((number, Fault("mask-type-mismatch", message)))
        else:
            message = f"it has {plural(int(counts[number]), 'box')}, and no {MASK_KEY}"
            faults.append((number, Fault("mask-missing", message)))
    return faults


def _keypoint_faults(index: FileIndex, wanted: int) -> list[tuple[int, Fault]]:
    if not wanted:
        return []
    boxes, counts = index.records["box_count"], index.keypoint_counts
    fits = np.isin(counts, (wanted, UNREADABLE))
    faults = [entry for entry in index.keypoint_faults if fits[entry[0]]]
    for number in np.flatnonzero(~fits & (boxes > 0)).tolist():
        if count := int(counts[number]):
            message = f"each box has {plural(count, 'keypoint')}, and {wanted} are read"
            faults.append((number, Fault("keypoint-count-mismatch", message)))
        else:
            message = f"it has {plural(int(boxes[number]), 'box')}, and no {X_KEY}"
            faults.append((number, Fault("keypoint-missing", message)))
    return faults


def _upright(index: FileIndex) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """Gives a file's rows of records and of boxes, turned as their images are."""
    if (index.details["orientation"] == UPRIGHT).all():
        return index.records, index.boxes
    records, boxes = index.records.copy(), index.boxes.copy()
    is_sideways = np.isin(index.details["orientation"], SIDEWAYS)
    records["height"][is_sideways] = index.records["width"][is_sideways]
    records["width"][is_sideways] = index.records["height"][is_sideways]
    orientations = np.repeat(index.details["label_orientation"], records["box_count"])
    for orientation in np.unique(orientations).tolist():
        rows = orientations == orientation
        boxes["box"][rows] = turn_boxes(boxes["box"][rows], orientation)
    return records, boxes


class Dataset:
    """Its sizes, pixels and labels are upright, whatever an image's EXIF orientation."""

    def __init__(
        self,
        files: Sequence[RecordFile],
        label_map: LabelMap | None,
        num_classes: int,
        *,
        max_boxes: int | None = None,
        keep_every: int = 1,
        mask_kind: MaskKind = MaskKind.NONE,
        num_keypoints: int = 0,
    ) -> None:
        self.files = list(files)
        self.max_boxes = max_boxes
        self.mask_kind = mask_kind  # NONE unless masks are to be read
        self.num_keypoints = num_keypoints  # 0 unless keypoints are to be read
        self.keep_every = keep_every
        upright = [_upright(file.index) for file in files]
        records = _joined([rows for rows, _ in upright])
        self._file_starts = np.cumsum([0, *(len(file.index.records) for file in files)])
        self.records = records[::keep_every]
        self.details = _joined([file.index.details for file in files])[::keep_every]
        self._box_starts = (np.cumsum(records["box_count"]) - records["box_count"])[::keep_every]
        self._boxes = _joined([boxes for _, boxes in upright])

        self.faults: list[tuple[int, Fault]] = []  # by id
        classes = []
        for file, start in zip(files, self._file_starts.tolist(), strict=False):
            file_classes, label_faults = resolve_labels(file.index, label_map, num_classes)
            classes.append(file_classes)
            faults = [*file.index.faults, *label_faults, *_mask_faults(file.index, mask_kind)]
            doubted = also_in_doubt(file.index.details, file.index.faults)
            faults += [(number, LIKE_THE_OTHERS) for number in doubted]
            for number, fault in faults + _keypoint_faults(file.index, num_keypoints):
                record_id, left_out = divmod(start + number, keep_every)
                if not left_out:
                    self.faults.append((record_id, fault))
        self.box_classes = _joined(classes)
        # `instances` gives views, and an edit in place would spoil every later epoch.
        self._boxes.flags.writeable = self.box_classes.flags.writeable = False

        # As far as the index can tell: pixels that fail to decode show only when they are read.
        self.usable = np.ones(len(self.records), bool)
        self.usable[[i for i, fault in self.faults if fault.severity == "error"]] = False
        self.usable.flags.writeable = False  # A run's `Skips` has the rest.
        self.faults = [(i, f) for i, f in self.faults if self.usable[i] or f.severity == "error"]
        self.faults += [*self._duplicates(), *self._overfull()]
        self.faults.sort(key=lambda entry: entry[0])

    def __len__(self) -> int:
        return len(self.records)

    def locate(self, record_id: int) -> tuple[RecordFile, int]:
        """Returns a record's file, and its number there."""
        overall = int(record_id) * self.keep_every
        file_number = int(np.searchsorted(self._file_starts, overall, side="right")) - 1
        return self.files[file_number], overall - int(self._file_starts[file_number])

    def id_of(self, file: RecordFile, number: int) -> int | None:
        """Returns a record's id, or None if `keep_every` leaves it out."""
        place = next(place for place, other in enumerate(self.files) if other is file)
        record_id, left_out = divmod(int(self._file_starts[place]) + number, self.keep_every)
        return None if left_out else record_id

    @cached_property
    def fingerprints(self) -> npt.NDArray[np.uint32]:
        return _joined([fingerprints(file.index) for file in self.files])[:: self.keep_every]

    def describe(self, record_id: int) -> str:
        file, number = self.locate(record_id)
        name = file.index.filename(number)
        return f"{short_path(file.path)}, record {number}" + (f', "{name}"' if name else "")

    def size(self, record_id: int) -> Size:
        return int(self.records["height"][record_id]), int(self.records["width"][record_id])

    def boxes(self, record_id: int) -> npt.NDArray[np.float32]:
        return np.asarray(self._boxes["box"][self._span(record_id)])

    def instances(self, record_id: int) -> Instances:
        """Returns a record's objects as the index holds them, and so without masks."""
        span = self._span(record_id)
        rows = self._boxes[span]
        return Instances(
            boxes=rows["box"],
            classes=self.box_classes[span],
            weights=rows["weight"],
            is_crowd=rows["is_crowd"],
            is_difficult=rows["is_difficult"],
            keypoints=self.keypoints(record_id).points if self.num_keypoints else None,
        )

    def keypoints(self, record_id: int) -> StoredKeypoints:
        file, number = self.locate(record_id)
        stored = file.index.keypoints_of(number, self.num_keypoints)
        return stored._replace(points=turn_points(stored.points, self._label_turn(record_id)))

    def _label_turn(self, record_id: int) -> int:
        return int(self.details["label_orientation"][record_id])

    def stored_rows(self, record_id: int) -> npt.NDArray[np.int32]:
        """Returns each instance's row in the record, which also counts the boxes left out."""
        return self._stored_rows[self._span(record_id)]

    def masks(self, record_id: int, rows: Any = slice(None)) -> Iterator[Mask]:
        """Yields a usable record's masks of [height, width] one by one, as all can be huge."""
        stored = read_record(self._frame(record_id).payload).masks
        numbers, turn = self.stored_rows(record_id)[rows].tolist(), self._label_turn(record_id)
        return (turn_pixels(stored.decode(number), turn) for number in numbers)

    def truth(self, record_id: int) -> Instances:
        """Returns a record's instances for drawing, with any masks that are read and valid."""
        instances = self.instances(record_id)
        if not (self.mask_kind and len(instances)) or errors_among(self.diagnose(record_id)):
            return instances
        step = -(-max(self.size(record_id)) // _LONGEST_DRAWN_MASK)
        masks = [mask[::step, ::step].copy() for mask in self.masks(record_id)]
        return replace(instances, masks=np.stack(masks))

    @cached_property
    def _stored_rows(self) -> npt.NDArray[np.int32]:
        return _joined([file.index.stored_rows for file in self.files])

    def _span(self, record_id: int) -> slice:
        start = self._box_starts[record_id]
        return slice(start, start + self.records["box_count"][record_id])

    def usable_boxes(self, ids: slice = slice(None)) -> UsableBoxes:
        counts = np.where(self.usable[ids], self.records["box_count"][ids], 0)
        owners = np.repeat(np.arange(*ids.indices(len(self)), dtype=np.int32), counts)
        rows = np.repeat(self._box_starts[ids] - (np.cumsum(counts) - counts), counts)
        rows += np.arange(len(rows))
        return UsableBoxes(owners, self._boxes["box"][rows], self.box_classes[rows])

    @cached_property
    def box_count(self) -> int:
        return int(self.records["box_count"][self.usable].sum())

    def size_groups(self) -> tuple[list[Size], npt.NDArray[np.intp]]:
        """Returns the sizes that occur, and each record's place among them. No image is 0 x 0."""
        packed = self.records["height"].astype(np.int64) << 32 | self.records["width"]
        values, places = np.unique(packed, return_inverse=True)
        return [divmod(value, 2**32) for value in values.tolist()], places

    @cached_property
    def sizes(self) -> dict[Size, int]:
        """Counts the usable images of each size."""
        sizes, places = self.size_groups()
        counts = np.bincount(places[self.usable], minlength=len(sizes)).tolist()
        return {size: count for size, count in zip(sizes, counts, strict=True) if count}

    @cached_property
    def fingerprint(self) -> str:
        """Hashes the images and their labels alone: not their names, their order or their files."""
        return unordered_digest(self._contents())

    @cached_property
    def order_fingerprint(self) -> str:
        """Changes with the order too, on which ids and batches depend."""
        return digest_of(self._contents())

    def as_stored(self, table: str) -> npt.NDArray[Any]:
        """Returns the index's `records` or `boxes` for all files, with none turned or left out."""
        return _joined([getattr(file.index, table) for file in self.files])

    def _contents(self) -> npt.NDArray[np.uint64]:
        """Gives a row for each record. Masks and keypoints count where they are read."""
        is_read = {"mask_digest": self.mask_kind, "keypoint_digest": self.num_keypoints}
        digests = [self.details[name] for name in is_read if is_read[name]]
        return np.column_stack([self.box_contents(), *filter(np.any, digests)]).astype("<u8")

    def box_contents(self) -> npt.NDArray[np.uint64]:
        """Returns [records, 3] digests. Stored fingerprints cover them, so they cannot change."""
        counts = self.as_stored("records")["box_count"]
        labels = label_digests(self.as_stored("boxes"), self.box_classes, counts)[
            :: self.keep_every
        ]
        is_bad = np.zeros(len(self), np.uint64)
        errors = [(i, fault.code) for i, fault in self.faults if fault.severity == "error"]
        is_bad[[i for i, code in errors if code != "image-exif-ambiguous"]] = 1
        return np.column_stack([self.records["image_digest"], labels, is_bad]).astype("<u8")

    def finding(self, record_id: int, fault: Fault, step: int | None = None) -> Finding:
        file, number = self.locate(record_id)
        return Finding(
            code=fault.code,
            severity=fault.severity,
            message=fault.message,
            file=file.path,
            record=number,
            offset=int(self.records["offset"][record_id]),
            filename=file.index.filename(number) or None,
            step=step,
            details=(f"fix: {fault.remedy}",),
        )

    def pixels(self, record_id: int) -> npt.NDArray[np.uint8]:
        """Decodes a usable record's image."""
        return decode(read_record(self._frame(record_id).payload).image)

    def sound_pixels(self, record_id: int) -> npt.NDArray[np.uint8]:
        """Decodes a record's image. Raises ValueError if `diagnose` would find an error in it."""
        frame = self._frame(record_id)
        image = b"" if frame.fault else read_record(frame.payload).image
        if image and (pixels := decode_if_sound(image)) is not None:
            return pixels
        if not image or errors_among(check_pixels(image)):
            raise ValueError("the record is damaged")
        return decode(image)

    def diagnose(self, record_id: int) -> list[Fault]:
        """Reads a record again and checks all of it, pixels included. It is slow."""
        frame = self._frame(record_id)
        if frame.fault:
            return [frame.fault]
        record = read_record(frame.payload)
        faults = errors_among(record.faults) or check_pixels(record.image)
        return faults + record.check_masks() if self.mask_kind else faults

    def _frame(self, record_id: int) -> Frame:
        file, number = self.locate(record_id)
        return file.frame(number)

    def _duplicates(self) -> Iterator[tuple[int, Fault]]:
        ids = np.flatnonzero(self.usable)
        _, firsts, groups = np.unique(
            self.records["image_digest"][ids], return_index=True, return_inverse=True
        )
        originals = ids[firsts[groups]]
        for copy, original in zip(ids[originals != ids], originals[originals != ids], strict=True):
            (file, number), (first_file, first_number) = self.locate(copy), self.locate(original)
            # A file may be listed twice on purpose, to give it more weight.
            if (file.path, number) != (first_file.path, first_number):
                where = "" if file is first_file else f" of {os.path.basename(first_file.path)}"
                message = f"the same image as record {first_number}{where}; both are used"
                yield int(copy), Fault("image-duplicate", message)

    def _overfull(self) -> Iterator[tuple[int, Fault]]:
        if self.max_boxes is None:
            return
        counts = self.records["box_count"]
        for record_id in np.flatnonzero(self.usable & (counts > self.max_boxes)).tolist():
            message = (
                f"it has {counts[record_id]} boxes; the first {self.max_boxes} train, "
                "and the rest are taught as background"
            )
            yield record_id, Fault("too-many-boxes", message)
