"""Mask R-CNN's third stage (He et al., 2017): a small mask for each box. Boxes are in pixels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from harness.config import messages
from harness.models.architectures.faster_rcnn.first_stage import Proposals
from harness.models.architectures.faster_rcnn.second_stage import match_proposals
from harness.models.detector import corner_scale
from harness.models.layers import ConvStyle, Layer, LayerStore, Mode, chain, conv_style
from harness.models.ops.boxes import matched
from harness.models.ops.convolutions import resized_conv
from harness.models.ops.losses import summed
from harness.specs.architectures.faster_rcnn import FasterRcnnSpec
from harness.structures import Instances

MASK_LOSS = "BoxClassifierLoss/mask_loss"


@dataclass(frozen=True, kw_only=True)
class MaskStage:
    head: Layer  # from a box's features to logits, with a channel for each class or one for all
    weight: float
    rows_in_training: int  # The sampler puts positives first, and no other row has a loss.

    def predict(self, features: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Turns features, [batch, boxes, y, x, depth], into logits, [batch, boxes, y, x, slots]."""
        logits = self.head(tf.reshape(features, [-1, *features.shape[2:]]), mode)
        batch, count = tf.unstack(tf.shape(features)[:2])
        return tf.reshape(tf.cast(logits, tf.float32), [batch, count, *logits.shape[1:]])

    def losses(
        self, logits: tf.Tensor, boxes: Proposals, truth: Instances
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the mean loss over all the batch's objects, and each image's own as [batch]."""
        matches = match_proposals(boxes, truth)
        weights = tf.where(boxes.is_real & (matches >= 0), matched(truth.weights, matches), 0.0)
        own = of_class(logits, matched(tf.cast(truth.classes, tf.int64), matches))
        fractions = boxes.boxes / corner_scale(tf.shape(truth.masks)[2:])
        targets = crop_masks(truth.masks, tf.maximum(matches, 0), fractions, own.shape[2:])
        errors = tf.nn.sigmoid_cross_entropy_with_logits(tf.stop_gradient(targets), own)
        sums = summed(summed(errors, [2, 3]) * weights, 1) * self.weight
        cells = tf.reduce_sum(weights, 1) * own.shape[2:].num_elements()
        whole = tf.reduce_sum(sums) / tf.maximum(tf.reduce_sum(cells), 1.0)
        return whole, sums / tf.maximum(cells, 1.0)


def of_class(logits: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """Returns each box's own channel, [batch, boxes, y, x], by a product for a dense gradient."""
    if logits.shape[-1] == 1:
        return logits[..., 0]
    chosen = tf.one_hot(tf.maximum(classes - 1, 0), logits.shape[-1])
    return summed(logits * chosen[:, :, None, None], -1)


def crop_masks(
    masks: tf.Tensor, objects: tf.Tensor, boxes: tf.Tensor, size: tuple[int, int]
) -> tf.Tensor:
    """Crops masks of [batch, objects, y, x] to [batch, boxes, *size]. Boxes are fractions.

    Only the pixels that are sampled become floats, never whole masks.
    """
    batch, (height, width) = (
        tf.shape(masks)[0],
        (tf.cast(tf.shape(masks)[n], tf.int64) for n in (2, 3)),
    )
    rows, down = _neighbours(boxes[..., 0], boxes[..., 2], height, size[0])
    columns, across = _neighbours(boxes[..., 1], boxes[..., 3], width, size[1])
    rows += tf.cast(objects, tf.int64)[..., None] * height
    places = rows[..., None] * width + columns[:, :, None]
    flat = tf.reshape(tf.cast(masks, tf.bool), [batch, -1])  # A GPU cannot gather uint8.
    pixels = tf.cast(tf.gather(flat, places, batch_dims=1), tf.float32)
    top, bottom = tf.split(pixels * down[..., None] * across[:, :, None], 2, axis=2)
    left, right = tf.split(top + bottom, 2, axis=3)
    return left + right


def _neighbours(
    start: tf.Tensor, end: tf.Tensor, pixels: tf.Tensor, side: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns, on one axis, the pixels before the samples, then those after, and their weights."""
    steps = tf.linspace(0.0, 1.0, side) if side > 1 else tf.constant([0.5])
    samples = (start[..., None] + steps * (end - start)[..., None]) * tf.cast(pixels - 1, "float32")
    before = tf.clip_by_value(tf.cast(samples, tf.int64), 0, pixels - 1)
    past = samples - tf.cast(before, tf.float32)
    places = tf.concat([before, tf.minimum(before + 1, pixels - 1)], -1)
    return places, tf.concat([1 - past, past], -1)


def build_mask_stage(store: LayerStore, spec: FasterRcnnSpec, channels: int) -> MaskStage:
    """Builds the mask head, for box features with this many `channels`."""
    config = spec.config
    predictor = config.second_stage_box_predictor.mask_rcnn_box_predictor
    style = conv_style(predictor.conv_hyperparams, spec.extractor)
    # The OD API's rule for a depth of 0: a power of two between the input's and the output's.
    octaves = (2 * math.log2(channels) + 3 * math.log2(config.num_classes)) / 5
    depth = predictor.mask_prediction_conv_depth or 2 ** round(octaves)
    outputs = 1 if predictor.masks_are_class_agnostic else config.num_classes
    rows = config.second_stage_batch_size
    if not (style.batch_norm and spec.trains_batch_norm):  # whose statistics are of every row
        rows = max(1, int(rows * config.second_stage_balance_fraction))
    return MaskStage(
        head=chain(*_head(store, predictor, style, depth, outputs)),
        weight=config.second_stage_mask_prediction_loss_weight,
        rows_in_training=rows,
    )


def _head(
    store: LayerStore,
    config: messages.MaskRCNNBoxPredictor,
    style: ConvStyle,
    depth: int,
    outputs: int,
) -> Iterator[Layer]:
    size, upsamples = (config.mask_height, config.mask_width), config.convolve_then_upsample_masks
    hidden = config.mask_prediction_num_conv_layers - 1 + upsamples
    last = ConvStyle(initializer=style.initializer, regularizer=style.regularizer)
    for number in range(hidden + 1):
        name = f"MaskConv_{number}" if number else "MaskConv"  # numbered as on TensorFlow 1
        own, filters = (style, depth) if number < hidden else (last, outputs)
        if upsamples and number == hidden - 1:
            yield lambda features, _mode: _repeated(features, size)
        if upsamples or number:
            yield store.conv(name, own, filters, 3)
        else:
            yield _resizing_conv(store, name, own, filters, size)
        yield store.finish(f"{name}_BN", own)


def _resizing_conv(
    store: LayerStore, name: str, style: ConvStyle, filters: int, size: tuple[int, int]
) -> Layer:
    conv = store.conv(name, style, filters, 3)

    def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
        if f"{name}/kernel" not in store.variables:
            conv(features, mode)  # which makes them
        outputs = resized_conv(features, store.variables[f"{name}/kernel"], size)
        if not style.use_bias:
            return outputs
        return tf.nn.bias_add(outputs, tf.cast(store.variables[f"{name}/bias"], outputs.dtype))

    return call


def _repeated(features: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Repeats each cell as many whole times as fit into `size`."""
    _, rows, columns, depth = features.shape
    down, across = max(1, size[0] // rows), max(1, size[1] // columns)
    cells = tf.tile(tf.reshape(features, [-1, 1, columns, depth]), [1, down, 1, across])
    return tf.reshape(cells, [-1, rows * down, columns * across, depth])
