"""How fast the steps go, and a profile of a few of them."""

from collections import deque
from pathlib import Path

import tensorflow as tf

from harness.findings.terminal import say
from harness.runtime.tf_compat import step_trace

_WINDOW_STEPS = 20

_STEPS = 5


class Pace:
    def __init__(self) -> None:
        self._batch_size = 0
        self._timings: deque[tuple[float, float]] = deque(maxlen=_WINDOW_STEPS)
        self._steps = 0

    def add(self, waiting: float, working: float, batch_size: int) -> None:
        """The seconds that one step spent waiting for its input, and computing."""
        self._steps += 1
        if self._steps == 2 or batch_size != self._batch_size:
            self._timings.clear()  # The first step also compiled the model.
        self._batch_size = batch_size
        self._timings.append((waiting, working))

    @property
    def is_settled(self) -> bool:
        return self._steps > 1

    @property
    def steps_per_second(self) -> float:
        return len(self._timings) / sum(map(sum, self._timings))

    @property
    def images_per_second(self) -> float:
        return self.steps_per_second * self._batch_size

    @property
    def input_wait_share(self) -> float:
        return sum(waiting for waiting, _ in self._timings) / sum(map(sum, self._timings))


class Profiler:
    def __init__(self, folder: Path, first_step: int | None) -> None:
        self._folder = folder / "train"
        self._steps = range(first_step, first_step + _STEPS) if first_step else range(0)
        self._is_on = False

    def around(self, step: int) -> tf.profiler.experimental.Trace:
        if step not in self._steps:
            self.close()
        elif not self._is_on:
            tf.profiler.experimental.start(str(self._folder))
            self._is_on = True
        return step_trace(step)

    def close(self) -> None:
        if self._is_on:
            self._is_on = False
            tf.profiler.experimental.stop()
            say("Captured a profile. After pip install xprof, TensorBoard has a tab for it.")
