"""Batches of P classes with K examples each."""

import functools
import math
import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from harness.sampling.batch_sizes import Stretch
from harness.sampling.shuffle import Ids, Usable, random_state, substitute


class _Epoch(NamedTuple):
    members: Ids  # class after class, each shuffled
    classes: Ids  # batch, P
    firsts: Ids  # batch, P: where in its class each group of K starts


class ClassBalancedSampler:
    """Each batch holds `classes_per_batch` distinct classes, with `examples_per_class` of each.

    `labels` has an int, or a collection of ints, for each example. An example with several classes
    can be drawn for any of them, and one with none is never drawn. Classes take turns, and so do a
    class's examples. An example comes twice in a batch only if its class has no other to give.
    """

    def __init__(
        self,
        labels: Iterable[int | Collection[int]],
        classes_per_batch: int,
        examples_per_class: int,
        seed: int = 0,
    ) -> None:
        self._set_up(*_pairs(labels), classes_per_batch, examples_per_class, seed)

    def __len__(self) -> int:
        """Returns the batches in an epoch: the examples over the batch size, rounded down."""
        return self._batches

    def epoch(self, number: int) -> Iterator[list[int]]:
        """Yields an epoch's batches, each a list of indices with a class's examples together."""
        if operator.index(number) < 0:
            raise ValueError(f"epochs are numbered from 0, not {number}")
        return (self._batch(number, place) for place in range(len(self)))

    def _set_up(
        self, count: int, owners: Ids, labels: Ids, per_batch: int, each: int, seed: int
    ) -> None:
        names, classes = np.unique(labels, return_inverse=True)
        if min(operator.index(per_batch), operator.index(each)) < 1:
            raise ValueError("classes_per_batch and examples_per_class must be 1 or more")
        if not 0 <= operator.index(seed) < 2**32:
            raise ValueError(f"seed must be from 0 to 4294967295, not {seed}")
        if per_batch > len(names):
            raise ValueError(
                f"classes_per_batch is {per_batch}, but there are {len(names)} classes"
            )
        if per_batch * each > count:
            raise ValueError(f"{count} examples cannot fill one batch of {per_batch} x {each}")
        keys = np.sort(classes.astype(np.int64) * count + owners)
        self._classes, self._owners = np.divmod(keys[np.diff(keys, prepend=-1) > 0], count)
        self._sizes = np.bincount(self._classes)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._per_batch, self._each, self._seed = per_batch, each, seed
        self._batches = count // (per_batch * each)
        self._plans: dict[int, _Epoch] = {}

    def _plan(self, epoch: int) -> _Epoch:
        plan = self._plans.get(epoch) or self._make_plan(epoch)
        # Prefetching runs ahead, so two epochs are in use around a boundary.
        self._plans = {n: p for n, p in self._plans.items() if abs(n - epoch) == 1} | {epoch: plan}
        return plan

    def _make_plan(self, epoch: int) -> _Epoch:
        state, count = random_state(self._seed, epoch), len(self._sizes)
        # Sorting by class plus a fraction shuffles within each class.
        members = self._owners[np.argsort(self._classes + state.rand(len(self._owners)) / 2)]
        # Each round splits the shuffled classes into batches, so that none is twice in one.
        per_round = count // self._per_batch * self._per_batch
        rounds = math.ceil(self._batches * self._per_batch / per_round)
        classes = np.argsort(state.rand(rounds, count), axis=1)[:, :per_round].ravel()
        visits, totals = np.empty_like(classes), np.bincount(classes)
        visits[np.argsort(classes, kind="stable")] = np.arange(len(classes)) - np.repeat(
            np.cumsum(totals) - totals, totals
        )
        shape = -1, self._per_batch
        return _Epoch(members, classes.reshape(shape), (visits * self._each).reshape(shape))

    def _pool(self, plan: _Epoch, number: int) -> Ids:
        return plan.members[self._starts[number] : self._starts[number] + self._sizes[number]]

    def _batch(self, epoch: int, place: int) -> list[int]:
        plan = self._plan(epoch)
        classes = plan.classes[place, :, None]
        turns = plan.firsts[place, :, None] + np.arange(self._each)
        groups = plan.members[self._starts[classes] + turns % self._sizes[classes]]
        if len(set(batch := groups.ravel().tolist())) == len(batch):
            return list(batch)
        taken: set[int] = set()
        # Small classes pick first.
        for row in np.argsort(self._sizes[classes[:, 0]], kind="stable"):
            pool = self._pool(plan, int(classes[row, 0]))
            in_turn = pool[
                (turns[row, 0] + np.arange(min(len(pool), len(batch)))) % len(pool)
            ].tolist()
            groups[row] = np.resize(sorted(in_turn, key=taken.__contains__), self._each)
            taken.update(groups[row].tolist())
        return list(groups.ravel().tolist())


class BalancedStream(ClassBalancedSampler):
    """The same batches by position in a run's stream, with bad records replaced."""

    def __init__(
        self,
        count: int,
        owners: Ids,
        classes: Ids,
        shape: tuple[int, int],
        seed: int,
        stretches: Sequence[Stretch],
    ) -> None:
        self._set_up(count, owners, classes, *shape, seed)
        self._size = math.prod(shape)
        self._shift = -stretches[-1].position % self._size  # if it was resumed at another size
        self._cached_batch = functools.lru_cache(maxsize=8)(self._batch)

    def record_at(self, position: int, usable: Usable) -> int:
        number, slot = divmod(position + self._shift, self._size)
        epoch, place = divmod(number, len(self))
        batch = self._cached_batch(epoch, place)
        if usable[batch[slot]]:
            return batch[slot]
        plan, (row, column) = self._plan(epoch), divmod(slot, self._each)
        pool = self._pool(plan, int(plan.classes[place, row]))
        spare = pool[~np.isin(pool, batch)]
        # Each slot tries its own part of the spare ones first, so that two never pick the same.
        pools = spare[column :: self._each], spare, pool
        among = next((ids for ids in pools if usable[ids].any()), None)
        other = substitute(self._seed, position, usable, among)
        return batch[slot] if other is None else other


def _pairs(labels: Iterable[Any]) -> tuple[int, Ids, Ids]:
    """Returns the number of examples, and each label with the example that has it."""
    if isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "iu":
        return len(labels), np.arange(len(labels)), labels
    try:
        rows = [_as_ints(label) for label in labels]
    except TypeError as error:
        raise TypeError(f"each label must be an int or a collection of ints: {error}") from None
    owners = np.repeat(np.arange(len(rows)), np.array([len(row) for row in rows], int))
    return len(rows), owners, np.array([label for row in rows for label in row], np.int64)


def _as_ints(label: Any) -> tuple[int, ...]:
    try:
        return (operator.index(label),)
    except TypeError:
        return tuple(map(operator.index, label))
