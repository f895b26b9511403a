"""Saving a detector as one function from pixels to the OD API's outputs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from harness.deploy.found import BOXES, CLASSES, COUNT, INPUT, SCORES, SIGNATURE
from harness.inputs.preprocess import Preprocessor
from harness.models.architectures.faster_rcnn.detector import FasterRcnn
from harness.models.architectures.ssd.detector import Ssd
from harness.models.detector import Detector
from harness.models.ops.postprocess import suppress_class_by_class
from harness.runtime.tf_logs import quietly

_PARTS = ("backbone", "neck", "predictor")


class _LitePreprocessor(Preprocessor):
    """TFLite has no op that asserts a shape, and cannot resize from uint8 to float in one op."""

    @property
    def image_shape(self) -> tuple[int | None, ...]:
        return None, None, None

    def __call__(self, pixels: tf.Tensor, *args: Any, **kwargs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        image, size = super().__call__(tf.cast(pixels, tf.float32), *args, **kwargs)
        return tf.reshape(image, super().image_shape), size


def weights_of(model: Detector) -> dict[str, tf.Variable]:
    return model.variables(_PARTS)


def save(model: Detector, preprocessor: Preprocessor, folder: Path, *, lite: bool = False) -> None:
    """It tracks variables alone, so loading it needs no Keras. `lite` is for TFLite's converter."""
    assert isinstance(model, Ssd | FasterRcnn)
    rows = model.postprocessor.max_total
    preprocess = _LitePreprocessor(**vars(preprocessor)) if lite else preprocessor
    if lite:  # Combined suppression is not one of its built-in ops.
        postprocessor = replace(model.postprocessor, suppress=suppress_class_by_class)
        model = replace(model, postprocessor=postprocessor)

    def serve(input_tensor: tf.Tensor) -> dict[str, tf.Tensor]:
        image, size = preprocess(tf.squeeze(input_tensor, 0))
        found = model.detect(image[None], size[None])
        return {
            BOXES: _padded(found.boxes, [1, rows, 4]),
            SCORES: _padded(found.scores, [1, rows]),
            # The OD API's padding has class 1, and code written for it looks up every row's name.
            CLASSES: tf.maximum(_padded(tf.cast(found.classes, tf.float32), [1, rows]), 1.0),
            COUNT: tf.reshape(tf.reduce_sum(tf.cast(found.classes > 0, tf.float32)), [1]),
        }

    module = tf.Module()
    module.weights = weights_of(model)
    spec = tf.TensorSpec([1, None, None, 3], tf.uint8, INPUT)
    module.__call__ = tf.function(serve, input_signature=[spec], autograph=False)
    with quietly():
        tf.saved_model.save(
            module,
            str(folder),
            signatures={SIGNATURE: module.__call__},
            options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
        )


def _padded(values: tf.Tensor, shape: list[int]) -> tf.Tensor:
    edges = [[0, 0], [0, shape[1] - tf.shape(values)[1]], [0, 0]][: len(shape)]
    return tf.reshape(tf.pad(values, edges), shape)
