"""One pass over a record file gives every record its place, size, annotations and faults.

An index depends on the file alone, never on a config, so one cached copy serves every run.
"""

import hashlib
import io
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt

from harness.findings.fault import Fault, identify
from harness.findings.finding import stop
from harness.images.decoding import check_pixels
from harness.records.example import Record, read_record
from harness.records.framing import Frame, is_header, next_header, read_frames
from harness.records.keypoints import StoredKeypoints

NO_TEXT = -1
NO_LABEL = np.iinfo(np.int64).min

RECORD_COLUMNS = np.dtype(
    [
        ("offset", "<i8"),
        ("size", "<i8"),
        ("checksum", "<u4"),
        ("image_digest", "<u8"),
        ("height", "<i4"),
        ("width", "<i4"),
        ("format", "u1"),
        ("box_count", "<i4"),
    ]
)
BOX_COLUMNS = np.dtype(
    [
        ("box", "<f4", 4),
        ("label", "<i8"),
        ("text", "<i4"),
        ("weight", "<f4"),
        ("is_crowd", "?"),
        ("is_difficult", "?"),
    ]
)
# Stored fingerprints cover the bytes of RECORD_COLUMNS, so a record's other columns are here.
DETAIL_COLUMNS = np.dtype(
    [
        ("orientation", "u1"),
        ("label_orientation", "u1"),
        ("is_16_bit", "?"),
        ("mask_digest", "<u8"),
        ("keypoint_digest", "<u8"),
    ]
)
_DETAIL_ROW = struct.Struct("<BB?Q8s")
_RECORD_ROW = struct.Struct("<qqIQiiBi")
_BOX_ROW = struct.Struct("<4fqif??")


@dataclass(frozen=True)
class FileIndex:
    """Sizes, boxes and keypoints are as stored. A `Dataset` turns them upright."""

    records: npt.NDArray[Any]  # RECORD_COLUMNS
    details: npt.NDArray[Any]  # DETAIL_COLUMNS
    boxes: npt.NDArray[Any]  # BOX_COLUMNS, record after record; `text` counts into `texts`
    texts: list[str]
    faults: list[tuple[int, Fault]]  # by record number
    names: npt.NDArray[np.uint8]  # the image file names, end to end
    name_ends: npt.NDArray[np.int64]
    boxes_read: int  # with those that `boxes` leaves out as unusable
    stored_rows: npt.NDArray[np.int32]  # each box's row in its record, and so its mask's
    mask_kinds: npt.NDArray[np.uint8]  # each record's MaskKind. The masks stay in the file.
    mask_faults: list[tuple[int, Fault]]
    keypoint_counts: npt.NDArray[np.int32]  # for each box, by record
    keypoints: npt.NDArray[np.float32]  # packed, record after record
    keypoint_ends: npt.NDArray[np.int64]
    keypoint_faults: list[tuple[int, Fault]]

    def owners(self, box_rows: npt.NDArray[np.intp]) -> npt.NDArray[np.intp]:
        """Returns the number of the record that each of these boxes is in."""
        return np.searchsorted(np.cumsum(self.records["box_count"]), box_rows, side="right")

    def keypoints_of(self, number: int, count: int) -> StoredKeypoints:
        """Returns a record's keypoints. All are unlabelled, unless it has `count` for each box."""
        start = self.keypoint_ends[number - 1] if number else 0
        end = self.keypoint_ends[number] if self.keypoint_counts[number] == count else start
        boxes = self.records["box_count"][number]
        return StoredKeypoints.unpacked(self.keypoints[start:end], boxes, count)

    def with_only(self, is_kept: npt.NDArray[np.bool_]) -> "FileIndex":
        """Returns the index of the same records, with only the marked boxes and their keypoints."""
        records = self.records.copy()
        kept = np.split(is_kept, np.cumsum(records["box_count"])[:-1])
        records["box_count"] = [rows.sum() for rows in kept]
        packed = [b""] * len(kept)
        for number in np.flatnonzero(self.keypoint_counts > 0).tolist():
            points, areas = self.keypoints_of(number, self.keypoint_counts[number])
            packed[number] = StoredKeypoints(points[kept[number]], areas[kept[number]]).packed()
        return replace(
            self,
            records=records,
            boxes=self.boxes[is_kept],
            stored_rows=self.stored_rows[is_kept],
            keypoints=np.frombuffer(b"".join(packed), np.float32),
            keypoint_ends=np.cumsum([len(part) // 4 for part in packed]),
        )

    def filename(self, number: int) -> str:
        start = self.name_ends[number - 1] if number else 0
        return self.names[start : self.name_ends[number]].tobytes().decode()


def build_index(
    file: BinaryIO, path: str, advance: Callable[[int], None], lost_end: str | None = None
) -> FileIndex:
    """Indexes an uncompressed file. `lost_end` says why its end is missing, if that is known."""

    def counted(frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            yield frame
            advance(frame.size)

    require_records(file, path)
    return index_frames(counted(with_lost_end(read_frames(file), lost_end)))


def index_frames(
    frames: Iterable[Frame], *, with_pixels: bool = False, with_masks: bool = False
) -> FileIndex:
    """Indexes records. The two options also decode each image or mask, and add its faults."""
    index = _GrowingIndex()
    texts, write_box, add_row = index.texts, index.boxes.write, index.stored_rows.append
    for number, frame in enumerate(frames):
        record = read_record(frame.payload)
        if frame.fault:  # Its bytes cannot be trusted, though the name in them is a useful lead.
            record = Record(record.filename, faults=[frame.fault])
        if with_pixels and record.header.format:
            record.faults += check_pixels(record.image)
        digest = hashlib.sha256(record.image).digest()[:8] if record.image else b""
        kind, height, width, orientation, is_16_bit = record.header
        row = int.from_bytes(digest, "little"), height, width, kind, len(record.annotations)
        index.records.write(_RECORD_ROW.pack(frame.offset, frame.size, frame.checksum, *row))
        for box, given, name, weight, is_crowd, is_difficult, stored_row in record.annotations:
            text = NO_TEXT if name is None else texts.setdefault(name, len(texts))
            label = NO_LABEL if given is None else given
            write_box(_BOX_ROW.pack(*box, label, text, weight, is_crowd, is_difficult))
            add_row(stored_row)
        index.boxes_read += record.boxes_read
        index.names.write(record.filename.encode())
        index.name_ends.append(index.names.tell())
        index.faults += [(number, fault) for fault in record.faults]
        index.mask_kinds.append(record.masks.kind)
        for fault in record.check_masks() if with_masks else record.mask_faults:
            index.mask_faults.append((number, fault))
        index.keypoint_counts.append(record.keypoint_count)
        keypoint_digest = b""
        if record.keypoint_count:
            index.keypoints.frombytes(packed := record.keypoints.packed())
            keypoint_digest = hashlib.sha256(packed).digest()[:8]
            index.keypoint_faults += [(number, fault) for fault in record.keypoint_faults]
        index.keypoint_ends.append(len(index.keypoints))
        decoding = orientation, record.label_orientation, is_16_bit
        index.details.write(_DETAIL_ROW.pack(*decoding, record.masks.digest, keypoint_digest))
    return index.finished()


def join_indexes(parts: Iterable[FileIndex]) -> FileIndex:
    """Joins the indexes of a file's parts, in order."""
    index = _GrowingIndex()
    for part in parts:
        index.boxes_read += part.boxes_read
        first = len(index.name_ends)
        index.faults += [(first + number, fault) for number, fault in part.faults]
        index.mask_faults += [(first + number, fault) for number, fault in part.mask_faults]
        index.keypoint_faults += [(first + number, f) for number, f in part.keypoint_faults]
        index.keypoint_counts.frombytes(part.keypoint_counts.tobytes())
        index.keypoint_ends.frombytes((part.keypoint_ends + len(index.keypoints)).tobytes())
        index.keypoints.frombytes(part.keypoints.tobytes())
        index.records.write(part.records.tobytes())
        index.details.write(part.details.tobytes())
        numbers = [index.texts.setdefault(text, len(index.texts)) for text in part.texts]
        rows = part.boxes.copy()
        rows["text"] = np.array([*numbers, NO_TEXT])[rows["text"]]
        index.boxes.write(rows.tobytes())
        index.stored_rows.frombytes(part.stored_rows.tobytes())
        index.mask_kinds.frombytes(part.mask_kinds.tobytes())
        index.name_ends.frombytes((part.name_ends + index.names.tell()).tobytes())
        index.names.write(part.names.tobytes())
    return index.finished()


class _GrowingIndex:
    def __init__(self) -> None:
        self.records, self.boxes, self.names = io.BytesIO(), io.BytesIO(), io.BytesIO()
        self.details = io.BytesIO()
        self.name_ends, self.stored_rows, self.mask_kinds = array("q"), array("i"), array("B")
        self.texts: dict[str, int] = {}
        self.faults: list[tuple[int, Fault]] = []
        self.mask_faults: list[tuple[int, Fault]] = []
        self.keypoint_counts, self.keypoint_ends = array("i"), array("q")
        self.keypoints = array("f")
        self.keypoint_faults: list[tuple[int, Fault]] = []
        self.boxes_read = 0

    def finished(self) -> FileIndex:
        return FileIndex(
            records=np.frombuffer(self.records.getvalue(), RECORD_COLUMNS),
            details=np.frombuffer(self.details.getvalue(), DETAIL_COLUMNS),
            boxes=np.frombuffer(self.boxes.getvalue(), BOX_COLUMNS),
            texts=list(self.texts),
            faults=self.faults,
            names=np.frombuffer(self.names.getvalue(), np.uint8),
            name_ends=np.frombuffer(self.name_ends, np.int64),
            boxes_read=self.boxes_read,
            stored_rows=np.frombuffer(self.stored_rows, np.int32),
            mask_kinds=np.frombuffer(self.mask_kinds, np.uint8),
            mask_faults=self.mask_faults,
            keypoint_counts=np.frombuffer(self.keypoint_counts, np.int32),
            keypoints=np.frombuffer(self.keypoints, np.float32),
            keypoint_ends=np.frombuffer(self.keypoint_ends, np.int64),
            keypoint_faults=self.keypoint_faults,
        )


def with_lost_end(frames: Iterable[Frame], lost_end: str | None) -> Iterator[Frame]:
    end = 0
    lost = Fault("record-truncated", f"{lost_end}, so nothing from here on can be read")
    pending: Frame | None = None
    for frame in frames:
        if pending:
            yield pending
        pending, end = frame, frame.offset + frame.size
    if pending and not (lost_end and pending.fault):
        yield pending
        pending = None
    if lost_end:
        yield pending._replace(fault=lost) if pending else Frame(end, 0, b"", lost)


def require_records(file: BinaryIO, path: str) -> None:
    end = file.seek(0, 2)
    if end == 0:
        raise stop(
            "file-empty",
            "this record file is empty",
            "the script that wrote it found no images, or did not close its writer",
            "fix: write it again, or leave it out of input_path",
            file=path,
        )
    file.seek(0)
    start = file.read(256)
    if is_header(start):
        return
    what = identify(start)
    if what is None and next_header(file, 1, end) < end:
        return  # Only its first record is damaged.
    remedy = "run git lfs pull" if "LFS" in (what or "") else "name the record file instead"
    message = f"this is {what}, not a TFRecord file" if what else "this is not a TFRecord file"
    raise stop("file-not-tfrecord", message, f"fix: {remedy}", file=path)
