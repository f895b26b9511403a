"""EfficientDet's bidirectional feature pyramid (Tan et al., 2020)."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import tensorflow as tf

from harness.models.layers import ConvStyle, Layer, LayerStore, Mode, activation, chain, max_pool
from harness.models.necks.fpn import doubled
from harness.specs.backbones import BackboneSpec, Tap

# From a node's learned weights to each input's factor. "sum" has no weights.
_NORMALISERS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "weighted_sum": tf.identity,
    "attention": lambda weights: tf.nn.softmax(weights, axis=0),
    "fast_attention": lambda w: tf.nn.relu(w) / (tf.reduce_sum(tf.nn.relu(w)) + 1e-4),
}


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
