"""A checkpoint's detector as one function from pixels to the OD API's outputs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from harness.config import messages
from harness.deploy.signature import (
    BOXES,
    CLASSES,
    COUNT,
    INPUT,
    SCORES,
    SIGNATURE,
    Detect,
    DetectionFailed,
    read_outputs,
)
from harness.drawing.pictures import Pixels
from harness.findings.finding import stop
from harness.inputs.preprocess import Preprocessor
from harness.models.build import build_model
from harness.models.detector import Detector
from harness.models.ops.postprocess import suppress_class_by_class
from harness.models.weights.loading import load_for_evaluation
from harness.runtime.tf_logs import cause_of, quietly
from harness.structures import Detections

_PARTS = ("backbone", "neck", "predictor")


class _PlainPreprocessor(Preprocessor):
    """TFLite has no op that asserts a shape, and cannot resize from uint8 to float in one op."""

    @property
    def image_shape(self) -> tuple[int | None, ...]:
        return None, None, None

    def __call__(self, pixels: tf.Tensor, *args: Any, **kwargs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        image, size = super().__call__(tf.cast(pixels, tf.float32), *args, **kwargs)
        return tf.reshape(image, super().image_shape), size


def weights_of(model: Detector) -> dict[str, tf.Variable]:
    return model.variables(_PARTS)


def restore(config: messages.Pipeline, checkpoint: Path) -> Detector:
    model = build_model(config)
    load_for_evaluation(model, str(checkpoint), averaged=config.eval_config.use_moving_averages)
    for name, variable in weights_of(model).items():
        if not np.isfinite(variable).all():
            raise stop(
                "weights-not-finite",
                f"{name} holds NaN or infinity, so the model would detect nothing",
                "fix: name an earlier checkpoint with --checkpoint",
                file=str(checkpoint),
            )
    return model


def load_checkpoint(config: messages.Pipeline, checkpoint: Path) -> Detect:
    """It detects as its export would, and is traced once for images of every size."""
    serve = _serving_function(restore(config, checkpoint), Preprocessor.for_config(config))

    def detect(pixels: Pixels) -> Detections:
        try:
            return read_outputs(serve(tf.constant(pixels[None])))
        except tf.errors.OpError as error:
            raise DetectionFailed(cause_of(error)) from None

    return detect


def save(
    model: Detector, preprocessor: Preprocessor, folder: Path, *, plain_ops: bool = False
) -> None:
    """It tracks variables alone, so loading it needs no Keras. `plain_ops` is for a converter."""
    if plain_ops:
        preprocessor = _PlainPreprocessor(**vars(preprocessor))
        # Only TensorFlow has combined suppression.
        postprocessor = replace(model.postprocessor, suppress=suppress_class_by_class)
        model = replace(model, postprocessor=postprocessor)
    module = tf.Module()
    module.weights = weights_of(model)
    module.__call__ = _serving_function(model, preprocessor)
    with quietly():
        tf.saved_model.save(
            module,
            str(folder),
            signatures={SIGNATURE: module.__call__},
            options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
        )


def _serving_function(model: Detector, preprocessor: Preprocessor) -> Any:
    rows = model.postprocessor.max_total

    def serve(input_tensor: tf.Tensor) -> dict[str, tf.Tensor]:
        image, size = preprocessor(tf.squeeze(input_tensor, 0))
        found = model.detect(image[None], size[None])
        return {
            BOXES: _padded(found.boxes, [1, rows, 4]),
            SCORES: _padded(found.scores, [1, rows]),
            # The OD API's padding has class 1, and code written for it looks up every row's name.
            CLASSES: tf.maximum(_padded(tf.cast(found.classes, tf.float32), [1, rows]), 1.0),
            COUNT: tf.reshape(tf.reduce_sum(tf.cast(found.classes > 0, tf.float32)), [1]),
        }

    spec = tf.TensorSpec([1, None, None, 3], tf.uint8, INPUT)
    return tf.function(serve, input_signature=[spec], autograph=False)


def _padded(values: tf.Tensor, shape: list[int]) -> tf.Tensor:
    edges = [[0, 0], [0, shape[1] - tf.shape(values)[1]], [0, 0]][: len(shape)]
    return tf.reshape(tf.pad(values, edges), shape)
