"""Maps of [batch, y, x, channels]: reading and drawing them, and the heads that give them.

A place is a row and a column, as floats: TensorFlow keeps int32 arithmetic on the host.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from harness.models.layers import ConvStyle, LayerStore, Mode, activation, chain
from harness.models.ops.losses import summed

_LEAST_SCORE = 1e-4  # in the focal loss
_PEAK_TOLERANCE = 1e-6
_STYLE = ConvStyle(tf.nn.relu)


class Term(NamedTuple):
    """A term of the loss is the sum of `sums` over that of `counts`. Both are by image."""

    sums: tf.Tensor
    counts: tf.Tensor

    def of_batch(self) -> tf.Tensor:
        return tf.reduce_sum(self.sums) / tf.maximum(tf.reduce_sum(self.counts), 1.0)

    def of_each_image(self) -> tf.Tensor:
        return self.sums / tf.maximum(self.counts, 1.0)


def sum_by_image(values: tf.Tensor) -> tf.Tensor:
    return summed(values, list(range(1, values.shape.rank)))


def over_stacks(sums: list[tf.Tensor]) -> tf.Tensor:
    return tf.add_n(sums) / len(sums)


def sides(maps: tf.Tensor) -> list[int | tf.Tensor]:
    """Returns the shape, in plain numbers where it is known, so that later shapes are static."""
    return [side or tf.shape(maps)[axis] for axis, side in enumerate(maps.shape)]


def map_size(maps: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.stack(sides(maps)[1:3]), tf.float32)


def axes(maps: tf.Tensor) -> list[tf.Tensor]:
    """Returns the numbers of the rows, and of the columns."""
    return [float_range(side) for side in sides(maps)[1:3]]


def float_range(count: int | tf.Tensor) -> tf.Tensor:
    """Returns 0 to `count` - 1 as floats. `tf.range` would copy its limit to the host."""
    if isinstance(count, int):
        return tf.constant([*range(count)], tf.float32)
    return tf.cumsum(tf.ones([count]), exclusive=True)


def on_map(maps: tf.Tensor, cells: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_all((cells >= 0) & (cells < map_size(maps)), -1), tf.float32)


def on_image(maps: tf.Tensor, extents: tf.Tensor) -> tf.Tensor:
    """Returns [batch, y, x, 1], 0 on the padding and else 1. `extents` are [batch, 2], in cells."""
    rows, columns = (
        tf.cast(numbers < extent[:, None], tf.float32)
        for numbers, extent in zip(axes(maps), tf.unstack(extents, 2, 1), strict=True)
    )
    return rows[:, :, None, None] * columns[:, None, :, None]


def read(maps: tf.Tensor, cells: tf.Tensor, channels: tf.Tensor | None = None) -> tf.Tensor:
    """Reads the maps at cells of [batch, ..., 2]. A cell off the map reads the nearest on it."""
    cells = tf.clip_by_value(cells, 0.0, map_size(maps) - 1)
    zeros = tf.zeros_like(cells[..., :1])
    images = tf.reshape(float_range(sides(maps)[0]), [-1] + [1] * (cells.shape.rank - 1))
    index = [zeros + images, cells] + ([] if channels is None else [zeros + channels[..., None]])
    return tf.gather_nd(maps, tf.cast(tf.concat(index, -1), tf.int32))


def gaussian_std(boxes: tf.Tensor, overlap: float) -> tf.Tensor:
    """Returns [...] for boxes of [..., 4], from CornerNet's radius for that overlap."""
    height, width = tf.unstack(boxes[..., 2:] - boxes[..., :2], 2, -1)
    linear = overlap * (height + width)
    radius = tf.sqrt(tf.square(linear) + 4 * overlap * (1 - overlap) * height * width) - linear
    return (2 * tf.maximum(tf.floor(radius), 0.0) + 1) / 6


def gaussians(maps: tf.Tensor, cells: tf.Tensor, stds: tf.Tensor, peaks: tf.Tensor) -> tf.Tensor:
    """Draws [batch, objects, y, x]: a Gaussian around each of the cells, [batch, objects, 2]."""
    rows, columns = (
        tf.exp(-0.5 * tf.square((numbers - centre[..., None]) / stds[..., None]))
        for numbers, centre in zip(axes(maps), tf.unstack(cells, 2, -1), strict=True)
    )
    return (rows * peaks[..., None])[..., :, None] * columns[..., None, :]


@dataclass(frozen=True)
class FocalLoss:
    """CornerNet's focal loss, which is mild on the cells around a peak."""

    alpha: float
    beta: float

    def __call__(self, logits: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Returns the loss of each image, [batch], for maps of [batch, y, x, channels]."""
        scores = tf.clip_by_value(tf.sigmoid(logits), _LEAST_SCORE, 1 - _LEAST_SCORE)
        is_peak = tf.equal(targets, 1.0)
        misses = tf.abs(scores - tf.cast(is_peak, scores.dtype))
        weights *= tf.where(is_peak, 1.0, _power(1 - targets, self.beta))
        return -sum_by_image(weights * _power(misses, self.alpha) * tf.math.log1p(-misses))


def _power(values: tf.Tensor, exponent: float) -> tf.Tensor:
    # The usual exponents are 2 and 4, and squaring is far quicker than tf.pow.
    if exponent in (2, 4):
        return tf.square(values if exponent == 2 else tf.square(values))
    return tf.pow(values, exponent)


def l1(predicted: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns the L1 loss of each image, [batch], for pairs of [batch, ..., 2]."""
    return sum_by_image(weights[..., None] * tf.abs(predicted - targets))


def peaks_only(scores: tf.Tensor, window: int) -> tf.Tensor:
    if window <= 1:
        return scores
    highest = tf.nn.max_pool2d(scores, window, 1, "SAME")
    return scores * tf.cast(highest - scores < _PEAK_TOLERANCE, scores.dtype)


def best(scores: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the highest scores on the last axis, and their places. A small map may have fewer."""
    length = sides(scores)[-1]
    most = min(count, length) if isinstance(length, int) else tf.minimum(count, length)
    return tuple(tf.math.top_k(scores, most))


def cells_at(places: tf.Tensor, maps: tf.Tensor) -> tf.Tensor:
    """Turns places in a flattened map, [...], into rows and columns, [..., 2]."""
    width = sides(maps)[2]
    rows = places // width
    return tf.cast(tf.stack([rows, places - rows * width], -1), tf.float32)


class Head:
    def __init__(
        self,
        store: LayerStore,
        name: str,
        hidden: Sequence[tuple[int, int]],  # each layer's width and kernel size
        channels: int,
        *,
        separable: bool,
        bias: float = 0.0,
    ) -> None:
        conv = store.separable if separable else store.conv
        self._layers = chain(
            *(
                chain(conv(f"{name}/layer_{number}", _STYLE, width, size), activation(_STYLE))
                for number, (width, size) in enumerate(hidden)
            ),
            store.conv(f"{name}/layer_{len(hidden)}", _STYLE, channels, 1, bias=bias),
        )
        self._sizes = [size for _, size in hidden] or [1]

    def __call__(self, features: tf.Tensor, mode: Mode) -> tf.Tensor:
        return tf.cast(self._layers(features, mode), tf.float32)

    def at(self, features: tf.Tensor, cells: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Returns [batch, objects, channels], computed only around cells of [batch, objects, 2]."""
        size, *later = self._sizes
        if any(one > 1 for one in later):  # Those see the map's edge, which a patch does not have.
            return read(self(features, mode), cells)
        middle = (size - 1) // 2
        steps = [[row - middle, column - middle] for row in range(size) for column in range(size)]
        around = cells[:, :, None] + tf.constant(steps, tf.float32)
        is_there = tf.cast(on_map(features, around), features.dtype)
        patches = read(features, around) * is_there[..., None]
        outputs = self(tf.reshape(patches, [-1, size, size, features.shape[-1]]), mode)
        return tf.reshape(outputs[:, middle, middle], [*sides(cells)[:2], outputs.shape[-1]])
