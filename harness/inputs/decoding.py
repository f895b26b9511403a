"""From a record's place in its file to pixels, of which only the part in use is decoded."""

from functools import partial
from typing import NamedTuple

import tensorflow as tf

from harness.records import images
from harness.records.example import IMAGE_KEY

_RATIOS = (1, 2, 4, 8)  # JPEG's own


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
        """Its pixels, not yet mirrored."""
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
    """A part that lies within the image."""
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
        lambda: tf.numpy_function(images.decode_as_stored, [data], tf.uint8, stateful=False),
        lambda: tf.io.decode_image(data, channels=3, expand_animations=False),
    )
    return tf.ensure_shape(pixels, [None, None, 3])


def decode_jpeg_window(
    data: tf.Tensor, window: Window, least_size: tf.Tensor | None, is_unchecked: tf.Tensor
) -> tf.Tensor:
    """At the smallest scale that leaves `least_size`, if that is given. Not yet mirrored.

    A window can miss damage, so `is_unchecked` first goes through the whole file. The pixels do
    not depend on that, or a resumed run would see other ones.
    """

    def after_reading_it_all() -> tf.Tensor:
        thumbnail = tf.io.decode_jpeg(data, channels=3, ratio=_RATIOS[-1])
        return tf.minimum(
            window.size, tf.shape(thumbnail)[:2] * _RATIOS[-1]
        )  # which changes nothing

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
