"""HGNetV2, from PaddleClas, as D-FINE uses it."""

import functools
from dataclasses import dataclass, replace

import tensorflow as tf
from tf_keras import initializers

from harness.models.backbones import Backbone, BackboneOptions, joined, with_shortcut
from harness.models.layers import BatchNorm, ConvStyle, Layer, LayerStore, Mode, activation, chain
from harness.models.weights.naming import BackboneNames
from harness.specs.hgnet import HGNETS, HgNet, Stage

# PyTorch's defaults.
STYLE = ConvStyle(
    activation=tf.nn.relu,
    initializer=functools.partial(initializers.VarianceScaling, 1 / 3, distribution="uniform"),
    batch_norm=BatchNorm(momentum=0.9, epsilon=1e-5),
    use_bias=False,
)
NAMES = BackboneNames(optional_layers=r"backbone/stages/.+")


def build(options: BackboneOptions) -> Backbone:
    return build_layout(HGNETS[options.extractor.backbone.size], options)


def build_layout(layout: HgNet, options: BackboneOptions) -> Backbone:
    maker = _Maker(options.store, options.own(STYLE), layout.learnable_affine)
    backbone: Backbone = {}
    for number, stage in enumerate(layout.stages):
        scope = f"backbone/stages/{number}"
        first, *others = (
            maker.block(f"{scope}/blocks/{n}", stage) for n in range(stage.num_blocks)
        )
        if number:
            entry = maker.linear().depthwise(f"{scope}/downsample", 3, stride=2)
        else:
            entry = maker.stem("backbone/embedder", *layout.stem_widths)
        backbone[number + 2] = chain(entry, first, *map(with_shortcut, others))
    return backbone


@dataclass(frozen=True)
class _Maker:
    store: LayerStore
    style: ConvStyle
    is_affine: bool

    def linear(self) -> "_Maker":
        return _Maker(self.store, replace(self.style, activation=tf.identity), is_affine=False)

    def conv(self, name: str, width: int, size: int, stride: int = 1) -> Layer:
        names = f"{name}/convolution", f"{name}/normalization"
        conv = self.store.normalised_conv(*names, self.style, width, size, stride, pad_evenly=True)
        return chain(conv, self._finish(name))

    def depthwise(self, name: str, size: int, stride: int = 1) -> Layer:
        return chain(
            self.store.depthwise(f"{name}/convolution", self.style, size, stride, pad_evenly=True),
            self.store.batch_norm(f"{name}/normalization", self.style),
            self._finish(name),
        )

    def stem(self, scope: str, inner: int, width: int) -> Layer:
        def pool(features: tf.Tensor, _mode: Mode) -> tf.Tensor:
            # The zeros count, since an affine offset can take the features below them.
            padded = tf.pad(features, [[0, 0], [0, 1], [0, 1], [0, 0]])
            return tf.nn.max_pool2d(padded, 2, 1, "VALID")

        side = self.conv(f"{scope}/stem2a", inner // 2, 2), self.conv(f"{scope}/stem2b", inner, 2)
        return chain(
            self.conv(f"{scope}/stem1", inner, 3, stride=2),
            joined(pool, chain(*side)),
            self.conv(f"{scope}/stem3", inner, 3, stride=2),
            self.conv(f"{scope}/stem4", width, 1),
        )

    def block(self, scope: str, stage: Stage) -> Layer:
        """Makes layers in a row, whose outputs are all joined to the block's input and mixed."""
        layers = [self._layer(f"{scope}/layers/{n}", stage) for n in range(stage.num_layers)]
        squeeze = self.conv(f"{scope}/aggregation/0", stage.width // 2, 1)
        widen = self.conv(f"{scope}/aggregation/1", stage.width, 1)

        def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
            maps = [features]
            for layer in layers:
                maps.append(layer(maps[-1], mode))
            return widen(squeeze(tf.concat(maps, 3), mode), mode)

        return call

    def _layer(self, name: str, stage: Stage) -> Layer:
        if not stage.light:
            return self.conv(name, stage.inner_width, stage.kernel_size)
        narrow = self.linear().conv(f"{name}/conv1", stage.inner_width, 1)
        return chain(narrow, self.depthwise(f"{name}/conv2", stage.kernel_size))

    def _finish(self, name: str) -> Layer:
        if not self.is_affine:
            return activation(self.style)
        scale = self.store.ones(f"{name}/lab/scale", [1])
        bias = self.store.variable(f"{name}/lab/bias", [1], lambda seed: initializers.Zeros())

        def call(features: tf.Tensor, _mode: Mode) -> tf.Tensor:
            factor, offset = (tf.cast(tf.reshape(v, []), features.dtype) for v in (scale, bias))
            return self.style.activation(features) * factor + offset

        return call
