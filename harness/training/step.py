"""One training step, in two compiled halves: the gradients, and then the update.

Between the two, the guard decides whether the update is safe. The first half has no collective, and
serves whole batches, micro-batches and the guard's single examples with one trace.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from harness.config import messages
from harness.inputs.batch import Batch
from harness.inputs.loading import Loaded
from harness.inputs.preprocess import Preprocessor
from harness.models.build import build_model
from harness.models.detector import Detector
from harness.models.layers import Mode
from harness.runtime.precision import POLICIES
from harness.sampling.batch_sizes import rate_factor
from harness.training.flat import flatten, unflatten
from harness.training.freezing import trained_variables
from harness.training.optimizer import Optimizer

GRADIENT_NORM = "gradient_norm"  # before clipping, summed over the replicas and micro-batches
STATISTICS = "batch_norm_statistics"  # their sum, which matters only if it is not finite
TOTAL_LOSS = "total_loss"


@dataclass(frozen=True)
class Attempt:
    """What this worker's replicas made of their batches."""

    figures: dict[str, float]  # parts, whose sums over the workers are the step's figures
    record_losses: npt.NDArray[np.float32]  # for each image: its loss, and its label doubt
    gradients: Any  # one flat tensor on each replica


@dataclass(frozen=True)
class StepResult:
    """A step that has been taken. Its figures and rows cover every worker."""

    replica_batches: list[Loaded]  # this worker's
    losses: dict[str, float]  # each term and the total, as means over the replicas
    gradient_norm: float
    learning_rate: float
    record_ids: npt.NDArray[np.int64]
    record_losses: npt.NDArray[np.float32]
    blanked_by: npt.NDArray[np.int32]

    @property
    def loss(self) -> float:
        return self.losses[TOTAL_LOSS]


class Statistics:
    """Batch norm's moving ones. The forward pass moves them, so a failed step puts them back."""

    def __init__(self, strategy: tf.distribute.Strategy, model: Detector) -> None:
        self._variables = [v for v in model.variables().values() if not v.trainable]
        self.snapshot = tf.function(lambda: strategy.run(self.read), autograph=False)
        self.restore = tf.function(lambda flat: strategy.run(self._write, (flat,)), autograph=False)

    def read(self) -> tf.Tensor:
        """On one replica."""
        return flatten([variable.read_value() for variable in self._variables])

    def average(self) -> None:
        """On every replica. The chief can then save the mean of them all without any help."""
        if self._variables:
            self._write(tf.distribute.get_replica_context().all_reduce("MEAN", self.read()))

    def _write(self, flat: tf.Tensor) -> None:
        for variable, part in zip(self._variables, unflatten(flat, self._variables), strict=True):
            variable.assign(part)


class Learner:
    """A model and its optimizer, mirrored over the strategy's replicas."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        config: messages.Pipeline,
        seed: int,
        precision: str = "float32",
    ) -> None:
        self.replicas: int = strategy.num_replicas_in_sync
        self._own_replicas = len(strategy.extended.worker_devices)
        self._strategy, self._config, self._seed = strategy, config, seed
        on_cpu = "CPU" in strategy.extended.worker_devices[0]
        with strategy.scope():
            self.model = build_model(config, seed, POLICIES[precision], trains_on_cpu=on_cpu)
            self.trained = trained_variables(self.model, config.train_config)
            self.optimizer = Optimizer(
                config.train_config.optimizer, self.trained, scale_loss=precision == "float16"
            )
        self._has_updated = False
        self.statistics = Statistics(strategy, self.model)
        spec = Preprocessor.for_config(config, training=True).batch_spec
        signature = [[spec] * self._own_replicas, tf.TensorSpec([2], tf.int64)]
        self._gradients = tf.function(self._on_all, input_signature=signature, autograph=False)
        self._add = tf.function(lambda *both: strategy.run(tf.add, both), autograph=False)
        self._update = tf.function(self._update_all, autograph=False)

    @property
    def norms_are_synchronised(self) -> bool:
        return any(norm.synchronized for norm in self.model.live_batch_norms)

    def attempt(
        self, batches: list[Batch], position: int = 0, micro_batch_size: int = 0
    ) -> Attempt:
        """`batches` has one for each of this worker's replicas, and the step starts at `position`.

        It moves the batch-norm statistics, and nothing else.
        """
        size = len(batches[0].images)
        pieces = math.ceil(size / (micro_batch_size or size))
        figures: Counter[str] = Counter()
        record_losses, gradients = np.zeros((len(batches), size, 2), np.float32), None
        for piece in range(pieces):
            rows = slice(piece * size // pieces, (piece + 1) * size // pieces)
            parts = batches if pieces == 1 else [batch.rows(rows) for batch in batches]
            parts = list(map(_placed, parts, self._strategy.extended.worker_devices))
            flat, outputs = self._gradients(parts, np.array([position + rows.start, size]))
            gradients = self._add(gradients, flat) if piece else flat
            for replica, (own_figures, own_losses) in enumerate(outputs):
                figures.update({name: float(value) for name, value in own_figures.items()})
                record_losses[replica, rows] = own_losses.numpy()
        return Attempt(dict(figures), record_losses.reshape(-1, 2), gradients)

    def set_rate(self, steps_done: int, batch_size: int) -> float:
        return self.optimizer.set_rate(steps_done, rate_factor(self._config, batch_size))

    def update(self, attempt: Attempt) -> None:
        if not self._has_updated:
            self.optimizer.adopt_weights()
            self._has_updated = True
        self._update(attempt.gradients)

    def _on_all(self, batches: list[Batch], place: tf.Tensor) -> tuple[Any, Any]:
        position, size = tf.unstack(place)

        def inputs(context: tf.distribute.experimental.ValueContext) -> tuple[Any, ...]:
            number = context.replica_id_in_sync_group
            batch = batches[number % self._own_replicas]
            seed = tf.stack([tf.constant(self._seed, tf.int64), position + number * size])
            images = tf.shape(batch.images, tf.int64)[0]
            return batch, seed, tf.cast(images / (size * self.replicas), tf.float32)

        values = self._strategy.experimental_distribute_values_from_function(inputs)
        gradients, outputs = self._strategy.run(self._on_one, args=values)
        return gradients, self._strategy.experimental_local_results(outputs)

    def _on_one(self, batch: Batch, seed: tf.Tensor, fraction: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """For one replica or micro-batch, which makes up `fraction` of the global batch."""
        config = self._config.train_config
        with tf.GradientTape() as tape:
            terms, by_image, doubt = self.model.assess(batch, Mode(training=True, seed=seed))
            if config.add_regularization_loss:
                terms["regularization_loss"] = self.model.regularization_loss()
            figures = {name: loss * fraction for name, loss in terms.items()}
            figures[TOTAL_LOSS] = tf.add_n(list(figures.values()))
            scaled = self.optimizer.scaled(figures[TOTAL_LOSS])
        gradients = tape.gradient(scaled, list(self.trained.values()), unconnected_gradients="zero")
        flat = self.optimizer.unscaled(flatten(gradients))
        figures[GRADIENT_NORM] = tf.linalg.global_norm([flat])
        figures[STATISTICS] = tf.reduce_sum(self.statistics.read())
        if limit := config.gradient_clipping_by_norm:
            # As in the OD API: each replica clips its part, after the division.
            [flat], _ = tf.clip_by_global_norm([flat], limit, use_norm=figures[GRADIENT_NORM])
        return flat, (figures, tf.stack([by_image, doubt], 1))

    def _update_all(self, gradients: Any) -> None:
        self._strategy.run(self._update_one, (gradients,))
        self.optimizer.hand_out()

    def _update_one(self, gradient: tf.Tensor) -> None:
        if self.replicas > self._own_replicas:
            self.statistics.average()
        self.optimizer.apply(tf.identity(gradient))  # An argument has no device of its own.


def _placed(batch: Batch, device: str) -> Batch:
    """TensorFlow compiles a function again for each new set of devices that its inputs are on."""
    with tf.device(device):
        placed: Batch = tf.nest.map_structure(
            lambda values: values if values.device == device else tf.identity(values), batch
        )
    return placed
