"""The decoder: it picks the encoder's best cells as queries, and refines their boxes in layers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_keras import initializers

from harness.config import messages
from harness.models import transformer
from harness.models.architectures.d_fine.denoising import NoisyQueries
from harness.models.architectures.d_fine.refinement import Bins, logit
from harness.models.backbones.hgnet_v2 import STYLE
from harness.models.layers import Layer, LayerStore, Mode, chain
from harness.models.ops.deformable import Pyramid, numbers, sample
from harness.models.ops.losses import summed
from harness.models.transformer import layer_norm, linear, mlp, sides

_FIRST_SCORE = 0.01
_FINEST_ANCHOR = 0.05  # as a fraction of the image's side; it doubles with each map
_MARGIN = 0.01  # A cell whose centre is nearer than this to an edge is blanked.
_PEAKS = 4  # of each edge's distribution, from which its box's quality is judged


class Prediction(NamedTuple):
    logits: tf.Tensor  # [batch, queries, classes]
    boxes: tf.Tensor  # [batch, queries, 4], centred
    edges: tf.Tensor | None = None  # [batch, queries, 4, bins + 1]: the distributions' logits


class Decoded(NamedTuple):
    """Every prediction. In all but the proposals, any denoising queries come first."""

    proposals: Prediction
    guesses: Prediction  # the first layer's plain boxes, from which every layer's edges are shifts
    layers: list[Prediction]
    bins: Bins


class Decoder:
    def __init__(
        self, store: LayerStore, heads: LayerStore, config: messages.DFine, points: Sequence[int]
    ) -> None:
        """`heads` is for the layers that have a row for each class."""
        settings, width, classes = config.decoder, config.decoder.hidden_size, config.num_classes
        self._queries, self._bins = config.num_queries, settings.num_bins
        # They are stored with the weights, and those of one published model differ from its config.
        self._reach, self._curvature = (
            store.constant(f"decoder/{name}", [value])
            for name, value in (("up", 0.5), ("reg_scale", 4.0))
        )

        def class_head(name: str) -> Layer:
            bias = math.log(_FIRST_SCORE / (1 - _FIRST_SCORE))
            return linear(heads, name, width, classes, initializer=STYLE.initializer, bias=bias)

        self._project = chain(
            linear(store, "proposals/projection", width, width),
            layer_norm(store, "proposals/norm", width),
        )
        self._score_cells = class_head("proposals/class_embed")
        self._place_cells = _head(store, "proposals/bbox_embed", [width] * 3, 4)
        self._embed_boxes = mlp(store, "decoder/query_pos_head", [4, 2 * width, width])
        self._guess = _head(store, "decoder/pre_bbox_head", [width] * 3, 4)
        depths, judged = range(settings.num_layers), [4 * (_PEAKS + 1), settings.quality_size]
        self._layers = [_Layer(store, f"decoder/layers/{n}", settings, points) for n in depths]
        self._score = [class_head(f"decoder/class_embed/{n}") for n in depths]
        self._refine = [
            _head(store, f"decoder/bbox_embed/{n}", [width] * 3, 4 * (self._bins + 1))
            for n in depths
        ]
        self._judge = [_head(store, f"decoder/lqe_layers/{n}/reg_conf", judged, 1) for n in depths]
        if config.denoising.num_queries:
            self._embeddings = heads.variable(
                "denoising_class_embed/kernel",
                [width, classes],
                lambda seed: initializers.RandomNormal(stddev=1.0, seed=seed),
            )

    def __call__(
        self, pyramid: Pyramid, mode: Mode, noisy: NoisyQueries | None = None, *, scores_all: bool
    ) -> Decoded:
        """Without `scores_all`, `layers` holds the last alone."""
        queries, proposals = self._propose(pyramid, mode)
        boxes, allowed = tf.stop_gradient(proposals.boxes), None
        if noisy:
            labels = tf.matmul(noisy.labels, self._embeddings, transpose_b=True)
            queries = tf.concat([tf.cast(labels, queries.dtype), queries], 1)
            boxes, allowed = tf.concat([noisy.boxes, boxes], 1), noisy.visibility(self._queries)
        bins = Bins.of(self._bins, self._reach, self._curvature)
        predictions, earlier, edges = [], 0.0, 0.0
        for number, layer in enumerate(self._layers):
            places = tf.clip_by_value(self._embed_boxes(boxes, mode), -10.0, 10.0)
            queries = layer(queries, places, boxes, pyramid, allowed, mode)
            logits = _float(self._score[number](queries, mode))
            if not number:
                plain = tf.sigmoid(_float(self._guess(queries, mode)) + logit(boxes))
                guesses, origins = Prediction(logits, plain), tf.stop_gradient(plain)
            change = _float(self._refine[number](queries + earlier, mode))
            edges += tf.reshape(change, [*sides(change)[:2], 4, self._bins + 1])
            probabilities = tf.nn.softmax(edges)
            refined = bins.boxes(origins, probabilities)
            if scores_all or layer is self._layers[-1]:
                logits += _float(self._judge[number](_sharpness(probabilities), mode))
                predictions.append(Prediction(logits, refined, edges))
            boxes, earlier = tf.stop_gradient(refined), tf.stop_gradient(queries)
        return Decoded(proposals, guesses, predictions, bins)

    def _propose(self, pyramid: Pyramid, mode: Mode) -> tuple[tf.Tensor, Prediction]:
        """Returns the first queries, [batch, queries, width], and their proposed boxes."""
        anchors = _anchors(pyramid.sizes)
        is_inside = tf.reduce_min(tf.minimum(anchors, 1 - anchors), 1, keepdims=True) > _MARGIN
        cells = pyramid.cells * tf.cast(is_inside, pyramid.cells.dtype)
        # Only the chosen cells have a gradient, so it is cheaper to compute those twice.
        logits = self._score_cells(self._project(tf.stop_gradient(cells), mode), mode)
        chosen = _best(tf.stop_gradient(tf.reduce_max(_float(logits), 2)), self._queries)
        queries = self._project(tf.gather(cells, chosen, batch_dims=1), mode)
        starts = tf.gather(tf.where(is_inside, logit(anchors), 100.0), chosen)
        boxes = tf.sigmoid(_float(self._place_cells(queries, mode)) + starts)
        return tf.stop_gradient(queries), Prediction(
            _float(self._score_cells(queries, mode)), boxes
        )


class _Layer:
    """The queries attend to each other, and then to points of the maps around their boxes."""

    def __init__(
        self, store: LayerStore, scope: str, settings: messages.DFine_Decoder, points: Sequence[int]
    ) -> None:
        width, heads, hidden = settings.hidden_size, settings.num_heads, settings.feed_forward_size
        self._heads, self._points, samples = heads, points, heads * sum(points)
        self._attend = transformer.attention(store, f"{scope}/self_attn", width, heads)
        self._offsets = _from_zero(
            store,
            f"{scope}/encoder_attn/sampling_offsets",
            width,
            2 * samples,
            _rays(heads, points),
        )
        self._weights = _from_zero(store, f"{scope}/encoder_attn/attention_weights", width, samples)
        self._gate = _from_zero(store, f"{scope}/gateway/gate", 2 * width, 2 * width)
        self._feed_forward = transformer.feed_forward(store, scope, width, hidden, tf.nn.relu)
        self._norms = [
            layer_norm(store, f"{scope}/{name}", width)
            for name in ("self_attn_layer_norm", "gateway/norm", "final_layer_norm")
        ]

    def __call__(
        self,
        queries: tf.Tensor,
        places: tf.Tensor,
        boxes: tf.Tensor,
        pyramid: Pyramid,
        allowed: tf.Tensor | None,
        mode: Mode,
    ) -> tf.Tensor:
        """Returns new [batch, queries, width] queries. `places` is their boxes' embedding."""
        placed = queries + places
        attended = self._attend(placed, placed, queries, mode, allowed)
        queries = self._norms[0](queries + attended, mode)
        both = tf.concat([queries, self._look(queries + places, boxes, pyramid, mode)], 2)
        kept, seen = tf.split(both * tf.sigmoid(self._gate(both, mode)), 2, 2)
        queries = self._norms[1](kept + seen, mode)
        queries += self._feed_forward(queries, mode)
        if queries.dtype == tf.float16:
            queries = tf.clip_by_value(queries, tf.float16.min, tf.float16.max)
        return self._norms[2](queries, mode)

    def _look(
        self, queries: tf.Tensor, boxes: tf.Tensor, pyramid: Pyramid, mode: Mode
    ) -> tf.Tensor:
        shape = [*sides(queries)[:2], self._heads, sum(self._points)]
        weights = tf.nn.softmax(tf.reshape(_float(self._weights(queries, mode)), shape))
        offsets = tf.unstack(tf.reshape(_float(self._offsets(queries, mode)), [-1, 2]), axis=1)
        steps = [0.5 / count for count in self._points for _ in range(count)]
        x, y, width, height = tf.split(boxes[:, :, None], 4, 3)
        x += tf.reshape(offsets[0], shape) * (width * steps)
        y += tf.reshape(offsets[1], shape) * (height * steps)
        return sample(pyramid, self._points, x, y, weights)


def _anchors(sizes: tf.Tensor) -> tf.Tensor:
    """Returns a centred box for each cell, [cells, 4], of maps whose sizes are [maps, 2]."""
    boxes = []
    for number, size in enumerate(tf.unstack(sizes)):
        width, height = tf.unstack(size)
        cells = tf.range(width * height) + 0.5
        rows = tf.floor(cells / width)
        side = tf.ones_like(cells) * (_FINEST_ANCHOR * 2**number)
        boxes.append(
            tf.stack([(cells - rows * width) / width, (rows + 0.5) / height, side, side], 1)
        )
    return tf.concat(boxes, 0)


def _best(scores: tf.Tensor, count: int) -> tf.Tensor:
    """Returns [batch, count] places in [batch, cells]. If cells run out, the last is repeated."""
    if (scores.shape[1] or 0) >= count:
        return tf.cast(tf.math.top_k(scores, count).indices, tf.int64)
    padded = tf.pad(scores, [[0, 0], [0, count]], constant_values=tf.float32.min)
    places = tf.cast(tf.math.top_k(padded, count).indices, tf.int64)
    return tf.minimum(places, tf.shape(scores, tf.int64)[1] - 1)


def _sharpness(probabilities: tf.Tensor) -> tf.Tensor:
    """Returns each edge's highest probabilities and their mean, as [batch, queries, 20]."""
    rows = tf.reshape(probabilities, [-1, probabilities.shape[3]])
    # The gradient of top_k's values would be computed on the host.
    places = tf.cast(tf.math.top_k(tf.stop_gradient(rows), _PEAKS).indices, tf.int64)
    starts = numbers(sides(rows)[0])[:, None] * rows.shape[1]
    peaks = tf.gather(tf.reshape(rows, [-1]), places + starts)
    peaks = tf.concat([peaks, summed(peaks, 1)[:, None] / _PEAKS], 1)
    return tf.reshape(peaks, [*sides(probabilities)[:2], 4 * (_PEAKS + 1)])


def _rays(heads: int, points: Sequence[int]) -> list[float]:
    """Returns the first offsets: each head looks further and further in a direction of its own."""
    angles = np.arange(heads) * 2 * math.pi / heads
    directions = np.stack([np.cos(angles), np.sin(angles)], 1)
    directions /= np.abs(directions).max(1, keepdims=True)
    distances = np.concatenate([np.arange(1, count + 1) for count in points])
    return list(map(float, (directions[:, None] * distances[:, None]).ravel()))


def _head(store: LayerStore, name: str, widths: list[int], units: int) -> Layer:
    """Makes an MLP whose output starts at zero, so that at first it changes nothing."""
    last = _from_zero(store, f"{name}/layer_{len(widths) - 1}", widths[-1], units)
    return chain(mlp(store, name, widths), lambda features, _mode: tf.nn.relu(features), last)


def _from_zero(
    store: LayerStore, name: str, inputs: int, units: int, bias: float | list[float] = 0.0
) -> Layer:
    return linear(store, name, inputs, units, initializer=lambda seed: tf.zeros, bias=bias)


def _float(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float32)
