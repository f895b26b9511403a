"""The five ways to move an image's pixels: crop, pad, flip, transpose and resize.

Each moves the instances along, so no augmentation has to. Sizes are height, then width.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from harness.inputs.decoding import Origins, mirrored, size_in_pixels, sliced
from harness.structures import Instances

VERTICAL, HORIZONTAL = 0, 1
_BLACK = (0.0, 0.0, 0.0)


class Example(NamedTuple):
    """One image on its way through augmentation."""

    image: tf.Tensor  # [height, width, 3] or, before decoding, a Window
    instances: Instances  # Until they are decoded, its masks are their numbers in the record.
    origins: Origins | tuple[()] = ()  # only where there are masks

    @property
    def size(self) -> tf.Tensor:
        return size_in_pixels(self.image)

    def moved(
        self, image: tf.Tensor, instances: Instances, move: Callable[[Origins], Origins]
    ) -> "Example":
        return Example(image, instances, move(self.origins) if self.origins else ())


def crop(
    example: Example,
    start: tf.Tensor,
    size: tf.Tensor,
    *,
    min_overlap: float = 0,
    clip_boxes: bool = True,
    may_overhang: bool = False,
) -> Example:
    """Keeps a window, and the objects in it. With `may_overhang`, it is black beyond the image."""
    if may_overhang:
        first, end = (tf.clip_by_value(edge, 0, example.size) for edge in (start, start + size))
        image = example.image[first[0] : end[0], first[1] : end[1]]
        image = _surround(image, first - start, start + size - end, _BLACK)
    else:
        image = sliced(example.image, start, size)
    instances = visible(_in_window(example, start, size), min_overlap, clip_boxes=clip_boxes)
    if clip_boxes:
        instances = _with_points(instances, _on_image)
    return example.moved(image, instances, lambda origins: origins.window(start, size))


def pad(example: Example, offset: tf.Tensor, size: tf.Tensor, colour: Sequence[float]) -> Example:
    """Puts the image on a larger canvas. With no colour given, that has the image's mean."""
    image = _surround(example.image, offset, size - example.size - offset, colour)
    instances = _in_window(example, -offset, size)
    return example.moved(image, instances, lambda origins: origins.window(-offset, size))


def pad_instances(instances: Instances, size: tf.Tensor, canvas: tf.Tensor) -> Instances:
    """Moves instances to suit an image that was padded below and on the right."""
    fractions = floats(size / canvas)
    instances = _with_points(instances, lambda points: points * fractions)
    return replace(instances, boxes=instances.boxes * tf.tile(fractions, [2]))


def flip(example: Example, axis: int) -> Example:
    top, left, bottom, right = tf.unstack(example.instances.boxes, 4, axis=1)
    if axis == VERTICAL:
        top, bottom = 1 - bottom, 1 - top
    else:
        left, right = 1 - right, 1 - left
    instances = replace(example.instances, boxes=tf.stack([top, left, bottom, right], 1))
    is_flipped = [axis == VERTICAL, axis == HORIZONTAL]
    instances = _with_points(instances, lambda points: tf.where(is_flipped, 1 - points, points))
    image = mirrored(example.image, axis)
    return example.moved(image, instances, lambda origins: origins.flipped(axis))


def transpose(example: Example) -> Example:
    boxes = tf.gather(example.instances.boxes, [1, 0, 3, 2], axis=1)
    instances = _with_points(replace(example.instances, boxes=boxes), lambda yx: yx[..., ::-1])
    return example.moved(tf.transpose(example.image, [1, 0, 2]), instances, Origins.transposed)


def resize(example: Example, size: tf.Tensor, *, align_corners: bool) -> Example:
    """Resizes the image bilinearly, and masks by the nearest pixel. Boxes stay as they are."""
    # The OD API samples as TensorFlow 1 did, without half-pixel centres.
    images = tf.raw_ops.ResizeBilinear(
        images=example.image[None], size=size, align_corners=align_corners
    )
    move = partial(Origins.resized, size=size, align_corners=align_corners)
    return example.moved(images[0], example.instances, move)


def renumbered(example: Example, sources: Sequence[int]) -> Example:
    """Moves keypoint `sources[k]` to place k, as a mirror swaps the left and right eyes."""
    if not sources:
        return example
    instances = _with_points(
        example.instances, lambda points: tf.gather(points, [*sources], axis=1)
    )
    return example._replace(instances=instances)


def visible(instances: Instances, min_overlap: float = 0, *, clip_boxes: bool = True) -> Instances:
    """Drops the objects that have none of their area on the image, or less than `min_overlap`."""
    inside = tf.clip_by_value(instances.boxes, 0.0, 1.0)
    is_kept = (_areas(inside) > 0) & (_areas(inside) >= min_overlap * _areas(instances.boxes))
    return select(replace(instances, boxes=inside) if clip_boxes else instances, is_kept)


def select(instances: Instances, is_kept: tf.Tensor) -> Instances:
    """Does `instances[is_kept]`, but looks for the rows once and not in every column."""
    rows = tf.reshape(tf.where(is_kept), [-1])
    return instances.map(lambda column: tf.gather(column, rows))


def floats(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float32)


def whole_pixels(lengths: tf.Tensor) -> tf.Tensor:
    """Rounds lengths down, but never to 0."""
    return tf.maximum(tf.cast(lengths, tf.int32), 1)


def _areas(boxes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], 1)


def _in_window(example: Example, start: tf.Tensor, size: tf.Tensor) -> Instances:
    # In fractions, not in pixels: a box that ends just where the window starts must get exactly 0.
    old_size = floats(example.size)
    corner, far_corner = floats(start) / old_size, floats(start + size) / old_size
    boxes = (example.instances.boxes - tf.tile(corner, [2])) / tf.tile(far_corner - corner, [2])
    moved = _with_points(
        example.instances, lambda points: (points - corner) / (far_corner - corner)
    )
    return replace(moved, boxes=boxes)


def _with_points(instances: Instances, move: Callable[[tf.Tensor], tf.Tensor]) -> Instances:
    if instances.keypoints is None:
        return instances
    return replace(instances, keypoints=move(instances.keypoints))


def _on_image(points: tf.Tensor) -> tf.Tensor:
    """Sets points off the image to NaN, the mark of a keypoint that is missing."""
    is_inside = tf.reduce_all((points >= 0) & (points <= 1), -1, keepdims=True)
    return tf.where(is_inside, points, float("nan"))


def _surround(
    image: tf.Tensor, before: tf.Tensor, after: tf.Tensor, colour: Sequence[float]
) -> tf.Tensor:
    shade = tf.constant(list(colour), tf.float32, [3]) if colour else _mean_colour(image)
    pixel = tf.cast(tf.round(shade) if image.dtype.is_integer else shade, image.dtype)[None, None]
    left, right = (tf.tile(pixel, [tf.shape(image)[0], extra[1], 1]) for extra in (before, after))
    image = tf.concat([left, image, right], 1)
    top, bottom = (tf.tile(pixel, [extra[0], tf.shape(image)[1], 1]) for extra in (before, after))
    return tf.concat([top, image, bottom], 0)


def _mean_colour(image: tf.Tensor) -> tf.Tensor:
    # One axis at a time, since a float32 sum over millions of pixels drifts.
    return tf.reduce_mean(tf.reduce_mean(floats(image), 0), 0)
