"""One tiny model's self-test: its steps, a resume and its detections, each held to the CPU's."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from harness.boxes import iou
from harness.evaluation.evaluator import Evaluator
from harness.evaluation.result import Evaluation
from harness.findings.reporter import SILENT, FindingLog
from harness.planning.train_plan import TrainOptions, plan_training
from harness.runs.folder import RunFolder
from harness.runs.journal import read_entries
from harness.runtime.devices import Devices
from harness.runtime.strategy import make_strategy
from harness.runtime.tf_compat import assume_whole_batches
from harness.runtime.tf_devices import device_names
from harness.structures import Detections
from harness.training.checkpoints import TrainState
from harness.training.feed import Feed
from harness.training.opening import open_skips, opened_log
from harness.training.optimizer import copies_of, value_of
from harness.training.progress import StepResult
from harness.training.step import TOTAL_LOSS, Learner
from harness.training.trainer import Trainer
from harness.tuning import tiny
from harness.tuning.agreement import Reading, Reference
from harness.tuning.isolation import described
from harness.tuning.readings import read_reference, read_step, sampled
from harness.tuning.verdicts import Check

# TensorFlow's errors for a kernel that it lacks.
_NO_KERNEL = tf.errors.NotFoundError, tf.errors.UnimplementedError
_LOSS_TOLERANCE, _SCORE_TOLERANCE = 0.02, 0.02  # TF32 keeps about three digits.
# Rounding can change which of two close candidates is kept, so a few may lack a twin.
_LEAST_MATCHED, _SAME_IOU, _MASK_TOLERANCE = 0.8, 0.9, 0.05


class Mismatch(Exception):
    """A result is not the CPU's."""


def check_model(model: str, devices: Devices, folder: Path, precisions: list[str]) -> list[Check]:
    """Makes one model's checks, in an empty folder. The precisions must start with float32."""
    exam = _Exam(model, devices, folder)
    checks = [_outcome(each, partial(exam.steps, each)) for each in precisions]
    for name, work in (("resume", exam.resume), ("detections", exam.detections)):
        if exam.has_basis_for(name):
            checks.append(_outcome(name, work))
        else:
            checks.append(Check(name, "not run", "it needs a check that failed"))
    return checks


def _outcome(name: str, work: Callable[[], None]) -> Check:
    try:
        work()
    except Mismatch as error:
        return Check(name, "failed", str(error))
    except Exception as error:  # Whatever goes wrong is the result.
        lacks_kernel = isinstance(error, _NO_KERNEL) or "No OpKernel" in str(error)
        is_optional = name in ("bfloat16", "float16")
        return Check(
            name, "unsupported" if lacks_kernel and is_optional else "failed", described(error)
        )
    return Check(name, "passed")


class _Exam:
    def __init__(self, model: str, devices: Devices, folder: Path) -> None:
        source, run = tiny.write_project(folder, model, devices.replicas), RunFolder(folder / "run")
        options = TrainOptions(log_every=1, eval_every=0)
        self._plan_run = partial(plan_training, source, options, devices, run, SILENT)
        self._plan, self._strategy = self._plan_run(), make_strategy(devices)
        self._config = self._plan.job.config
        self._later_losses: list[float] = []  # of the steps after the checkpoint
        self._evaluation: Evaluation | None = None

    def has_basis_for(self, check: str) -> bool:
        return bool(self._later_losses if check == "resume" else self._evaluation)

    def _start(self, learner: Learner, devices: Devices) -> tuple[TrainState, Feed]:
        skips, _ = open_skips(self._plan, FindingLog())
        state = TrainState(self._plan, learner, skips)
        return state, Feed(self._plan.job, devices, state.progress(), skips, place=learner.placed)

    @cached_property
    def _reference(self) -> Reference:
        """Reads the first step on one CPU. Each of its micro-batches stands for a replica."""
        strategy = tf.distribute.MirroredStrategy(device_names("CPU", 1))
        assume_whole_batches(strategy)
        with tf.device("CPU:0" if self._plan.devices.on_gpu else None):
            learner = Learner(strategy, self._config, self._plan.seed)
        _, feed = self._start(learner, Devices(1, on_gpu=False))
        each = self._config.train_config.batch_size // self._plan.devices.replicas
        # Synchronised batch norm sees all the replicas' images at once.
        at_a_time = 0 if learner.norms_are_synchronised else each
        return read_reference(learner, feed.load(0, 0).batches, at_a_time)

    def steps(self, precision: str) -> None:
        """Holds the first step to the CPU's, and takes the rest. In float32, it saves the first."""
        reference = self._reference
        learner = Learner(self._strategy, self._config, self._plan.seed, precision)
        state, feed = self._start(learner, self._plan.devices)
        reading = read_step(learner, feed.load(0, 0).batches)
        if problem := reference.disagreement(reading, precision):
            raise Mismatch(problem)
        steps = self._take_steps(state, feed)
        first_loss = next(steps)
        # The first update leaves the replicas' summed gradient in the optimizer's momentum.
        stored, rate = learner.optimizer.state(), learner.set_rate(0, state.examples)
        summed = {n: sampled(stored[f"optimizer/{n}/momentum"] / -rate) for n in learner.trained}
        taken = Reading(reading.losses | {TOTAL_LOSS: first_loss}, summed)
        if problem := reference.disagreement(taken, precision):
            raise Mismatch(f"in the update, {problem}")
        if precision == "float32":
            with opened_log(self._plan, SILENT, writes=True):
                state.save(self._plan.folder.path, keep=1)
            self._later_losses = list(steps)
        else:
            list(steps)
        for name, variable in learner.trained.items():
            if not all(np.array_equal(c.numpy(), value_of(variable)) for c in copies_of(variable)):
                raise Mismatch(f"the replicas' copies of {name} have drifted apart")

    def _take_steps(self, state: TrainState, feed: Feed) -> Iterator[float]:
        learner, train = state.learner, self._config.train_config
        while state.step < train.num_steps:
            inputs = feed.load(state.step, state.examples)
            rate = learner.set_rate(state.step, train.batch_size)
            outcome = learner.step(inputs.batches, state.examples)
            if not outcome.is_taken:
                raise Mismatch(f"step {state.step + 1} is not finite")
            state.advance(
                StepResult(
                    batches=inputs.batches,
                    figures=outcome.figures,
                    learning_rate=rate,
                    record_ids=inputs.record_ids,
                    record_losses=outcome.record_losses,
                    blanked_by=inputs.blanked_by,
                )
            )
            yield outcome.figures[TOTAL_LOSS]

    def resume(self) -> None:
        """Lets the real training loop finish from the checkpoint, and evaluate."""
        plan = self._plan_run()
        with opened_log(plan, SILENT, writes=True) as log:
            trainer = Trainer(plan, log, *open_skips(plan, log))
            trainer.train()
        self._evaluation = trainer.evaluations.latest if trainer.evaluations else None
        entries = read_entries(plan.folder.path / "metrics.jsonl")
        losses = [entry["loss"] for entry in entries if "loss" in entry]
        for step, (loss, right) in enumerate(zip(losses, self._later_losses, strict=True), 2):
            _require_close(f"the loss of step {step}", loss, right)

    def detections(self) -> None:
        """Scores the run's last checkpoint again on the CPU."""
        own, (_, skips) = self._evaluation, open_skips(self._plan, FindingLog())
        assert own and skips
        with tf.device("CPU:0"):
            right = Evaluator(self._plan.job, skips).evaluate(own.checkpoint)
        for name in (name for name in right.metrics if name.startswith("Loss/")):
            _require_close(f"evaluation's {name}", own.metrics[name], right.metrics[name])
        pairs = [(own.scored[n].detections, image.detections) for n, image in right.scored.items()]
        matched, most = sum(_twins(*pair) for pair in pairs), sum(max(map(len, p)) for p in pairs)
        if not most or matched < _LEAST_MATCHED * most:
            raise Mismatch(f"only {matched} of {most} detections are the CPU's")


def _require_close(what: str, loss: float | None, right: float | None) -> None:
    if loss is None or right is None:
        raise Mismatch(f"{what} is not finite")
    if not math.isclose(loss, right, rel_tol=_LOSS_TOLERANCE, abs_tol=1e-3):
        raise Mismatch(f"{what} is {loss:.5g}, and should be {right:.5g}")


def _twins(own: Detections, right: Detections) -> int:
    """Counts the right detections that have one of the same class, box, score and mask."""
    are_same = own.classes[:, None] == right.classes
    are_same &= abs(own.scores[:, None] - right.scores) <= _SCORE_TOLERANCE
    # A box from untrained weights may have no area, and so no overlap.
    are_near = abs(own.boxes[:, None] - right.boxes).max(2) <= _SCORE_TOLERANCE
    are_same &= are_near | (iou(own.boxes[:, None], right.boxes[None]) >= _SAME_IOU)
    if right.masks is not None:
        are_same &= abs(own.masks[:, None] - right.masks).mean((2, 3)) <= _MASK_TOLERANCE
    return int(are_same.any(0).sum())
