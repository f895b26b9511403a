"""Saving and restoring a run: its variables, its place in the data, and what it has seen."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from harness.config.checkpoint_index import PROGRESS_KEY, TF1_KEY, TIMM_KEY
from harness.findings.finding import stop
from harness.findings.system import advice
from harness.models.weights.loading import assign, open_checkpoint
from harness.models.weights.stored import AVERAGE_SUFFIX, MODEL_PREFIX
from harness.runs.checkpoint_files import clear_unfinished, keep_newest
from harness.runs.progress import Progress
from harness.runtime.tf_logs import cause_of
from harness.training.flat import value_of
from harness.training.step import Learner

_VISITS_KEY = "_harness/visits"
_LOSSES_KEY = "_harness/record_losses"


class RunState(NamedTuple):
    progress: Progress
    visits: Any
    record_losses: Any


def save(folder: Path, learner: Learner, state: RunState, keep: int) -> Path:
    model, step = learner.model, state.progress.step
    prefix = folder / f"ckpt-{step}"
    tensors = {MODEL_PREFIX + name: value_of(v) for name, v in model.variables().items()}
    for name, variable in model.variables().items() if learner.optimizer.keeps_averages else ():
        if variable.trainable and name not in learner.trained:  # Frozen, it is its own average.
            tensors[MODEL_PREFIX + name + AVERAGE_SUFFIX] = tensors[MODEL_PREFIX + name]
    tensors |= learner.optimizer.state()
    if broken := [name for name, value in tensors.items() if not np.isfinite(value).all()]:
        raise stop(
            "loss-not-finite",
            f"training has diverged: the update of step {step} left {broken[0]} not finite",
            "no new checkpoint is made; earlier ones are as they were",
            "fix: lower the learning rate, or set gradient_clipping_by_norm",
            step=step,
        )
    markers = {TIMM_KEY: model.timm, TF1_KEY: model.extractor.tf1}
    tensors |= {key: True for key, is_so in markers.items() if is_so}
    tensors |= {PROGRESS_KEY: state.progress.to_json(), _VISITS_KEY: state.visits}
    tensors |= {_LOSSES_KEY: state.record_losses}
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
        clear_unfinished(folder)
        raise stop(
            "file-unwritable",
            f"cannot save this checkpoint: {cause_of(error)}",
            f"fix: {advice(error)}; the same command then goes on from the last checkpoint",
            file=str(prefix),
            step=step,
        ) from None
    keep_newest(folder, keep)
    return prefix


def restore(prefix: Path, learner: Learner) -> RunState:
    stored = open_checkpoint(str(prefix), learner.model)
    remedy = "go back to the config that it was trained with, or use a new --model_dir"
    progress = Progress.from_json(stored.read(PROGRESS_KEY))
    assign(stored, learner.model.variables(), remedy)
    learner.optimizer.restore(
        lambda key: stored.read(key) if stored.key_of(key.removeprefix(MODEL_PREFIX)) else None
    )
    return RunState(progress, stored.read(_VISITS_KEY), stored.read(_LOSSES_KEY))
