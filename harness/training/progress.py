"""A step's result, and following a run's progress: its speed, its profile and its status line."""

import contextlib
import datetime
import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from harness.findings.reporter import Reporter, StepStatus
from harness.inputs.preprocess import Batch
from harness.training.step import GRADIENT_NORM, STATISTICS, TOTAL_LOSS

_WINDOW_STEPS = 20
_PROFILED_STEPS = 5


@dataclass(frozen=True)
class StepResult:
    """A step that was taken. Its figures and rows cover every worker."""

    batches: list[Batch]  # this worker's
    figures: dict[str, float]
    learning_rate: float
    record_ids: npt.NDArray[np.int64]
    record_losses: npt.NDArray[np.float32]  # [batch, 2]: loss and label doubt
    blanked_by: npt.NDArray[np.int32]  # [batch, 2], as `blanking_stages` gives them

    @property
    def losses(self) -> dict[str, float]:
        """Returns each term and the total, as means over the replicas."""
        return {n: v for n, v in self.figures.items() if n not in (GRADIENT_NORM, STATISTICS)}

    @property
    def loss(self) -> float:
        return self.figures[TOTAL_LOSS]

    @property
    def task_loss(self) -> float:
        """Returns the total, less regularization."""
        return self.loss - self.figures.get("regularization_loss", 0.0)

    @property
    def gradient_norm(self) -> float:
        return self.figures.get(GRADIENT_NORM, 0.0)


class Pace:
    def __init__(self) -> None:
        self._batch_size = 0
        self._timings: deque[tuple[float, float]] = deque(maxlen=_WINDOW_STEPS)
        self._steps = 0
        self._started = self._waited = 0.0

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Times the wait for a step's input, which begins that step."""
        self._started = time.perf_counter()
        yield
        self._waited = time.perf_counter() - self._started

    def end_step(self, batch_size: int) -> None:
        self._steps += 1
        if self._steps == 2 or batch_size != self._batch_size:
            self._timings.clear()  # The first step also compiled the model.
        self._batch_size = batch_size
        self._timings.append((self._waited, time.perf_counter() - self._started - self._waited))

    def outlook(self, step: int, last: int | None) -> str:
        """Returns the speed and the time left, once a step without compiling has shown them."""
        if self._steps < 2:
            return ""
        speed = f"  {self.images_per_second:,.1f} images/s"
        if last is None:
            return speed
        left = datetime.timedelta(seconds=round((last - step) / self.steps_per_second))
        return f"{speed}  {left} left"

    @property
    def steps_per_second(self) -> float:
        return len(self._timings) / sum(map(sum, self._timings))

    @property
    def images_per_second(self) -> float:
        return self.steps_per_second * self._batch_size

    @property
    def input_wait_fraction(self) -> float:
        return sum(waiting for waiting, _ in self._timings) / sum(map(sum, self._timings))


class Profiler:
    def __init__(self, folder: Path, first_step: int | None, reporter: Reporter) -> None:
        self._reporter = reporter
        self._folder = folder / "train"
        self._steps = range(first_step, first_step + _PROFILED_STEPS) if first_step else range(0)
        self._is_on = False

    def begin(self, step: int) -> None:
        if step not in self._steps:
            self.close()
        elif not self._is_on:
            tf.profiler.experimental.start(str(self._folder))
            self._is_on = True

    def turns_after(self, step: int) -> bool:
        return (step in self._steps) != (step + 1 in self._steps)

    def close(self) -> None:
        if self._is_on:
            self._is_on = False
            tf.profiler.experimental.stop()
            self._reporter.info(
                "Captured a profile. After pip install xprof, TensorBoard has a tab for it."
            )


class StatusLine:
    """Shows progress with the task loss, since regularization can be most of the total."""

    def __init__(self) -> None:
        self._losses: deque[float] = deque(maxlen=_WINDOW_STEPS)

    def after(
        self, step: int, result: StepResult, score: float | None, outlook: str, *, is_logged: bool
    ) -> StepStatus:
        """Returns the status after this step. `score` is the latest mAP."""
        if math.isfinite(result.task_loss):
            self._losses.append(result.task_loss)
        mean = sum(self._losses) / len(self._losses) if self._losses else math.nan
        progress = f"task loss {mean:.3f}" + ("" if score is None else f"  mAP {score:.3f}")
        line = f"loss {result.loss:.4f}{outlook}  {progress}"
        return StepStatus(step, line, is_logged, bar_text=progress + outlook)
