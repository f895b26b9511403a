"""A run's pauses to ask whether it is working: scores, the best checkpoint, the hardest records."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import tensorflow as tf

from harness.evaluation.evaluator import Evaluation, Evaluator
from harness.evaluation.metrics.names import headline
from harness.evaluation.summaries import write_evaluation
from harness.findings.terminal import say
from harness.inputs.preprocess import Preprocessor
from harness.models.build import build_model
from harness.models.detector import Detector
from harness.models.weights.loading import load_for_evaluation
from harness.runs.best import Best, BestCheckpoint, default_interval, has_stopped_improving
from harness.runs.checkpoint_files import step_of
from harness.runs.journal import MetricsLog
from harness.training import hardest
from harness.training.record_losses import RecordLosses
from harness.training.run import Run
from harness.training.summaries import Summaries, drop_steps


class PeriodicEval:
    def __init__(
        self, run: Run, metrics: MetricsLog, summaries: Summaries, record_losses: RecordLosses
    ) -> None:
        self._run, self._metrics, self._summaries = run, metrics, summaries
        self._record_losses = record_losses
        self._has_reviewed = False
        self.kept = BestCheckpoint(run.folder.path, run.log.tell)
        self.latest: Evaluation | None = None
        train, eval_images = run.job.config.train_config, len(run.job.eval_data or ())
        self._interval = run.settings.eval_every
        if self._interval is None:
            self._interval = default_interval(train.num_steps, train.batch_size, eval_images)

    def is_due(self, step: int) -> bool:
        """Midway. The last step is always reviewed."""
        is_on_interval = bool(self._interval and step and step % self._interval == 0)
        return is_on_interval and step not in self._metrics.evaluated_steps

    @property
    def has_stopped_improving(self) -> bool:
        config = self._run.job.config
        return has_stopped_improving(config, self.kept.best, self._metrics.evaluated_steps)

    def review(self, checkpoint: Path, *, is_last: bool = False) -> None:
        step, folder = step_of(checkpoint), self._run.folder.path
        evaluation = self._evaluator.evaluate(checkpoint, step) if self._run.eval_records else None
        if not self._has_reviewed:  # An earlier process may have got some way through this one.
            drop_steps(folder / "eval", step)
            self._has_reviewed = True
        with self._summaries.writing("eval", step):
            if evaluation:
                write_evaluation(evaluation)
            self._show_hardest(checkpoint)
        # TensorBoard reads files in the order they were made, and a watcher may add its own.
        self._summaries.close("eval")
        if evaluation:
            self.latest = evaluation
            self._keep(evaluation, step, is_last)

    def _keep(self, evaluation: Evaluation, step: int, is_last: bool) -> None:
        assert self._run.job.eval_data
        name, value = headline(evaluation.metrics)
        score = Best(step, name, value or 0.0, self._run.job.eval_data.fingerprint)
        is_best = self.kept.offer(evaluation.checkpoint, score)
        self._metrics.add_evaluation(step, evaluation.metrics)  # last, as it marks the review done
        if not is_last:
            best = ", the best so far" * (is_best and score.value > 0)
            say(f"{evaluation.heading}: {name} {score.value:.4f}{best}")
        if is_last or len(self._metrics.evaluated_steps) == 1:
            self._run.log.tell(replace(finding, step=step) for finding in evaluation.findings)

    def _show_hardest(self, checkpoint: Path) -> None:
        dataset = self._run.train_records.dataset
        worst = self._record_losses.hardest(hardest.LISTED, dataset.usable)
        hardest.list_hardest(self._run.folder.path, step_of(checkpoint), worst, dataset)
        hardest.draw_hardest(worst, dataset, self._detector_from(checkpoint), self._run.job)

    def _detector_from(self, checkpoint: Path) -> hardest.Detect:
        if self._run.eval_records:
            return self._evaluator.detect
        model, detect = self._own_model
        load_for_evaluation(model, str(checkpoint), averaged=False)
        return detect

    @cached_property
    def _own_model(self) -> tuple[Detector, hardest.Detect]:
        """Not the learner's, whose statistics cannot be read without the other workers."""
        model = build_model(self._run.job.config)
        spec = Preprocessor.for_config(self._run.job.config).batch_spec
        return model, tf.function(model.detect, input_signature=spec[:2], autograph=False)

    @cached_property
    def _evaluator(self) -> Evaluator:
        assert self._run.eval_records
        return Evaluator(self._run.job, self._run.eval_records)
