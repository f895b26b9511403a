"""Keeping each file's index, and noticing when the file has changed under it."""

import contextlib
import errno
import hashlib
import json
import logging
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from harness.findings.fault import Fault
from harness.findings.finding import HarnessError, stop
from harness.findings.reporter import SILENT, Reporter
from harness.findings.system import NO_ROOM, advice
from harness.records.framing import Frame, decompress, is_compressed, read_frame
from harness.records.index import FileIndex, build_index
from harness.storage.cache import cache_folder, per_call, spare_folder
from harness.storage.files import is_url, replacing
from harness.text import short_path

_LOGGER = logging.getLogger(__name__)
# Raise it whenever the index's columns, or any check behind it, change.
_INDEX_VERSION = 8
_SAMPLE_BYTES = 2**16
_UNWRITABLE = (*NO_ROOM, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR)
_FAULTS = ("faults", "mask_faults", "keypoint_faults")
_NOTES = ("texts", "boxes_read", *_FAULTS)
_ARRAYS = (
    "records", "details", "boxes", "names", "name_ends", "stored_rows", "mask_kinds",
    "keypoint_counts", "keypoints", "keypoint_ends",
)  # fmt: skip


@dataclass(frozen=True)
class RecordFile:
    path: str
    plain_path: str  # where its uncompressed bytes are
    stamp: tuple[int, int]
    index: FileIndex

    def has_changed(self) -> bool:
        """Tells whether the file was changed. A remote one is read from a copy, which cannot be."""
        try:
            is_as_it_was = is_url(self.path) or _stamp(os.stat(self.path)) == self.stamp
        except OSError:
            return True
        return not (is_as_it_was and os.path.exists(self.plain_path))

    def has_moved(self) -> bool:
        """Tells whether its records may no longer be at the index's offsets."""
        if self.path != self.plain_path:
            return self.has_changed()
        try:
            return os.stat(self.path).st_size != self.stamp[0]
        except OSError:
            return True

    def change_error(self) -> HarnessError:
        return stop(
            "file-changed",
            "this record file was rewritten or removed while it was being read",
            "fix: once it is complete again, run the same command to go on",
            file=self.path,
        )

    def require_unchanged(self) -> None:
        if self.has_changed():
            raise self.change_error()

    def frame(self, number: int) -> Frame:
        """Reads one record again."""
        if self.has_moved():
            raise self.change_error()
        with open(self.plain_path, "rb") as stream:
            offset = int(self.index.records["offset"][number])
            return read_frame(stream, offset, os.fstat(stream.fileno()).st_size)


class PlainFile(NamedTuple):
    """An open record file, unpacked if it was compressed."""

    stream: BinaryIO
    path: str  # of the stream
    stamp: tuple[int, int]  # of the user's file
    lost_end: str | None  # why unpacking stopped early


def open_record_file(path: str, reporter: Reporter = SILENT) -> RecordFile:
    """Opens a file with its index. Raises HarnessError if it holds no records at all."""
    if is_url(path):
        from harness.storage.remote import local_copy  # fsspec is slow to import.

        return replace(open_record_file(local_copy(path), reporter), path=path)
    entry = _entry(path)
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            version = _version(file, status)
            file.seek(0)
            unpacked = entry.with_suffix(".record") if is_compressed(file.read(12)) else None
            index = _load(entry.with_suffix(".npz"), version)
            plain_path = str(unpacked or path)
            if index is None or (unpacked and not unpacked.exists()):
                index, plain_path = _build(file, path, reporter)
                _save(entry.with_suffix(".npz"), version, index)
    except OSError as error:
        if error.errno == errno.ENOMEM:  # which says nothing of this file
            raise
        raise unreadable(path, error) from None
    return RecordFile(path, plain_path, _stamp(status), index)


@contextlib.contextmanager
def uncompressed(file: BinaryIO, path: str) -> Iterator[PlainFile]:
    stamp = _stamp(os.fstat(file.fileno()))
    file.seek(0)
    if not is_compressed(file.read(12)):
        yield PlainFile(file, path, stamp, None)
        return
    unpacked, lost_end = _unpack(file, path)
    with open(unpacked, "rb") as plain:
        if lost_end and not plain.seek(0, 2):
            raise stop("file-not-tfrecord", lost_end, "fix: copy the file again", file=path)
        yield PlainFile(plain, str(unpacked), stamp, lost_end)


def _unpack(file: BinaryIO, path: str) -> tuple[Path, str | None]:
    """Decompresses into the cache or a temporary folder, and says why if that stopped early."""

    def into(unpacked: Path) -> tuple[Path, str | None]:
        with replacing(unpacked) as target:
            return unpacked, decompress(file, target)

    cached = _entry(path).with_suffix(".record")
    try:
        return into(cached)
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        obstacle = f"{cached.parent} ({error.strerror})"
    with contextlib.suppress(OSError):
        cached.unlink()  # An older copy must not pass for this one.
    try:
        spare, lost_end = into(spare_folder() / cached.name)
    except OSError:
        message = f"it is compressed, and cannot be unpacked in {obstacle} or a temporary folder"
        remedy = "fix: set HARNESS_CACHE_DIR to a folder that has room, and that you can write to"
        raise stop("file-unreadable", message, remedy, file=path) from None
    _LOGGER.warning(
        f"Cannot write to {obstacle}, so {short_path(path)} is unpacked in {spare.parent} for now."
    )
    return spare, lost_end


def unreadable(path: str, error: OSError) -> HarnessError:
    return stop("file-unreadable", f"cannot index it: {error}", f"fix: {advice(error)}", file=path)


def _entry(path: str) -> Path:
    return cache_folder() / hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _version(file: BinaryIO, status: os.stat_result) -> str:
    """Identifies a file's state. The change time shows a copy that kept its dates.

    The sample of its bytes shows a change within one tick of a coarse clock.
    """
    sample = hashlib.sha256(file.read(_SAMPLE_BYTES))
    file.seek(max(0, status.st_size - _SAMPLE_BYTES))
    sample.update(file.read(_SAMPLE_BYTES))
    return f"{_INDEX_VERSION} {_stamp(status)} {status.st_ctime_ns} {sample.hexdigest()}"


def _build(file: BinaryIO, path: str, reporter: Reporter) -> tuple[FileIndex, str]:
    """Returns the index, and where the uncompressed bytes are."""
    with (
        uncompressed(file, path) as plain,
        reporter.progress(f"Indexing {short_path(path)}", plain.stream.seek(0, 2)) as advance,
    ):
        return build_index(plain.stream, path, advance, plain.lost_end), plain.path


def _save(path: Path, version: str, index: FileIndex) -> None:
    notes = json.dumps({"version": version} | {name: getattr(index, name) for name in _NOTES})
    arrays = {name: getattr(index, name) for name in _ARRAYS}
    try:
        with replacing(path) as file:
            np.savez(file, notes=np.frombuffer(notes.encode(), np.uint8), **arrays)
    except OSError as error:
        _log_unsaved(path.parent, error.strerror)


@per_call  # once, however many shards there are
def _log_unsaved(folder: Path, reason: str | None) -> None:
    _LOGGER.warning(
        f"Cannot write to {folder} ({reason}), so the index is kept in memory, and built again "
        "next time. Set HARNESS_CACHE_DIR to a folder that has room, and that you can write to."
    )


def _load(path: Path, version: str) -> FileIndex | None:
    try:
        with open(path, "rb") as file, np.load(file) as stored:
            notes = json.loads(stored["notes"].tobytes())
            if notes["version"] != version:
                return None
            for name in _FAULTS:
                notes[name] = [(number, Fault(*fault)) for number, fault in notes[name]]
            arrays = {name: stored[name] for name in _ARRAYS}
            return FileIndex(**{name: notes[name] for name in _NOTES}, **arrays)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None  # A missing or damaged entry is simply built again.
