"""Convolutions of [batch, y, x, channels], computed in cheaper ways with the same numbers."""

import numpy as np
import tensorflow as tf
from tf_keras.layers import BatchNormalization, Conv2D

# Below these, the covariance costs more than the batch norm that it replaces.
_LEAST_WIDENING = 4
_LEAST_CELLS_A_CHANNEL = 4
# With fewer channels, the gradient of a strided 1x1 kernel overruns a buffer (oneDNN issue 6035).
_LEAST_STRIDED_CHANNELS = 16


def is_pointwise(conv: Conv2D) -> bool:
    return bool(conv.kernel_size == conv.strides == (1, 1))


def product(features: tf.Tensor, conv: Conv2D) -> tf.Tensor:
    rows = tf.matmul(_as_rows(features), _as_rows(conv.kernel))
    return _as_map(tf.nn.bias_add(rows, conv.bias) if conv.use_bias else rows, features)


def is_unsafe_to_train(features: tf.Tensor, conv: Conv2D) -> bool:
    is_strided_pointwise = conv.kernel_size == (1, 1) and conv.strides != (1, 1)
    return bool(is_strided_pointwise and features.shape[-1] < _LEAST_STRIDED_CHANNELS)


def subsampled(features: tf.Tensor, conv: Conv2D) -> tf.Tensor:
    """Computes a strided 1x1 `conv` without a stride, on the cells that it would read."""
    (down, across), dtype = conv.strides, conv.compute_dtype
    cells = tf.cast(features[:, ::down, ::across], dtype)
    output = tf.nn.conv2d(cells, tf.cast(conv.kernel, dtype), 1, "VALID")
    return tf.nn.bias_add(output, tf.cast(conv.bias, dtype)) if conv.use_bias else output


def is_worth_folding(features: tf.Tensor, conv: Conv2D) -> bool:
    _, height, width, channels = features.shape
    is_large = not (height and width) or height * width >= _LEAST_CELLS_A_CHANNEL * channels
    return bool(is_large and conv.filters >= _LEAST_WIDENING * channels and not conv.use_bias)


def normalised_product(features: tf.Tensor, conv: Conv2D, norm: BatchNormalization) -> tf.Tensor:
    """Computes `norm(conv(features), training=True)` with no extra pass over the wide output.

    The output's mean and variance follow from the narrow input's mean and covariance, so the batch
    norm can be folded into the kernel beforehand.
    """
    rows, kernel = _as_rows(features), _as_rows(conv.kernel)
    count, mean = tf.cast(tf.shape(rows)[0], tf.float32), tf.reduce_mean(rows, 0)
    centred = tf.nn.bias_add(rows, -mean)
    covariance = tf.matmul(centred, centred, transpose_a=True) / count
    # Rounding can take a variance of 0 just below it.
    variance = tf.maximum(tf.reduce_sum(kernel * tf.matmul(covariance, kernel), 0), 0.0)

    for moving, latest in (
        (norm.moving_mean, tf.reduce_sum(kernel * mean[:, None], 0)),
        (norm.moving_variance, variance * count / tf.maximum(count - 1, 1)),
    ):
        moving.assign(moving * norm.momentum + latest * (1 - norm.momentum))

    kernel *= tf.math.rsqrt(variance + norm.epsilon) * (norm.gamma if norm.scale else 1)
    if norm.center:  # A column of ones adds beta within the same product.
        centred = tf.pad(centred, [[0, 0], [0, 1]], constant_values=1)
        kernel = tf.concat([kernel, norm.beta[None]], 0)
    return _as_map(tf.matmul(centred, kernel), features)


def can_fold(conv: Conv2D, norm: BatchNormalization) -> bool:
    return bool(norm.scale and norm.center and not conv.use_bias and conv.groups == 1)


def folded(
    features: tf.Tensor,
    conv: Conv2D,
    norm: BatchNormalization,
    edges: list[list[int]],
    *,
    multiplies: bool,
) -> tf.Tensor:
    """Computes `norm(conv(features), training=False)` with the norm's scale in the kernel.

    `edges` is the padding to add first, if any. `multiplies` makes a 1x1 a matrix product.
    """
    dtype = conv.compute_dtype
    scale = norm.gamma * tf.math.rsqrt(norm.moving_variance + norm.epsilon)
    kernel = tf.cast(conv.kernel * scale, dtype)
    bias, features = tf.cast(norm.beta - norm.moving_mean * scale, dtype), tf.cast(features, dtype)
    if multiplies and is_pointwise(conv):
        rows = tf.matmul(_as_rows(features), _as_rows(kernel))
        return _as_map(tf.nn.bias_add(rows, bias), features)
    padded = tf.pad(features, [[0, 0], *edges, [0, 0]]) if edges else features
    options = {"padding": conv.padding.upper(), "dilations": conv.dilation_rate}
    return tf.nn.bias_add(tf.nn.conv2d(padded, kernel, conv.strides, **options), bias)


def _as_rows(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, values.shape[-1]])


def _as_map(rows: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    sides = [side or tf.shape(like)[axis] for axis, side in enumerate(like.shape[1:3], 1)]
    return tf.reshape(rows, [-1, *sides, rows.shape[-1]])


def resized_conv(features: tf.Tensor, kernel: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Resizes [n, y, x, channels] to `size` with aligned corners, then convolves 3x3 as SAME.

    Both are linear. So each of the kernel's nine taps is applied to the small map, and only the
    results are enlarged, each shifted as its tap is.
    """
    (_, rows, columns, channels), (height, width) = features.shape, size
    depth = kernel.shape[-1]
    taps = tf.reshape(tf.transpose(tf.cast(kernel, features.dtype), [2, 1, 0, 3]), [channels, -1])
    tapped = tf.matmul(tf.reshape(features, [-1, channels]), taps)
    across = tf.constant(_shifted_resize(columns, width), features.dtype)
    wide = tf.matmul(across, tf.reshape(tapped, [-1, columns * 3, 3 * depth]))
    wide = tf.transpose(tf.reshape(wide, [-1, width, 3, depth]), [0, 2, 1, 3])
    down = tf.constant(_shifted_resize(rows, height), features.dtype)
    whole = tf.matmul(down, tf.reshape(wide, [-1, rows * 3, width * depth]))
    return tf.reshape(whole, [-1, height, width, depth])


def _shifted_resize(old: int, new: int) -> list[list[float]]:
    """Returns [new, old x 3]: how much each new cell takes from each old cell's three taps."""
    weights = np.maximum(1 - np.abs(np.linspace(0, old - 1, new)[:, None] - np.arange(old)), 0)
    padded = np.pad(weights, [[1, 1], [0, 0]])
    shifted = np.stack([padded[tap : tap + new] for tap in range(3)], -1)
    matrix: list[list[float]] = shifted.reshape(new, -1).tolist()
    return matrix
