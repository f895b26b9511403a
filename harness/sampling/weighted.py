"""Streams in which some records come more often: by input path, or by their classes' rarity."""

import functools
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from harness.sampling.shuffle import Ids, ShuffleSampler

# Each round of about this many positions holds every path's exact quota, in a random order.
# That is what lets a position find its place in its path without counting those before it.
_ROUND = 10_000


class WeightedSampler:
    """`sample_from_datasets_weights`: each input path gets its own fraction of the stream."""

    def __init__(
        self, ranges: Sequence[range], weights: Sequence[float], seed: int, *, shuffle: bool = True
    ) -> None:
        """`ranges` hold the record ids of each input path, end to end."""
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
        order = np.random.RandomState([self._seed, round_number, 1]).permutation(numbers).tolist()
        return [(number, next(ranks[number])) for number in order]


def repeat_factors(
    count: int, owners: Ids, classes: Ids, threshold: float
) -> npt.NDArray[np.float64]:
    """Gupta et al., 2019. `owners` and `classes` give each box's record and class.

    A class in a fraction f of the records gets sqrt(threshold / f), and a record gets the highest
    of its classes', or 1.
    """
    width = int(classes.max(initial=0)) + 1
    owners, classes = np.divmod(np.unique(owners.astype(np.int64) * width + classes), width)
    fractions = np.bincount(classes)[classes] / count
    factors = np.ones(count)
    np.maximum.at(factors, owners, np.sqrt(threshold / fractions))
    return factors
