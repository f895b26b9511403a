"""The training loop."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import tensorflow as tf

from harness.config.schedules import has_steps_left, last_step
from harness.findings.finding import HarnessError
from harness.findings.reporter import SILENT, FindingLog
from harness.inputs.skips import Skips
from harness.planning.summary import describe_plan, late_tuning_advice
from harness.planning.train_plan import TrainPlan
from harness.runs.checkpoints import set_aside
from harness.runtime import signals
from harness.runtime.strategy import make_strategy
from harness.runtime.tf_devices import choose_precision
from harness.text import short_path
from harness.training import failures
from harness.training.checkpoints import TrainState
from harness.training.coordinator import Coordinator, RunOver
from harness.training.feed import Feed, Prefetch
from harness.training.guard import Guard
from harness.training.hooks import NO_HOOKS, Hooks
from harness.training.periodic_eval import PeriodicEval
from harness.training.progress import Pace, Profiler, StatusLine, StepResult
from harness.training.start import start
from harness.training.step import Learner
from harness.training.writers import Writers

_STEPS_TO_KNOW_PACE = 20


class Trainer:
    def __init__(
        self,
        plan: TrainPlan,
        log: FindingLog,
        skips: Skips,
        eval_skips: Skips | None,
        hooks: Hooks = NO_HOOKS,
        *,
        choose: Callable[[Callable[[Any], list[Any]]], TrainPlan] | None = None,
    ) -> None:
        """Builds the model, loads its weights, and agrees with any other workers on the run."""
        self._plan, self._log = plan, log
        strategy = make_strategy(plan.devices, log)
        self._coordinator = Coordinator(plan.devices.cluster, log, skips)
        if choose:  # The workers must take one precision before they make any variable.
            self._coordinator.open()
            self._plan = plan = choose(self._coordinator.all_gather)
            self._coordinator.close()
        learner = self._make_learner(strategy)
        self._coordinator.open()
        with self._coordinator.announcing_failure():
            self.state = TrainState(plan, learner, skips)
            damaged = start(self.state, plan, log)
            self._coordinator.agree_on_start(plan, self.state.progress())
            self.feed = Feed(
                plan.job,
                plan.devices,
                self.state.progress(),
                skips,
                self.state.integrity,
                learner.placed,
            )
            self.guard = Guard(plan, self.state, self.feed, self._coordinator, log)
            self.writers: Writers | None = None  # Only the chief writes to the run folder.
            if plan.devices.cluster.is_chief:
                for prefix in damaged:
                    set_aside(prefix)
                self.writers = Writers(plan, self.state, log, eval_skips, hooks)

    @property
    def evaluations(self) -> PeriodicEval | None:
        return self.writers.evaluations if self.writers else None

    def train(self) -> None:
        """Runs the steps that are left, saves and evaluates."""
        try:
            with (
                self._coordinator.announcing_failure(),
                self._on_divergence(),
                self._saving_on_failure(),
            ):
                self._log.reporter.result(*describe_plan(self._plan), "")
                self._loop()
                if self.writers:
                    self.writers.finish()
        except RunOver:
            pass
        finally:
            if self.writers:
                self.writers.close()
        self._coordinator.leave(None)

    def _loop(self) -> None:
        state, writers, options, pace = self.state, self.writers, self._plan.options, Pace()
        guard, last, status = self.guard, last_step(self._plan.job.config), StatusLine()
        advice_at = state.step + _STEPS_TO_KNOW_PACE
        if writers:
            writers.do_what_is_due()  # which a kill may have cut short
        reporter = self._log.reporter if writers and self._goes_on() else SILENT
        profiler = Profiler(
            self._plan.folder.path, options.profile_at if writers else None, reporter
        )
        prefetch = Prefetch(
            self.feed, state.step, state.examples, options.stall_warning, self._log.report
        )
        with (
            reporter.steps(state.step, last) as show_step,
            contextlib.closing(prefetch),
            contextlib.closing(profiler),
            self._counting_pending_steps(pace),
        ):
            while self._goes_on():
                profiler.begin(state.step + 1)
                with pace.waiting():
                    inputs = prefetch.take(state.step, state.examples)
                with signals.held_back():
                    if writers:
                        writers.log_skips()  # now, in case this is the step that kills the run
                    if not guard.pending:
                        guard.launch(inputs)
                    if self._may_run_ahead(profiler) and (following := prefetch.peek()):
                        guard.launch(following)
                    result = guard.step(inputs)
                    self._count(result, pace)
                if writers:
                    step, score = state.step, writers.evaluations.latest_score
                    outlook, is_logged = pace.outlook(step, last), writers.is_logged(step)
                    show_step(status.after(step, result, score, outlook, is_logged=is_logged))
                    if last and step == advice_at:
                        seconds = (last - step) / pace.steps_per_second
                        reporter.info(*late_tuning_advice(self._plan, seconds))
                    writers.do_what_is_due()

    def _count(self, result: StepResult, pace: Pace) -> None:
        self.state.advance(result)
        pace.end_step(len(result.record_ids))
        if self.writers:
            self.writers.log_step(result, pace)

    def _may_run_ahead(self, profiler: Profiler) -> bool:
        """Returns whether the step after this one may start before this one has been read."""
        step = self.state.step + 1
        is_wanted = self.writers and self.writers.needs_weights_at(step)
        is_last = not has_steps_left(self._plan.job.config, step)
        return not (is_wanted or is_last or profiler.turns_after(step))

    @contextlib.contextmanager
    def _counting_pending_steps(self, pace: Pace) -> Iterator[None]:
        """Counts the steps that are under way when a run stops, so that they can be saved."""
        try:
            yield
        finally:
            with signals.held_back(), contextlib.closing(self.guard.pending):
                while result := self.guard.next_result():
                    self._count(result, pace)

    def _goes_on(self) -> bool:
        if self.evaluations and self.evaluations.has_stopped_improving:
            return False
        return has_steps_left(self._plan.job.config, self.state.step)

    def _make_learner(self, strategy: tf.distribute.Strategy) -> Learner:
        plan = self._plan
        use_bfloat16 = plan.job.config.train_config.use_bfloat16
        precision = choose_precision(plan.options.precision, use_bfloat16, plan.devices)
        if precision != "float32" or use_bfloat16:
            self._log.reporter.info(f"Computing in {precision}, with weights in float32.")
        make = partial(Learner, strategy, plan.job.config, plan.seed, precision)
        if plan.devices.cluster.workers == 1:
            learner = make(xla=plan.options.xla)
        else:
            try:
                with signals.fatal():  # Each new variable waits for every worker.
                    learner = make(xla=plan.options.xla)
            except tf.errors.OpError as error:
                raise self._coordinator.lost(error) from None
        if plan.options.xla:
            self._log.report(failures.xla_findings(plan, learner))
        return learner

    @contextlib.contextmanager
    def _on_divergence(self) -> Iterator[None]:
        """Sets aside a checkpoint with diverged weights, so that no other command takes it."""
        try:
            yield
        except HarnessError as error:
            last = error.findings[-1]
            if not self.writers or last.code != "loss-not-finite" or last.record is not None:
                raise
            diverged = self.writers.set_aside_if_diverged()
            latest = self._plan.folder.latest_checkpoint
            raise failures.with_what_is_kept(error, diverged, latest) from None

    @contextlib.contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        """Saves the steps done since the last checkpoint, unless the weights are in doubt."""
        try:
            yield
        except BaseException as cause:
            if self.writers and self.writers.has_unsaved_steps and self.guard.weights_are_sound:
                try:
                    saved = short_path(str(self.writers.save(is_stopping=True)))
                    self._log.reporter.info(f"Saved {saved}; the same command goes on from it.")
                except HarnessError as error:  # It must not hide why the run stopped.
                    with contextlib.suppress(OSError):
                        self._log.report(error.findings)
            if self.writers and isinstance(cause, signals.Interrupted):
                self.writers.call_step_hooks()  # A resumed run will not log these steps again.
            raise
