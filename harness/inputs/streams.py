"""Batches for training and evaluation. A record that fails is named, and replaced or left out."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import numpy.typing as npt

from harness.findings.fault import Fault, errors_among
from harness.inputs.loading import Loaded, Loader, Slots
from harness.inputs.skips import Skips
from harness.records.integrity import Integrity
from harness.records.tiles import TiledDataset
from harness.sampling.shuffle import Sampler, Usable

_MAX_UNEXPLAINED_FAILURES = 3


class _Inspector:
    """Finds out, off the hot path, what is wrong with the slots that the loader marked."""

    def __init__(self, loader: Loader, skips: Skips, integrity: Integrity | None = None) -> None:
        self._loader = loader
        self._dataset = loader.dataset
        self._skips = skips
        self._integrity = integrity or Integrity(loader.dataset)
        self._unexplained: Counter[tuple[int, int]] = Counter()

    def passes(self, loaded: Loaded, first_position: int) -> bool:
        """Returns whether every slot is sound. If not, a new plan will avoid the failures."""
        ids, failed = loaded.record_ids.numpy(), loaded.failed.numpy()
        example_ids = loaded.example_ids.tolist()
        if own := self._loader.own_stage:
            own.require_no_failure(example_ids, first_position)
        in_use = dict.fromkeys(ids[self._skips.usable[ids]].tolist())
        for record_id, fault in self._integrity.changes(in_use, first_position):
            self._skips.add(record_id, fault)
        self._loader.is_unchecked[ids[~failed]] = False
        places = {int(ids[slot]): slot for slot in np.flatnonzero(failed).tolist()}
        for record_id, slot in places.items():
            if self._skips.usable[record_id]:
                self._explain_failure(record_id, example_ids[slot], first_position + slot)
        return not places and bool(self._skips.usable[ids].all())

    def _explain_failure(self, record_id: int, example_id: int, position: int) -> None:
        faults = self._dataset.diagnose(record_id)
        if errors := errors_among(faults):
            self._skips.add(record_id, errors[0])
            return
        if self._dataset.mask_kind:  # The loader only suspects a mask, and none is bad after all.
            self._loader.is_unchecked[record_id] = False
            for fault in faults:
                self._skips.add(record_id, fault)
        reason = self._loader.why_it_fails(example_id, position)
        if own := self._loader.own_stage:
            own.require_no_failure([example_id], position)
        if reason and not self._loader.needs_pillow[record_id]:
            # Pillow has just decoded it, and reads some files that TensorFlow does not.
            self._loader.needs_pillow[record_id] = True
            message = f"TensorFlow cannot load it ({reason}), so Pillow decodes it"
            self._skips.add(record_id, Fault("image-converted", message))
            return
        self._unexplained[record_id, position] += 1
        if reason or self._unexplained[record_id, position] >= _MAX_UNEXPLAINED_FAILURES:
            reason = reason or "it loads alone, but never with its batch; memory may be short"
            self._skips.add(record_id, Fault("record-unusable", f"it fails to load: {reason}"))


class TrainingBatches:
    """Batches of one size, each named by its first position. Bad records are replaced."""

    def __init__(
        self, loader: Loader, sampler: Sampler, skips: Skips, integrity: Integrity | None = None
    ) -> None:
        self._loader, self._sampler, self._skips = loader, sampler, skips
        self._inspector = _Inspector(loader, skips, integrity)
        self._usable = skips.usable[:0], skips.usable[:0]  # of records, and of their tiles

    def stream(self, firsts: Iterable[int], replicas: int = 1) -> Iterator[Loaded | None]:
        """Yields batches that are loaded ahead in the background, and not yet checked."""
        return self._loader.stream(map(self._plan, firsts), replicas=replicas)

    def mark_checked(self, record_ids: npt.NDArray[np.int64]) -> None:
        self._loader.is_unchecked[record_ids] = False

    def record_ids(self, first: int) -> list[int]:
        return list(self._loader.records_of(self._example_ids(first)).tolist())

    def _example_ids(self, first: int) -> list[int]:
        usable, size = self._usable_examples(), self._loader.batch_size
        return [self._sampler.record_at(first + slot, usable) for slot in range(size)]

    def _usable_examples(self) -> Usable:
        if not isinstance(tiles := self._loader.examples, TiledDataset):
            return self._skips.usable
        known, now = self._usable, self._skips.usable.copy()
        if not np.array_equal(known[0], now):  # There may be millions of tiles.
            self._usable = known = now, now[tiles.owners]
        return known[1]

    def _plan(self, first: int) -> Slots:
        return self._loader.plan(self._example_ids(first), first)

    def passed(self, loaded: Loaded | None, first: int) -> Loaded:
        """Returns what `stream` gave if it is sound, and otherwise the batch loaded afresh."""
        while not (loaded and self._inspector.passes(loaded, first)):
            self._skips.require_usable()
            loaded = self._loader.load(self._plan(first))
        return loaded


def evaluation_batches(loader: Loader, skips: Skips) -> Iterator[Loaded]:
    """Yields every usable record or its tiles once, in order. Nothing replaces a bad record."""
    size, usable = loader.batch_size, skips.usable
    ids = np.flatnonzero(usable[loader.records_of(range(len(loader.examples)))]).tolist()
    groups = [ids[start : start + size] for start in range(0, len(ids), size)]
    inspector = _Inspector(loader, skips)
    stream = loader.stream(map(loader.plan, groups), len(groups))
    for group, prefetched in zip(groups, stream, strict=True):
        loaded = prefetched
        while not (loaded and inspector.passes(loaded, 0)):
            if not (left := [n for n in group if usable[loader.records_of(n)]]):
                break
            loaded = loader.load(loader.plan(left))
        else:
            yield loaded
