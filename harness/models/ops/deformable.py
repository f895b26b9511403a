"""Deformable attention's sampling (Zhu et al., 2020), in ops that every device and export has."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from harness.models.transformer import sides


class Pyramid(NamedTuple):
    """Feature maps, laid end to end."""

    cells: tf.Tensor  # [batch, cells, channels]: map after map, row after row
    sizes: tf.Tensor  # [maps, 2]: width and height, as floats


def sample(
    pyramid: Pyramid, points: Sequence[int], x: tf.Tensor, y: tf.Tensor, weights: tf.Tensor
) -> tf.Tensor:
    """Returns [batch, queries, channels]: for each head, the weighted sum of its bilinear samples.

    `x`, `y` and `weights` are [batch, queries, heads, points], with places as fractions of the
    image. `points` says how many fall on each map. Each head reads its own share of the channels,
    and a map is zero outside its edges.
    """
    (_, _, heads, count), channels = weights.shape, pyramid.cells.shape[2]
    batch, cells, _ = sides(pyramid.cells)
    cells = tf.cast(cells, tf.int64)
    maps = [number for number, repeats in enumerate(points) for _ in range(repeats)]
    widths, heights = tf.unstack(tf.gather(pyramid.sizes, maps), axis=1)
    starts = tf.gather(tf.cumsum(tf.reduce_prod(pyramid.sizes, 1), exclusive=True), maps)

    # The four corners lie side by side on the last axis. A short axis of their own is far slower.
    columns, across = _neighbours(x, widths)
    rows, down = _neighbours(y, heights)
    firsts = [row * widths + starts for row in rows]
    places = tf.concat([first + column for first in firsts for column in columns], 3)
    shares = [share * weights for share in down]
    shares = tf.concat([share * other for share in shares for other in across], 3)

    offsets = numbers(batch)[:, None, None, None] * (cells * heads)
    offsets += numbers(heads)[:, None]
    # A NaN gives any number, and must reach the loss instead of failing the gather.
    places = tf.clip_by_value(tf.cast(places, tf.int64), 0, cells - 1) * heads + offsets
    # With a reshape of its own, each call's gradient is made dense. Otherwise those of all the
    # layers would be joined into one tensor, which a GPU's kernels could not count.
    table = tf.reshape(pyramid.cells, [-1, channels // heads])
    corners = tf.gather(table, tf.reshape(places, [-1, 4 * count]))
    sums = tf.matmul(tf.reshape(tf.cast(shares, table.dtype), [-1, 1, 4 * count]), corners)
    return tf.reshape(sums, [batch, sides(weights)[1], channels])


def numbers(count: tf.Tensor | int) -> tf.Tensor:
    """Returns 0 to `count` - 1 in int64. A GPU would stop to send an int64 count to the host."""
    return tf.cast(tf.range(count), tf.int64)


def _neighbours(places: tf.Tensor, length: tf.Tensor) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """Returns the cell on either side of each place along one axis, and the share of each."""
    places = places * length - 0.5
    before = tf.stop_gradient(tf.floor(places))
    beyond = places - before
    cells, shares = [], []
    for cell, share in ((before, 1 - beyond), (before + 1, beyond)):
        cells.append(tf.minimum(tf.maximum(cell, 0.0), length - 1))
        shares.append(share * tf.cast(tf.equal(cell, cells[-1]), share.dtype))
    return cells, shares
