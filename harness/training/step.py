"""One training step: each replica's gradients, and then an update if all is finite.

`Learner.step` does both in one compiled call, and reads nothing back. The halves can also be called
apart: for micro-batches, for workers that must agree between them, and to try single examples.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from harness.config import messages
from harness.config.schedules import rate_in_run
from harness.inputs.preprocess import Batch, Preprocessor
from harness.models.build import build_model
from harness.models.layers import Mode
from harness.runtime.all_reduce import all_reduce, lend_to_batch_norm
from harness.runtime.tf_compat import NOT_INLINED, unchecked, without_grappler
from harness.runtime.tf_devices import POLICIES, copied_to, on_copies
from harness.sampling.batch_sizes import rate_factor
from harness.training.optimizer import (
    Optimizer,
    Rollback,
    WeightDecay,
    copies_of,
    flatten,
)
from harness.training.selection import paces, trained_variables

GRADIENT_NORM = "gradient_norm"  # before clipping, summed over the replicas and micro-batches
STATISTICS = "batch_norm_statistics"  # their sum, which matters only if it is not finite
TOTAL_LOSS = "total_loss"

_FEWEST_ROWS = 16  # XLA compiles the step again for each count of boxes.


class SharedTrace:
    """`strategy.run` would trace it for each replica. Here the others get the first one's trace,
    with their own copies of the variables. So it can hold no collective.

    It is not inlined. Each device then optimises its own, all at once, and the numbers are the
    same from whichever function it is called.
    """

    def __init__(
        self, function: Callable[..., Any], variables: Iterable[tf.Variable], *, xla: bool = False
    ) -> None:
        self._function = tf.function(
            function, autograph=False, jit_compile=xla, experimental_attributes=NOT_INLINED
        )
        self._copies = [copies_of(variable) for variable in variables]
        self.traces: dict[tuple[tf.TensorSpec, ...], Any] = {}  # by its arguments' shapes

    def __call__(self, replica: int, *arguments: Any) -> Any:
        """Calls the function on this worker's replica of that number. Call replica 0 first."""
        if tf.config.functions_run_eagerly():
            return self._function(*arguments)
        specs = tuple(tf.TensorSpec(t.shape, t.dtype) for t in tf.nest.flatten(arguments))
        if specs not in self.traces:
            signature = tf.nest.pack_sequence_as(arguments, specs)
            self.traces[specs] = self._function.get_concrete_function(*signature)
        own = ((copies[0], copies[replica]) for copies in self._copies)
        return on_copies(self.traces[specs], own)(*arguments)


class _Part(NamedTuple):
    """One replica's results, on its device."""

    gradient: Any  # [parameters]
    figures: Any  # Summed over every replica, they are the step's.
    record_losses: Any  # [batch, 2]: each image's loss and label doubt


@dataclass(frozen=True)
class Outcome:
    """What this worker's replicas made of their batches. It is read when first asked for."""

    names: Sequence[str]
    packed: tf.Tensor  # whether the weights were updated, the figures, and the records' losses
    parts: list[_Part] = field(default_factory=list)  # if the update is still to come
    position: int = 0

    @cached_property
    def _values(self) -> npt.NDArray[np.float32]:
        return np.asarray(self.packed.numpy())

    def read(self) -> "Outcome":
        """Waits for the device, which may raise."""
        _ = self._values
        return self

    @property
    def is_taken(self) -> bool:
        return bool(self._values[0])

    @property
    def figures(self) -> dict[str, float]:
        return dict(zip(self.names, self._values[1:].tolist(), strict=False))

    @property
    def record_losses(self) -> npt.NDArray[np.float32]:
        return self._values[1 + len(self.names) :].reshape(-1, 2)


class Learner:
    """A model and its optimizer, mirrored over the strategy's replicas."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        config: messages.Pipeline,
        seed: int,
        precision: str = "float32",
        *,
        xla: bool = False,
    ) -> None:
        self.replicas: int = strategy.num_replicas_in_sync
        self._devices = strategy.extended.worker_devices
        self._strategy, self._config, self._seed, self._xla = strategy, config, seed, xla
        on_cpu = "CPU" in self._devices[0] and not xla
        with strategy.scope():
            self.model = build_model(config, seed, POLICIES[precision], trains_on_cpu=on_cpu)
            self._decay = WeightDecay(
                self.model, trained_variables(self.model, config.train_config)
            )
            self.trained = self._decay.trained
            self.optimizer = Optimizer(
                config.train_config.optimizer,
                self.trained,
                scale_loss=precision == "float16",
                paces=paces(self.model, config.harness),
            )
            self.rollback = Rollback(self.model)
        self._has_adopted, self._rate = False, 0.0
        self.figure_names: list[str] = []  # known once the gradients are traced
        self._spec = Preprocessor.for_config(config, training=True).batch_spec
        variables = [*self.model.variables().values(), *self.optimizer.variables]
        variables += self.rollback.variables
        self.gradients = SharedTrace(self._gradients, variables, xla=xla)
        self._settle = SharedTrace(self._settle_one, variables)
        self._shares_trace = self.replicas == 1 or not self.norms_are_synchronised
        self._compiled: dict[tuple[Any, int], Any] = {}
        self._add = tf.function(self._add_all, autograph=False, reduce_retracing=True)
        self._update = tf.function(self._update_all, autograph=False, reduce_retracing=True)
        self._restore = tf.function(self._restore_all, autograph=False)

    @property
    def norms_are_synchronised(self) -> bool:
        return any(norm.synchronized for norm in self.model.live_batch_norms)

    def set_rate(self, steps_done: int, batch_size: int) -> float:
        """Sets the learning rate of the updates from now on, and returns it."""
        self._rate = rate_in_run(self._config, steps_done) * rate_factor(self._config, batch_size)
        return self._rate

    def placed(self, batches: Sequence[Batch]) -> list[Batch]:
        """Copies each batch to its replica's device, in a shape that XLA has probably compiled."""
        if self._xla:
            most = max(batch.instances.classes.shape[1] for batch in batches)
            rows = max(_FEWEST_ROWS, 2 ** math.ceil(math.log2(most)))
            batches = [batch.with_rows(rows) for batch in batches]
        return copied_to(self._devices, batches)

    def step(self, batches: list[Batch], position: int = 0, micro_batch_size: int = 0) -> Outcome:
        """Takes one step on `placed` batches, which start at `position` in the stream.

        If anything is not finite it changes nothing, and nor does any step until `restore`.
        """
        size = len(batches[0].images)
        if 0 < micro_batch_size < size:
            return self.update(self.attempt(batches, position, micro_batch_size))
        self._adopt()
        place, rate = tf.constant([position, size], tf.int64), tf.constant(self._rate, tf.float32)
        return Outcome(self.figure_names, self._call(self._whole, batches, place, rate))

    def attempt(
        self, batches: list[Batch], position: int = 0, micro_batch_size: int = 0
    ) -> Outcome:
        """Computes a step's gradients. It has no collective, and changes only the statistics."""
        self._adopt()
        batches, size = self.placed(batches), len(batches[0].images)
        pieces = math.ceil(size / (micro_batch_size or size))
        total: list[_Part] = []
        for piece in range(pieces):
            rows, cut = slice(piece * size // pieces, (piece + 1) * size // pieces), []
            for batch, device in zip(batches, self._devices, strict=True):
                with tf.device(device):
                    cut.append(batch.rows(rows) if pieces > 1 else batch)
            place = tf.constant([position + rows.start, size], tf.int64)
            parts, packed = self._call(self._attempt_all, cut, place)
            total, packed = self._add(total, parts) if piece else (parts, packed)
        return Outcome(self.figure_names, packed, total, position)

    def update(self, attempt: Outcome) -> Outcome:
        """Sums an attempt over every worker's replicas, and updates the weights."""
        position, rate = np.array(attempt.position, np.int64), np.array(self._rate, np.float32)
        return Outcome(self.figure_names, self._update(attempt.parts, position, rate))

    def restore(self) -> None:
        """Takes back an attempt, or a step that was not taken."""
        self._adopt()
        self._restore()
        self.rollback.resume()

    def traced_gradients(self, spec: Batch) -> Any:
        """Returns the gradients' concrete function for study. The learner must have one replica."""

        def on_one() -> None:
            function = tf.function(self._gradients, autograph=False)
            seed, fraction = tf.TensorSpec([2], tf.int64), tf.TensorSpec([])
            traces.append(function.get_concrete_function(spec, seed, fraction))

        traces: list[Any] = []
        self._strategy.run(on_one)
        return traces[0]

    def _adopt(self) -> None:
        if not self._has_adopted:
            self.optimizer.adopt_weights()
            self.rollback.adopt_statistics()
            self._has_adopted = True

    def _call(self, function: Callable[..., Any], batches: list[Batch], *rest: tf.Tensor) -> Any:
        """Calls `function`, traced for each batch size so that the host computes few shapes."""
        if tf.config.functions_run_eagerly():
            return function(batches, *rest)
        size = len(batches[0].images)
        if (function, size) not in self._compiled:
            specs = [self._spec] * len(batches)
            sized = [tf.TensorSpec([size, *s.shape[1:]], s.dtype) for s in tf.nest.flatten(specs)]

            def on_flat(*inputs: tf.Tensor) -> Any:
                whole = tf.nest.pack_sequence_as(specs, inputs[: len(sized)])
                return function(whole, *inputs[len(sized) :])

            signature = *sized, *map(tf.TensorSpec.from_tensor, rest)
            traced = tf.function(on_flat, autograph=False).get_concrete_function(*signature)
            self._compiled[function, size] = unchecked(traced)
        # Grappler would go through the shared traces here, and then again on each device.
        with without_grappler() if self._shares_trace else contextlib.nullcontext():
            return self._compiled[function, size]([*tf.nest.flatten(batches), *rest])

    def _whole(self, batches: list[Batch], place: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        return self._update_all(self._attempt_all(batches, place)[0], place[0], rate)

    def _on_replicas(self, function: Any) -> list[Any]:
        """Calls it on each of this worker's replicas, with its number here and among them all."""
        numbers = self._strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        results = self._strategy.run(lambda n: function(n % len(self._devices), n), (numbers,))
        return list(self._strategy.experimental_local_results(results))

    def _attempt_all(self, batches: list[Batch], place: tf.Tensor) -> tuple[list[_Part], Any]:
        def on_one(replica: int, number: int) -> Any:
            batch, (position, size) = batches[replica], tf.unstack(place)
            seed = tf.stack([tf.constant(self._seed, tf.int64), position + number * size])
            images = tf.shape(batch.images, tf.int64)[0]
            fraction = tf.cast(images / (size * self.replicas), tf.float32)
            if self._shares_trace:
                return self.gradients(replica, batch, seed, fraction)
            lend_to_batch_norm()
            part = self._gradients(batch, seed, fraction)  # Its batch norm has collectives.
            with tf.control_dependencies(part):  # An error in any output must forestall the update.
                return part._replace(figures=tf.identity(part.figures))

        parts = self._on_replicas(on_one)
        return parts, self._packed(parts)

    def _gradients(self, batch: Batch, seed: tf.Tensor, fraction: tf.Tensor) -> _Part:
        """Computes one replica's or micro-batch's part, which is `fraction` of the global batch."""
        config = self._config.train_config
        with tf.GradientTape() as tape:
            terms, by_image, doubt = self.model.assess(batch, Mode(training=True, seed=seed))
            figures = {name: loss * fraction for name, loss in terms.items()}
            scaled = self.optimizer.scaled(tf.add_n(list(figures.values())))
        gradients = tape.gradient(scaled, list(self.trained.values()), unconnected_gradients="zero")
        flat = self.optimizer.unscaled(flatten(gradients))
        if config.add_regularization_loss:
            figures["regularization_loss"], decay = self._decay(fraction)
            flat += decay
        figures[TOTAL_LOSS] = tf.add_n(list(figures.values()))
        figures[GRADIENT_NORM] = tf.linalg.global_norm([flat])
        figures[STATISTICS] = tf.reduce_sum(self.rollback.statistics())
        if limit := config.gradient_clipping_by_norm:
            # As in the OD API: each replica clips its part, after the division.
            [flat], _ = tf.clip_by_global_norm([flat], limit, use_norm=figures[GRADIENT_NORM])
        self.figure_names[:] = sorted(figures)
        values = tf.stack([figures[name] for name in self.figure_names])
        return _Part(flat, values, tf.stack([by_image, doubt], 1))

    def _add_all(self, totals: list[_Part], parts: list[_Part]) -> tuple[list[_Part], Any]:
        def on_one(replica: int, _number: int) -> _Part:
            total, part = totals[replica], parts[replica]
            losses = tf.concat([total.record_losses, part.record_losses], 0)
            return _Part(total.gradient + part.gradient, total.figures + part.figures, losses)

        sums = self._on_replicas(on_one)
        return sums, self._packed(sums)

    def _update_all(self, parts: list[_Part], position: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        self.optimizer.set_rate(rate)

        has_peers = self.replicas > len(self._devices)

        def on_one(replica: int, number: int) -> tuple[tf.Tensor, list[tf.Tensor]]:
            own = [parts[replica].gradient, parts[replica].figures]
            if has_peers:  # Each fills its own row, so the sum gathers every record's losses.
                rows = [[number, self.replicas - 1 - number], [0, 0], [0, 0]]
                own.append(tf.pad(parts[replica].record_losses[None], rows))
            # NCCL would wait for ever for a replica that has raised, so none joins until all can.
            with tf.control_dependencies([part.figures for part in parts]):
                placed = list(map(tf.identity, own))  # An argument has no device of its own.
            gradient, *sums = all_reduce("SUM", placed)
            is_norm = tf.constant([name == GRADIENT_NORM for name in self.figure_names])
            is_finite = tf.math.is_finite(sums[0])
            is_excused = is_norm & self.optimizer.expects_overflow()
            is_good = self.rollback.decide(tf.reduce_all(is_finite | is_excused), position)
            with tf.control_dependencies([is_good]):
                self.optimizer.apply(gradient, replica, is_good, ~tf.reduce_all(is_finite))
                if has_peers:
                    self.rollback.average_statistics()
                return self._settle(replica, is_good), sums

        is_taken, sums = self._on_replicas(on_one)[0]
        if not has_peers:
            return self._packed(parts, is_taken)
        with tf.device(self._devices[0]):
            return flatten([tf.cast(is_taken, tf.float32), *sums])

    def _settle_one(self, is_good: tf.Tensor) -> tf.Tensor:
        self.optimizer.copy_to_model()
        self.rollback.settle(is_good)
        return is_good

    def _restore_all(self) -> None:
        self._on_replicas(lambda replica, _number: self._settle(replica, tf.constant(False)))

    def _packed(self, parts: list[_Part], is_taken: Any = False) -> tf.Tensor:
        with tf.device(self._devices[0]):
            figures = tf.add_n([part.figures for part in parts])
            losses = [part.record_losses for part in parts]
            return flatten([tf.cast(is_taken, tf.float32), figures, *losses])
