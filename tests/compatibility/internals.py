"""All that the golden and reference tests need from inside the package, where no command will do.

When the code moves, mend these functions, and leave the tests and their numbers as they are.
"""

import contextlib
from typing import NamedTuple
from unittest import mock

import numpy as np

from harness.findings.reporter import FindingLog
from harness.inputs.preprocess import Preprocessor
from harness.inputs.skips import Skips
from harness.models.build import build_model
from harness.models.weights.loading import load_for_evaluation
from harness.runs.journal import Progress
from harness.runtime.devices import Devices
from harness.training.feed import Feed, Prefetch


class Input(NamedTuple):
    image: np.ndarray  # normalised and padded
    true_size: np.ndarray
    boxes: np.ndarray  # the real ones only
    classes: np.ndarray
    weights: np.ndarray


def training_inputs(project, overrides, steps, seed):
    """Each image of the first steps, as the model gets it."""
    job = project.job(*overrides)
    progress = Progress(seed=seed, data_fingerprint=job.train_data.fingerprint)
    feed = Feed(job, Devices(1, on_gpu=False), progress, Skips(job.train_data, FindingLog()))
    with contextlib.closing(Prefetch(feed, 0, 0, 600, print)) as prefetch:
        for step in range(steps):
            [batch] = prefetch.take(step, step * job.config.train_config.batch_size).batches
            for row in range(len(batch.images)):
                truth = batch.instances.numpy()[row].unpadded()
                image, size = batch.images[row].numpy(), batch.true_sizes[row].numpy()
                yield Input(image, size, truth.boxes, truth.classes, truth.weights)


def detections(project, checkpoint, pixels):
    """Rows of class, score and box, best first. An export would take several times as long."""
    config = project.job().config
    model = build_model(config)
    load_for_evaluation(model, str(checkpoint), averaged=False)
    image, size = Preprocessor.for_config(config)(pixels)
    found = model.detect(image[None], size[None]).numpy()[0].unpadded()
    return np.column_stack([found.classes, found.scores, found.boxes])


def first_weights(project):
    """By their names in a checkpoint, each with whether it is trainable."""
    variables = build_model(project.job().config).variables()
    return {name: (variable.numpy(), variable.trainable) for name, variable in variables.items()}


def without_drop_connect():
    return mock.patch("harness.models.backbones.efficientnet._DROP_CONNECT", 0)
