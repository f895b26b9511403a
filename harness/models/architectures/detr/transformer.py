"""DETR's encoder and decoder. Each adds positions to its queries and keys, and never to values."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_keras import initializers

from harness.config import messages
from harness.models.layers import Layer, LayerStore, Mode, dropout
from harness.models.transformer import Attention, attention, feed_forward, layer_norm, sides

_TEMPERATURE = 10_000  # the ratio of the longest wavelength to the shortest


class Memory(NamedTuple):
    """A map's cells in one row."""

    features: tf.Tensor  # [batch, cells, width]
    positions: tf.Tensor  # [batch or 1, cells, width]
    on_image: tf.Tensor | None  # [batch, 1, 1, cells], if some may be padding


def as_memory(features: tf.Tensor, canvas: tf.Tensor, true_sizes: tf.Tensor | None) -> Memory:
    """Flattens a map of [batch, y, x, width]. Positions count from the image's edges.

    `canvas` is the input's size, [2]. `true_sizes` are [batch, 2], or None if nothing is padded.
    """
    batch, rows, columns, width = sides(features)
    canvas = tf.cast(canvas, tf.float32)
    sizes = canvas[None] if true_sizes is None else tf.cast(true_sizes, tf.float32)
    (y, has_y), (x, has_x) = (
        _along(tf.cast(cells, tf.float32), canvas[axis], sizes[:, axis, None], width // 2)
        for axis, cells in enumerate((rows, columns))
    )
    y, x = y[:, :, None], x[:, None]
    positions = tf.concat([y + 0 * x, x + 0 * y], 3)
    count = sides(sizes)[0]  # With two sides unknown, tf2onnx merges the later reshapes wrongly.
    on_image = tf.reshape(has_y[:, :, None] * has_x[:, None], [count, 1, 1, rows * columns])
    return Memory(
        tf.reshape(features, [batch, rows * columns, width]),
        tf.cast(tf.reshape(positions, [count, rows * columns, width]), features.dtype),
        None if true_sizes is None else on_image,
    )


def _along(
    cells: tf.Tensor, side: tf.Tensor, true_sides: tf.Tensor, width: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns one axis's waves, [batch, cells, width], and 1 for each cell that is on the image."""
    places = tf.range(cells)[None]
    on_image = tf.cast(places * side < true_sides * cells, tf.float32)
    angles = (places + 1) / tf.reduce_sum(on_image, 1, keepdims=True) * (2 * math.pi)
    channels = np.arange(width)
    frequencies = _TEMPERATURE ** -(channels // 2 * 2 / width)
    phases = channels % 2 * (math.pi / 2)  # Sines and cosines alternate.
    return tf.sin(angles[:, :, None] * frequencies + phases), on_image


def encoder(store: LayerStore, config: messages.Detr) -> Callable[[Memory, Mode], Memory]:
    def layer(name: str) -> Callable[[Memory, Mode], Memory]:
        attend, after_attention = _attention(store, f"{name}/self_attn", config, config.encoder)
        finish = _feed_forward(store, name, config, config.encoder)

        def call(memory: Memory, mode: Mode) -> Memory:
            features, placed = memory.features, memory.features + memory.positions
            mixed = attend(placed, placed, features, mode, memory.on_image)
            return memory._replace(features=finish(after_attention(features, mixed, mode), mode))

        return call

    layers = [layer(f"encoder/layer_{number}") for number in range(config.encoder.num_layers)]
    drop = dropout("encoder/input", config.dropout)

    def call(memory: Memory, mode: Mode) -> Memory:
        memory = memory._replace(features=drop(memory.features, mode))
        for each in layers:
            memory = each(memory, mode)
        return memory

    return call


def decoder(store: LayerStore, config: messages.Detr) -> Callable[[Memory, Mode], list[tf.Tensor]]:
    """Makes a function that returns each layer's normalised queries, [batch, queries, width]."""
    shape = [config.num_queries, config.hidden_size]
    unit_normal = functools.partial(initializers.RandomNormal, stddev=1.0)
    embeddings = store.variable("decoder/queries/embeddings", shape, unit_normal)
    layers = [
        (
            *_attention(store, f"{name}/self_attn", config, config.decoder),
            *_attention(store, f"{name}/encoder_attn", config, config.decoder),
            _feed_forward(store, name, config, config.decoder),
        )
        for name in map("decoder/layer_{}".format, range(config.decoder.num_layers))
    ]
    norm = layer_norm(store, "decoder/layernorm", config.hidden_size)

    def call(memory: Memory, mode: Mode) -> list[tf.Tensor]:
        keys, dtype = memory.features + memory.positions, memory.features.dtype
        positions, outputs = tf.cast(embeddings, dtype), []
        queries = tf.zeros([sides(keys)[0], *shape], dtype)
        for among_queries, after_queries, to_image, after_image, finish in layers:
            placed = queries + positions
            queries = after_queries(queries, among_queries(placed, placed, queries, mode), mode)
            seen = to_image(queries + positions, keys, memory.features, mode, memory.on_image)
            queries = finish(after_image(queries, seen, mode), mode)
            outputs.append(norm(queries, mode))
            queries = outputs[-1] if config.normalize_between_layers else queries
        return [*outputs[:-1], norm(queries, mode)] if config.normalize_between_layers else outputs

    return call


Residual = Callable[[tf.Tensor, tf.Tensor, Mode], tf.Tensor]


def _residual(store: LayerStore, name: str, config: messages.Detr) -> Residual:
    """Makes the step that adds a branch to the features that it came from, and normalises."""
    norm, drop = layer_norm(store, name, config.hidden_size), dropout(name, config.dropout)
    return lambda features, branch, mode: norm(features + drop(branch, mode), mode)


def _attention(
    store: LayerStore, name: str, config: messages.Detr, stack: messages.Detr_Stack
) -> tuple[Attention, Residual]:
    attend = attention(store, name, config.hidden_size, stack.num_heads, config.attention_dropout)
    return attend, _residual(store, f"{name}_layer_norm", config)


def _feed_forward(
    store: LayerStore, name: str, config: messages.Detr, stack: messages.Detr_Stack
) -> Layer:
    widths = config.hidden_size, stack.feed_forward_size
    branch = feed_forward(store, name, *widths, tf.nn.relu, config.activation_dropout)
    finish = _residual(store, f"{name}/final_layer_norm", config)
    return lambda features, mode: finish(features, branch(features, mode), mode)
