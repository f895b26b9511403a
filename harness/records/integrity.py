"""Checking, at every visit, that a record is still the one that was indexed.

TensorFlow checks a record against the checksum that follows it. So if those four bytes are as
indexed, the image and the labels are too, and neither has to be hashed again.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import numpy.typing as npt

from harness.findings.fault import Fault
from harness.findings.finding import HarnessError
from harness.records.cache import RecordFile, open_record_file
from harness.records.dataset import Dataset
from harness.records.fingerprints import Fingerprints, fingerprints, what_changed
from harness.records.framing import CHECKSUM_BYTES
from harness.records.index import FileIndex, index_frames

_MOST_NAMED = 100  # More than this is another data set, not some changed records.


class Integrity:
    def __init__(self, dataset: Dataset, epoch_length: int | None = None) -> None:
        self._dataset, self._epoch_length = dataset, epoch_length or len(dataset)
        self._last_epoch = np.zeros(len(dataset), np.uint32)  # 0 until its first visit

    def epoch_at(self, position: int) -> int:
        return position // self._epoch_length + 1

    def note(self, record_ids: npt.ArrayLike, position: int) -> None:
        self._last_epoch[np.asarray(record_ids)] = self.epoch_at(position)

    def are_intact(self, record_ids: Iterable[int]) -> bool:
        """Compares the records' checksums, on any thread. `changes` says what is wrong."""
        by_file = defaultdict[int, list[int]](list)
        files: dict[int, RecordFile] = {}
        for record_id in record_ids:
            file, number = self._dataset.locate(record_id)
            files[id(file)] = file
            by_file[id(file)].append(number)
        try:
            return all(_checksums_hold(files[key], numbers) for key, numbers in by_file.items())
        except OSError:
            return False

    def changes(self, record_ids: Iterable[int], position: int) -> Iterator[tuple[int, Fault]]:
        """Yields each changed record's fault. Raises if a whole file was rewritten or removed."""
        for record_id in record_ids:
            file, number = self._dataset.locate(record_id)
            if file.has_moved():
                raise self._rewritten(file, position)
            if _checksums_hold(file, [number]):
                continue
            size = file.index.records[number].item()[1]
            frame = file.frame(number)
            if frame.fault or frame.size != size:
                if file.has_changed():
                    raise self._rewritten(file, position)
                yield record_id, self._fault(record_id, "its bytes", position)
            elif what := self._change(file.index, number, index_frames([frame])):
                yield record_id, self._fault(record_id, what, position)

    def _change(self, index: FileIndex, number: int, now: FileIndex) -> str:
        masks_differ = index.details["mask_digest"][number] != now.details["mask_digest"][0]
        what = what_changed(fingerprints(index)[number], fingerprints(now)[0])
        return what or ("its masks" if masks_differ and self._dataset.mask_kind else "")

    def state(self) -> npt.NDArray[np.uint32]:
        return np.column_stack([self._dataset.fingerprints, self._last_epoch])

    def restore(self, state: npt.NDArray[np.uint32], position: int) -> list[tuple[int, Fault]]:
        """Returns the first few records that have changed since, if they can be paired up."""
        if len(state) != len(self._dataset):
            return []
        self._last_epoch = state[:, 2].copy()
        return [
            (record_id, self._fault(record_id, what, position))
            for record_id, what in _differences(state[:, :2], self._dataset.fingerprints)
        ]

    def _fault(self, record_id: int, what: str, position: int) -> Fault:
        last = self._last_epoch[record_id]
        before = f"its visit in epoch {last}" if last else "the start of the run"
        message = f"{what} changed between {before} and epoch {self.epoch_at(position)}"
        return Fault("record-changed", message)

    def _rewritten(self, file: RecordFile, position: int) -> HarnessError:
        named = []
        with contextlib.suppress(HarnessError):
            before = fingerprints(file.index)
            after = fingerprints(open_record_file(file.path).index)
            for number, what in _differences(before, after) if len(before) == len(after) else ():
                if (record_id := self._dataset.id_of(file, number)) is not None:
                    fault = self._fault(record_id, what, position)
                    named.append(self._dataset.finding(record_id, fault))
        return HarnessError(*named, *file.change_error().findings)


def _checksums_hold(file: RecordFile, numbers: list[int]) -> bool:
    if file.has_moved():
        return False
    with open(file.plain_path, "rb", buffering=0) as stream:
        for offset, size, checksum, *_ in file.index.records[numbers].tolist():
            stream.seek(offset + size - CHECKSUM_BYTES)
            if int.from_bytes(stream.read(CHECKSUM_BYTES), "little") != checksum:
                return False
    return True


def _differences(before: Fingerprints, after: Fingerprints) -> list[tuple[int, str]]:
    rows = np.flatnonzero((before != after).any(1))[:_MOST_NAMED].tolist()
    return [(row, what_changed(before[row], after[row])) for row in rows]
