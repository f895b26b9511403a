"""All that a run writes to its folder. Of several workers, only the chief does this."""

import contextlib
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from harness.config.schedules import has_steps_left, last_step
from harness.findings.finding import HarnessError
from harness.findings.reporter import FindingLog
from harness.inputs.skips import Skips
from harness.planning.summary import hyperparameters
from harness.planning.train_plan import TrainPlan
from harness.runs.checkpoints import clear_unfinished, keep_newest, set_aside
from harness.runs.journal import Entry, History, MetricsLog, timed
from harness.runtime import signals
from harness.training.background import Background
from harness.training.blank_inputs import BlankInputs
from harness.training.checkpoints import TrainState
from harness.training.hooks import Hooks
from harness.training.periodic_eval import PeriodicEval
from harness.training.progress import Pace, StepResult
from harness.training.summaries import Summaries, step_scalars

_PICTURES_PER_RUN = 10  # TensorBoard keeps about as many for each tag.
_STEPS_BETWEEN_PICTURES = 5000  # in a run with no last step
_MOST_PENDING = 32  # writes; past that, training waits for the disk


class Writers:
    def __init__(
        self,
        plan: TrainPlan,
        state: TrainState,
        log: FindingLog,
        eval_skips: Skips | None,
        hooks: Hooks,
    ) -> None:
        self._plan, self._state, self._log = plan, state, log
        self._hooks, self._unseen = hooks, deque[Entry]()  # lines that the hooks have yet to get
        self._first, self._last = state.step + 1, last_step(plan.job.config)
        self._saved_step = state.step
        self._has_spare = False  # The last checkpoint but one stays until the last is tried.
        folder, job = plan.folder.path, plan.job
        clear_unfinished(folder)
        self._history = History(
            folder, state.progress(), job.source, plan.devices.all_replicas, len(plan.train_data)
        )
        self._sightings_logged = 0
        self._writer, self._pending = Background("write"), deque[Future[None]]()
        self._metrics = MetricsLog(folder, state.step)
        self._summaries = Summaries(folder, job, state.step)
        self._blanks = BlankInputs(job.config, plan.train_data, augments=bool(job.augment))
        self.evaluations = PeriodicEval(
            plan, state, log, eval_skips, self._metrics, self._summaries
        )

    @property
    def has_unsaved_steps(self) -> bool:
        return self._state.step > self._saved_step

    def is_logged(self, step: int) -> bool:
        return step % self._plan.options.log_every == 0 or step == self._last

    def log_step(self, result: StepResult, pace: Pace) -> None:
        state, step, size = self._state, self._state.step, len(result.record_ids)
        self.log_skips()
        epoch = state.integrity.epoch_at(state.examples - size)
        if findings := self._blanks.add(result.record_ids, result.blanked_by, step, epoch):
            self._log.report(findings)
        if self.is_logged(step):
            losses = {"loss": result.loss, "task_loss": result.task_loss}
            finite = {n: v if math.isfinite(v) else None for n, v in losses.items()}  # for JSON
            entry = {"step": step, "examples": state.examples, "batch_size": size}
            line = timed(entry | finite | {"learning_rate": result.learning_rate})
            self._write(self._metrics.add, line)
            self._unseen.append(line)
            scalars = step_scalars(result, pace, self._blanks.fractions())
            self._write(self._summaries.add_step, step, scalars)
        if step == self._first:
            self._write(self._summaries.add_start, step, hyperparameters(self._plan))
        spacing = self._last // _PICTURES_PER_RUN if self._last else _STEPS_BETWEEN_PICTURES
        if step == self._first or step % max(spacing, self._plan.options.log_every) == 0:
            self._write(self._summaries.add_inputs, step, result.batches)
        if step == self._first or self.is_logged(step):
            self._write(self._summaries.add_findings, step, list(self._log.new))

    def needs_weights_at(self, step: int) -> bool:
        """Returns whether that step is saved. If so, later ones wait for `do_what_is_due`."""
        return self.evaluations.is_due(step) or step % self._plan.options.checkpoint_every_n == 0

    def call_step_hooks(self) -> None:
        """Call it where no step is half counted, so that a hook's error leaves a sound state."""
        while self._unseen:
            self._hooks.after_step(self._unseen.popleft())

    def do_what_is_due(self) -> None:
        plan, step = self._plan, self._state.step
        self._catch_up(_MOST_PENDING)
        self.call_step_hooks()
        if self.has_unsaved_steps:
            self._prune()
        if has_steps_left(plan.job.config, step) and self.evaluations.is_due(step):
            self._evaluate(self.save())
            plan.folder.push()
        elif self.has_unsaved_steps and step % plan.options.checkpoint_every_n == 0:
            self.save()
        else:
            plan.folder.push(only_if_due=True)

    def finish(self) -> None:
        self._log.report(self._blanks.close(self._state.step))
        checkpoint, latest = self.save(), self.evaluations.latest
        if not (latest and latest.checkpoint == checkpoint):
            self._evaluate(checkpoint, is_last=True)
        self._prune()

    def _evaluate(self, checkpoint: Path, *, is_last: bool = False) -> None:
        self.evaluations.evaluate(checkpoint, is_last=is_last)
        if latest := self.evaluations.latest:
            self._hooks.after_evaluation(replace(latest, findings=self._log.findings))

    def set_aside_if_diverged(self) -> Path | None:
        """Returns the newest checkpoint, if its outputs were not finite and it is now renamed."""
        newest = self._plan.folder.latest_checkpoint
        if not (newest and self.evaluations.has_diverged(newest)):
            return None
        set_aside(newest, "diverged")
        return newest

    def _prune(self) -> None:
        if self._has_spare:
            keep_newest(self._plan.folder.path, self._plan.options.keep_checkpoints)
            self._has_spare = False

    def save(self, *, is_stopping: bool = False) -> Path:
        """Saves any unsaved steps. If the run `is_stopping`, it saves even if a log fails."""
        folder, excused = self._plan.folder, (HarnessError, OSError) if is_stopping else ()
        if self.has_unsaved_steps:
            with signals.held_back():
                with contextlib.suppress(*excused):
                    self._catch_up()  # A resumed run will not log these steps again.
                self._saved_step = self._state.step  # A save that fails is not tried twice.
                keep = self._plan.options.keep_checkpoints
                self._state.save(folder.path, max(keep, 2))
                self._has_spare = keep == 1
                folder.push()
        assert folder.latest_checkpoint
        return folder.latest_checkpoint

    def close(self) -> None:
        wait(self._pending)
        self._writer.close()
        with contextlib.suppress(HarnessError, OSError):  # A full disk has been reported already.
            self.log_skips()
            self._summaries.add_findings(self._state.step + 1, self._log.new)
        self._summaries.close()

    def log_skips(self) -> None:
        for sighting in self._state.skips.sightings[self._sightings_logged :]:
            if sighting.fault.severity == "error":
                self._history.add_skip(sighting.step, sighting.record_id)
            self._sightings_logged += 1

    def _write(self, write: Callable[..., None], *arguments: Any) -> None:
        self._pending.append(self._writer.submit(partial(write, *arguments)))

    def _catch_up(self, most_left: int = 0) -> None:
        """Raises the first error of the writes, once none is under way."""
        while self._pending and (len(self._pending) > most_left or self._pending[0].done()):
            if error := self._pending.popleft().exception():
                wait(self._pending)
                self._pending.clear()
                raise error
