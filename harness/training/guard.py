"""Taking a step only if it is safe, and finding the records to blame when it is not."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from harness.inputs.loading import Loaded
from harness.inputs.streams import Report
from harness.records.fault import Fault
from harness.runs.progress import Progress
from harness.runtime.tf_logs import cause_of
from harness.training import failures
from harness.training.coordinator import Coordinator
from harness.training.failures import halve_micro_batch, is_out_of_memory
from harness.training.run import Run
from harness.training.step import GRADIENT_NORM, STATISTICS, TOTAL_LOSS, Attempt, Learner

_TRIES = 4  # of one step, each with substitutes for the records blamed so far
_RECENT_STEPS, _MOST_RECENT_TRIPS = 20, 10
_NORMS_SHOWN = 8


@dataclass(frozen=True)
class Step:
    """A step that has been taken. Its figures and rows cover every worker."""

    shares: list[Loaded]  # this worker's
    losses: dict[str, float]  # each term and the total, as means over the replicas
    gradient_norm: float
    learning_rate: float
    record_ids: npt.NDArray[np.int64]
    record_losses: npt.NDArray[np.float32]
    blanked_by: npt.NDArray[np.int32]

    @property
    def loss(self) -> float:
        return self.losses[TOTAL_LOSS]


class Guard:
    def __init__(
        self, run: Run, learner: Learner, team: Coordinator, progress: Progress, report: Report
    ) -> None:
        self.weights_are_sound = True
        self._run, self._learner, self._team = run, learner, team
        self._progress, self._report = progress, report
        self._dataset = run.train_records.dataset
        self._norms: deque[float] = deque(maxlen=_NORMS_SHOWN)
        self._trips: deque[bool] = deque(maxlen=_RECENT_STEPS)

    def step(self, shares: list[Loaded], load_again: Callable[[], list[Loaded]]) -> Step:
        """Updates the weights, or raises with everything as it was."""
        learner, snapshot = self._learner, self._learner.statistics.snapshot()
        size = len(shares[0].record_ids) * learner.replicas
        rate = learner.set_rate(self._progress.step, size)
        suspects: dict[int, Fault] = {}
        try:
            attempt, step = self._settle(shares, load_again, snapshot, rate, suspects)
        except BaseException:
            # A suspect that was not reported must not stay out of the run with no word of it.
            self._dataset.usable[list(suspects.keys() - self._run.train_records.skipped)] = True
            if self.weights_are_sound:
                learner.statistics.restore(snapshot)
            raise
        if attempt:
            self._update(attempt)
            self._norms.append(step.gradient_norm)
        return step

    def _settle(
        self,
        shares: list[Loaded],
        load_again: Callable[[], list[Loaded]],
        snapshot: Any,
        rate: float,
        suspects: dict[int, Fault],
    ) -> tuple[Attempt | None, Step]:
        """Fills `suspects`. They are blamed only once the step has gone well without them."""
        for tries in range(_TRIES):
            attempt, step, fault = self._try(shares, snapshot, rate)
            if not tries:
                self._trips.append(bool(fault))
            if not fault:
                break
            self._learner.statistics.restore(snapshot)
            blamed, ids = self._blame(shares, snapshot, fault), step.record_ids.tolist()
            is_hopeless = sum(self._trips) > _MOST_RECENT_TRIPS or tries == _TRIES - 1
            if is_hopeless or len(blamed) == len(set(ids)) > 1:
                raise self._give_up(fault, step, len(blamed), suspects)
            if not blamed:
                self._run.log.tell([failures.left_out(fault, self._number, ids, self._dataset)])
                attempt = None
                break
            suspects |= blamed
            self._dataset.usable[list(blamed)] = False
            if not self._dataset.usable.any():
                raise self._give_up(fault, step, len(blamed), suspects)
            shares = load_again()
        for record_id, fault in suspects.items():
            self._report(record_id, fault)
        return attempt, step

    @property
    def _number(self) -> int:
        return self._progress.step + 1

    def _try(
        self, shares: list[Loaded], snapshot: Any, rate: float
    ) -> tuple[Attempt | None, Step, Fault | None]:
        attempt, error = None, None
        try:
            attempt = self._within_memory(shares, snapshot)
        except tf.errors.OpError as raised:
            error = self._survivable(raised)
        ids = np.concatenate([share.record_ids.numpy() for share in shares])
        own = {
            "error": error,
            "figures": attempt.figures if attempt else {TOTAL_LOSS: math.nan},
            "ids": ids.tolist(),
            "losses": attempt.record_losses.tolist() if attempt else [[math.nan] * 2] * len(ids),
            "blanks": [row for share in shares for row in share.blanked_by.numpy().tolist()],
        }
        news = self._team.share(own)
        figures: dict[str, Any] = Counter()
        for worker in news:
            figures.update(worker["figures"])
        columns = (np.concatenate([w[key] for w in news]) for key in ("ids", "losses", "blanks"))
        losses = {n: value for n, value in figures.items() if n not in (GRADIENT_NORM, STATISTICS)}
        step = Step(shares, losses, figures[GRADIENT_NORM], rate, *columns)
        errors = [Fault("step-failed", worker["error"]) for worker in news if worker["error"]]
        return attempt, step, errors[0] if errors else self._fault_in(figures)

    def _within_memory(self, shares: list[Loaded], snapshot: Any) -> Attempt:
        progress, batches = self._progress, [share.batch for share in shares]
        while True:
            most = progress.micro_batch_size or self._run.job.config.harness.micro_batch_size
            if self._learner.norms_are_synchronised:
                self._team.share()  # The forward pass has collectives then.
            try:
                return self._learner.attempt(batches, progress.examples, most)
            except tf.errors.OpError as error:
                if not is_out_of_memory(error):
                    raise
                if self._learner.norms_are_synchronised:
                    self._team.close()  # The others are inside a collective, and cannot hear.
                self._learner.statistics.restore(snapshot)
            size, workers = len(batches[0].images), self._team.cluster.workers
            progress.micro_batch_size, warning = halve_micro_batch(
                min(most or size, size),
                self._number,
                shares,
                self._learner.model,
                self._dataset,
                workers,
            )
            self._run.log.tell([warning])

    def _survivable(self, error: tf.errors.OpError) -> str:
        """Its cause, unless it has left other workers inside a collective."""
        if self._team.cluster.workers > 1 and self._learner.norms_are_synchronised:
            raise self._team.lost(error) from None
        return cause_of(error)

    def _fault_in(self, figures: dict[str, float]) -> Fault | None:
        names = [name for name, value in figures.items() if not math.isfinite(value)]
        if not names or (names == [GRADIENT_NORM] and self._learner.optimizer.expects_overflow):
            return None
        return failures.not_finite(names)

    def _blame(self, shares: list[Loaded], snapshot: Any, cause: Fault) -> dict[int, Fault]:
        found = self._team.share(list(self._failing_alone(shares, snapshot)))
        blamed = {record_id: Fault(*fault) for worker in found for record_id, fault in worker}
        if cause != failures.BAD_STATISTICS:  # One image alone may be too little for batch norm.
            blamed = {i: fault for i, fault in blamed.items() if fault != failures.BAD_STATISTICS}
        # Synchronised batch norm passes one worker's bad gradient on to the others' examples.
        surest = {i: fault for i, fault in blamed.items() if fault != failures.BAD_GRADIENT}
        return surest if surest and self._learner.norms_are_synchronised else blamed

    def _failing_alone(self, shares: list[Loaded], snapshot: Any) -> Iterator[tuple[int, Fault]]:
        for share in shares:
            for row, record_id in enumerate(share.record_ids.numpy().tolist()):
                copies = [share.batch.rows(slice(row, row + 1))] * len(shares)
                try:
                    attempt = self._learner.attempt(copies, self._progress.examples)
                    fault = self._fault_in(attempt.figures)
                except tf.errors.OpError as error:
                    fault = Fault("step-failed", self._survivable(error))
                self._learner.statistics.restore(snapshot)
                if fault:
                    yield record_id, fault

    def _give_up(
        self, fault: Fault, step: Step, failing_alone: int, suspects: dict[int, Fault]
    ) -> BaseException:
        self.weights_are_sound = fault.code != "loss-not-finite"
        checkpoint = self._run.folder.latest_checkpoint
        evidence = failures.Evidence(
            self._number,
            step.record_ids.tolist(),
            failing_alone,
            sum(self._trips),
            len(self._trips),
            suspects,
        )
        if self.weights_are_sound:
            return failures.step_failed(fault, evidence, self._dataset)
        rates = step.learning_rate, list(self._norms)
        return failures.diverged(fault, evidence, *rates, checkpoint, self._dataset)

    def _update(self, attempt: Attempt) -> None:
        self.weights_are_sound = False
        try:
            self._learner.update(attempt)
        except tf.errors.OpError as error:
            if self._team.cluster.workers > 1:
                raise self._team.lost(error) from None
            raise failures.update_failed(error, self._number) from None
        self.weights_are_sound = True
