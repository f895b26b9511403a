import numpy as np
import pytest
import tensorflow as tf

from harness.models.build import build_model
from harness.training.optimizer import WeightDecay, flatten
from tests.model_blocks import EFFICIENTDET, QUICKEST
from tests.support import small_config

pytestmark = pytest.mark.tensorflow


def test_it_gives_the_loss_and_gradient_of_each_layers_own_regularizer():
    head = "model.ssd.box_predictor.convolutional_box_predictor.conv_hyperparams"
    model = build_model(small_config(QUICKEST, f"{head}.regularizer.l1_regularizer.weight=0.3"))
    trained = {n: v for n, v in model.variables().items() if v.trainable and n != "conv1/kernel"}
    decay = WeightDecay(model, trained)
    with tf.GradientTape() as tape:
        layers = (layer for store in model.stores.values() for layer in store._layers.values())
        expected = 0.5 * tf.add_n([loss for layer in layers for loss in layer.losses])
    slopes = tape.gradient(expected, list(decay.trained.values()), unconnected_gradients="zero")
    loss, gradient = decay(tf.constant(0.5))
    assert decay.trained.keys() == trained.keys()
    assert loss.numpy() == pytest.approx(expected.numpy(), rel=1e-6)
    np.testing.assert_allclose(gradient, flatten(slopes), rtol=1e-6)


def test_no_regularizer_of_an_efficientdet_is_missed():
    """It also decays some biases."""
    model = build_model(small_config(EFFICIENTDET))
    layers = (layer for store in model.stores.values() for layer in store._layers.values())
    assert len(model.regularized()) == sum(len(layer.losses) for layer in layers)
