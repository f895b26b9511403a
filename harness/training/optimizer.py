"""The state that an update changes: the trained variables as one flat tensor, their weight decay,
the update rule, the moving averages, and the copies that let a device take back a bad step.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_keras.optimizers import legacy  # the ones that the OD API trains with

from harness.config import messages
from harness.config.schema import active, chosen
from harness.models.detector import Detector
from harness.models.weights.readers import AVERAGE_SUFFIX, MODEL_PREFIX
from harness.runtime.all_reduce import all_reduce
from harness.training.selection import Pace

_ADAM_BETAS = 0.9, 0.999
_STEPS_TO_DOUBLE = 2000


def flatten(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    rows = [tensor if len(tensor.shape) == 1 else tf.reshape(tensor, [-1]) for tensor in tensors]
    return tf.concat([tf.zeros([0]), *rows], 0)


def unflatten(flat: tf.Tensor, variables: Sequence[tf.Variable]) -> list[tf.Tensor]:
    _, *parts = tf.split(flat, [0, *(variable.shape.num_elements() for variable in variables)])
    return [
        part if variable.shape.rank == 1 else tf.reshape(part, variable.shape)
        for part, variable in zip(parts, variables, strict=True)
    ]


def copies_of(variable: tf.Variable) -> Sequence[tf.Variable]:
    """Returns the variable's copy on each of this worker's replicas."""
    return getattr(variable, "values", [variable])


def value_of(variable: tf.Variable) -> Any:
    """Reads a variable from this worker's replicas alone, so that no other worker must join in."""
    copies = copies_of(variable)
    if variable.synchronization != tf.VariableSynchronization.ON_READ:
        # This shares the buffer, which TensorFlow then copies before it changes the variable.
        return np.asarray(copies[0].read_value())[()]
    return np.mean([copy.numpy() for copy in copies], 0)


class Rollback:
    """Lets each replica take back a bad step. Make it inside the strategy's scope.

    The forward pass moves batch norm's statistics, so it keeps them as the last good step left
    them. And the next step is under way before the host hears of a bad one, so a bad step halts
    the replica: no later one is good until `resume`.
    """

    def __init__(self, model: Detector) -> None:
        def own(first_value: tf.Tensor) -> tf.Variable:
            on_read = tf.VariableSynchronization.ON_READ
            return tf.Variable(first_value, trainable=False, synchronization=on_read)

        self._statistics = [v for v in model.variables().values() if not v.trainable]
        self._kept = own(tf.zeros([sum(v.shape.num_elements() for v in self._statistics)]))
        self._is_halted = own(tf.constant(False))
        self._updated_at = own(tf.constant(-1, tf.int64))  # the position of the latest good step
        self.variables = [self._kept, self._is_halted, self._updated_at]

    def statistics(self) -> tf.Tensor:
        """Returns batch norm's statistics, flat. It and the next three run on one replica."""
        return flatten([variable.read_value() for variable in self._statistics])

    def decide(self, is_finite: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """Records whether the step is good, and only then returns that as a scalar."""
        is_good = is_finite & ~self._is_halted.read_value()
        updated_at = tf.where(is_good, position, self._updated_at.read_value())
        with tf.control_dependencies(
            [self._is_halted.assign(~is_good), self._updated_at.assign(updated_at)]
        ):
            return tf.identity(is_good)

    def average_statistics(self) -> None:
        """Averages them over all replicas, so that the chief can save the mean by itself."""
        if self._statistics:
            self._write(all_reduce("MEAN", self.statistics()))

    def settle(self, is_good: tf.Tensor) -> None:
        """Keeps the statistics of a good step, and otherwise puts back those before it."""
        flat = tf.where(is_good, self.statistics(), self._kept.read_value())
        self._kept.assign(flat)
        self._write(flat)

    def adopt_statistics(self) -> None:
        """Keeps a first copy of the statistics. Call it once they have their first values."""
        for replica, kept in enumerate(copies_of(self._kept)):
            kept.assign(flatten([copies_of(v)[replica].numpy() for v in self._statistics]))

    def has_updated_at(self, position: int) -> bool:
        """Returns whether any replica has begun the update of the step that starts there."""
        return any(copy.numpy() == position for copy in copies_of(self._updated_at))

    def resume(self) -> None:
        for copy in copies_of(self._is_halted):
            copy.assign(False)

    def _write(self, flat: tf.Tensor) -> None:
        for variable, part in zip(self._statistics, unflatten(flat, self._statistics), strict=True):
            variable.assign(part, read_value=False)


class _Group(NamedTuple):
    regularizer: Any
    is_trained: bool
    kernels: dict[str, tf.Variable]


class WeightDecay:
    def __init__(self, model: Detector, trained: dict[str, tf.Variable]) -> None:
        names = {id(variable): name for name, variable in model.variables().items()}
        groups: dict[object, _Group] = {}
        for kernel, regularizer in model.regularized():
            name = names[id(kernel)]
            key = type(regularizer), str(regularizer.get_config()), name in trained
            groups.setdefault(key, _Group(regularizer, name in trained, {})).kernels[name] = kernel
        self._groups = list(groups.values())
        decayed = {n: v for g in self._groups if g.is_trained for n, v in g.kernels.items()}
        self.trained = decayed | trained  # in the order of the flat gradient
        self._rest = sum(v.shape.num_elements() for n, v in trained.items() if n not in decayed)

    def __call__(self, weight: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns one replica's scalar loss times `weight`, and its gradient as [parameters]."""
        penalties, gradients = [tf.constant(0.0)], []
        for group in self._groups:
            values = flatten(list(group.kernels.values()))
            with tf.GradientTape() as tape:
                tape.watch(values)
                penalties.append(group.regularizer(values) * weight)
            if group.is_trained:
                gradients.append(tape.gradient(penalties[-1], values))
        if not gradients:
            return tf.add_n(penalties), tf.zeros([])  # It broadcasts, and takes no memory.
        return tf.add_n(penalties), tf.concat([*gradients, tf.zeros([self._rest])], 0)


class Optimizer:
    """Updates the trained variables. Make it inside the strategy's scope.

    It updates one flat copy of the trained variables, and then hands the values out. Each rule
    works element by element, so the numbers are the same, and it is traced once and not for each.
    With `paces`, the rule moves a copy that starts each step at 0, and that change is then scaled.
    """

    def __init__(
        self,
        config: messages.Optimizer,
        trained: dict[str, tf.Variable],
        *,
        scale_loss: bool = False,
        paces: dict[str, Pace] | None = None,
    ) -> None:
        self._trained = trained
        self._sizes = [variable.shape.num_elements() for variable in trained.values()]
        self._weights = tf.Variable(tf.zeros([sum(self._sizes)]))
        self._moved = tf.Variable(tf.zeros(self._weights.shape)) if paces else self._weights
        self._paces = _by_element([paces[name] for name in trained], self._sizes) if paces else []
        self._rate = tf.Variable(0.0, trainable=False)
        self._rule, slot_names = _update_rule(config, self._rate)
        # Keras would wait for the first step, and a resumed run must restore these before it.
        self._slots = {  # by the pattern of their keys in a checkpoint
            f"optimizer/{{}}/{name}": self._rule.add_slot(self._moved, name) for name in slot_names
        }
        self._counters = {"optimizer/iterations": self._rule.iterations}
        self._loss_scale = _LossScale() if scale_loss else None
        if self._loss_scale:
            self._counters["optimizer/loss_scale"] = self._loss_scale.scale
            self._counters["optimizer/loss_scale_steps"] = self._loss_scale.steps
        self._moved_by_rule = [self._moved, *self._slots.values()]
        self.keeps_averages = config.use_moving_average
        if self.keeps_averages:
            self._decay = config.moving_average_decay
            self._average = tf.Variable(tf.zeros(self._weights.shape), trainable=False)
            self._slots[f"{MODEL_PREFIX}{{}}{AVERAGE_SUFFIX}"] = self._average
        self.variables = [self._weights, *self._slots.values(), *self._counters.values()]
        self.variables += [self._moved, *self._paces] if paces else []

    def adopt_weights(self) -> None:
        """Copies the weights in. Call it once they are loaded, and before the first update."""
        self._weights.assign(flatten([value_of(v) for v in self._trained.values()]))

    def set_rate(self, rate: tf.Tensor) -> None:
        """Sets the learning rate. Call it outside the replicas."""
        self._rate.assign(rate)

    def scaled(self, loss: tf.Tensor) -> tf.Tensor:
        return loss * self._loss_scale.scale if self._loss_scale else loss

    def unscaled(self, gradient: tf.Tensor) -> tf.Tensor:
        return gradient * (1 / self._loss_scale.scale) if self._loss_scale else gradient

    def expects_overflow(self) -> Any:
        """Returns whether a gradient that is not finite may only mean too high a loss scale."""
        return self._loss_scale.scale > 1 if self._loss_scale else False

    def apply(
        self, gradient: tf.Tensor, replica: int = 0, is_good: Any = True, overflows: Any = False
    ) -> None:
        """Updates one replica with the summed gradient, [parameters]. A bad step changes nothing.

        The rule always runs, because a branch would make a GPU wait.
        """
        moved = [copies_of(variable)[replica] for variable in self._moved_by_rule]
        iterations = copies_of(self._rule.iterations)[replica]
        count = iterations.read_value()
        is_kept = tf.logical_and(is_good, tf.logical_not(overflows))
        if isinstance(self._rule, legacy.Adam):
            self._apply_adam(moved, gradient, count + 1, is_kept)
        else:
            before = [variable.read_value() for variable in moved]
            self._rule.apply_gradients(
                [(gradient, self._moved)], experimental_aggregate_gradients=False
            )
            for variable, old in zip(moved, before, strict=True):
                _keep_if(is_kept, variable, variable.read_value(), old)
        weights = copies_of(self._weights)[replica]
        if self._paces:
            factors, decays = (copies_of(variable)[replica] for variable in self._paces)
            shrinkage = weights * (decays * tf.where(is_kept, self._rate, 0.0))
            weights.assign_add((moved[0] - shrinkage) * factors, read_value=False)
            moved[0].assign(tf.zeros(weights.shape), read_value=False)
        iterations.assign(count + tf.cast(is_good, count.dtype))
        if self._loss_scale:
            self._loss_scale.adjust(replica, is_good, overflows)
        if self.keeps_averages:
            # As in the OD API: it starts at zero, and a low early decay soon forgets that.
            steps = tf.cast(iterations, tf.float32)
            decay = tf.minimum(self._decay, (1 + steps) / (10 + steps))
            average = copies_of(self._average)[replica]
            average.assign_sub(tf.where(is_good, 1 - decay, 0.0) * (average - weights))

    def _apply_adam(
        self, moved: list[tf.Variable], gradient: tf.Tensor, step: tf.Tensor, is_kept: tf.Tensor
    ) -> None:
        """Runs Keras's op. A bad step gets settings that move nothing, so no copy is needed."""
        weights, mean, variance = (variable.handle for variable in moved)
        first, second = map(tf.constant, _ADAM_BETAS)
        tf.raw_ops.ResourceApplyAdam(
            var=weights,
            m=mean,
            v=variance,
            beta1_power=first ** tf.cast(step, tf.float32),
            beta2_power=second ** tf.cast(step, tf.float32),
            lr=tf.where(is_kept, self._rate, 0.0),
            beta1=tf.where(is_kept, first, 1.0),
            beta2=tf.where(is_kept, second, 1.0),
            epsilon=tf.where(is_kept, self._rule.epsilon, 1.0),
            grad=tf.math.multiply_no_nan(gradient, tf.cast(is_kept, tf.float32)),
        )

    def copy_to_model(self) -> None:
        """Copies the flat weights to the first replica's model. `SharedTrace` serves the rest."""
        variables = [copies_of(variable)[0] for variable in self._trained.values()]
        values = unflatten(copies_of(self._weights)[0], variables)
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value, read_value=False)

    def state(self) -> dict[str, Any]:
        """Returns the optimizer's state, by key in a checkpoint."""
        state = {key: value_of(counter) for key, counter in self._counters.items()}
        for pattern, slot in self._slots.items():
            parts = np.split(value_of(slot), np.cumsum(self._sizes)[:-1])
            for (name, variable), part in zip(self._trained.items(), parts, strict=True):
                state[pattern.format(name)] = part.reshape(variable.shape)
        return state

    def restore(self, read: Callable[[str], Any]) -> None:
        """Sets the state. `read` gives None for a missing key, as for a frozen variable."""
        for key, counter in self._counters.items():
            if (value := read(key)) is not None:
                counter.assign(value)
        for pattern, slot in self._slots.items():
            parts = zip(
                (read(pattern.format(name)) for name in self._trained), self._sizes, strict=True
            )
            values = [np.zeros(size, np.float32) if p is None else p.ravel() for p, size in parts]
            slot.assign(np.concatenate(values))


class _LossScale:
    """Gradients in float16 underflow unless the loss is scaled up. A step that overflows makes no
    update, and halves the scale. These are Keras's rules, without its branch on the host.
    """

    def __init__(self) -> None:
        self.scale = tf.Variable(2.0**15, trainable=False)
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)  # since it last changed

    def adjust(self, replica: int, is_good: Any, overflows: Any) -> None:
        scale, steps = copies_of(self.scale)[replica], copies_of(self.steps)[replica]
        is_due = steps + 1 >= _STEPS_TO_DOUBLE
        doubled = tf.where(is_due & tf.math.is_finite(scale * 2), scale * 2, scale)
        _keep_if(is_good, scale, tf.where(overflows, tf.maximum(scale / 2, 1), doubled), scale)
        _keep_if(is_good, steps, (steps + 1) * tf.cast(~(is_due | overflows), tf.int64), steps)


def _by_element(paces: list[Pace], sizes: list[int]) -> list[tf.Variable]:
    """Returns the rate factors and the decays, each as [parameters], or a scalar if all agree."""
    columns = np.array(paces, np.float32).T
    return [
        tf.Variable(np.repeat(column, sizes) if np.ptp(column) else column[0], trainable=False)
        for column in columns
    ]


def _keep_if(condition: Any, variable: tf.Variable, new: tf.Tensor, old: tf.Tensor) -> None:
    variable.assign(tf.raw_ops.Select(condition=condition, x=new, y=old), read_value=False)


def _update_rule(config: messages.Optimizer, rate: tf.Variable) -> tuple[Any, list[str]]:
    """Returns the rule, and the names of the slots in which it keeps its state."""
    kind = chosen(config)
    if kind == "adam_optimizer":
        return legacy.Adam(rate, epsilon=config.adam_optimizer.epsilon), ["m", "v"]
    momentum = active(config).momentum_optimizer_value
    slot_names = ["momentum"] if momentum else []
    if kind == "rms_prop_optimizer":
        rms = config.rms_prop_optimizer
        rule = legacy.RMSprop(rate, rho=rms.decay, momentum=momentum, epsilon=rms.epsilon)
        return rule, ["rms", *slot_names]
    return legacy.SGD(rate, momentum=momentum), slot_names
