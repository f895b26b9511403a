"""Tiling inside a TensorFlow graph, so that an export takes the whole photograph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from harness.specs.tiles import Tiling
from harness.structures import Detections
from harness.tiling.arrays import Ops
from harness.tiling.grid import Grid, overview
from harness.tiling.merging import merge

_TILES_AT_ONCE = 2  # More would take memory, and no less time.


class _GraphOps(Ops):
    """The operations in TensorFlow. Each has a standard op in ONNX."""

    def floats(self, values: Any) -> tf.Tensor:
        return tf.cast(values, tf.float32)

    def ints(self, values: Any) -> tf.Tensor:
        return tf.cast(values, tf.int64)

    def length(self, values: tf.Tensor) -> tf.Tensor:
        return tf.shape(values, tf.int64)[0]

    def arange(self, count: tf.Tensor) -> tf.Tensor:
        return tf.range(self.ints(count), dtype=tf.int64)

    def reshape(self, values: tf.Tensor, shape: Sequence[Any]) -> tf.Tensor:
        return tf.reshape(values, shape)

    def concat(self, parts: Sequence[tf.Tensor], axis: int = 0) -> tf.Tensor:
        return tf.concat(parts, axis)

    def take(self, values: tf.Tensor, places: tf.Tensor, axis: int = 0) -> tf.Tensor:
        return tf.gather(values, places, axis=axis)

    def where(self, condition: tf.Tensor, chosen: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        return tf.where(condition, chosen, other)

    def minimum(self, first: tf.Tensor, second: Any) -> tf.Tensor:
        return tf.minimum(first, second)

    def maximum(self, first: tf.Tensor, second: Any) -> tf.Tensor:
        return tf.maximum(first, second)

    def equal(self, first: tf.Tensor, second: Any) -> tf.Tensor:
        return tf.equal(first, second)

    def nonzero(self, flags: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.where(flags), [-1])

    def falling(self, values: tf.Tensor) -> tf.Tensor:
        return self.ints(tf.math.top_k(values, tf.shape(values)[0]).indices)

    def raised(self, base: tf.Tensor, places: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return tf.tensor_scatter_nd_max(base, places[:, None], values)


GRAPH = _GraphOps()


@dataclass(frozen=True)
class TileGraph:
    """The three steps of detecting in an image of [height, width, 3]."""

    tiling: Tiling
    detect: Callable[[tf.Tensor], Detections]  # on one view, with a fixed number of rows

    def count(self, pixels: tf.Tensor) -> tf.Tensor:
        """Counts the views: each tile and, if there are several, the overview."""
        tiles = _tiles(self._grid(pixels))
        return tiles + tf.cast(tiles > 1, tf.int64)

    def in_view(self, pixels: tf.Tensor, number: tf.Tensor) -> Detections:
        grid = self._grid(pixels)

        def tile() -> tf.Tensor:
            columns = GRAPH.length(grid.lefts)
            row = number // columns
            top, left = tf.gather(grid.tops, row), tf.gather(grid.lefts, number - row * columns)
            return tf.slice(pixels, tf.stack([top, left, 0]), tf.stack([*grid.tile, 3]))

        view = tf.cond(
            number < _tiles(grid), tile, lambda: overview(self.tiling, pixels, grid.image, GRAPH)
        )
        return self.detect(tf.reshape(view, [tf.shape(view)[0], tf.shape(view)[1], 3]))

    def merged(self, pixels: tf.Tensor, by_view: Detections) -> Detections:
        return merge(self._grid(pixels), by_view, GRAPH).map(GRAPH.floats)

    def single(self, _pixels: tf.Tensor, by_view: Detections) -> Detections:
        """Does `merged` for one tile, so that a caller that cuts images by itself loses no time."""
        found = by_view.map(lambda column: tf.gather(column, 0))
        rows = GRAPH.nonzero(found.classes > 0)
        rows = tf.gather(rows, GRAPH.falling(tf.gather(found.scores, rows)))
        return found.map(lambda column: tf.gather(column, rows))

    def __call__(self, pixels: tf.Tensor, spec: Detections) -> Detections:
        """Takes all three steps. `spec` is that of `detect`'s result."""
        count = self.count(pixels)
        by_view = tf.map_fn(
            tf.autograph.experimental.do_not_convert(lambda n: self.in_view(pixels, n).columns()),
            GRAPH.arange(count),
            fn_output_signature=spec.columns(),
            parallel_iterations=_TILES_AT_ONCE,
        )
        views = Detections(**by_view)
        found = tf.cond(
            count > 1,
            lambda: self.merged(pixels, views).columns(),
            lambda: self.single(pixels, views).columns(),
        )
        return Detections(**found)

    def _grid(self, pixels: tf.Tensor) -> Grid:
        shape = tf.shape(pixels)
        return Grid.of(self.tiling, (shape[0], shape[1]), GRAPH)


def _tiles(grid: Grid) -> tf.Tensor:
    return GRAPH.length(grid.tops) * GRAPH.length(grid.lefts)
