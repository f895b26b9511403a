"""Instance masks, which are decoded last.

Augmentation and resizing only track which stored row and column each pixel comes from. Each mask
that is left is then decoded and sampled once, so one mask at a time is held at its stored size.
"""

from typing import NamedTuple

import tensorflow as tf

from harness.inputs.decoding import turned, turned_size
from harness.records.masks import BOX_MARGIN, LEAST_INSIDE, MASK_KEY, MaskKind

_PADDING = -1
# Stricter than the check in records/masks.py, which has the last word, whatever the rounding.
_SUSPECT_BELOW = LEAST_INSIDE + 0.02


class Origins(NamedTuple):
    """Where in the stored image each row and each column of an example comes from."""

    rows: tf.Tensor
    columns: tf.Tensor
    is_transposed: tf.Tensor  # If so, the rows are the stored image's columns.

    @classmethod
    def whole(cls, size: tf.Tensor) -> "Origins":
        return cls(tf.range(size[0]), tf.range(size[1]), tf.constant(False))

    def window(self, start: tf.Tensor, size: tf.Tensor) -> "Origins":
        """What lies beyond the image is padding, so this both crops and pads."""

        def along(places: tf.Tensor, axis: int) -> tf.Tensor:
            wanted = start[axis] + tf.range(size[axis])
            nearest = tf.clip_by_value(wanted, 0, tf.size(places) - 1)
            return tf.where(tf.equal(wanted, nearest), tf.gather(places, nearest), _PADDING)

        return self._replace(rows=along(self.rows, 0), columns=along(self.columns, 1))

    def flipped(self, axis: int) -> "Origins":
        if axis == 0:
            return self._replace(rows=self.rows[::-1])
        return self._replace(columns=self.columns[::-1])

    def transposed(self) -> "Origins":
        return Origins(self.columns, self.rows, ~self.is_transposed)

    def resized(self, size: tf.Tensor, *, align_corners: bool) -> "Origins":
        def along(places: tf.Tensor, axis: int) -> tf.Tensor:
            nearest = tf.raw_ops.ResizeNearestNeighbor(
                images=places[None, :, None, None],
                size=[size[axis], 1],
                align_corners=align_corners,
            )
            return tf.reshape(nearest, [-1])

        return self._replace(rows=along(self.rows, 0), columns=along(self.columns, 1))


class MaskReader:
    """One record's masks. They are numbered from 1, so that a batch's rows of zeros have none."""

    def __init__(
        self, record: tf.Tensor, kind: MaskKind, size: tf.Tensor, turn: tf.Tensor | None = None
    ) -> None:
        """`size` is the upright image's, and `turn` makes the masks upright."""
        self._is_png, self._size, self._turn = kind is MaskKind.PNG_MASKS, size, turn
        dtype = tf.string if self._is_png else tf.float32
        feature = tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
        self._values = tf.io.parse_single_example(record, {MASK_KEY: feature})[MASK_KEY]

    def sample(self, numbers: tf.Tensor, origins: Origins) -> tf.Tensor:
        """These masks, as 0 and 1, as they lie on the example that has these origins."""
        rows, columns, is_transposed = origins
        is_image = tf.cast((rows != _PADDING)[:, None] & (columns != _PADDING), tf.uint8)
        rows, columns = tf.maximum(rows, 0), tf.maximum(columns, 0)

        def sampled(number: tf.Tensor) -> tf.Tensor:
            stored = self._decode(number)
            # Gathering columns as rows is three times as fast, transposes included.
            by_column = tf.cond(is_transposed, lambda: stored, lambda: tf.transpose(stored))
            by_row = tf.transpose(tf.gather(by_column, columns))
            return tf.minimum(tf.gather(by_row, rows), is_image)

        def one(number: tf.Tensor) -> tf.Tensor:
            return tf.cond(number > 0, lambda: sampled(number), lambda: tf.zeros_like(is_image))

        return tf.map_fn(
            tf.autograph.experimental.do_not_convert(one), numbers, fn_output_signature=tf.uint8
        )

    def require_sound(self, numbers: tf.Tensor, boxes: tf.Tensor) -> tf.Operation:
        """Fails on a mask that may be flat or outside its box, for `Dataset.diagnose` to judge."""

        def looks_sound(row: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            mask = self._decode(row[0])
            edges = row[1] * tf.cast(tf.tile(self._size, [2]), tf.float32)
            # Rounded inwards, so never to a larger window than the check's own.
            near = tf.maximum(tf.cast(tf.math.ceil(edges[:2]), tf.int32) - BOX_MARGIN, 0)
            far = tf.cast(edges[2:], tf.int32) + BOX_MARGIN
            inside = mask[near[0] : far[0], near[1] : far[1]]
            counts = [tf.math.count_nonzero(part, dtype=tf.float32) for part in (inside, mask)]
            return (counts[0] > _SUSPECT_BELOW * counts[1]) & (tf.reduce_min(mask) == 0)

        plain = tf.autograph.experimental.do_not_convert(looks_sound)
        verdicts = tf.map_fn(plain, (numbers, boxes), fn_output_signature=tf.bool)
        return tf.debugging.Assert(tf.reduce_all(verdicts), ["a mask does not fit its box"])

    def _decode(self, number: tf.Tensor) -> tf.Tensor:
        """Above 0 inside."""
        if self._is_png:
            mask = tf.io.decode_png(self._values[number - 1], channels=1)
        else:
            pixels = tf.reduce_prod(self._size)
            mask = tf.cast(self._values[(number - 1) * pixels : number * pixels] > 0, tf.uint8)
        if self._turn is not None:
            height, width = tf.unstack(turned_size(self._size, self._turn))
            mask = turned(tf.reshape(mask, [height, width, 1]), self._turn)
        return tf.reshape(mask, [self._size[0], self._size[1]])
