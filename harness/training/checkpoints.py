"""All that changes as a run trains, and writing and reading it as a checkpoint."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from harness.config.checkpoint_kinds import (
    PROGRESS_KEY,
    PROVENANCE_KEY,
    TF1_KEY,
    TIMM_KEY,
    TRAINED_IMAGES_KEY,
)
from harness.findings.finding import Finding, stop
from harness.findings.reporter import FindingLog
from harness.findings.system import advice
from harness.inputs.skips import Skips
from harness.models.weights.loading import assign, open_checkpoint
from harness.models.weights.readers import AVERAGE_SUFFIX, MODEL_PREFIX
from harness.planning.train_plan import TrainPlan
from harness.records.fingerprints import pair_up
from harness.records.integrity import Integrity
from harness.runs.checkpoints import clear_unfinished, keep_newest
from harness.runs.journal import Progress
from harness.runs.migrations import has_content, has_order
from harness.runtime.tf_logs import cause_of
from harness.sampling.batch_sizes import stretches
from harness.training.hardest import RecordLosses
from harness.training.optimizer import value_of
from harness.training.progress import StepResult
from harness.training.step import Learner

_INTEGRITY_KEY = "_harness/visits"
_LOSSES_KEY = "_harness/record_losses"


class StoredState(NamedTuple):
    """What a checkpoint holds besides weights."""

    progress: Progress
    integrity: Any
    record_losses: Any

    def tensors(self) -> dict[str, Any]:
        return {
            PROGRESS_KEY: self.progress.to_json(),
            _INTEGRITY_KEY: self.integrity,
            _LOSSES_KEY: self.record_losses,
        }


def provenance_tensors(plan: TrainPlan) -> dict[str, Any]:
    """Returns what each checkpoint says of itself, as bytes that need no TensorFlow to read."""
    return {
        PROVENANCE_KEY: np.frombuffer(plan.provenance.to_json().encode(), np.uint8),
        TRAINED_IMAGES_KEY: plan.trained_images.astype("<u8").view(np.uint8),
    }


def read_checkpoint(prefix: Path, learner: Learner) -> StoredState:
    """Sets the learner's variables. If that fails, an earlier checkpoint can still be read."""
    stored = open_checkpoint(str(prefix), learner.model)
    progress = Progress.from_json(stored.read(PROGRESS_KEY))
    remedy = "go back to the config that it was trained with, or use a new --model_dir"
    assign(stored, learner.model.variables(), remedy)
    learner.optimizer.restore(
        lambda key: stored.read(key) if stored.key_of(key.removeprefix(MODEL_PREFIX)) else None
    )
    return StoredState(progress, stored.read(_INTEGRITY_KEY), stored.read(_LOSSES_KEY))


def weight_tensors(learner: Learner, step: int) -> dict[str, Any]:
    """Returns the model's and optimizer's values by checkpoint key. Stops if one is not finite."""
    variables = learner.model.variables()
    tensors = {MODEL_PREFIX + name: value_of(v) for name, v in variables.items()}
    if learner.optimizer.keeps_averages:
        for name, variable in variables.items():
            if variable.trainable and name not in learner.trained:  # It is its own average.
                tensors[MODEL_PREFIX + name + AVERAGE_SUFFIX] = tensors[MODEL_PREFIX + name]
    tensors |= learner.optimizer.state()
    if broken := [name for name, value in tensors.items() if not np.isfinite(value).all()]:
        raise stop(
            "loss-not-finite",
            f"training has diverged: the update of step {step} left {broken[0]} not finite",
            "fix: lower the learning rate, or set gradient_clipping_by_norm",
            step=step,
        )
    markers = {TIMM_KEY: learner.model.timm, TF1_KEY: learner.model.extractor.tf1}
    return tensors | {key: True for key, is_so in markers.items() if is_so}


def write_checkpoint(prefix: Path, tensors: dict[str, Any], step: int) -> None:
    try:
        with tf.device("CPU:0"):
            # It renames each file into place, the index last, so a kill leaves no half checkpoint.
            tf.raw_ops.SaveV2(
                prefix=str(prefix),
                tensor_names=list(tensors),
                shape_and_slices=[""] * len(tensors),
                tensors=list(map(tf.constant, tensors.values())),
            )
    except tf.errors.OpError as error:
        clear_unfinished(prefix.parent)
        raise stop(
            "file-unwritable",
            f"cannot save this checkpoint: {cause_of(error)}",
            f"fix: {advice(error)}; the same command then goes on from the last checkpoint",
            file=str(prefix),
            step=step,
        ) from None


class TrainState:
    def __init__(self, plan: TrainPlan, learner: Learner, skips: Skips) -> None:
        """Makes the state before the first step."""
        self._config, self._dataset, self.seed = plan.job.config, plan.train_data, plan.seed
        self._provenance = provenance_tensors(plan)
        self._augment = plan.job.augment
        self.learner = learner
        self.skips = skips
        self.integrity = Integrity(self._dataset, len(plan.job.examples))
        self.record_losses = RecordLosses(len(self._dataset))
        self.batch_sizes = stretches(self._config)
        self.micro_batch_size = 0  # if running out of memory has lowered it
        self._move_to(step=0, examples=0)

    def advance(self, result: StepResult) -> None:
        self.integrity.note(result.record_ids, self.examples)
        self.record_losses.add(result.record_ids, result.record_losses)
        self._move_to(self.step + 1, self.examples + len(result.record_ids))

    def progress(self) -> Progress:
        return Progress(
            seed=self.seed,
            data_fingerprint=self._dataset.fingerprint,
            order_fingerprint=self._dataset.order_fingerprint,
            step=self.step,
            examples=self.examples,
            skipped=self.skips.state(),
            batch_sizes=self.batch_sizes,
            micro_batch_size=self.micro_batch_size,
            augment=self._augment.identity if self._augment else {},
        )

    def save(self, folder: Path, keep: int) -> Path:
        stored = StoredState(self.progress(), self.integrity.state(), self.record_losses.state)
        tensors = weight_tensors(self.learner, self.step) | stored.tensors() | self._provenance
        prefix = folder / f"ckpt-{self.step}"
        write_checkpoint(prefix, tensors, self.step)
        keep_newest(folder, keep)
        return prefix

    def restore(self, stored: StoredState, log: FindingLog) -> None:
        """Restores all but the weights, which `read_checkpoint` has set already."""
        old = stored.progress
        self._move_to(old.step, old.examples)
        self.batch_sizes = stretches(self._config, old.step, old.examples, old.batch_sizes)
        if old.micro_batch_size and not self._config.harness.HasField("micro_batch_size"):
            self.micro_batch_size = old.micro_batch_size
        self._restore_records(stored, log)

    def _move_to(self, step: int, examples: int) -> None:
        self.step = step  # steps done
        self.examples = examples  # seen so far, which is also the position in the stream
        self.skips.step = step + 1

    def _restore_records(self, stored: StoredState, log: FindingLog) -> None:
        """Moves what the run knows of each record to that record's id of today."""
        old, checks, losses = stored.progress, stored.integrity, stored.record_losses
        dataset, skipped = self._dataset, old.skipped
        is_same_data = has_content(dataset, old.data_fingerprint)
        log.report(_differences(old, self.seed, is_same_data))
        if is_same_data and not has_order(dataset, old.order_fingerprint or old.data_fingerprint):
            old_ids = pair_up(checks[:, :2], dataset.fingerprints)
            new_ids = old_ids.argsort()
            skipped = [(int(new_ids[old_id]), fault) for old_id, fault in skipped]
            checks, losses = checks[old_ids], losses[old_ids]
            log.report([_reordered(old.step)])
        used = ("the run goes on with it as it is now",)
        log.report(
            replace(dataset.finding(*change, old.step), severity="warning", details=used)
            for change in self.integrity.restore(checks, old.examples)
        )
        if is_same_data:
            self.record_losses.state = losses
            self.skips.restore(skipped, old.step)


def _differences(old: Progress, seed: int, is_same_data: bool) -> Iterator[Finding]:
    if not is_same_data:
        yield Finding(
            code="run-data-differs",
            severity="warning",
            message=f"the training records or their labels have changed since step {old.step}",
            step=old.step,
            details=(
                "the run goes on with the records as they are now",
                "fix: if that is not meant, restore them, or pass another --model_dir",
            ),
        )
    if old.seed != seed:
        yield Finding(
            code="run-config-differs",
            severity="note",
            message=f"the seed was {old.seed} up to step {old.step}, and is now {seed}",
            step=old.step,
        )


def _reordered(step: int) -> Finding:
    return Finding(
        code="run-data-differs",
        severity="note",
        message=f"the training records are those of step {step}, in another order",
        details=("the run goes on, with other batches than the old order would have given",),
        step=step,
    )
