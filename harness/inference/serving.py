"""A checkpoint's detector as one function from pixels to the OD API's outputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from harness.config import messages
from harness.findings.finding import stop
from harness.images.drawing import Pixels
from harness.inference.runtimes.base import (
    CLASSES,
    COUNT,
    INPUT,
    Detect,
    DetectionFailed,
    InputType,
    output_name,
    read_outputs,
)
from harness.inference.tile_graph import TileGraph
from harness.inputs.preprocess import Preprocessor
from harness.models.build import build_model
from harness.models.detector import Detector
from harness.models.weights.loading import load_for_evaluation, load_published
from harness.records.example import IMAGE_KEY
from harness.runtime.tf_logs import cause_of
from harness.specs.published import Published
from harness.specs.tiles import Tiling
from harness.structures import Detections

_PARTS = ("backbone", "neck", "predictor")


def weights_of(model: Detector) -> dict[str, tf.Variable]:
    return model.variables(_PARTS)


def restore(config: messages.Pipeline, checkpoint: Path | Published) -> Detector:
    model = build_model(config)
    if isinstance(checkpoint, Published):
        load_published(model, checkpoint)
    else:
        load_for_evaluation(model, str(checkpoint), averaged=config.eval_config.use_moving_averages)
    for name, variable in weights_of(model).items():
        if not np.isfinite(variable).all():
            raise stop(
                "weights-not-finite",
                f"{name} holds NaN or infinity, so the model would detect nothing",
                "fix: name an earlier checkpoint with --checkpoint",
                file=checkpoint.source if isinstance(checkpoint, Published) else str(checkpoint),
            )
    return model


def load_checkpoint(config: messages.Pipeline, checkpoint: Path | Published) -> Detect:
    """Returns a function that detects in one image or tile, traced once for every size."""
    serve = serving_function(restore(config, checkpoint), Preprocessor.for_config(config))

    def detect(pixels: Pixels) -> Detections:
        try:
            return read_outputs(serve(tf.constant(pixels[None])))
        except tf.errors.OpError as error:
            raise DetectionFailed(cause_of(error)) from None

    return detect


def serving_function(
    model: Detector,
    preprocessor: Preprocessor,
    input_type: InputType = "image_tensor",
    *,
    in_full: bool = False,
) -> Any:
    """Returns the function that exports serve. `in_full` adds the OD API's other outputs."""
    shape, dtype, to_pixels = _INPUTS[input_type]

    def serve(input_tensor: tf.Tensor) -> dict[str, tf.Tensor]:
        if shape[0] == 1:
            image, size = preprocessor(tf.squeeze(input_tensor, 0))
            images, sizes = image[None], size[None]
        else:
            images, sizes = tf.map_fn(
                tf.autograph.experimental.do_not_convert(lambda one: preprocessor(to_pixels(one))),
                input_tensor,
                fn_output_signature=(
                    tf.TensorSpec(preprocessor.image_shape),
                    tf.TensorSpec([2], tf.int32),
                ),
            )
        found, others = (
            model.detect_in_full(images, sizes) if in_full else (model.detect(images, sizes), {})
        )
        return as_outputs(found, others, shape[0], model.max_detections)

    spec = tf.TensorSpec(shape, dtype, INPUT)
    return tf.function(serve, input_signature=[spec], autograph=False)


def view_detector(model: Detector, preprocessor: Preprocessor, dtype: Any = tf.uint8) -> Any:
    """Returns a function from one tile's pixels to `max_detections` rows, all in float32."""

    def detect(pixels: tf.Tensor) -> Detections:
        image, size = preprocessor(pixels)
        found = model.detect(image[None], size[None]).map(lambda part: tf.cast(part, tf.float32))
        return found.map(lambda part: tf.squeeze(_padded(part, 1, model.max_detections), 0))

    spec = tf.TensorSpec([None, None, 3], dtype)
    return tf.function(detect, input_signature=[spec], autograph=False)


def spec_of(detect: Any) -> Detections:
    """Returns the spec of what a `view_detector` gives."""
    found: Detections = detect.get_concrete_function().structured_outputs
    return found.map(lambda column: tf.TensorSpec(column.shape, column.dtype))


def tiled_serving_function(
    model: Detector, preprocessor: Preprocessor, tiling: Tiling, input_type: InputType
) -> Any:
    """Returns the function that a tiled export serves. Its rows are as many as were detected."""
    shape, dtype, to_pixels = _INPUTS[input_type]
    pixel_type = tf.uint8 if dtype == tf.string else dtype
    steps = TileGraph(tiling, view_detector(model, preprocessor, pixel_type))
    spec = spec_of(steps.detect)
    of_image = {
        name: tf.RaggedTensorSpec([None, *column.shape[1:]], tf.float32, ragged_rank=0)
        for name, column in spec.columns().items()
    }

    def detect(one: tf.Tensor) -> dict[str, tf.Tensor]:
        return steps(to_pixels(one), spec).columns()

    def serve(input_tensor: tf.Tensor) -> dict[str, tf.Tensor]:
        if shape[0] == 1:
            columns = {
                name: rows[None] for name, rows in detect(tf.squeeze(input_tensor, 0)).items()
            }
        else:
            plain = tf.autograph.experimental.do_not_convert(detect)
            ragged = tf.map_fn(
                plain, input_tensor, fn_output_signature=of_image, parallel_iterations=1
            )
            columns = {name: rows.to_tensor() for name, rows in ragged.items()}
        return merged_outputs(Detections(**columns))

    return tf.function(serve, input_signature=[tf.TensorSpec(shape, dtype, INPUT)], autograph=False)


def merged_outputs(found: Detections) -> dict[str, tf.Tensor]:
    """Does `as_outputs` for [batch, rows] detections whose rows differ from call to call."""
    outputs = {output_name(k): tf.cast(v, tf.float32) for k, v in found.columns().items()}
    counts = tf.reduce_sum(tf.cast(outputs[CLASSES] > 0, tf.float32), 1)
    return outputs | {CLASSES: tf.maximum(outputs[CLASSES], 1.0), COUNT: counts}


def as_outputs(
    found: Detections, others: dict[str, tf.Tensor], batch: int | None, rows: int
) -> dict[str, tf.Tensor]:
    """Returns float32 outputs. Each detection_* is [batch, rows, ...], and the count [batch]."""
    outputs = {}
    for name, values in ({output_name(k): v for k, v in found.columns().items()} | others).items():
        values = tf.cast(values, tf.float32)
        outputs[name] = _padded(values, batch, rows) if name.startswith(output_name("")) else values
    # The OD API's padding has class 1, and code written for it looks up every row's name.
    outputs[CLASSES] = tf.maximum(outputs[CLASSES], 1.0)
    counts = tf.reduce_sum(tf.cast(found.classes > 0, tf.float32), 1)
    return outputs | {COUNT: tf.reshape(counts, [batch or -1])}


def _padded(values: tf.Tensor, batch: int | None, rows: int) -> tf.Tensor:
    inner = values.shape[2:].as_list()
    edges = [[0, 0], [0, rows - tf.shape(values)[1]], *([0, 0] for _ in inner)]
    return tf.reshape(tf.pad(values, edges), [batch or -1, rows, *inner])


def _decoded(encoded: tf.Tensor) -> tf.Tensor:
    pixels = tf.io.decode_image(encoded, channels=3, expand_animations=False)
    return tf.ensure_shape(pixels, [None, None, 3])


def _image_of(example: tf.Tensor) -> tf.Tensor:
    features = {IMAGE_KEY: tf.io.FixedLenFeature([], tf.string)}
    return _decoded(tf.io.parse_single_example(example, features)[IMAGE_KEY])


# Each input's shape and type, and how one of its rows gives pixels.
_INPUTS: dict[InputType, tuple[list[int | None], tf.DType, Callable[[tf.Tensor], tf.Tensor]]] = {
    "image_tensor": ([1, None, None, 3], tf.uint8, tf.identity),
    "float_image_tensor": ([None, None, None, 3], tf.float32, tf.identity),
    "encoded_image_string_tensor": ([None], tf.string, _decoded),
    "tf_example": ([None], tf.string, _image_of),
}
