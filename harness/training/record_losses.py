"""Each record's recent loss, from which the hardest are picked."""

import itertools
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

_STEP_MEMORY = 0.9
_VISIT_MEMORY = 0.6  # One visit may have cropped the wrong label away.


class Hard(NamedTuple):
    record_id: int
    times_typical: float  # its loss, over the mean of the examples around it
    label_doubt: float  # by how much another class outscores that of one of its boxes


class RecordLosses:
    """Losses are kept as multiples of the running mean, or early visits would always rank first."""

    def __init__(self, count: int) -> None:
        self.state = np.zeros((count, 2), np.float32)  # as in Hard
        self._typical: float | None = None

    def add(self, record_ids: npt.NDArray[np.int64], losses: npt.NDArray[np.float32]) -> None:
        if not np.isfinite(losses).all():
            return
        mean = float(losses[:, 0].mean())
        before = mean if self._typical is None else self._typical
        self._typical = before * _STEP_MEMORY + mean * (1 - _STEP_MEMORY)
        now, old = losses / [max(self._typical, 1e-12), 1], self.state[record_ids]
        mixed = old * _VISIT_MEMORY + now * (1 - _VISIT_MEMORY)
        self.state[record_ids] = np.where(old.any(1, keepdims=True), mixed, now)

    def hardest(self, count: int, usable: npt.NDArray[np.bool_]) -> list[Hard]:
        """By doubt and by loss in turn: a wrong label, and missing ones."""
        seen = np.flatnonzero(usable & self.state.any(1))
        doubted = seen[self.state[seen, 1] > 0]  # With one class, there are none.
        by_doubt = doubted[np.argsort(-self.state[doubted, 1])[:count]]
        by_loss = seen[np.argsort(-self.state[seen, 0])[:count]]
        turns = itertools.chain(*itertools.zip_longest(by_doubt, by_loss))
        ids = dict.fromkeys(i for i in turns if i is not None)
        return [Hard(int(i), *self.state[i].tolist()) for i in itertools.islice(ids, count)]
