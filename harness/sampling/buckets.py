"""Aspect buckets: each epoch is reordered so that a batch holds images of one canvas."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from harness.records.dataset import Dataset
from harness.sampling.batch_sizes import Stretch
from harness.sampling.canvases import choose_canvases, enclosing
from harness.sampling.shuffle import Ids, ShuffleSampler, Usable, substitute
from harness.specs.resizers import Resizer, Size


class Buckets:
    def __init__(self, dataset: Dataset, resizer: Resizer, count: int, stride: int) -> None:
        # Bad records count too, so that finding one never moves the buckets.
        stored, which = dataset.size_groups()
        resized = [resizer.resized(size) if all(size) else None for size in stored]
        sizes: Counter[Size] = Counter()
        for size, images in zip(resized, np.bincount(which).tolist(), strict=True):
            # A record with no image has no size. It is replaced, from the commonest bucket.
            if size:
                sizes[size] += images
        canvas_of = choose_canvases(sizes, count, stride)
        self.canvases: list[Size] = sorted(set(canvas_of.values()))
        commonest = sizes.most_common(1)[0][0]
        numbers = [self.canvases.index(canvas_of[size or commonest]) for size in resized]
        self.of_record: Ids = np.array(numbers, np.uint8)[which]

    def canvas_for(self, record_ids: Iterable[int]) -> Size:
        """Returns their bucket's canvas or, for an epoch's leftovers, one that holds them all."""
        return enclosing(self.canvases[self.of_record[record_id]] for record_id in record_ids)


class BucketSampler:
    def __init__(
        self, epochs: ShuffleSampler, of_record: Ids, stretches: Sequence[Stretch]
    ) -> None:
        self._epochs, self._of_record, self._stretches = epochs, of_record, stretches
        self._order = functools.lru_cache(maxsize=2)(self._make_order)
        self._members = functools.cache(lambda bucket: np.flatnonzero(of_record == bucket))

    def record_at(self, position: int, usable: Usable) -> int:
        epoch, place = divmod(position, self._epochs.epoch_length)
        own = int(self._order(epoch)[place])
        if usable[own]:
            return own
        pools = self._members(int(self._of_record[own])), None
        others = (substitute(self._epochs.seed, position, usable, pool) for pool in pools)
        return next((other for other in others if other is not None), own)

    def _make_order(self, epoch: int) -> Ids:
        """Orders an epoch. At each change of batch size, what is left of it is grouped again."""
        order = self._epochs.order(epoch).copy()
        start = epoch * len(order)
        current = [stretch for stretch in self._stretches if stretch.position <= start][-1:]
        within = [s for s in self._stretches if start < s.position < start + len(order)]
        for position, size in current + within:
            # The epoch's first records fill the batch that the one before left open.
            first = position - start if position > start else (position - start) % size
            order[first:] = _grouped(order[first:], self._of_record, size)
        return order


def _grouped(ids: Ids, of_record: Ids, size: int) -> Ids:
    """Orders ids into whole batches of one bucket, each where its first stood, then the rest."""
    buckets = of_record[ids]
    by_bucket = np.split(np.argsort(buckets, kind="stable"), np.cumsum(np.bincount(buckets))[:-1])
    whole = np.concatenate([p[: len(p) // size * size] for p in by_bucket]).reshape(-1, size)
    leftovers = [places[len(places) // size * size :] for places in by_bucket]
    grouped: Ids = ids[np.concatenate([whole[np.argsort(whole[:, 0])].ravel(), *leftovers])]
    return grouped
