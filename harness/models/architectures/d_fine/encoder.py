"""The hybrid encoder: attention on the coarsest map, and then fusion down and up the pyramid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from harness.config import messages
from harness.models import transformer
from harness.models.layers import ConvStyle, Layer, LayerStore, Mode, activation, chain
from harness.models.ops.deformable import Pyramid
from harness.models.transformer import sides

Encoder = Callable[[Sequence[tf.Tensor], Mode], Pyramid]  # from maps, the finest first

_TEMPERATURE = 10_000


def build_encoder(
    store: LayerStore, style: ConvStyle, config: messages.DFine, levels: int
) -> Encoder:
    settings, width = config.encoder, config.encoder.hidden_size
    plain = _Maker(store, replace(style, activation=tf.identity))
    active = _Maker(store, replace(style, activation=_silu))
    entries = [plain.conv(f"encoder/input_proj/{n}", width) for n in range(levels)]
    attend, steps = _attention(store, settings), range(levels - 1)
    laterals = [plain.conv(f"encoder/lateral_convs/{n}", width) for n in steps]
    downwards = [active.fusion(f"encoder/fpn_blocks/{n}", settings) for n in steps]
    halvings = [plain.halving(f"encoder/downsample_convs/{n}", width) for n in steps]
    upwards = [active.fusion(f"encoder/pan_blocks/{n}", settings) for n in steps]
    wanted = config.decoder.hidden_size
    exits = [
        chain() if wanted == width else plain.conv(f"decoder/input_proj/{n}", wanted)
        for n in range(levels)
    ]

    def call(features: Sequence[tf.Tensor], mode: Mode) -> Pyramid:
        maps = [entry(one, mode) for entry, one in zip(entries, features, strict=True)]
        maps[-1] = attend(maps[-1], mode)
        for level, lateral, fuse in zip(reversed(steps), laterals, downwards, strict=True):
            maps[level + 1] = lateral(maps[level + 1], mode)
            maps[level] = fuse(tf.concat([_doubled(maps[level + 1]), maps[level]], 3), mode)
        for level, halve, fuse in zip(steps, halvings, upwards, strict=True):
            maps[level + 1] = fuse(tf.concat([halve(maps[level], mode), maps[level + 1]], 3), mode)
        cells = [_as_cells(last(one, mode)) for last, one in zip(exits, maps, strict=True)]
        sizes = [sides(one)[2:0:-1] for one in maps]
        return Pyramid(tf.concat(cells, 1), tf.cast(sizes, tf.float32))

    return call


def positions(
    height: tf.Tensor | int, width: tf.Tensor | int, channels: int, *, by_row: bool
) -> tf.Tensor:
    """Returns [cells, channels]: the sines and cosines of each cell's row, and of its column."""
    cells = tf.range(tf.cast(height * width, tf.float32))[:, None]
    length = tf.cast(width if by_row else height, tf.float32)
    rows = tf.floor((cells + 0.5) / length)
    rates = (_TEMPERATURE ** -(np.arange(channels // 4) / (channels // 4))).astype(np.float32)
    angles = rows * rates, (cells - rows * length) * rates
    return tf.concat([wave(angle) for angle in angles for wave in (tf.sin, tf.cos)], 1)


def _attention(store: LayerStore, settings: messages.DFine_Encoder) -> Layer:
    width, hidden = settings.hidden_size, settings.feed_forward_size
    layers = [
        (
            transformer.attention(store, f"{scope}/self_attn", width, settings.num_heads),
            transformer.layer_norm(store, f"{scope}/self_attn_layer_norm", width),
            transformer.feed_forward(store, scope, width, hidden, _gelu),
            transformer.layer_norm(store, f"{scope}/final_layer_norm", width),
        )
        for scope in (f"encoder/layers/{n}" for n in range(settings.num_layers))
    ]

    def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
        cells, (_, rows, columns, _) = _as_cells(features), sides(features)
        places = positions(rows, columns, width, by_row=settings.positions_by_row)
        for attend, first_norm, feed_forward, last_norm in layers:
            placed = cells + tf.cast(places, cells.dtype)
            cells = first_norm(cells + attend(placed, placed, cells, mode), mode)
            cells = last_norm(cells + feed_forward(cells, mode), mode)
        return tf.reshape(cells, sides(features))

    return call


@dataclass(frozen=True)
class _Maker:
    store: LayerStore
    style: ConvStyle

    def conv(self, name: str, width: int, size: int = 1) -> Layer:
        return chain(self._linear(name, width, size), activation(self.style))

    def halving(self, scope: str, width: int) -> Layer:
        return chain(
            self.conv(f"{scope}/conv1", width),
            self.store.depthwise(f"{scope}/conv2/conv", self.style, 3, 2, pad_evenly=True),
            self.store.finish(f"{scope}/conv2/norm", self.style),
        )

    def fusion(self, scope: str, settings: messages.DFine_Encoder) -> Layer:
        """Makes a GELAN block (Wang et al., 2024), which mixes two maps that have been joined."""
        width, inner = settings.hidden_size, settings.fusion_size
        entry, last = self.conv(f"{scope}/conv1", 2 * width), self.conv(f"{scope}/conv4", width)
        first, second = (
            chain(
                self._cross_stage(f"{scope}/csp_rep{n}", inner, settings.fusion_blocks),
                self.conv(f"{scope}/conv{n + 1}", inner, 3),
            )
            for n in (1, 2)
        )

        def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
            features = entry(features, mode)
            deeper = first(features[..., width:], mode)
            return last(tf.concat([features, deeper, second(deeper, mode)], 3), mode)

        return call

    def _cross_stage(self, scope: str, width: int, blocks: int) -> Layer:
        deep = [self.conv(f"{scope}/conv1", width)]
        for name in (f"{scope}/bottlenecks/{n}" for n in range(blocks)):
            pair = self._linear(f"{name}/conv1", width, 3), self._linear(f"{name}/conv2", width, 1)
            deep += [_added(*pair), activation(self.style)]
        return _added(chain(*deep), self.conv(f"{scope}/conv2", width))

    def _linear(self, name: str, width: int, size: int) -> Layer:
        return self.store.normalised_conv(f"{name}/conv", f"{name}/norm", self.style, width, size)


def _added(first: Layer, second: Layer) -> Layer:
    return lambda features, mode: first(features, mode) + second(features, mode)


def _gelu(features: tf.Tensor) -> tf.Tensor:
    # TensorFlow's own uses erfc, which ONNX lacks. TFLite's converter knows this very form.
    return 0.5 * features * (1.0 + tf.math.erf(features / 2**0.5))


def _silu(features: tf.Tensor) -> tf.Tensor:
    return features * tf.sigmoid(features)  # TensorFlow's own computes the sigmoid twice.


def _as_cells(features: tf.Tensor) -> tf.Tensor:
    batch, height, width, channels = sides(features)
    return tf.reshape(features, [batch, height * width, channels])


def _doubled(features: tf.Tensor) -> tf.Tensor:
    """Repeats each cell of [batch, y, x, channels] twice each way."""
    batch, height, width, channels = sides(features)
    across = tf.concat([features, features], 3)
    rows = tf.reshape(across, [batch, height, 2 * width * channels])
    return tf.reshape(tf.concat([rows, rows], 2), [batch, 2 * height, 2 * width, channels])
