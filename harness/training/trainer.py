"""The training loop."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from harness.config.run_length import has_steps_left, last_step
from harness.evaluation.evaluator import Evaluation
from harness.findings.finding import HarnessError
from harness.findings.render import short_path
from harness.findings.terminal import say
from harness.records.fault import Fault
from harness.runs.best import Best
from harness.runtime import signals
from harness.runtime.precision import choose_precision
from harness.runtime.strategy import make_strategy
from harness.training.agreement import agree_on_start
from harness.training.coordinator import Coordinator, RunOver
from harness.training.display import Display
from harness.training.feed import Feed
from harness.training.guard import Guard, Step
from harness.training.run import Run
from harness.training.start import starting_point
from harness.training.step import Learner
from harness.training.timing import Pace, Profiler
from harness.training.writers import Chief


class Result(NamedTuple):
    step: int
    evaluation: Evaluation | None
    best: Best | None
    stopped_early: bool


class Trainer:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._strategy = make_strategy(run.devices, run.log.tell)
        self._team = Coordinator(run.devices.cluster, run.log, self._note_fault)
        self._chief: Chief | None = None

    def train(self, when_ready: Callable[[], None]) -> Result | None:
        """Runs the steps that are left, saves and evaluates. Only the chief has a result.

        `when_ready` is called once the weights are loaded, before the first step.
        """
        try:
            self._prepare()
            when_ready()
            self._loop()
            if self._chief:
                self._chief.finish()
        except RunOver:
            pass
        except BaseException as error:
            try:
                self._rescue()
            finally:
                self._team.leave(error)
                self._run.log.tell(self._team.last_words)
            raise
        finally:
            if self._chief:
                self._chief.close()
        self._team.leave(None)
        if not self._chief:
            return None
        step, reviews = self._progress.step, self._chief.reviews
        stopped_early = has_steps_left(self._run.job.config, step)
        return Result(step, reviews.latest, reviews.kept.best, stopped_early)

    def _prepare(self) -> None:
        run, config = self._run, self._run.job.config
        use_bfloat16 = config.train_config.use_bfloat16
        precision = choose_precision(run.settings.precision, use_bfloat16, run.devices)
        if precision != "float32" or use_bfloat16:
            say(f"Computing in {precision}, with weights in float32.")
        learner = self._make_learner(precision)
        self._team.open()
        start = starting_point(run, learner)
        self._progress, self._visits = start.progress, start.visits
        agree_on_start(self._team, run, start.progress)
        self._feed = Feed(run.job, run.devices, start.progress, self._report, start.visits)
        self._guard = Guard(run, learner, self._team, start.progress, self._note_fault)
        if run.devices.cluster.is_chief:
            self._chief = Chief(run, learner, start)

    def _make_learner(self, precision: str) -> Learner:
        arguments = self._strategy, self._run.job.config, self._run.seed, precision
        if self._team.cluster.workers == 1:
            return Learner(*arguments)
        try:
            with signals.fatal():  # Each new variable waits for every worker.
                return Learner(*arguments)
        except tf.errors.OpError as error:
            raise self._team.lost(error) from None

    def _loop(self) -> None:
        progress, chief, settings, pace = self._progress, self._chief, self._run.settings, Pace()
        config = self._run.job.config
        profiler = Profiler(self._run.folder.path, settings.profile_at if chief else None)
        places = self._strategy.extended.worker_devices
        steps = self._feed.steps(settings.stall_warning, self._run.log.tell, places)
        if chief:
            chief.do_what_is_due()  # which a kill may have cut short
        with (
            Display(progress.step, last_step(config), is_shown=bool(chief)) as display,
            contextlib.closing(steps),
            contextlib.closing(profiler),
        ):
            while has_steps_left(config, progress.step) and not (
                chief and chief.reviews.has_stopped_improving
            ):
                with profiler.around(progress.step + 1):
                    started = time.perf_counter()
                    shares = next(steps)
                    waited = time.perf_counter() - started
                    with signals.held_back():
                        step = self._guard.step(shares, self._feed.load)
                        self._advance(step)
                        pace.add(
                            waited, time.perf_counter() - started - waited, len(step.record_ids)
                        )
                        if chief:
                            chief.log(step, pace)
                if chief:
                    is_logged = chief.is_logged(progress.step)
                    display.update(progress.step, step.loss, pace, is_logged=is_logged)
                    chief.do_what_is_due()

    def _advance(self, step: Step) -> None:
        self._visits.note(step.record_ids, self._progress.examples)
        self._progress.step += 1
        self._progress.examples += len(step.record_ids)

    def _report(self, record_id: int, fault: Fault) -> None:
        """A fault that only this worker knows of."""
        self._team.pass_on(record_id, fault)
        self._note_fault(record_id, fault)

    def _note_fault(self, record_id: int, fault: Fault) -> None:
        records, number = self._run.train_records, self._progress.step + 1
        if fault.severity == "error" and record_id not in records.skipped:
            self._progress.skipped.append((record_id, fault))
            if self._chief:
                self._chief.history.add_skip(number, record_id)
        records.report([(record_id, fault)], number)

    def _rescue(self) -> None:
        """Saves the steps done since the last checkpoint, unless the weights are in doubt."""
        if self._chief and self._chief.has_unsaved_steps and self._guard.weights_are_sound:
            try:
                saved = short_path(str(self._chief.save()))
                say(f"Saved {saved}; the same command goes on from it.")
            except HarnessError as error:  # It must not hide why the run stopped.
                with contextlib.suppress(OSError):
                    self._run.log.tell(error.findings)
