"""A transformer's layers (Vaswani et al., 2017), on features of [..., tokens, width].

They are told their inputs' widths, and make their variables at once.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import tensorflow as tf
from tf_keras import initializers

from harness.models import layers
from harness.models.layers import Layer, LayerStore, Mode, chain

Activation = Callable[[tf.Tensor], tf.Tensor]

_LEFT_OUT = -1e9  # added to a score, whose softmax is then exactly 0


class Attention(Protocol):
    def __call__(
        self,
        queries: tf.Tensor,
        keys: tf.Tensor,
        values: tf.Tensor,
        mode: Mode,
        allowed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Returns [batch, queries, width]. `allowed` fits [batch, heads, queries, keys]."""


def sides(values: tf.Tensor) -> list[Any]:
    """Returns the length of each axis, as a number where it is known."""
    return [side or tf.shape(values)[axis] for axis, side in enumerate(values.shape)]


def linear(
    store: LayerStore,
    name: str,
    inputs: int,
    units: int,
    *,
    initializer: Callable[..., Any] = initializers.GlorotUniform,
    bias: float | list[float] = 0.0,
) -> Layer:
    kernel = store.variable(f"{name}/kernel", [inputs, units], initializer)
    offset = store.variable(f"{name}/bias", [units], lambda seed: initializers.Constant(bias))
    dtype = store.compute_dtype

    def call(features: tf.Tensor, _mode: Mode) -> tf.Tensor:
        rows = tf.reshape(tf.cast(features, dtype), [-1, inputs])
        rows = tf.nn.bias_add(tf.matmul(rows, tf.cast(kernel, dtype)), tf.cast(offset, dtype))
        return tf.reshape(rows, [*sides(features)[:-1], units])

    return call


def layer_norm(store: LayerStore, name: str, width: int, epsilon: float = 1e-5) -> Layer:
    gamma = store.ones(f"{name}/gamma", [width])
    beta = store.variable(f"{name}/beta", [width], lambda seed: initializers.Zeros())

    def call(features: tf.Tensor, _mode: Mode) -> tf.Tensor:
        rows = tf.reshape(tf.cast(features, tf.float32), [-1, width])  # Squares overflow float16.
        centred = rows - tf.reduce_sum(rows, 1, keepdims=True) * (1 / width)
        variance = tf.reduce_sum(tf.square(centred), 1, keepdims=True) * (1 / width)
        rows = tf.nn.bias_add(centred * tf.math.rsqrt(variance + epsilon) * gamma, beta)
        return tf.cast(tf.reshape(rows, sides(features)), store.compute_dtype)

    return call


def mlp(
    store: LayerStore, name: str, widths: Sequence[int], activation: Activation = tf.nn.relu
) -> Layer:
    """Makes linear layers from the first width to the last, with the activation between them."""
    steps: list[Layer] = []
    for number, (inputs, units) in enumerate(itertools.pairwise(widths)):
        steps += [linear(store, f"{name}/layer_{number}", inputs, units), _applying(activation)]
    return chain(*steps[:-1])


def feed_forward(
    store: LayerStore,
    name: str,
    width: int,
    hidden: int,
    activation: Activation,
    inner_dropout: float = 0.0,
) -> Layer:
    return chain(
        linear(store, f"{name}/fc1", width, hidden),
        _applying(activation),
        layers.dropout(f"{name}/fc1", inner_dropout),
        linear(store, f"{name}/fc2", hidden, width),
    )


def attention(
    store: LayerStore, name: str, width: int, heads: int, dropout: float = 0.0
) -> Attention:
    to_query, to_key, to_value, to_output = (
        linear(store, f"{name}/{part}_proj", width, width) for part in ("q", "k", "v", "out")
    )
    drop, depth = layers.dropout(f"{name}/weights", dropout), width // heads

    def by_head(features: tf.Tensor) -> tf.Tensor:
        split = tf.reshape(features, [*sides(features)[:2], heads, depth])
        return tf.transpose(split, [0, 2, 1, 3])

    def call(
        queries: tf.Tensor,
        keys: tf.Tensor,
        values: tf.Tensor,
        mode: Mode,
        allowed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        asked = by_head(to_query(queries, mode) * depth**-0.5)
        scores = tf.matmul(asked, by_head(to_key(keys, mode)), transpose_b=True)
        scores = tf.cast(scores, tf.float32)
        if allowed is not None:
            scores += (1 - tf.cast(allowed, tf.float32)) * _LEFT_OUT
        weights = drop(tf.cast(tf.nn.softmax(scores), asked.dtype), mode)
        mixed = tf.transpose(tf.matmul(weights, by_head(to_value(values, mode))), [0, 2, 1, 3])
        return to_output(tf.reshape(mixed, [*sides(mixed)[:2], width]), mode)

    return call


def _applying(activation: Activation) -> Layer:
    return lambda features, _mode: activation(features)
