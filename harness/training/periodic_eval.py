"""Evaluates during training, keeps the best checkpoint, and shows the hardest records."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from harness.evaluation.evaluator import Evaluator
from harness.evaluation.metrics.names import TOTAL_LOSS, headline
from harness.evaluation.result import Evaluation
from harness.evaluation.summaries import write_evaluation
from harness.findings.finding import HarnessError
from harness.findings.reporter import FindingLog
from harness.inputs.preprocess import Batch, Preprocessor
from harness.inputs.skips import Skips
from harness.models.build import build_model
from harness.models.detector import Detector
from harness.models.layers import INFERENCE
from harness.models.weights.loading import load_for_evaluation
from harness.planning.train_plan import TrainPlan
from harness.runs.as_trained import with_model_of
from harness.runs.checkpoints import (
    Best,
    BestCheckpoint,
    default_interval,
    has_stopped_improving,
    step_of,
)
from harness.runs.journal import MetricsLog
from harness.runs.provenance import read_provenance
from harness.training import failures, hardest
from harness.training.checkpoints import TrainState
from harness.training.summaries import Summaries, drop_steps


class PeriodicEval:
    def __init__(
        self,
        plan: TrainPlan,
        state: TrainState,
        log: FindingLog,
        eval_skips: Skips | None,
        metrics: MetricsLog,
        summaries: Summaries,
    ) -> None:
        self._job, self._folder = plan.job, plan.folder.path
        self._state, self._log, self._eval_skips = state, log, eval_skips
        self._metrics, self._summaries = metrics, summaries
        kind = "GPU" if plan.devices.on_gpu else "CPU"
        self._devices = [f"{kind}:{number}" for number in range(plan.devices.replicas)]
        self._has_evaluated = False
        self._diverged: Path | None = None  # the last checkpoint whose outputs were not finite
        self._kept = BestCheckpoint(self._folder, log)
        self.latest: Evaluation | None = None
        train, held_out = plan.job.config.train_config, plan.job.eval_data
        eval_images = int(held_out.usable.sum()) if held_out else 0
        if held_out and (tiles := plan.job.tiles):
            eval_images = sum(tiles.tiling.count(size) * n for size, n in held_out.sizes.items())
        self._interval = plan.options.eval_every
        if self._interval is None:
            self._interval = default_interval(train.num_steps, train.batch_size, eval_images)

    def is_due(self, step: int) -> bool:
        """Returns whether to evaluate during the run. The last step is always evaluated."""
        is_on_interval = bool(self._interval and step and step % self._interval == 0)
        return is_on_interval and step not in self._metrics.evaluated_steps

    @property
    def best(self) -> Best | None:
        return self._kept.best

    @property
    def latest_score(self) -> float | None:
        """Returns the latest mAP, which may be from before a resume."""
        return headline(self._metrics.latest)[1]

    @property
    def has_stopped_improving(self) -> bool:
        evaluated = self._metrics.evaluated_steps
        return has_stopped_improving(self._job.config, self.best, evaluated)

    def evaluate(self, checkpoint: Path, *, is_last: bool = False) -> None:
        step = step_of(checkpoint)
        evaluation = self._evaluator.evaluate(checkpoint, step) if self._eval_skips else None
        if evaluation and not _is_finite(evaluation):
            self._diverged = checkpoint
        if is_last and (
            self._diverged == checkpoint if evaluation else self.has_diverged(checkpoint)
        ):
            raise failures.last_step_diverged(checkpoint)
        if not self._has_evaluated:  # An earlier process may have got some way through this one.
            drop_steps(self._folder / "eval", step)
            self._has_evaluated = True
        with self._summaries.writing("eval", step):
            if evaluation:
                write_evaluation(evaluation)
            self._write_hardest(checkpoint)
        # TensorBoard reads files in the order they were made, and a watcher may add its own.
        self._summaries.close("eval")
        if evaluation:
            self.latest = evaluation
            self._keep(evaluation, step, is_last)

    def _keep(self, evaluation: Evaluation, step: int, is_last: bool) -> None:
        name, value = headline(evaluation.metrics)
        is_seen = evaluation.on_training_images
        score = Best(step, name, value or 0.0, evaluation.data_fingerprint, is_seen)
        rescore = partial(self._rescore, metric=name)
        is_best = _is_finite(evaluation) and self._kept.offer(evaluation.checkpoint, score, rescore)
        threshold = evaluation.threshold._asdict() if evaluation.threshold else None
        # Last, as it marks this one done.
        self._metrics.add_evaluation(
            step, evaluation.metrics, threshold=threshold, on_training_images=is_seen
        )
        if not is_last:
            best = ", the best so far" if is_best and score.value > 0 else ""
            self._log.reporter.info(f"{evaluation.heading}: {name} {score.value:.4f}{best}")
        if is_last or len(self._metrics.evaluated_steps) == 1:
            self._log.report(replace(finding, step=step) for finding in evaluation.diagnosis)

    def _rescore(self, checkpoint: Path, metric: str) -> float | None:
        """Scores an earlier checkpoint on today's records, as the model that it was trained as."""
        assert self._eval_skips
        config = self._job.config
        try:
            # A resume may have changed the input size, but not the network or the classes.
            if trained := read_provenance(checkpoint):
                config = with_model_of(trained.config, config)
            job = replace(self._job, config=config)
            evaluator = Evaluator(job, self._eval_skips, self._log.reporter, self._devices[:1])
            evaluation = evaluator.evaluate(checkpoint, self._eval_skips.step)
        except HarnessError:
            return None
        return (evaluation.metrics.get(metric) or 0.0) if _is_finite(evaluation) else None

    def has_diverged(self, checkpoint: Path) -> bool:
        """Returns whether its outputs are not finite, as happens with finite but huge weights."""
        if self._diverged != checkpoint and not self._gives_finite_outputs(checkpoint):
            self._diverged = checkpoint
        return self._diverged == checkpoint

    def _gives_finite_outputs(self, checkpoint: Path) -> bool:
        skips, (model, _) = self._state.skips, self._own_model
        load_for_evaluation(model, str(checkpoint), averaged=False)
        preprocessor = Preprocessor.for_config(self._job.config)
        height, width = skips.dataset.size(int(skips.usable.argmax()))
        if tiles := self._job.tiles:
            height, width = tiles.tiling.size
        ramp = np.indices((height, width, 3)).sum(0).astype(np.uint8)
        image, size = preprocessor(tf.constant(ramp))
        no_truth = preprocessor.batch_spec.instances.map(
            lambda spec: tf.zeros([1, *(n or 1 for n in spec.shape[1:])], spec.dtype)
        )
        terms = model.assess(Batch(image[None], size[None], no_truth), INFERENCE).terms
        return all(np.isfinite(term).all() for term in terms.values())

    def _write_hardest(self, checkpoint: Path) -> None:
        skips = self._state.skips
        worst = self._state.record_losses.hardest(hardest.LISTED, skips.usable)
        hardest.list_hardest(self._folder, step_of(checkpoint), worst, skips.dataset)
        hardest.draw_hardest(worst, skips.dataset, self._detector_from(checkpoint), self._job)

    def _detector_from(self, checkpoint: Path) -> hardest.DetectBatch:
        if self._eval_skips:
            return self._evaluator.detect
        model, detect = self._own_model
        load_for_evaluation(model, str(checkpoint), averaged=False)
        return detect

    @cached_property
    def _own_model(self) -> tuple[Detector, hardest.DetectBatch]:
        """Builds a second model, since reading the learner's statistics needs every worker."""
        model = build_model(self._job.config)
        spec = Preprocessor.for_config(self._job.config).batch_spec
        signature = spec.images, spec.true_sizes
        return model, tf.function(model.detect, input_signature=signature, autograph=False)

    @cached_property
    def _evaluator(self) -> Evaluator:
        assert self._eval_skips
        return Evaluator(self._job, self._eval_skips, self._log.reporter, self._devices)


def _is_finite(evaluation: Evaluation) -> bool:
    return evaluation.metrics[TOTAL_LOSS] is not None
