"""The `optimizer` block: the update rule, its schedule, and moving averages of the weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_keras.mixed_precision import LossScaleOptimizer
from tf_keras.optimizers import legacy  # the ones that the OD API trains with

from harness.config import messages
from harness.config.schedules import rate_at
from harness.config.schema import active, chosen
from harness.models.weights.stored import AVERAGE_SUFFIX, MODEL_PREFIX
from harness.runtime.tf_compat import loss_scale_variable
from harness.training.flat import copies_of, flatten, unflatten, value_of


class Optimizer:
    """Make it inside the strategy's scope.

    It updates one flat copy of the trained variables, and then hands the values out. Each rule
    works element by element, so the numbers are the same, and it is traced once and not for each.
    """

    def __init__(
        self,
        config: messages.Optimizer,
        trained: dict[str, tf.Variable],
        *,
        scale_loss: bool = False,
    ) -> None:
        self._trained, self._schedule = trained, active(config).learning_rate
        self._sizes = [variable.shape.num_elements() for variable in trained.values()]
        self._weights = tf.Variable(tf.zeros([sum(self._sizes)]))
        self._rate = tf.Variable(0.0, trainable=False)
        self._rule, slot_names = _update_rule(config, self._rate)
        # Keras would wait for the first step, and a resumed run must restore these before it.
        self._slots = {  # by the pattern of their keys in a checkpoint
            f"optimizer/{{}}/{name}": self._rule.add_slot(self._weights, name)
            for name in slot_names
        }
        # Gradients in float16 underflow unless the loss is scaled up. A step that overflows is
        # skipped, and the scale halved.
        self._scaler = LossScaleOptimizer(self._rule) if scale_loss else None
        self._counters = {"optimizer/iterations": self._rule.iterations}
        if self._scaler:
            self._counters["optimizer/loss_scale"] = loss_scale_variable(self._scaler)
            self._counters["optimizer/loss_scale_steps"] = self._scaler.dynamic_counter
        self.keeps_averages = config.use_moving_average
        if self.keeps_averages:
            self._decay = config.moving_average_decay
            self._average = tf.Variable(tf.zeros(self._weights.shape), trainable=False)
            self._slots[f"{MODEL_PREFIX}{{}}{AVERAGE_SUFFIX}"] = self._average

    def adopt_weights(self) -> None:
        """Once they have their first values, and before the first update."""
        self._weights.assign(flatten([value_of(v) for v in self._trained.values()]))

    def set_rate(self, steps_done: int, factor: float = 1.0) -> float:
        rate = factor * rate_at(self._schedule, steps_done)
        self._rate.assign(rate)
        return rate

    def scaled(self, loss: tf.Tensor) -> tf.Tensor:
        return self._scaler.get_scaled_loss(loss) if self._scaler else loss

    def unscaled(self, gradient: tf.Tensor) -> tf.Tensor:
        return self._scaler.get_unscaled_gradients([gradient])[0] if self._scaler else gradient

    @property
    def expects_overflow(self) -> bool:
        """Whether a gradient that is not finite may only mean that the loss scale is too high."""
        return bool(self._scaler and self._scaler.loss_scale > 1)

    def apply(self, gradient: tf.Tensor) -> None:
        """On each replica, with its own flat gradient. They are summed."""
        (self._scaler or self._rule).apply_gradients([(gradient, self._weights)])

    def hand_out(self) -> None:
        """After `apply`, outside the replicas. It also moves the averages."""
        for replica, flat in enumerate(copies_of(self._weights)):
            variables = [copies_of(variable)[replica] for variable in self._trained.values()]
            with tf.device(flat.device):
                for variable, value in zip(variables, unflatten(flat, variables), strict=True):
                    variable.assign(value, read_value=False)
                if self.keeps_averages:
                    self._move_average(replica, flat)

    def _move_average(self, replica: int, weights: tf.Variable) -> None:
        """As in the OD API: it starts at zero, and a low early decay soon forgets that."""
        steps = tf.cast(copies_of(self._rule.iterations)[replica], tf.float32)
        decay = tf.minimum(self._decay, (1 + steps) / (10 + steps))
        average = copies_of(self._average)[replica]
        average.assign_sub((1 - decay) * (average - weights), read_value=False)

    def state(self) -> dict[str, Any]:
        """By key in a checkpoint."""
        state = {key: value_of(counter) for key, counter in self._counters.items()}
        for pattern, slot in self._slots.items():
            parts = np.split(value_of(slot), np.cumsum(self._sizes)[:-1])
            for (name, variable), part in zip(self._trained.items(), parts, strict=True):
                state[pattern.format(name)] = part.reshape(variable.shape)
        return state

    def restore(self, read: Callable[[str], Any]) -> None:
        """`read` gives None for a key that is not stored, as for a variable that was frozen."""
        for key, counter in self._counters.items():
            if (value := read(key)) is not None:
                counter.assign(value)
        for pattern, slot in self._slots.items():
            parts = zip(
                (read(pattern.format(name)) for name in self._trained), self._sizes, strict=True
            )
            values = [np.zeros(size, np.float32) if p is None else p.ravel() for p, size in parts]
            slot.assign(np.concatenate(values))


def _update_rule(config: messages.Optimizer, rate: tf.Variable) -> tuple[Any, list[str]]:
    """The rule, and the names of the slots in which it keeps its state."""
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
