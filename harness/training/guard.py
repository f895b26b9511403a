"""Taking a step only if it is safe, and finding the records to blame when it is not.

A step is first launched whole, and the device leaves out its update if anything is not finite. Only
then is it taken again in halves, with the host deciding between them.
"""

import math
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from harness.config.schedules import has_steps_left
from harness.findings.fault import Fault
from harness.findings.finding import HarnessError
from harness.findings.reporter import FindingLog
from harness.planning.train_plan import TrainPlan
from harness.runtime.tf_compat import step_trace
from harness.runtime.tf_logs import cause_of, is_out_of_memory
from harness.training import failures, sizing
from harness.training.checkpoints import TrainState
from harness.training.coordinator import Coordinator
from harness.training.feed import Feed, StepInput
from harness.training.pending import PendingSteps
from harness.training.progress import StepResult
from harness.training.step import GRADIENT_NORM, TOTAL_LOSS, Outcome

_TRIES = 4  # of one step, each with substitutes for the records blamed so far
_RECENT_STEPS, _MOST_RECENT_TRIPS = 20, 10
_NORMS_SHOWN = 8


class Guard:
    def __init__(
        self,
        plan: TrainPlan,
        state: TrainState,
        feed: Feed,
        coordinator: Coordinator,
        log: FindingLog,
    ) -> None:
        self.weights_are_sound = True
        self._plan, self._state, self._feed = plan, state, feed
        self._coordinator, self._log = coordinator, log
        self._learner, self._dataset = state.learner, plan.train_data
        self.pending = PendingSteps(state.learner, coordinator)
        self._norms: deque[float] = deque(maxlen=_NORMS_SHOWN)
        self._trips: deque[bool] = deque(maxlen=_RECENT_STEPS)
        self._planned_most = 0
        if has_steps_left(plan.job.config, state.step):
            on_gpu = plan.devices.on_gpu
            self._planned_most, findings = sizing.micro_batch_size(plan, for_gpu=on_gpu)
            log.report(findings)
            sizing.suit_convolutions(plan)

    def launch(self, inputs: StepInput) -> None:
        """Starts the first step that is not yet under way, and does not wait for it."""
        coordinator = self._coordinator
        # Findings travel between the halves, and synchronised batch norm has collectives in both.
        needs_halves = coordinator.has_news or self._learner.norms_are_synchronised
        if coordinator.cluster.workers == 1 or not needs_halves:
            self.pending.launch(inputs, self._state.step, self._state.examples, self._most)

    def step(self, inputs: StepInput) -> StepResult:
        """Waits for the step to update the weights, or raises with everything as it was."""
        if result := self.next_result():
            return result
        with step_trace(self._number):
            return self._take_in_halves(inputs)

    def next_result(self) -> StepResult | None:
        """Returns the oldest pending step's result. If it failed, no launched step counts."""
        if not self.pending:
            return None
        try:
            result = self.pending.wait_next()
        except tf.errors.OpError as error:
            self.weights_are_sound = False
            if self._coordinator.cluster.workers > 1:  # The others may be inside the all-reduce.
                raise self._coordinator.lost(error) from None
            if self.pending.has_updated_at(self._state.examples):
                raise failures.update_failed(error, self._number) from None
            self.weights_are_sound, result = True, None
        except HarnessError:  # A worker was lost before the update.
            self._learner.restore()
            raise
        if not result:
            self._learner.restore()
            return None
        self._trips.append(False)
        self._norms.append(result.gradient_norm)
        return result

    def _take_in_halves(self, inputs: StepInput) -> StepResult:
        learner = self._learner
        rate = learner.set_rate(self._state.step, len(inputs.batches[0].images) * learner.replicas)
        try:
            attempt, result = self._settle(inputs, rate)
        except BaseException:
            if self.weights_are_sound:
                learner.restore()
            raise
        if attempt:
            self._update(attempt, result)
            self._norms.append(result.gradient_norm)
        return result

    def _settle(self, inputs: StepInput, rate: float) -> tuple[Outcome | None, StepResult]:
        """Tries the step, replacing suspects. One is skipped only if the step then goes well."""
        skips, suspects = self._state.skips, dict[int, Fault]()
        with skips.on_trial() as leave_out:
            for tries in range(_TRIES):
                attempt, result, fault = self._try(inputs, rate)
                if not tries:
                    self._trips.append(bool(fault))
                if not fault:
                    break
                self._learner.restore()
                blamed, ids = self._blame(inputs, fault), result.record_ids.tolist()
                is_hopeless = sum(self._trips) > _MOST_RECENT_TRIPS or tries == _TRIES - 1
                if is_hopeless or len(blamed) == len(set(ids)) > 1:
                    raise self._give_up(fault, result, len(blamed), suspects)
                if not blamed:
                    self._report_left_out(fault, ids)
                    attempt = None
                    break
                suspects |= blamed
                leave_out(blamed)
                if not skips.usable.any():
                    raise self._give_up(fault, result, len(blamed), suspects)
                inputs = self._feed.load(self._state.step, self._state.examples)
            for record_id, fault in suspects.items():
                skips.add(record_id, fault)
        return attempt, result

    @property
    def _most(self) -> int:
        """Returns how many images a replica works on at a time, or 0 for all."""
        return min(filter(None, (self._state.micro_batch_size, self._planned_most)), default=0)

    @property
    def _number(self) -> int:
        return self._state.step + 1

    def _try(
        self, inputs: StepInput, rate: float
    ) -> tuple[Outcome | None, StepResult, Fault | None]:
        attempt, error = None, None
        try:
            attempt = self._within_memory(inputs)
        except tf.errors.OpError as raised:
            error = self._survivable(raised)
        ids = inputs.record_ids
        own = {
            "error": error,
            "figures": attempt.figures if attempt else {TOTAL_LOSS: math.nan},
            "ids": ids.tolist(),
            "losses": attempt.record_losses.tolist() if attempt else [[math.nan] * 2] * len(ids),
            "blanks": inputs.blanked_by.tolist(),
        }
        gathered = self._coordinator.all_gather(own)
        figures: dict[str, Any] = Counter()
        for worker in gathered:
            figures.update(worker["figures"])
        result = StepResult(
            batches=inputs.batches,
            figures=figures,
            learning_rate=rate,
            record_ids=np.concatenate([worker["ids"] for worker in gathered]),
            record_losses=np.concatenate([worker["losses"] for worker in gathered]),
            blanked_by=np.concatenate([worker["blanks"] for worker in gathered]),
        )
        errors = [Fault("step-failed", each["error"]) for each in gathered if each["error"]]
        return attempt, result, errors[0] if errors else self._fault_in(figures)

    def _within_memory(self, inputs: StepInput) -> Outcome:
        state = self._state
        while True:
            most = self._most
            if self._learner.norms_are_synchronised:
                self._coordinator.all_gather()  # The forward pass has collectives then.
            try:
                return self._learner.attempt(inputs.batches, state.examples, most).read()
            except tf.errors.OpError as error:
                if not is_out_of_memory(error):
                    raise
                if self._learner.norms_are_synchronised:
                    self._coordinator.close()  # The others are in a collective, and cannot hear.
                self._learner.restore()
            size, workers = len(inputs.batches[0].images), self._coordinator.cluster.workers
            state.micro_batch_size, warning = failures.halve_micro_batch(
                min(most or size, size),
                self._number,
                inputs,
                self._learner.model,
                self._dataset,
                workers,
            )
            self._log.report([warning])

    def _survivable(self, error: tf.errors.OpError) -> str:
        """Returns the error's cause. Raises if it has left other workers inside a collective."""
        if self._coordinator.cluster.workers > 1 and self._learner.norms_are_synchronised:
            raise self._coordinator.lost(error) from None
        return cause_of(error)

    def _fault_in(self, figures: dict[str, float]) -> Fault | None:
        names = [name for name, value in figures.items() if not math.isfinite(value)]
        if not names or (names == [GRADIENT_NORM] and self._learner.optimizer.expects_overflow()):
            return None
        return failures.not_finite(names)

    def _blame(self, inputs: StepInput, cause: Fault) -> dict[int, Fault]:
        found = self._coordinator.all_gather(list(self._failing_alone(inputs)))
        blamed = {record_id: Fault(*fault) for worker in found for record_id, fault in worker}
        if cause != failures.BAD_STATISTICS:  # One image alone may be too little for batch norm.
            blamed = {i: fault for i, fault in blamed.items() if fault != failures.BAD_STATISTICS}
        # Synchronised batch norm passes one worker's bad gradient on to the others' examples.
        surest = {i: fault for i, fault in blamed.items() if fault != failures.BAD_GRADIENT}
        return surest if surest and self._learner.norms_are_synchronised else blamed

    def _failing_alone(self, inputs: StepInput) -> Iterator[tuple[int, Fault]]:
        rows = ((batch, row) for batch in inputs.batches for row in range(len(batch.images)))
        for record_id, (batch, row) in zip(inputs.record_ids.tolist(), rows, strict=True):
            copies = [batch.rows(slice(row, row + 1))] * len(inputs.batches)
            try:
                fault = self._fault_in(self._learner.attempt(copies, self._state.examples).figures)
            except tf.errors.OpError as error:
                fault = Fault("step-failed", self._survivable(error))
            self._learner.restore()
            if fault:
                yield record_id, fault

    def _give_up(
        self, fault: Fault, result: StepResult, failing_alone: int, suspects: dict[int, Fault]
    ) -> BaseException:
        self.weights_are_sound = fault.code != "loss-not-finite"
        evidence = failures.Evidence(
            self._number,
            result.record_ids.tolist(),
            failing_alone,
            sum(self._trips),
            len(self._trips),
            suspects,
        )
        if self.weights_are_sound:
            return failures.step_failed(fault, evidence, self._dataset)
        rates = result.learning_rate, list(self._norms)
        return failures.diverged(fault, evidence, *rates, self._dataset)

    def _update(self, attempt: Outcome, result: StepResult) -> None:
        self.weights_are_sound = False
        try:
            is_taken = self._learner.update(attempt).is_taken
        except tf.errors.OpError as error:
            if self._coordinator.cluster.workers > 1:
                raise self._coordinator.lost(error) from None
            raise failures.update_failed(error, self._number) from None
        self.weights_are_sound = True
        if not is_taken:  # The workers' figures are finite, but not their sum on the device.
            self._learner.restore()
            fault, ids = failures.not_finite([TOTAL_LOSS]), result.record_ids.tolist()
            self._report_left_out(fault, ids)

    def _report_left_out(self, fault: Fault, ids: list[int]) -> None:
        run = self._plan.folder.name
        self._log.report([failures.left_out(fault, self._number, ids, self._dataset, run)])
