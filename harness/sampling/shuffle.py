"""The training stream as a function of seed and position: by epochs, by input path or by rarity."""

import functools
import hashlib
import itertools
import struct
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import numpy.typing as npt

Ids = npt.NDArray[np.integer]
Usable = npt.NDArray[np.bool_]
# Each round of about this many positions holds every path's exact quota, in a random order.
# That is what lets a position find its place in its path without counting those before it.
_ROUND = 10_000


class Sampler(Protocol):
    def record_at(self, position: int, usable: Usable) -> int:
        """Returns the record for one slot of the stream: its own, or else a usable substitute."""


def substitute(seed: int, position: int, usable: Usable, among: Ids | None = None) -> int | None:
    """Draws a usable record for a slot whose own is bad, or returns None if there is none.

    It depends only on the seed, the position and the attempt. So a slot gets the same record
    whenever the fault was found, and no other slot ever moves.
    """
    count = len(usable if among is None else among)
    for attempt in itertools.count(1):
        key = struct.pack("<3Q", seed, position, attempt)
        place = int.from_bytes(hashlib.sha256(key).digest()[:8], "little") % count
        if usable[record := place if among is None else int(among[place])]:
            return record
        if attempt % 1000 == 0 and not (usable if among is None else usable[among]).any():
            break
    return None


def random_state(*keys: int) -> np.random.RandomState:
    """Seeds a RandomState, whose stream is frozen across NumPy versions, unlike Generator's."""
    return np.random.RandomState(list(keys))


class ShuffleSampler:
    def __init__(
        self,
        count: int,
        seed: int,
        *,
        shuffle: bool = True,
        repeats: npt.NDArray[np.float64] | None = None,
    ) -> None:
        """Repeats each record in an epoch as often as `repeats` says on average, or once."""
        self.epoch_length = count if repeats is None else int(repeats.sum())
        self.seed = seed
        self._count, self._shuffle, self._repeats = count, shuffle, repeats
        # Prefetching runs ahead of the step, so two epochs are in use around a boundary.
        self.order = functools.lru_cache(maxsize=2)(self._make_order)

    def record_at(self, position: int, usable: Usable) -> int:
        epoch, place = divmod(position, self.epoch_length)
        own = int(self.order(epoch)[place])
        other = None if usable[own] else substitute(self.seed, position, usable)
        return own if other is None else other  # If nothing is usable, the reader says so.

    def _make_order(self, epoch: int) -> Ids:
        state = random_state(self.seed, epoch)
        ids: Ids = np.arange(self._count)
        if self._repeats is not None:
            # Evenly spaced marks round each fraction up or down, and give every epoch one length.
            ends = np.cumsum(self._repeats)
            marks = (np.arange(self.epoch_length) + state.rand()) * (ends[-1] / self.epoch_length)
            ids = np.minimum(np.searchsorted(ends, marks, side="right"), self._count - 1)
        return state.permutation(ids) if self._shuffle else ids


class WeightedSampler:
    """`sample_from_datasets_weights`: each input path gets its own fraction of the stream."""

    def __init__(
        self, ranges: Sequence[range], weights: Sequence[float], seed: int, *, shuffle: bool = True
    ) -> None:
        """Takes the record ids of each input path as `ranges`, which lie end to end."""
        self._ranges, self._seed = ranges, seed
        weights = [weight if ids else 0 for weight, ids in zip(weights, ranges, strict=True)]
        self._quotas = [max(1, round(_ROUND * w / sum(weights))) if w else 0 for w in weights]
        self._samplers = [
            ShuffleSampler(len(ids), (seed + number) % 2**32, shuffle=shuffle)
            for number, ids in enumerate(ranges)
        ]
        self._fallback = ShuffleSampler(ranges[-1].stop, seed)
        self._layout = functools.lru_cache(maxsize=2)(self._make_layout)

    def record_at(self, position: int, usable: npt.NDArray[np.bool_]) -> int:
        round_number, place = divmod(position, sum(self._quotas))
        number, rank = self._layout(round_number)[place]
        ids, own_position = self._ranges[number], round_number * self._quotas[number] + rank
        record = ids[self._samplers[number].record_at(own_position, usable[ids.start : ids.stop])]
        return record if usable[record] else self._fallback.record_at(position, usable)

    def _make_layout(self, round_number: int) -> list[tuple[int, int]]:
        numbers = np.repeat(np.arange(len(self._quotas)), self._quotas)
        ranks = [iter(range(quota)) for quota in self._quotas]
        order = random_state(self._seed, round_number, 1).permutation(numbers).tolist()
        return [(number, next(ranks[number])) for number in order]


def repeat_factors(
    count: int, owners: Ids, classes: Ids, threshold: float
) -> npt.NDArray[np.float64]:
    """Returns [records] repeat factors (Gupta et al., 2019), from each box's record and class.

    A class in a fraction f of the records gets sqrt(threshold / f), and a record gets the highest
    of its classes', or 1.
    """
    width = int(classes.max(initial=0)) + 1
    owners, classes = np.divmod(np.unique(owners.astype(np.int64) * width + classes), width)
    fractions = np.bincount(classes)[classes] / count
    factors = np.ones(count)
    np.maximum.at(factors, owners, np.sqrt(threshold / fractions))
    return factors
