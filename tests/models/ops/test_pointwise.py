"""The CPU's matrix products against Keras's convolution and batch norm."""

import numpy as np
import pytest
import tensorflow as tf

from harness.models.layers import INFERENCE, BatchNorm, ConvStyle, LayerOptions, LayerStore, Mode
from tests.support import needs_bfloat16

pytestmark = pytest.mark.tensorflow

CHANNELS = 4
NORM = BatchNorm(momentum=0.9, epsilon=1e-5)
FEATURES = np.random.RandomState(0).normal(50, 2, (2, 5, 6, CHANNELS)).astype(np.float32)


def one_pass(features, norm=NORM, *, filters=16, bias=False, free_size=False, **options):
    """The output, every gradient and every variable afterwards; and the kinds of op that ran."""
    store, random = LayerStore(LayerOptions(**options)), np.random.RandomState(1)
    style = ConvStyle(batch_norm=norm, use_bias=bias)
    layer = store.normalised_conv("conv", "norm", style, filters, 1)
    weights = np.float32(random.normal(size=layer(tf.constant(features), INFERENCE).shape))
    for variable in store.variables.values():
        variable.assign(random.uniform(0.5, 1.5, variable.shape))

    def passes(features):
        with tf.GradientTape() as tape:
            tape.watch(features)
            output = layer(features, Mode(training=True))
            loss = tf.reduce_sum(output * weights)
        return output, *tape.gradient(loss, [features, *tape.watched_variables()])

    shape = [None, *([None, None] if free_size else features.shape[1:3]), CHANNELS]
    traced = tf.function(passes, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    values = [*traced(features), *store.variables.values()]
    return [value.numpy() for value in values], {op.type for op in traced.graph.get_operations()}


@pytest.mark.parametrize(
    ("case", "is_folded"),
    [
        ({}, True),
        ({"free_size": True}, True),
        ({"norm": BatchNorm(0.9, 1e-3, center=False)}, True),
        ({"norm": BatchNorm(0.9, 1e-3, scale=False)}, True),
        ({"filters": 8}, False),
        ({"bias": True, "freeze_batch_norm": True}, False),
        ({"freeze_batch_norm": True}, False),
    ],
)
def test_outputs_gradients_and_statistics_are_those_of_keras(case, is_folded):
    expected, _ = one_pass(FEATURES, **case)
    values, ops = one_pass(FEATURES, **case, trains_on_cpu=True)
    assert ("Conv2D" in ops, "FusedBatchNormV3" in ops) == (False, not is_folded)
    for value, wanted in zip(values, expected, strict=True):
        np.testing.assert_allclose(value, wanted, rtol=0, atol=1e-3 * np.abs(wanted).max())


@pytest.mark.parametrize("shape", [(2, 5, 6), (1, 1, 1)])
def test_an_input_without_variance_stays_finite(shape):
    flat = np.full((*shape, CHANNELS), 3.3, np.float32)
    values, _ = one_pass(flat, free_size=True, trains_on_cpu=True)
    assert all(np.isfinite(value).all() for value in values)


def test_synchronised_batch_norm_is_not_folded():
    _, ops = one_pass(FEATURES, BatchNorm(0.9, 1e-3, synchronized=True), trains_on_cpu=True)
    assert "PadV2" not in ops
    assert "PadV2" in one_pass(FEATURES, trains_on_cpu=True)[1]


@pytest.mark.parametrize("sides", [(16, 16), (7, 10)])
@pytest.mark.parametrize(
    ("bias", "options"),
    [
        (True, {}),
        (False, {"trains_on_cpu": True}),
        (False, {"fixed_batch_norm": True}),
        pytest.param(True, {"policy": "mixed_bfloat16"}, marks=needs_bfloat16),
    ],
)
def test_a_narrow_strided_kernel_trains_without_the_op_that_overruns(sides, bias, options):
    store = LayerStore(LayerOptions(freeze_batch_norm=True, **options))
    layer = store.normalised_conv(
        "conv", "norm", ConvStyle(batch_norm=NORM, use_bias=bias), 3, 1, 2
    )
    features = np.float32(np.random.RandomState(0).uniform(size=(1, *sides, 15)))
    layer(tf.constant(features), INFERENCE)
    if bias:
        store.variables["conv/bias"].assign([1, 2, 3])
    kernel = store.variables["conv/kernel"]

    def passes(features):
        with tf.GradientTape() as tape:
            output = tf.cast(layer(features, Mode(training=True)), tf.float32)
        return output, tape.gradient(output, kernel)

    traced = tf.function(passes).get_concrete_function(tf.TensorSpec([None, None, None, 15]))
    [backward] = (op for op in traced.graph.get_operations() if op.type == "Conv2DBackpropFilter")
    assert backward.get_attr("strides") == [1, 1, 1, 1]
    (output, gradient), tolerance = traced(features), 0.03 if "policy" in options else 1e-4
    expected = tf.cast(layer(tf.constant(features), INFERENCE), tf.float32)
    np.testing.assert_allclose(output, expected, atol=tolerance)
    sums = features[:, ::2, ::2].sum((0, 1, 2))
    np.testing.assert_allclose(gradient[0, 0], np.tile(sums[:, None], 3), rtol=tolerance)
