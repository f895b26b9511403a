"""What training and evaluation ask of any detector."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import tensorflow as tf

from harness.inputs.preprocess import Batch
from harness.models.layers import BatchNorm, LayerStore, Mode
from harness.models.ops.boxes import BoxCoder, matched
from harness.models.ops.postprocess import Postprocessor
from harness.models.ops.suppression import NO_PAIR
from harness.specs.backbones import Extractor
from harness.structures import Detections

# "unused_layers" holds layers that the OD API keeps and never runs.
PARTS = ("backbone", "neck", "predictor", "unused_layers")


class Assessment(NamedTuple):
    terms: dict[str, tf.Tensor]  # weighted scalars, under the OD API's names
    by_image: tf.Tensor  # [batch]: the sum of the terms, if each image were alone in its batch
    label_doubt: tf.Tensor  # [batch]: that of the box whose label it doubts the most


class Undecoded(NamedTuple):
    """What TFLite's post-processing op starts from."""

    box_codes: tf.Tensor  # [batch, anchors, 4]
    scores: tf.Tensor  # [batch, anchors, slots], with the background's first, if it has a slot
    anchors: tf.Tensor  # [anchors, 4], as fractions of the image
    coder: BoxCoder


def label_doubt(
    to_scores: Callable[[tf.Tensor], tf.Tensor],
    logits: tf.Tensor,
    matches: tf.Tensor,
    classes: tf.Tensor,
) -> tf.Tensor:
    """Returns [batch]: the most by which another class outscores a box's own, over its matches.

    The loss cannot tell a wrong label from an object that is merely hard to see, and this can.
    """
    scores = to_scores(tf.stop_gradient(logits))
    slots = tf.maximum(matched(tf.cast(classes, tf.int64), matches) - 1, 0)
    margins = tf.reduce_max(scores, 2) - tf.gather(scores, slots, batch_dims=2)
    numbers = tf.cast(tf.reshape(tf.range(tf.size(classes)), tf.shape(classes)), tf.int64)
    boxes = tf.where(matches >= 0, matched(numbers, matches), -1)  # A segment of -1 is left out.
    means = tf.math.unsorted_segment_mean(margins, boxes, tf.size(classes))
    return tf.reduce_max(tf.reshape(means, tf.shape(classes)), 1)


@dataclass(frozen=True, kw_only=True)
class Detector(abc.ABC):
    extractor: Extractor
    timm: bool
    stores: dict[str, LayerStore]  # by part

    def variables(self, parts: tuple[str, ...] = PARTS) -> dict[str, tf.Variable]:
        return {name: v for part in parts for name, v in self.stores[part].variables.items()}

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        return [variable for variable in self.variables().values() if variable.trainable]

    @property
    def live_batch_norms(self) -> list[BatchNorm]:
        return [norm for store in self.stores.values() for norm in store.live_batch_norms]

    def regularized(self) -> list[tuple[tf.Variable, Any]]:
        return [pair for store in self.stores.values() for pair in store.regularized()]

    def regularization_loss(self) -> tf.Tensor:
        penalties = [regularizer(kernel) for kernel, regularizer in self.regularized()]
        return tf.add_n(penalties) if penalties else tf.constant(0.0)

    def make_variables(self, channels: int) -> None:
        """Makes the variables by the cheapest call, since Keras waits for a layer's first call."""
        side = 2**self.extractor.backbone.top_level
        self.detect(tf.zeros([1, side, side, channels]), tf.constant([[side, side]]))

    @abc.abstractmethod
    def assess(self, batch: Batch, mode: Mode) -> Assessment: ...

    @abc.abstractmethod
    def detect(self, images: tf.Tensor, true_sizes: tf.Tensor) -> Detections:
        """Returns [batch, detections] rows, with boxes as fractions of each image less its padding.

        `images` are [batch, height, width, channels], and `true_sizes` are [batch, 2].
        """

    def detect_in_full(
        self, images: tf.Tensor, true_sizes: tf.Tensor
    ) -> tuple[Detections, dict[str, tf.Tensor]]:
        """Returns the detections, and the OD API's other SavedModel outputs by their names."""
        return self.detect(images, true_sizes), {}

    @property
    @abc.abstractmethod
    def max_detections(self) -> int:
        """Returns the number of rows in an export's outputs."""

    def with_suppression(self, suppress: Callable[..., Any]) -> "Detector":
        """Returns the same model with other suppression, to suit a device or a converter."""
        return self

    @abc.abstractmethod
    def validate(self, batch: Batch, mode: Mode) -> tuple[Detections, dict[str, tf.Tensor]]:
        """Returns the detections and, as [batch], each term for each image as if it were alone."""


@dataclass(frozen=True, kw_only=True)
class AnchoredDetector(Detector):
    """It scores many candidates for each object, and suppresses all but the best."""

    postprocessor: Postprocessor

    @property
    def max_detections(self) -> int:
        return self.postprocessor.max_total

    def make_variables(self, channels: int) -> None:
        # Suppression has no variables, and one row of padding is enough for what follows it.
        brief = self.with_suppression(lambda *_: tf.constant([[NO_PAIR]]))
        Detector.make_variables(brief, channels)

    def with_suppression(self, suppress: Callable[..., Any]) -> "AnchoredDetector":
        return replace(self, postprocessor=replace(self.postprocessor, suppress=suppress))

    def undecoded(self, images: tf.Tensor) -> Undecoded:
        """Returns the outputs before decoding. Only a spec with `tflite_layouts` needs it."""
        raise NotImplementedError


def image_by_image(losses: Callable[..., dict[str, tf.Tensor]], *inputs: Any) -> Any:
    """Calls `losses` on batches of one, because a batch shares its divisors and random draws."""

    def of_one(rows: Any) -> dict[str, tf.Tensor]:
        terms = losses(*tf.nest.map_structure(lambda row: row[None], rows))
        return {name: tf.reduce_sum(term) for name, term in terms.items()}

    names = of_one(tf.nest.map_structure(lambda values: values[0], inputs))
    return tf.map_fn(
        tf.autograph.experimental.do_not_convert(of_one),
        inputs,
        fn_output_signature=dict.fromkeys(names, tf.float32),
    )


def padded_to(images: tf.Tensor, multiple: int) -> tf.Tensor:
    if multiple == 1:
        return images
    extra = -tf.shape(images) % multiple
    padded = tf.pad(images, [[0, 0], [0, extra[1]], [0, extra[2]], [0, 0]])
    sides = [side and side + -side % multiple for side in images.shape[1:3]]
    return tf.ensure_shape(padded, [images.shape[0], *sides, images.shape[3]])


def corner_scale(sizes: tf.Tensor) -> tf.Tensor:
    """Turns heights and widths, [..., 2], into the factors for a box's four numbers, [..., 4]."""
    return tf.cast(tf.concat([sizes, sizes], -1), tf.float32)
