"""The few array operations that tiling needs, beyond arithmetic and slicing.

The grid and the merging are written once, against these. `inference/tile_graph.py` has the same
ones in TensorFlow, for the graph inside an export. Integers are int64, and floats are float32.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.structures import Array


class Ops:
    """The operations in NumPy."""

    def floats(self, values: Any) -> Array:
        return np.asarray(values, np.float32)

    def ints(self, values: Any) -> Array:
        return np.asarray(values, np.int64)

    def length(self, values: Array) -> Array:
        return len(values)

    def arange(self, count: Array) -> Array:
        return np.arange(count, dtype=np.int64)

    def reshape(self, values: Array, shape: Sequence[Any]) -> Array:
        return values.reshape(shape)

    def concat(self, parts: Sequence[Array], axis: int = 0) -> Array:
        return np.concatenate(parts, axis)

    def take(self, values: Array, places: Array, axis: int = 0) -> Array:
        return values[(slice(None),) * axis + (places,)]  # `take` would copy a turned image.

    def where(self, condition: Array, chosen: Array, other: Array) -> Array:
        return np.where(condition, chosen, other)

    def minimum(self, first: Array, second: Any) -> Array:
        return np.minimum(first, second)

    def maximum(self, first: Array, second: Any) -> Array:
        return np.maximum(first, second)

    def equal(self, first: Array, second: Any) -> Array:
        return first == second

    def nonzero(self, flags: Array) -> Array:
        """Returns the places of the true ones, in a flat array."""
        return np.flatnonzero(flags)

    def falling(self, values: Array) -> Array:
        """Returns the order from highest to lowest. Equal values keep their order."""
        return np.argsort(-values, kind="stable")

    def raised(self, base: Array, places: Array, values: Array) -> Array:
        """Returns a flat `base`, with each place raised to the highest of its values."""
        result = base.copy()
        np.maximum.at(result, places, values)
        return result


NUMPY = Ops()
