"""An image's objects, and a model's detections. Both are tables with a row for each object.

Their columns are NumPy arrays or tensors. A box is ymin, xmin, ymax and xmax, as fractions of the
image. A keypoint is y and x, likewise, and NaN in the ground truth where it is missing.
Classes count from 1. In a batch, every column has the image as its first axis, and rows of
zeros, and so of class 0, pad each image to one length.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Array = Any
_Self = TypeVar("_Self", bound="_Table")


@dataclass(frozen=True, kw_only=True, eq=False)
class _Table:
    boxes: Array
    classes: Array
    masks: Array = None
    keypoints: Array = None

    __iter__ = None  # Columns are read by name, so that a new one breaks no caller.

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self: _Self, rows: Any) -> _Self:
        """Indexes every column alike, on the first axis: by object or, in a batch, by image."""
        return self.map(lambda column: column[rows])

    def columns(self) -> dict[str, Array]:
        """Returns the columns that it has, by name."""
        return {name: column for name, column in vars(self).items() if column is not None}

    def map(self: _Self, change: Callable[[Array], Array]) -> _Self:
        return type(self)(**{name: change(column) for name, column in self.columns().items()})

    def numpy(self: _Self) -> _Self:
        return self.map(lambda tensor: tensor.numpy())

    def unpadded(self: _Self) -> _Self:
        """Drops the padding rows from one image of a batch."""
        return self[self.classes > 0]

    # With these two, a table passes through tf.function, tf.data and tf.cond like a tuple.
    def __tf_flatten__(self) -> tuple[tuple[str, ...], tuple[Array, ...]]:
        columns = self.columns()
        return tuple(columns), tuple(columns.values())

    @classmethod
    def __tf_unflatten__(cls: type[_Self], names: tuple[str, ...], columns: Any) -> _Self:
        return cls(**dict(zip(names, columns, strict=True)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Instances(_Table):
    """The ground truth. Only scoring reads the two flags, so a batch leaves them out."""

    weights: Array
    is_crowd: Array = None
    is_difficult: Array = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Detections(_Table):
    """A model's detections, the highest score first."""

    scores: Array
    keypoint_scores: Array = None
