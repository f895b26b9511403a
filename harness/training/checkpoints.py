"""Writing and reading a checkpoint's tensors."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from harness.config.checkpoint_index import (
    PROGRESS_KEY,
    PROVENANCE_KEY,
    TF1_KEY,
    TIMM_KEY,
    TRAINED_IMAGES_KEY,
)
from harness.findings.finding import stop
from harness.findings.system import advice
from harness.models.weights.loading import assign, open_checkpoint
from harness.models.weights.stored import AVERAGE_SUFFIX, MODEL_PREFIX
from harness.planning.train_plan import TrainPlan
from harness.runs.checkpoint_files import clear_unfinished
from harness.runs.history import Progress
from harness.runtime.tf_logs import cause_of
from harness.training.flat import value_of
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
    """What each checkpoint of this run will say of itself, as bytes that need no TensorFlow."""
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
    """The model's and the optimizer's, by key in a checkpoint. Raises if any is not finite."""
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
