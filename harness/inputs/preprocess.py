"""From pixels to a model's input: resize, normalise, pad, and the batch that holds them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from harness.config import messages
from harness.specs.architectures import architecture_to_build, uses_timm_backbone
from harness.specs.architectures.base import Architecture
from harness.specs.backbones import IMAGENET_SCALE, PixelScale
from harness.specs.resizers import (
    Conditional,
    FixedShape,
    KeepAspectRatio,
    PadToMultiple,
    Resizer,
    Size,
    build_resizer,
)
from harness.structures import Instances

# For a batch. Its rows are padded to a length of at least 1.
INSTANCES_SPEC = Instances(
    boxes=tf.TensorSpec([None, None, 4]),
    classes=tf.TensorSpec([None, None], tf.int32),
    weights=tf.TensorSpec([None, None]),
)


def instances_spec(
    architecture: Architecture, canvas: Size | None, num_keypoints: int
) -> Instances:
    """Returns the spec of a batch's instances, with the optional columns that the model uses."""
    spec = INSTANCES_SPEC
    if architecture.predicts_masks:
        spec = replace(spec, masks=tf.TensorSpec([None, None, *(canvas or (None, None))], tf.uint8))
    if architecture.predicts_keypoints:
        spec = replace(spec, keypoints=tf.TensorSpec([None, None, num_keypoints, 2]))
    return spec


class Batch(NamedTuple):
    """One replica's images."""

    images: tf.Tensor  # [batch, height, width, channels]: resized, normalised and padded
    true_sizes: tf.Tensor  # [batch, 2]: height and width without the padding
    instances: Instances  # with boxes as fractions of the padded image, and masks of its size

    def rows(self, rows: slice) -> "Batch":
        return Batch(self.images[rows], self.true_sizes[rows], self.instances[rows])

    def with_rows(self, count: int) -> "Batch":
        """Pads each image's instances to that many rows."""

        def padded(column: tf.Tensor) -> tf.Tensor:
            edges = [[0, 0], [0, count - column.shape[1]]] + [[0, 0]] * (column.shape.rank - 2)
            return tf.pad(column, edges) if count > column.shape[1] else column

        return self._replace(instances=self.instances.map(padded))

    def on(self, device: str) -> "Batch":
        """Copies it to a device. TensorFlow compiles again for each new set of input devices."""

        def moved(values: tf.Tensor) -> tf.Tensor:
            return values if values.device == device else tf.identity(values)

        with tf.device(device):
            return Batch(moved(self.images), moved(self.true_sizes), self.instances.map(moved))


@dataclass(frozen=True)
class Preprocessor:
    resizer: Resizer
    scale: PixelScale
    stride: int = 1  # A size that the resizer leaves free is padded to a multiple of this.
    pads_pixels: bool = False  # The padding's colour is then normalised as the image is.
    bucketed: bool = False  # Each batch then brings its own canvas.
    instances: Instances = INSTANCES_SPEC  # the spec of a batch's
    can_ignore_boxes: bool = True  # as the architecture can

    @classmethod
    def for_config(cls, config: messages.Pipeline, *, training: bool = False) -> "Preprocessor":
        spec = architecture_to_build(config)
        resizer = build_resizer(spec.config.image_resizer)
        bucketed = training and bool(config.harness.aspect_buckets)
        readers = config.train_input_reader, *config.eval_input_reader[:1]
        keypoints = max(reader.num_keypoints for reader in readers)  # Lint has them agree.
        return cls(
            resizer,
            IMAGENET_SCALE if uses_timm_backbone(config) else spec.pixel_scale,
            spec.pyramid_stride,
            pads_pixels=spec.pads_before_normalising,
            bucketed=bucketed,
            can_ignore_boxes=spec.can_ignore_boxes,
            instances=instances_spec(spec, None if bucketed else resizer.canvas, keypoints),
        )

    @property
    def image_shape(self) -> tuple[int | None, ...]:
        canvas = None if self.bucketed else self.resizer.canvas
        return *(canvas or (None, None)), self.resizer.channels

    @property
    def batch_spec(self) -> Batch:
        return Batch(
            images=tf.TensorSpec([None, *self.image_shape]),
            true_sizes=tf.TensorSpec([None, 2], tf.int32),
            instances=self.instances,
        )

    def __call__(
        self, pixels: tf.Tensor, canvas: tf.Tensor | None = None, size: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Turns pixels of [y, x, 3] into the model's input, and its size without padding, [2].

        `size` is from `size_for`, where the pixels were decoded at a reduced scale.
        """
        resizer = self.resizer
        size = self.size_for(tf.shape(pixels)[:2], canvas) if size is None else size
        if self.bucketed or isinstance(resizer, FixedShape | KeepAspectRatio | Conditional):
            # The OD API samples as TensorFlow 1 did, without half-pixel centres.
            method = getattr(tf.compat.v1.image.ResizeMethod, resizer.method)
            pixels = tf.compat.v1.image.resize(pixels, size, method, resizer.align_corners)
        if self.scale.is_bgr:
            pixels = tf.reverse(pixels, [-1])
        image = (
            tf.cast(pixels, tf.float32) - _scalar_if_equal(self.scale.mean)
        ) / _scalar_if_equal(self.scale.std)
        if not isinstance(resizer, FixedShape):
            padded_size = canvas if self.bucketed else self._padded_size(size)
            image = _pad(image, padded_size - size, self._pad_colour)
        if resizer.grayscale:
            image = tf.image.rgb_to_grayscale(image)
        return tf.ensure_shape(image, self.image_shape), size

    def size_for(self, size: tf.Tensor, canvas: tf.Tensor | None = None) -> tf.Tensor:
        resized = _resized_size(self.resizer, size)
        return _fitted(resized, canvas) if self.bucketed else resized

    def to_pixels(self, image: npt.NDArray[Any]) -> npt.NDArray[np.uint8]:
        """Turns a model's input back into the colours of the photograph."""
        pixels: npt.NDArray[Any] = image * self.scale.std + self.scale.mean
        pixels = pixels[..., ::-1] if self.scale.is_bgr else pixels
        return pixels.round().clip(0, 255).astype(np.uint8)

    @property
    def _pad_colour(self) -> tuple[float, ...]:
        colour = self.resizer.pad_value or (0.0,) * 3
        if not self.pads_pixels:
            return colour
        colour = colour[::-1] if self.scale.is_bgr else colour
        return tuple(((np.array(colour) - self.scale.mean) / self.scale.std).tolist())

    def _padded_size(self, size: tf.Tensor) -> tf.Tensor:
        if self.resizer.canvas:
            return tf.constant(self.resizer.canvas)
        if isinstance(self.resizer, PadToMultiple):
            size += -size % self.resizer.multiple
        return size + -size % self.stride


def _scalar_if_equal(by_channel: tuple[float, ...]) -> float | tuple[float, ...]:
    """Returns one number where that will do, as broadcasting over three channels is far slower."""
    return by_channel[0] if len(set(by_channel)) == 1 else by_channel


def _resized_size(resizer: Resizer, size: tf.Tensor) -> tf.Tensor:
    """Computes `Resizer.resized` for a size that is known only inside the graph."""
    if isinstance(resizer, FixedShape):
        return tf.constant(resizer.size)
    sides = tf.cast(size, tf.float32)
    short, long = tf.reduce_min(sides), tf.reduce_max(sides)
    if isinstance(resizer, KeepAspectRatio):
        scale = tf.minimum(resizer.min_dimension / short, resizer.max_dimension / long)
        sides = tf.round(sides * scale)
    elif isinstance(resizer, Conditional) and resizer.shrinks:
        sides *= tf.minimum(long, resizer.threshold) / long
    elif isinstance(resizer, Conditional):
        sides *= tf.maximum(short, resizer.threshold) / short
    return tf.maximum(tf.cast(sides, tf.int32), 1)


def _fitted(size: tf.Tensor, canvas: tf.Tensor) -> tf.Tensor:
    """Shrinks a size that augmentation has changed until it fits its canvas, keeping its shape."""
    scale = tf.minimum(tf.reduce_min(canvas / size), 1)
    return tf.clip_by_value(
        tf.cast(tf.round(tf.cast(size, scale.dtype) * scale), tf.int32), 1, canvas
    )


def _pad(image: tf.Tensor, extra: tf.Tensor, colour: tuple[float, ...]) -> tf.Tensor:
    edges = [[0, extra[0]], [0, extra[1]], [0, 0]]
    if not any(colour):
        return tf.pad(image, edges)
    return tf.pad(image, edges) + (1 - tf.pad(tf.ones_like(image), edges)) * colour
