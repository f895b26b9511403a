"""Steps that are launched before the host has read the one before them."""

from collections import deque
from concurrent.futures import Future, wait
from functools import cached_property

import numpy as np
import tensorflow as tf

from harness.runtime.tf_compat import step_trace
from harness.training.background import Background
from harness.training.coordinator import Coordinator
from harness.training.feed import StepInput
from harness.training.progress import StepResult
from harness.training.step import Learner, Outcome

_Launched = tuple[float, StepInput, Outcome]  # The input has every worker's records.


class PendingSteps:
    """Runs steps ahead. While one is pending, nothing else may use the learner or the exchanges."""

    def __init__(self, learner: Learner, coordinator: Coordinator) -> None:
        self._learner, self._coordinator = learner, coordinator
        self._under_way: deque[tuple[int, Future[_Launched | None]]] = deque()  # with batch sizes

    @cached_property
    def _launcher(self) -> Background:
        """Starts the thread late, so that a run that fails before its first step leaves none."""
        return Background("launch")

    def __len__(self) -> int:
        return len(self._under_way)

    def launch(self, inputs: StepInput, step: int, examples: int, micro_batch_size: int) -> None:
        """Queues a step. `step` and `examples` count only the steps that have finished."""
        workers = self._coordinator.cluster.workers
        step, size = step + len(self), len(inputs.record_ids) * workers
        examples += sum(earlier for earlier, _ in self._under_way)
        before = self._under_way[-1][1] if self._under_way else None

        def run() -> _Launched | None:
            if before and not before.result():  # It ended before it could halt the device.
                return None
            rate = self._learner.set_rate(step, size)
            with step_trace(step + 1):
                if workers > 1:
                    return self._with_the_others(rate, inputs, examples, micro_batch_size)
                return rate, inputs, self._learner.step(inputs.batches, examples, micro_batch_size)

        self._under_way.append((size, self._launcher.submit(run)))

    def _with_the_others(
        self, rate: float, inputs: StepInput, examples: int, micro_batch_size: int
    ) -> _Launched | None:
        """Queues the gradients on the devices, and the update if every worker has got that far.

        The workers agree while the devices compute. In one call, a worker's error would leave the
        others waiting in the all-reduce.
        """
        try:
            attempt = self._learner.attempt(inputs.batches, examples, micro_batch_size)
        except tf.errors.OpError:  # The step's second try reports it.
            return None
        own = [inputs.record_ids.tolist(), inputs.blanked_by.tolist()]
        if not (gathered := self._coordinator.propose_update(own)):
            return None
        ids, blanked_by = map(np.concatenate, zip(*gathered, strict=True))
        return rate, StepInput(inputs.batches, ids, blanked_by), self._learner.update(attempt)

    def wait_next(self) -> StepResult | None:
        """Waits for the first. If it raises, or was not taken, the later ones changed nothing."""
        result = None
        try:
            launched = self._under_way.popleft()[1].result()
            if launched and launched[2].is_taken:
                rate, inputs, outcome = launched
                result = StepResult(
                    batches=inputs.batches,
                    figures=outcome.figures,
                    learning_rate=rate,
                    record_ids=inputs.record_ids,
                    record_losses=outcome.record_losses,
                    blanked_by=inputs.blanked_by,
                )
        finally:
            if not result:
                self._drain()
        return result

    def has_updated_at(self, examples: int) -> bool:
        """Returns whether a step that raised may have got as far as the weights."""
        try:
            return self._learner.rollback.has_updated_at(examples)
        except tf.errors.OpError:  # The device no longer answers.
            return True

    def close(self) -> None:
        self._drain()
        self._launcher.close()

    def _drain(self) -> None:
        while self._under_way:
            wait([self._under_way.popleft()[1]])
