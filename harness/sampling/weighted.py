"""Streams in which some records come more often: by input path, or by their classes' rarity."""

import functools
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from harness.sampling.shuffle import Ids, ShuffleSampler

# Each stretch of about this many positions holds every source's exact quota, in a random order.
# That is what lets a position find its place in its source without counting those before it.
_STRETCH = 10_000


class WeightedSampler:
    def __init__(
        self, sources: Sequence[range], weights: Sequence[float], seed: int, *, shuffle: bool = True
    ) -> None:
        """`sources` are ranges of record ids, end to end."""
        self._sources, self._seed = sources, seed
        weights = [weight * bool(source) for weight, source in zip(weights, sources, strict=True)]
        self._quotas = [max(1, round(_STRETCH * w / sum(weights))) if w else 0 for w in weights]
        self._samplers = [
            ShuffleSampler(len(source), (seed + number) % 2**32, shuffle=shuffle)
            for number, source in enumerate(sources)
        ]
        self._fallback = ShuffleSampler(sources[-1].stop, seed)
        self._layout = functools.lru_cache(maxsize=2)(self._make_layout)

    def record_at(self, position: int, usable: npt.NDArray[np.bool_]) -> int:
        stretch, place = divmod(position, sum(self._quotas))
        number, rank = self._layout(stretch)[place]
        source, own_position = self._sources[number], stretch * self._quotas[number] + rank
        record = source[
            self._samplers[number].record_at(own_position, usable[source.start : source.stop])
        ]
        return record if usable[record] else self._fallback.record_at(position, usable)

    def _make_layout(self, stretch: int) -> list[tuple[int, int]]:
        numbers = np.repeat(np.arange(len(self._quotas)), self._quotas)
        ranks = [iter(range(quota)) for quota in self._quotas]
        order = np.random.RandomState([self._seed, stretch, 1]).permutation(numbers).tolist()
        return [(number, next(ranks[number])) for number in order]


def repeat_factors(
    count: int, owners: Ids, classes: Ids, threshold: float
) -> npt.NDArray[np.float64]:
    """`owners` and `classes` give each box's record and class.

    A class in a share f of the records gets sqrt(threshold / f), and a record gets the highest of
    its classes', or 1.
    """
    width = int(classes.max(initial=0)) + 1
    owners, classes = np.divmod(np.unique(owners.astype(np.int64) * width + classes), width)
    shares = np.bincount(classes)[classes] / count
    factors = np.ones(count)
    np.maximum.at(factors, owners, np.sqrt(threshold / shares))
    return factors
