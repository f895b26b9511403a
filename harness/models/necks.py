"""Necks: from a backbone's maps to those that a predictor reads.

The feature pyramid is the OD API's; Model Garden's is another network under the same name. The
BiFPN is EfficientDet's (Tan et al., 2020)."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import tensorflow as tf

from harness.models.backbones import BackboneOptions
from harness.models.layers import (
    BatchNorm,
    ConvStyle,
    Layer,
    LayerStore,
    Mode,
    activation,
    chain,
    max_pool,
)
from harness.specs.backbones import BackboneSpec, Extractor, Tap

_WIDTHS = {2: 512, 3: 256, 4: 256, 5: 128}  # by the map's number
# From a node's learned weights to each input's factor. "sum" has no weights.
_NORMALISERS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "weighted_sum": tf.identity,
    "attention": lambda weights: tf.nn.softmax(weights, axis=0),
    "fast_attention": lambda w: tf.nn.relu(w) / (tf.reduce_sum(tf.nn.relu(w)) + 1e-4),
}
_STYLE = ConvStyle(tf.nn.relu, batch_norm=BatchNorm(momentum=0.99, epsilon=1e-3))
_DECONVOLUTION_WIDTHS = (256, 128, 64)


class ExtraMaps:
    def __init__(
        self, store: LayerStore, style: ConvStyle, options: BackboneOptions, count: int
    ) -> None:
        def unit(name: str, filters: int, size: int, stride: int = 1) -> Layer:
            conv = store.conv(f"{name}_conv", style, filters, size, stride)
            return chain(conv, store.finish(f"{name}_batchnorm", style))

        def stage(number: int) -> Layer:
            base = options.extractor.backbone.extra_map_prefix
            half, full = options.width(_WIDTHS[number] // 2), options.width(_WIDTHS[number])
            narrow = unit(f"{base}_1_Conv2d_{number}_1x1_{half}", half, 1)
            name = f"{base}_2_Conv2d_{number}_3x3_s2_{full}"
            if not options.lite:
                return chain(narrow, unit(name, full, 3, 2))
            depthwise = store.depthwise(f"{name}_depthwise_conv", style, 3, 2)
            finish = store.finish(f"{name}_depthwise_batchnorm", style)
            return chain(narrow, depthwise, finish, unit(name, full, 1))

        self._count, self._taps = count, options.extractor.backbone.first_maps
        self._stages = [stage(number) for number in range(2, count)]

    def __call__(self, backbone: dict[Tap, tf.Tensor], mode: Mode) -> list[tf.Tensor]:
        maps = [backbone[tap] for tap in self._taps]
        for stage in self._stages:
            maps.append(stage(maps[-1], mode))
        return maps[: self._count]


class FeaturePyramid:
    def __init__(
        self,
        store: LayerStore,
        style: ConvStyle,
        extractor: Extractor,
        levels: range,
        depth: int,
        *,
        separable: bool = False,
    ) -> None:
        def unit(name: str, stride: int) -> Layer:
            if separable:
                conv = store.separable(f"{name}_depthwise_conv", style, depth, 3, stride)
            else:
                conv = store.conv(f"{name}_conv", style, depth, 3, stride)
            return chain(conv, store.finish(f"{name}_batchnorm", style))

        self._passes_smoothed = not extractor.tf1
        self._top = extractor.backbone.top_level
        numbers = {level: n for n, level in enumerate(levels, 1) if level <= self._top}
        with_bias = replace(style, use_bias=True)
        self._laterals = {
            level: store.conv(f"projection_{number}", with_bias, depth, 1)
            for level, number in numbers.items()
        }
        self._smoothing = {
            level: unit(f"smoothing_{number}", stride=1)
            for level, number in numbers.items()
            if level < self._top
        }
        stem, first = extractor.backbone.coarse_level_names
        self._coarser = [
            unit(f"bottom_up_{stem}{first + extra}", stride=2)
            for extra in range(len(levels) - len(numbers))
        ]

    def __call__(self, backbone: dict[Tap, tf.Tensor], mode: Mode) -> list[tf.Tensor]:
        """Returns a map of [batch, y, x, depth] for each level, the finest first."""
        passed_down = self._laterals[self._top](backbone[self._top], mode)
        maps = [passed_down]
        for level in reversed(self._smoothing):
            lateral = self._laterals[level](backbone[level], mode)
            merged = lateral + doubled(passed_down, lateral, mode)
            maps.insert(0, self._smoothing[level](merged, mode))
            passed_down = maps[0] if self._passes_smoothed else merged
        for layer in self._coarser:
            maps.append(layer(maps[-1], mode))
        return maps


def doubled(features: tf.Tensor, like: tf.Tensor, mode: Mode) -> tf.Tensor:
    """Repeats each cell 2 x 2, and cuts the result to the size of `like` where that is odd."""
    if mode.training:  # XLA has no gradient for the resize, which is the better op to export.
        count, height, width, depth = tf.unstack(tf.shape(features))
        rows = tf.reshape(tf.concat([features, features], 3), [count * height, -1])
        larger = tf.reshape(tf.concat([rows, rows], 1), [count, 2 * height, 2 * width, depth])
    else:
        larger = tf.image.resize(features, tf.shape(features)[1:3] * 2, method="nearest")
    size = tf.shape(like)
    return tf.ensure_shape(larger[:, : size[1], : size[2]], like.shape)


class _Place(NamedTuple):
    round: int
    direction: str  # "up" or "dn"
    level: int

    def __str__(self) -> str:
        return f"{self.round}_{self.direction}_lvl_{self.level}"


class _Node(NamedTuple):
    inputs: dict[_Place, Layer]
    weights: tf.Variable | None
    finish: Layer


class BiFpn:
    def __init__(
        self,
        store: LayerStore,
        style: ConvStyle,
        levels: range,
        backbone: BackboneSpec,
        *,
        rounds: int,
        filters: int,
        combine_method: str,
        skips_equal_widths: bool,
    ) -> None:
        self._store, self._filters = store, filters
        self._style = replace(style, reaches_pointwise=True)
        self._normalise = _NORMALISERS.get(combine_method)
        self._inputs = {_Place(0, "up", level): n for level, n in backbone.widths.items()}
        # The OD API convolves every backbone map, even one that is as wide as the pyramid.
        self._convolved = {
            place for place, n in self._inputs.items() if not (skips_equal_widths and n == filters)
        }
        self._nodes: dict[_Place, _Node] = {}

        latest = {level: _Place(0, "up", level) for level in levels}
        for level in range(backbone.top_level + 1, levels.stop):
            self._add(latest[level], [latest[level - 1]])
        for number in range(1, rounds + 1):
            before = dict(latest)
            for level in reversed(levels[:-1]):
                latest[level] = _Place(number, "dn", level)
                self._add(latest[level], [before[level], latest[level + 1]])
            for level in levels[1:]:
                inputs = dict.fromkeys([before[level], latest[level], latest[level - 1]])
                latest[level] = _Place(number, "up", level)
                self._add(latest[level], list(inputs))
        self._outputs = list(latest.values())

    def __call__(self, backbone: dict[Tap, tf.Tensor], mode: Mode) -> list[tf.Tensor]:
        maps = {place: backbone[place.level] for place in self._inputs}
        for place, node in self._nodes.items():
            inputs = [layer(maps[source], mode) for source, layer in node.inputs.items()]
            if list(node.inputs)[-1].level > place.level:
                inputs[-1] = doubled(inputs[-1], inputs[0], mode)
            if self._normalise and node.weights is not None:
                factors = tf.unstack(tf.cast(self._normalise(node.weights), inputs[0].dtype))
                inputs = [factor * one for factor, one in zip(factors, inputs, strict=True)]
            maps[place] = node.finish(tf.add_n(inputs), mode)
        return [maps[place] for place in self._outputs]

    def _add(self, place: _Place, sources: list[_Place]) -> None:
        store, style, name = self._store, self._style, f"node_{len(self._nodes):02}/{place}"
        inputs = {source: self._edge(f"{name}/input_{source}", source, place) for source in sources}
        if len(sources) == 1:
            self._nodes[place] = _Node(inputs, None, chain())
            return
        weights = None
        if self._normalise:
            weights = store.ones(f"{name}/combine/bifpn_combine_weights", [len(sources), 1])
        finish = chain(
            activation(style),
            store.separable(f"{name}/post_combine/separable_conv", style, self._filters, 3),
            store.batch_norm(f"{name}/post_combine/batchnorm", style),
        )
        self._nodes[place] = _Node(inputs, weights, finish)

    def _edge(self, name: str, source: _Place, target: _Place) -> Layer:
        layers = []
        if source in self._convolved:
            layers = [
                self._store.conv(f"{name}/1x1_pre_sample/conv", self._style, self._filters, 1),
                self._store.batch_norm(f"{name}/1x1_pre_sample/batchnorm", self._style),
            ]
        return chain(*layers, max_pool(3, 2)) if source.level < target.level else chain(*layers)


class UpsamplingPyramid:
    """Adds each finer map of the backbone on its way, and narrows as it goes."""

    def __init__(
        self, store: LayerStore, backbone: BackboneSpec, *, separable: bool, bilinear: bool
    ) -> None:
        (self._top, width), *finer = backbone.upsampled.items()
        self._bilinear = bilinear
        self._first = store.conv("upsampling/top", _STYLE, width, 1)
        self._levels = {}
        conv = store.separable if separable else store.conv
        for number, (tap, narrower) in enumerate(finer, 1):
            self._levels[tap] = (
                store.conv(f"upsampling/lateral_{number}", _STYLE, width, 1),
                chain(
                    conv(f"upsampling/smoothing_{number}", _STYLE, narrower, 3),
                    store.finish(f"upsampling/smoothing_{number}_bn", _STYLE),
                ),
            )
            width = narrower

    def __call__(self, backbone: dict[Tap, tf.Tensor], mode: Mode) -> list[tf.Tensor]:
        features = self._first(backbone[self._top], mode)
        for tap, (project, smooth) in self._levels.items():
            lateral = project(backbone[tap], mode)
            features = smooth(lateral + self._doubled(features, lateral, mode), mode)
        return [features]

    def _doubled(self, features: tf.Tensor, like: tf.Tensor, mode: Mode) -> tf.Tensor:
        if not self._bilinear:
            return doubled(features, like, mode)
        size = like.shape[1:3] if like.shape[1:3].is_fully_defined() else tf.shape(like)[1:3]
        return tf.cast(tf.image.resize(features, size), features.dtype)


class Deconvolution:
    def __init__(self, store: LayerStore, backbone: BackboneSpec) -> None:
        self._top, layers = backbone.top_level, []
        for number, width in enumerate(_DECONVOLUTION_WIDTHS, 1):
            conv, transposed = (f"deconvolution/{kind}_{number}" for kind in ("conv", "transposed"))
            layers += [
                store.conv(conv, _STYLE, width, backbone.deconvolution_kernel),
                store.finish(f"{conv}_bn", _STYLE),
                store.transposed(transposed, _STYLE, width, 3, 2),
                store.finish(f"{transposed}_bn", _STYLE),
            ]
        self._layers = chain(*layers)

    def __call__(self, backbone: dict[Tap, tf.Tensor], mode: Mode) -> list[tf.Tensor]:
        return [self._layers(backbone[self._top], mode)]
