"""The findings for a step that went wrong, ran out of memory, or does not suit XLA."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf

from harness.findings.fault import Fault
from harness.findings.finding import Finding, HarnessError, stop
from harness.inputs.preprocess import Preprocessor
from harness.models.detector import Detector
from harness.planning.train_plan import TrainPlan
from harness.records.dataset import Dataset
from harness.rules.scores import FEWEST_FOR_BATCH_NORM
from harness.runs.checkpoints import step_of
from harness.runtime.tf_logs import cause_of, is_out_of_memory
from harness.text import plural, short_path
from harness.training.feed import StepInput
from harness.training.step import GRADIENT_NORM, STATISTICS, TOTAL_LOSS, Learner

BAD_GRADIENT = Fault("loss-not-finite", "the gradient is not finite")
BAD_STATISTICS = Fault("loss-not-finite", "batch norm's statistics are not finite")

_LOWER_THE_RATE = (
    "fix: lower the learning rate, lengthen its warm-up, or set gradient_clipping_by_norm"
)
_SEE_LOG = "fix: run it again with TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's own log"
_LEAVE_OUT = "leave out --xla"


class Evidence(NamedTuple):
    step: int
    record_ids: list[int]
    failing_alone: int
    recent_trips: int
    recent_steps: int
    suspects: dict[int, Fault]  # left out of the step's later tries

    def lines(self, dataset: Dataset) -> list[str]:
        count = len(set(self.record_ids))
        return [
            f"run alone, {self.failing_alone} of the batch's {plural(count, 'record')} fail; "
            f"{self.recent_trips} of the last {plural(self.recent_steps, 'step')} failed",
            *_in_batch(self.record_ids, dataset),
            *(
                f"suspected, but not skipped: {dataset.describe(record_id)}: {fault.message}"
                for record_id, fault in self.suspects.items()
            ),
        ]


def not_finite(figures: list[str]) -> Fault:
    """Names the first cause among the figures that are not finite."""
    if terms := [name for name in figures if name not in (TOTAL_LOSS, GRADIENT_NORM, STATISTICS)]:
        verb = "is" if len(terms) == 1 else "are"
        return Fault("loss-not-finite", f"{' and '.join(terms)} {verb} not finite")
    if TOTAL_LOSS in figures:
        return Fault("loss-not-finite", f"{TOTAL_LOSS} is not finite")
    if STATISTICS in figures:
        return BAD_STATISTICS
    return BAD_GRADIENT


def diverged(
    fault: Fault,
    evidence: Evidence,
    rate: float,
    norms: list[float],
    dataset: Dataset,
) -> HarnessError:
    return stop(
        "loss-not-finite",
        f"training has diverged: {fault.message} at step {evidence.step}, at a rate of {rate:.3g}",
        f"the latest gradient norms: {', '.join(f'{norm:.3g}' for norm in norms) or 'none yet'}",
        *evidence.lines(dataset),
        _LOWER_THE_RATE,
        step=evidence.step,
    )


def last_step_diverged(checkpoint: Path) -> HarnessError:
    step = step_of(checkpoint)
    message = f"training has diverged: after step {step}, the model's outputs are not finite"
    return stop("loss-not-finite", message, _LOWER_THE_RATE, step=step)


def with_what_is_kept(
    error: HarnessError, diverged: Path | None, latest: Path | None
) -> HarnessError:
    """Adds to a divergence which checkpoint was set aside, and from which the run would go on."""
    *others, finding = error.findings
    lines = ["the run has no checkpoint yet"]
    if latest:
        lines = [f"the last checkpoint is {short_path(str(latest))}"]
    if diverged:
        lines.insert(0, f"{diverged.name} has those weights, and is renamed diverged-*")
    elif latest:
        lines.insert(0, "no new checkpoint is made")
    *details, remedy = finding.details
    return HarnessError(*others, replace(finding, details=(*details, "; ".join(lines), remedy)))


def step_failed(fault: Fault, evidence: Evidence, dataset: Dataset) -> HarnessError:
    message = f"step {evidence.step} failed: {fault.message}"
    return stop("step-failed", message, *evidence.lines(dataset), _SEE_LOG, step=evidence.step)


def update_failed(error: tf.errors.OpError, step: int) -> HarnessError:
    is_memory = is_out_of_memory(error)
    return stop(
        "out-of-memory" if is_memory else "step-failed",
        f"step {step} failed while the weights were being updated: {cause_of(error)}",
        "they may be half updated, so they are not saved; earlier checkpoints are as they were",
        "fix: use a smaller model, or free the device's memory" if is_memory else _SEE_LOG,
        step=step,
    )


def left_out(fault: Fault, step: int, record_ids: list[int], dataset: Dataset, run: str) -> Finding:
    replay = shlex.join(["harness", "replay", "--model_dir", run, "--step", str(step)])
    return Finding(
        code=fault.code,
        severity="warning",
        message=f"step {step} makes no update: {fault.message}, though no record fails alone",
        details=(
            *_in_batch(record_ids, dataset),
            f"fix: see the batch with {replay}; if it recurs, lower the rate",
        ),
        step=step,
    )


def _in_batch(record_ids: list[int], dataset: Dataset) -> list[str]:
    return [
        f"in the batch: {dataset.describe(record_id)}" for record_id in dict.fromkeys(record_ids)
    ]


def halve_micro_batch(
    current: int, step: int, inputs: StepInput, model: Detector, dataset: Dataset, workers: int
) -> tuple[int, Finding]:
    """Returns the next size to try and its warning. Raises if there is none to try."""
    _, height, width, _ = max(tuple(batch.images.shape) for batch in inputs.batches)
    images = f"{plural(current, 'image')} of {height} x {width}"
    message = f"step {step} ran out of memory on {images} at a time"
    if current == 1:
        true_sizes = (size for batch in inputs.batches for size in batch.true_sizes.numpy())
        sizes = [
            "in the batch: {}, {} x {}".format(dataset.describe(record_id), *size)
            for record_id, size in zip(inputs.record_ids, true_sizes, strict=True)
        ]
        remedy = "fix: lower the image size, use a smaller model, or try --precision bfloat16"
        raise stop("out-of-memory", message, *sizes, remedy, step=step)
    half = current // 2
    setting = f"--set harness.micro_batch_size={half}"
    norms = model.live_batch_norms
    if workers > 1 or any(norm.synchronized for norm in norms):
        why = "it is not retried with several workers or synchronised batch norm"
        raise stop("out-of-memory", message, why, f"fix: run it again with {setting}", step=step)
    details = [f"the batch stays as it is, and is now processed {half} at a time"]
    if norms and half < FEWEST_FOR_BATCH_NORM:
        details.append(
            "batch norm sees only that many, which is too few: freeze it, or use more GPUs"
        )
    details.append(f"fix: to start there, add {setting}")
    return half, Finding(
        code="out-of-memory", severity="warning", message=message, details=tuple(details), step=step
    )


def xla_findings(plan: TrainPlan, learner: Learner) -> Iterator[Finding]:
    if learner.norms_are_synchronised and plan.devices.all_replicas > 1:
        raise stop(
            "xla-unsuited",
            "--xla cannot compile sync_batch_norm, which joins the replicas in mid-step",
            f"fix: {_LEAVE_OUT}",
            "or: use batch_norm, with several images on each replica for its own statistics",
        )
    preprocessor = Preprocessor.for_config(plan.job.config, training=True)
    if not (preprocessor.resizer.canvas or preprocessor.bucketed):
        yield _xla_warning(
            "XLA compiles the step again for each size of image, and this resizer allows any",
            "fix: give the images one size with pad_to_max_dimension, or a few with aspect_buckets",
            f"or: {_LEAVE_OUT}",
        )
    if not plan.devices.on_gpu:
        message = "on a CPU, XLA's step is many times slower, and has given a wrong gradient"
        yield _xla_warning(message, f"fix: {_LEAVE_OUT}")


def _xla_warning(message: str, *details: str) -> Finding:
    return Finding(code="xla-unsuited", severity="warning", message=message, details=details)
