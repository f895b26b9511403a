"""The stacked hourglass (Newell et al., 2016), in CornerNet's form.

Its one output holds the map of each stack, side by side. Layers are named by their paths in the
OD API's checkpoints.
"""

from collections.abc import Sequence

import tensorflow as tf

from harness.models.backbones import Backbone, BackboneOptions
from harness.models.layers import BatchNorm, ConvStyle, Layer, LayerStore, Mode, activation, chain
from harness.models.necks import doubled
from harness.models.weights.naming import BackboneNames, VariableShapes

_NORM = BatchNorm(momentum=0.1, epsilon=1e-5, synchronized=True)
_STYLE = ConvStyle(tf.nn.relu, batch_norm=_NORM, use_bias=False)
_STEM = "hourglass/downsample_input/conv_block"

# By size: the stem's width, and the width and number of blocks at each depth.
_SHAPES = {
    10: (32, [(64, 1), (64, 1)]),
    20: (48, [(96, 1), (96, 2), (144, 2)]),
    32: (48, [(96, 2), (96, 2), (144, 2), (144, 2)]),
    52: (64, [(128, 2), (128, 2), (192, 2), (192, 2), (192, 2), (256, 4)]),
    104: (128, [(256, 2), (256, 2), (384, 2), (384, 2), (384, 2), (512, 4)]),
}


def build(options: BackboneOptions) -> Backbone:
    store, spec, relu = options.store, options.extractor.backbone, activation(_STYLE)
    stem_width, depths = _SHAPES[spec.size]
    width = depths[0][0]
    stem = chain(
        _unit(store, _STEM, stem_width, 7, 2),
        relu,
        _residual(store, "hourglass/downsample_input/residual_block", stem_width, width, 2),
    )
    stacks = [
        chain(
            _hourglass(store, f"hourglass/hourglass_network/{number}", depths),
            _unit(store, f"hourglass/output_conv/{number}", width, 3),
            relu,
        )
        for number in range(spec.stacks)
    ]
    joins = [
        (
            _unit(store, f"hourglass/intermediate_conv1/{number}", width, 1),
            _unit(store, f"hourglass/intermediate_conv2/{number}", width, 1),
            _residual(store, f"hourglass/intermediate_residual/{number}", width, width),
        )
        for number in range(spec.stacks - 1)
    ]

    def call(images: tf.Tensor, mode: Mode) -> tf.Tensor:
        features = stem(images, mode)
        maps = [stacks[0](features, mode)]
        for stack, (of_input, of_output, block) in zip(stacks[1:], joins, strict=True):
            features = block(relu(of_input(features, mode) + of_output(maps[-1], mode), mode), mode)
            maps.append(stack(features, mode))
        return tf.concat(maps, -1)

    return {2: call}


def _unit(store: LayerStore, name: str, width: int, size: int, stride: int = 1) -> Layer:
    names = f"{name}/conv", f"{name}/norm"
    return store.normalised_conv(*names, _STYLE, width, size, stride, pad_evenly=True)


def _residual(store: LayerStore, name: str, before: int, width: int, stride: int = 1) -> Layer:
    first = _unit(store, f"{name}/conv_block", width, 3, stride)
    body = chain(first, activation(_STYLE), _unit(store, name, width, 3))
    is_projected = stride > 1 or before != width
    shortcut = _unit(store, f"{name}/skip", width, 1, stride) if is_projected else chain()
    return lambda features, mode: tf.nn.relu(body(features, mode) + shortcut(features, mode))


def _blocks(store: LayerStore, name: str, before: int, widths: list[int], stride: int = 1) -> Layer:
    return chain(
        *(
            _residual(store, f"{name}/{number}", narrow, width, 1 if number else stride)
            for number, (narrow, width) in enumerate(zip([before, *widths], widths, strict=False))
        )
    )


def _hourglass(store: LayerStore, name: str, depths: Sequence[tuple[int, int]]) -> Layer:
    (width, count), (inner_width, inner_count), *deeper = depths
    skip = _blocks(store, f"{name}/encoder_block1", width, [width] * count)
    down = _blocks(store, f"{name}/encoder_block2", width, [inner_width] * count, 2)
    if deeper:
        inner = _hourglass(store, f"{name}/inner_block/0", depths[1:])
    else:
        inner = _blocks(store, f"{name}/inner_block", inner_width, [inner_width] * inner_count)
    up = _blocks(store, f"{name}/decoder_block", inner_width, [inner_width] * (count - 1) + [width])

    def call(features: tf.Tensor, mode: Mode) -> tf.Tensor:
        kept = skip(features, mode)
        return kept + doubled(chain(down, inner, up)(features, mode), kept, mode)

    return call


def _size(stored: VariableShapes) -> int:
    # A size of 20 and one of 32 share their stem, and differ in the first depth's blocks.
    blocks = stored.count("hourglass/hourglass_network/0/encoder_block1/{}/conv")
    shape = stored.filters(f"{_STEM}/conv"), blocks
    return next((size for size, (stem, d) in _SHAPES.items() if (stem, d[0][1]) == shape), 0)


NAMES = BackboneNames(mark=r"hourglass/downsample_input/.*", size_of=_size, stem=f"{_STEM}/conv")
