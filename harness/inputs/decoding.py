"""From a record's place in its file to its pixels and masks. Only the part in use is decoded.

Augmentation and resizing only track which stored row and column each pixel comes from. Each mask
that is left is then decoded and sampled once, so one mask at a time is held at its stored size.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from harness.images import decoding
from harness.records.example import IMAGE_KEY
from harness.records.masks import BOX_MARGIN, LEAST_INSIDE, MASK_KEY, MaskKind

_RATIOS = (1, 2, 4, 8)  # JPEG's own
_PADDING = -1
# Stricter than the check in records/masks.py, which has the last word, whatever the rounding.
_SUSPECT_BELOW = LEAST_INSIDE + 0.02


class Window(NamedTuple):
    """An image that is not decoded yet: flips and crops only choose which part of it will be."""

    start: tf.Tensor  # in the whole image
    size: tf.Tensor
    is_mirrored: tf.Tensor  # top to bottom, and left to right

    @classmethod
    def whole(cls, size: tf.Tensor) -> "Window":
        return cls(tf.zeros([2], tf.int32), size, tf.zeros([2], tf.bool))

    def as_stored(self, upright_size: tf.Tensor, turn: tf.Tensor) -> "Window":
        """Gives the same part of an image that has yet to be turned upright."""
        start = tf.where(turn[1:], upright_size - self.start - self.size, self.start)
        return self._replace(start=turned_size(start, turn), size=turned_size(self.size, turn))

    def of(self, stored: tf.Tensor) -> tf.Tensor:
        """Returns its pixels of the stored image, [height, width, 3], not yet mirrored."""
        return sliced(stored, self.start, self.size)

    def mirror(self, pixels: tf.Tensor) -> tf.Tensor:
        # One axis at a time, for which TensorFlow has a fast path.
        for axis in (0, 1):
            pixels = tf.cond(
                self.is_mirrored[axis],
                partial(mirrored, pixels, axis),
                partial(tf.identity, pixels),
            )
        return pixels


def turned_size(size: tf.Tensor, turn: tf.Tensor) -> tf.Tensor:
    return tf.where(turn[0], size[::-1], size)


def turned(pixels: tf.Tensor, turn: tf.Tensor) -> tf.Tensor:
    """Turns [height, width, channels] upright. `turn` holds the three flags of a `Turn`."""
    swapped = tf.cond(turn[0], lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
    return Window.whole(tf.shape(swapped)[:2])._replace(is_mirrored=turn[1:]).mirror(swapped)


def size_in_pixels(image: tf.Tensor | Window) -> tf.Tensor:
    return image.size if isinstance(image, Window) else tf.shape(image)[:2]


def mirrored(image: tf.Tensor | Window, axis: int) -> tf.Tensor | Window:
    if not isinstance(image, Window):
        return tf.reverse(image, [axis])
    return image._replace(is_mirrored=tf.not_equal(image.is_mirrored, [axis == 0, axis == 1]))


def sliced(image: tf.Tensor | Window, start: tf.Tensor, size: tf.Tensor) -> tf.Tensor | Window:
    """Returns a part that lies within the image."""
    if not isinstance(image, Window):
        part = tf.slice(image, tf.pad(start, [[0, 1]]), tf.concat([size, [3]], 0))
        return tf.ensure_shape(part, [None, None, 3])
    offset = tf.where(image.is_mirrored, image.size - start - size, start)
    return Window(image.start + offset, size, image.is_mirrored)


def read_record(path: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    # Read here, inside a function: ignore_errors would retry a missing file for ever.
    records = tf.raw_ops.TFRecordDatasetV2(
        filenames=[path], compression_type="", buffer_size=0, byte_offsets=[offset]
    )
    dataset = tf.data.experimental.from_variant(records, tf.TensorSpec([], tf.string))
    return dataset.take(1).get_single_element()


def image_in(record: tf.Tensor) -> tf.Tensor:
    features = {IMAGE_KEY: tf.io.FixedLenFeature([], tf.string)}
    return tf.io.parse_single_example(record, features)[IMAGE_KEY]


def decode_whole(data: tf.Tensor, needs_pillow: tf.Tensor) -> tf.Tensor:
    pixels = tf.cond(
        needs_pillow,
        lambda: tf.numpy_function(decoding.decode_as_stored, [data], tf.uint8, stateful=False),
        lambda: tf.io.decode_image(data, channels=3, expand_animations=False),
    )
    return tf.ensure_shape(pixels, [None, None, 3])


def decode_jpeg_window(
    data: tf.Tensor, window: Window, least_size: tf.Tensor | None, is_unchecked: tf.Tensor
) -> tf.Tensor:
    """Decodes a window, not yet mirrored, at the smallest scale that leaves any `least_size`.

    A window can miss damage, so `is_unchecked` first goes through the whole file. The pixels do
    not depend on that, or a resumed run would see other ones.
    """

    def after_reading_it_all() -> tf.Tensor:
        thumbnail = tf.io.decode_jpeg(data, channels=3, ratio=_RATIOS[-1])
        return tf.minimum(window.size, tf.shape(thumbnail)[:2] * _RATIOS[-1])  # always the former

    size = tf.cond(is_unchecked, after_reading_it_all, lambda: window.size)

    def at(ratio: int) -> tf.Tensor:
        start = (window.start + ratio // 2) // ratio
        end = (window.start + size + ratio // 2) // ratio
        crop = tf.concat([start, end - start], 0)
        return tf.io.decode_and_crop_jpeg(data, crop, channels=3, ratio=ratio)

    if least_size is None:
        return at(1)
    spare = tf.reduce_min(size // least_size)
    choice = tf.math.count_nonzero(spare >= _RATIOS[1:], dtype=tf.int32)
    return tf.switch_case(choice, [partial(at, ratio) for ratio in _RATIOS])


class Origins(NamedTuple):
    """Where in the stored image each row and each column of an example comes from."""

    rows: tf.Tensor
    columns: tf.Tensor
    is_transposed: tf.Tensor  # If so, the rows are the stored image's columns.

    @classmethod
    def whole(cls, size: tf.Tensor) -> "Origins":
        return cls(tf.range(size[0]), tf.range(size[1]), tf.constant(False))

    def window(self, start: tf.Tensor, size: tf.Tensor) -> "Origins":
        """Crops to a window. What lies beyond the image is padding, so this also pads."""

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


def sample_masks(
    mask_of: Callable[[tf.Tensor], tf.Tensor], numbers: tf.Tensor, origins: Origins
) -> tf.Tensor:
    """Returns [masks, rows, columns] of 0 and 1, placed on the example with these origins."""
    rows, columns, is_transposed = origins
    is_image = tf.cast((rows != _PADDING)[:, None] & (columns != _PADDING), tf.uint8)
    rows, columns = tf.maximum(rows, 0), tf.maximum(columns, 0)

    def sampled(number: tf.Tensor) -> tf.Tensor:
        stored = mask_of(number)
        # Gathering columns as rows is three times as fast, transposes included.
        by_column = tf.cond(is_transposed, lambda: stored, lambda: tf.transpose(stored))
        by_row = tf.transpose(tf.gather(by_column, columns))
        return tf.minimum(tf.gather(by_row, rows), is_image)

    def one(number: tf.Tensor) -> tf.Tensor:
        return tf.cond(number > 0, lambda: sampled(number), lambda: tf.zeros_like(is_image))

    return tf.map_fn(
        tf.autograph.experimental.do_not_convert(one), numbers, fn_output_signature=tf.uint8
    )


class MaskReader:
    """One record's masks. They are numbered from 1, so that a batch's rows of zeros have none."""

    def __init__(
        self, record: tf.Tensor, kind: MaskKind, size: tf.Tensor, turn: tf.Tensor | None = None
    ) -> None:
        """Parses the masks. `size` is the upright image's, and `turn` makes the masks upright."""
        self._is_png, self._size, self._turn = kind is MaskKind.PNG_MASKS, size, turn
        dtype = tf.string if self._is_png else tf.float32
        feature = tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
        self._values = tf.io.parse_single_example(record, {MASK_KEY: feature})[MASK_KEY]

    def sample(self, numbers: tf.Tensor, origins: Origins) -> tf.Tensor:
        return sample_masks(self._decode, numbers, origins)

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
        """Returns one upright mask as [height, width], above 0 inside."""
        if self._is_png:
            mask = tf.io.decode_png(self._values[number - 1], channels=1)
        else:
            pixels = tf.reduce_prod(self._size)
            mask = tf.cast(self._values[(number - 1) * pixels : number * pixels] > 0, tf.uint8)
        if self._turn is not None:
            height, width = tf.unstack(turned_size(self._size, self._turn))
            mask = turned(tf.reshape(mask, [height, width, 1]), self._turn)
        return tf.reshape(mask, [self._size[0], self._size[1]])
