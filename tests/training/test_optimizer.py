from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from tf_keras.mixed_precision import LossScaleOptimizer
from tf_keras.optimizers import legacy

from harness.config.schedules import rate_at
from harness.config.schema import active
from harness.training.optimizer import Optimizer
from harness.training.selection import Pace
from tests.support import small_config

pytestmark = pytest.mark.tensorflow

RATES = (
    "learning_rate { manual_step_learning_rate {"
    " initial_learning_rate: 0.5 schedule { step: 1 learning_rate: 0.25 } } }"
)


def two_steps(text):
    """A weight of 0 after two gradients of 2, and the optimizer's state."""
    weight = tf.Variable([0.0])
    config = small_config(f"train_config.optimizer={{ {text} }}").train_config.optimizer
    optimizer = Optimizer(config, {"w": weight})
    for steps_done in (0, 1):
        optimizer.set_rate(rate_at(active(config).learning_rate, steps_done))
        optimizer.apply(tf.constant([2.0]))
        optimizer.copy_to_model()
    return weight.numpy().item(), optimizer.state()


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        ("momentum", "momentum_optimizer_value: 0.5", -1 - (0.5 * 1 + 0.5)),
        ("adam", "", -0.5 - 0.25),
        ("adam", "epsilon: 1e6", 0),
        # The mean square is 3, then 3.75.
        (
            "rms_prop",
            "decay: 0.25 epsilon: 1 momentum_optimizer_value: 0.5",
            -0.5 - (0.5 * 0.5 + 0.5 / 4.75**0.5),
        ),
    ],
)
def test_each_update_rule(kind, fields, expected):
    weight, _ = two_steps(f"{kind}_optimizer {{ {RATES} {fields} }} use_moving_average: false")
    assert weight == pytest.approx(expected, abs=1e-4)


def test_the_moving_average_is_kept_by_default():
    rule = f"momentum_optimizer {{ {RATES} momentum_optimizer_value: 0 }}"
    _, state = two_steps(f"{rule} moving_average_decay: 0.2")
    first = (1 - 2 / 11) * -1  # The decay starts low, and rises to the config's.
    assert state["model/w/average"].item() == pytest.approx(0.2 * first + 0.8 * -1.5)


def test_the_moving_average_is_model_gardens_to_the_last_bit():
    garden = pytest.importorskip("official.modeling.optimization.ema_optimizer")
    text = f"momentum_optimizer {{ {RATES} momentum_optimizer_value: 0 }} moving_average_decay: 0.6"
    config = small_config(f"train_config.optimizer={{ {text} }}").train_config.optimizer
    ours, weight = Optimizer(config, {"w": tf.Variable(tf.zeros(50))}), tf.Variable(tf.zeros(50))
    ours.set_rate(rate_at(active(config).learning_rate, 0))
    theirs = garden.ExponentialMovingAverage(
        legacy.SGD(rate_at(active(config).learning_rate, 0)),
        average_decay=config.moving_average_decay,
    )
    theirs.shadow_copy(SimpleNamespace(trainable_variables=[weight]))
    for gradient in tf.random.stateless_normal([20, 50], [1, 2]):
        ours.apply(gradient)
        ours.copy_to_model()
        theirs.apply_gradients([(gradient, weight)])
        assert np.array_equal(ours.state()["model/w/average"], theirs.get_slot(weight, "average"))


@pytest.mark.parametrize(
    "rule",
    [
        "adam_optimizer {",
        "momentum_optimizer {",
        "momentum_optimizer { momentum_optimizer_value: 0",
        "rms_prop_optimizer {",
        "rms_prop_optimizer { momentum_optimizer_value: 0",
    ],
)
def test_every_slot_that_keras_uses_is_saved(rule):
    config = small_config(f"train_config.optimizer={{ {rule} {RATES} }} }}").train_config.optimizer
    optimizer = Optimizer(config, {"w": tf.Variable([0.0])})
    saved = {key.split("/")[-1] for key in optimizer.state() if key.startswith("optimizer/w/")}
    optimizer.apply(tf.constant([2.0]))
    assert saved == set(optimizer._rule.get_slot_names())


def test_the_loss_scale_outlives_a_resume():
    config = small_config().train_config.optimizer
    first, second = (Optimizer(config, {"w": tf.Variable([0.0])}, scale_loss=True) for _ in "12")
    first.apply(tf.constant([float("inf")]), overflows=True)
    second.restore(first.state().get)
    assert second.scaled(tf.constant(1.0)) == 2**14


def test_the_loss_scale_moves_as_in_keras(monkeypatch):
    monkeypatch.setattr("harness.training.optimizer._STEPS_TO_DOUBLE", 3)
    config = small_config().train_config.optimizer
    ours = Optimizer(config, {"w": tf.Variable([0.0])}, scale_loss=True)
    theirs, weight = LossScaleOptimizer(legacy.SGD(), dynamic_growth_steps=3), tf.Variable([0.0])
    for gradient in [1.0, 1.0, np.inf, *[1.0] * 7, *[np.nan] * 18, 1.0]:
        ours.apply(tf.constant([gradient]), overflows=not np.isfinite(gradient))
        theirs.apply_gradients([(tf.constant([gradient]), weight)])
        counters = [ours.state()[f"optimizer/{name}"] for name in ("loss_scale", "iterations")]
        assert counters == [theirs.loss_scale, theirs.iterations]


@pytest.mark.parametrize("kind", ["adam", "momentum", "rms_prop"])
def test_a_bad_step_changes_nothing(kind):
    text = f"train_config.optimizer={{ {kind}_optimizer {{ {RATES} }} }}"
    weight = tf.Variable([0.0])
    optimizer = Optimizer(small_config(text).train_config.optimizer, {"w": weight}, scale_loss=True)
    optimizer.set_rate(0.5)
    states = []
    for gradient, is_good in ((2.0, True), (np.nan, False)):
        optimizer.apply(tf.constant([gradient]), is_good=is_good, overflows=not is_good)
        optimizer.copy_to_model()
        states.append({key: value.tolist() for key, value in optimizer.state().items()})
        states[-1]["w"] = weight.numpy().item()
    assert states[0] == states[1]
    assert states[0]["w"] < 0


@pytest.mark.parametrize("kind", ["adam", "momentum", "rms_prop"])
def test_a_group_moves_as_if_alone_at_its_rate_after_a_decoupled_decay(kind):
    text = f"train_config.optimizer={{ {kind}_optimizer {{ {RATES} }} }}"
    config = small_config(text).train_config.optimizer
    paces = {"slow": Pace(0.1, 0.0), "decayed": Pace(2.0, 0.3)}
    ours, alone = ({name: tf.Variable([1.0, -2.0]) for name in paces} for _ in range(2))
    together = Optimizer(config, ours, paces=paces)
    apart = {name: Optimizer(config, {name: alone[name]}) for name in paces}
    together.adopt_weights()
    together.set_rate(0.05)
    for gradient in np.random.default_rng(0).normal(size=(3, 2)).astype("float32"):
        together.apply(tf.fill([4], np.nan), is_good=False)  # It must change nothing.
        together.apply(tf.tile(gradient, [2]))
        for name, (factor, decay) in paces.items():
            alone[name].assign(alone[name] * (1 - 0.05 * factor * decay))
            apart[name].adopt_weights()
            apart[name].set_rate(0.05 * factor)
            apart[name].apply(tf.constant(gradient))
            apart[name].copy_to_model()
    together.copy_to_model()
    np.testing.assert_allclose(list(ours.values()), list(alone.values()), atol=1e-6)
