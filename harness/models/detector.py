"""What training and evaluation ask of any detector."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from harness.geometry.extractors import Extractor
from harness.inputs.batch import Batch
from harness.models.assessment import Assessment
from harness.models.layers import BatchNorm, LayerStore, Mode
from harness.structures import Detections

# "idle" holds layers that the OD API keeps and never runs.
PARTS = ("backbone", "neck", "predictor", "idle")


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

    def regularization_loss(self) -> tf.Tensor:
        penalties = [penalty for store in self.stores.values() for penalty in store.penalties()]
        return tf.add_n(penalties) if penalties else tf.constant(0.0)

    @abc.abstractmethod
    def assess(self, batch: Batch, mode: Mode) -> Assessment: ...

    @abc.abstractmethod
    def detect(self, images: tf.Tensor, true_sizes: tf.Tensor) -> Detections:
        """A padded batch, with boxes as fractions of each image without its padding."""

    @abc.abstractmethod
    def validate(self, batch: Batch, mode: Mode) -> tuple[Detections, dict[str, tf.Tensor]]:
        """From one pass: the detections, and each term for each image as if it were alone."""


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
    """From heights and widths to what a box's four numbers are multiplied by."""
    return tf.cast(tf.concat([sizes, sizes], -1), tf.float32)
