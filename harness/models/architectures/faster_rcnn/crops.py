"""Cutting each proposal's features out of the maps, bilinearly and with the corners aligned.

tf.image.crop_and_resize does this for one map. But it gives zeros when rounding puts a sample just
past the edge, and XLA cannot compile it.
"""

import math

import tensorflow as tf

_PRETRAINING_SIDE = 224


def crop_features(
    maps: list[tf.Tensor], boxes: tf.Tensor, image_size: tf.Tensor, side: int
) -> tf.Tensor:
    """Boxes (batch, box, 4), as fractions of the image, give (batch x box, side, side, depth)."""
    owners = tf.repeat(tf.range(tf.shape(boxes)[0]), tf.shape(boxes)[1])
    boxes = tf.reshape(boxes, [-1, 4])
    levels = _levels(boxes, image_size, len(maps))

    # Every cell of every map is a row of one table, so that one gather serves all levels.
    cells = tf.concat([tf.reshape(features, [-1, features.shape[-1]]) for features in maps], 0)
    shapes = tf.stack([tf.shape(features)[:3] for features in maps])
    _, heights, widths = tf.unstack(tf.gather(shapes, levels), axis=1)
    starts = tf.gather(tf.cumsum(tf.reduce_prod(shapes, 1), exclusive=True), levels)
    starts += owners * heights * widths

    corners = []
    for rows, row_weights in _neighbours(boxes[:, 0], boxes[:, 2], heights, side):
        for columns, column_weights in _neighbours(boxes[:, 1], boxes[:, 3], widths, side):
            places = (starts[:, None] + rows * widths[:, None])[:, :, None] + columns[:, None]
            weights = tf.cast(row_weights[:, :, None] * column_weights[:, None], cells.dtype)
            corners.append(tf.gather(cells, places) * weights[..., None])
    return tf.ensure_shape(tf.add_n(corners), [None, side, side, maps[0].shape[-1]])


def _levels(boxes: tf.Tensor, image_size: tf.Tensor, count: int) -> tf.Tensor:
    """A box of 224 pixels goes to the last map but one, and each halving to the next finer."""
    pixels = tf.reduce_prod((boxes[:, 2:] - boxes[:, :2]) * tf.cast(image_size, tf.float32), 1)
    octaves = tf.math.log(tf.sqrt(pixels) / _PRETRAINING_SIDE) / math.log(2)
    levels = tf.cast(tf.clip_by_value(tf.floor(octaves) + count - 2, 0, count - 1), tf.int32)
    return tf.clip_by_value(levels, 0, count - 1)  # A diverged model's NaN must not index a map.


def _neighbours(
    start: tf.Tensor, end: tf.Tensor, cells: tf.Tensor, side: int
) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """Along one axis, the cell before and the cell after each sample, each with its weight."""
    steps = tf.linspace(0.0, 1.0, side) if side > 1 else tf.constant([0.5])
    last = cells[:, None] - 1
    samples = (start[:, None] + steps * (end - start)[:, None]) * tf.cast(last, tf.float32)
    before = tf.clip_by_value(tf.cast(samples, tf.int32), 0, last)
    past = samples - tf.cast(before, tf.float32)
    return [(before, 1 - past), (tf.minimum(before + 1, last), past)]
