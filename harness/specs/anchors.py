"""Where anchors lie, without TensorFlow. The model and lint both lay them out from this."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from harness.config import messages
from harness.config.schema import active, chosen

Pair = tuple[float, float]


class MapAnchors(NamedTuple):
    """The anchors on one feature map. `base`, `stride` and `offset` are a height and a width."""

    shapes: Sequence[Pair]  # the scale and aspect ratio of each anchor in a cell
    base: Pair
    stride: Pair | None  # None if the map's cells divide the image evenly
    offset: Pair | None  # of the first centre; None for half a stride
    is_relative: bool = False  # `base` is a fraction of the image's shorter side, not pixels.
    # In SSD, the OD API drops the offset where it can see that the stride does not divide the
    # image's side. Checkpoints have learned that quirk.
    offset_needs_whole_cells: bool = False

    @property
    def sizes(self) -> list[Pair]:
        """Returns each shape's height and width, as multiples of `base`."""
        return [(scale / math.sqrt(r), scale * math.sqrt(r)) for scale, r in self.shapes]


def anchor_layout(
    generator: messages.AnchorGenerator, *, always_centred: bool = False
) -> list[MapAnchors]:
    """Describes each map's anchors. The list is empty for a generator that is not supported."""
    match chosen(generator):
        case "multiscale_anchor_generator":
            block = active(generator)
            levels = range(block.min_level, block.max_level + 1)
            settings = block.anchor_scale, block.aspect_ratios, block.scales_per_octave
            return multiscale_layout(levels, *settings, always_centred=always_centred)
        case "grid_anchor_generator":
            return [_grid_layout(active(generator))]
        case "ssd_anchor_generator":
            return _ssd_layout(active(generator))
    return []


def multiscale_layout(
    levels: range,
    anchor_scale: float,
    aspect_ratios: Sequence[float],
    scales_per_octave: int,
    *,
    always_centred: bool = False,
) -> list[MapAnchors]:
    scales = [2 ** (step / scales_per_octave) for step in range(scales_per_octave)]
    shapes = [(scale, ratio) for ratio in aspect_ratios for scale in scales]
    return [
        MapAnchors(
            shapes,
            base=(anchor_scale * stride, anchor_scale * stride),
            stride=(stride, stride),
            offset=None,
            offset_needs_whole_cells=not always_centred,
        )
        for stride in (2.0**level for level in levels)
    ]


def _grid_layout(config: messages.GridAnchorGenerator) -> MapAnchors:
    return MapAnchors(
        [(scale, ratio) for ratio in config.aspect_ratios for scale in config.scales],
        base=(config.height, config.width),
        stride=(config.height_stride, config.width_stride),
        offset=(config.height_offset, config.width_offset),
    )


def _ssd_layout(config: messages.SsdAnchorGenerator) -> list[MapAnchors]:
    strides = list(zip(config.height_stride, config.width_stride, strict=True))
    offsets = list(zip(config.height_offset, config.width_offset, strict=True))
    return [
        MapAnchors(
            shapes,
            base=(config.base_anchor_height, config.base_anchor_width),
            stride=strides[layer] if strides else None,
            offset=offsets[layer] if offsets else None,
            is_relative=True,
        )
        for layer, shapes in enumerate(ssd_anchor_shapes(config))
    ]


def ssd_anchor_shapes(config: messages.SsdAnchorGenerator) -> list[list[Pair]]:
    """Returns the scale and aspect ratio of each anchor in a cell, for each layer."""
    layers, spread = config.num_layers, config.max_scale - config.min_scale
    even = [config.min_scale + spread * layer / max(layers - 1, 1) for layer in range(layers)]
    scales = [*(config.scales or even), 1.0]
    shapes = []
    for layer, (scale, next_scale) in enumerate(itertools.pairwise(scales)):
        if layer == 0 and config.reduce_boxes_in_lowest_layer:
            shapes.append([(0.1, 1.0), (scale, 2.0), (scale, 0.5)])
            continue
        shapes.append([(scale, ratio) for ratio in config.aspect_ratios])
        if config.interpolated_scale_aspect_ratio > 0:
            shapes[-1].append(
                (math.sqrt(scale * next_scale), config.interpolated_scale_aspect_ratio)
            )
    return shapes
