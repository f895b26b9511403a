"""All that a run writes to its folder. Of several workers, only the chief does this."""

import contextlib
import math
from pathlib import Path

from harness.config.run_length import has_steps_left, last_step
from harness.findings.finding import HarnessError
from harness.planning.summary import hyperparameters
from harness.runs.checkpoint_files import clear_unfinished, set_aside
from harness.runs.history import History
from harness.runs.journal import MetricsLog
from harness.runtime import signals
from harness.training import checkpoints
from harness.training.blank_inputs import BlankInputs
from harness.training.guard import Step
from harness.training.periodic_eval import PeriodicEval
from harness.training.run import Run
from harness.training.start import Start
from harness.training.step import Learner
from harness.training.summaries import Summaries
from harness.training.timing import Pace

_PICTURES_PER_RUN = 10  # TensorBoard keeps about as many for each tag.
_STEPS_BETWEEN_PICTURES = 5000  # in a run with no last step


class Chief:
    def __init__(self, run: Run, learner: Learner, start: Start) -> None:
        self._run, self._learner, self._start = run, learner, start
        self._progress = progress = start.progress
        self._first, self._last = progress.step + 1, last_step(run.job.config)
        self._saved_step = progress.step
        folder, dataset = run.folder.path, run.train_records.dataset
        for prefix in start.damaged:
            set_aside(prefix)
        clear_unfinished(folder)
        self.history = History(
            folder, progress, run.job.source, run.devices.all_replicas, len(dataset)
        )
        self._metrics = MetricsLog(folder, progress.step)
        self._summaries = Summaries(folder, run.job, progress.step)
        self._blanks = BlankInputs(run.job.config, dataset)
        self.reviews = PeriodicEval(run, self._metrics, self._summaries, start.record_losses)

    @property
    def has_unsaved_steps(self) -> bool:
        return self._progress.step > self._saved_step

    def is_logged(self, number: int) -> bool:
        return number % self._run.settings.log_every == 0 or number == self._last

    def log(self, step: Step, pace: Pace) -> None:
        progress, number, size = self._progress, self._progress.step, len(step.record_ids)
        epoch = self._start.visits.epoch_at(progress.examples - size)
        self._start.record_losses.add(step.record_ids, step.record_losses)
        if findings := self._blanks.add(step.record_ids, step.blanked_by, number, epoch):
            self._run.log.tell(findings)
        if self.is_logged(number):
            loss = step.loss if math.isfinite(step.loss) else None  # JSON has no NaN.
            entry = {"step": number, "examples": progress.examples, "batch_size": size}
            self._metrics.add(entry | {"loss": loss, "learning_rate": step.learning_rate})
            self._summaries.add_step(number, step, pace, self._blanks.shares())
        if number == self._first:
            settings = hyperparameters(self._run.job, self._run.devices, progress.seed)
            self._summaries.add_start(number, settings)
        spacing = self._last // _PICTURES_PER_RUN if self._last else _STEPS_BETWEEN_PICTURES
        between_pictures = max(spacing, self._run.settings.log_every)
        if number == self._first or number % between_pictures == 0:
            self._summaries.add_inputs(number, [share.batch for share in step.shares])
        if number == self._first or self.is_logged(number):
            self._summaries.add_findings(number, self._run.log.told)

    def do_what_is_due(self) -> None:
        number = self._progress.step
        if has_steps_left(self._run.job.config, number) and self.reviews.is_due(number):
            self.reviews.review(self.save())
            self._run.folder.push()
        elif self.has_unsaved_steps and number % self._run.settings.checkpoint_every == 0:
            self.save()
        else:
            self._run.folder.push(only_if_due=True)

    def finish(self) -> None:
        self._run.log.tell(self._blanks.close(self._progress.step))
        checkpoint, latest = self.save(), self.reviews.latest
        if not (latest and latest.checkpoint == checkpoint):
            self.reviews.review(checkpoint, is_last=True)

    def save(self) -> Path:
        folder, start = self._run.folder, self._start
        if self.has_unsaved_steps:
            with signals.held_back():
                self._saved_step = self._progress.step  # A save that fails is not tried twice.
                state = checkpoints.RunState(
                    start.progress, start.visits.state(), start.record_losses.state
                )
                keep = self._run.settings.keep_checkpoints
                checkpoints.save(folder.path, self._learner, state, keep)
                folder.push()
        assert folder.latest_checkpoint
        return folder.latest_checkpoint

    def close(self) -> None:
        with contextlib.suppress(HarnessError):  # A full disk has been reported already.
            self._summaries.add_findings(self._progress.step + 1, self._run.log.told)
        self._summaries.close()
