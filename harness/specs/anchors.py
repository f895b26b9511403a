"""The shapes of SSD's own anchors, which lint must count and the model must lay out."""

import itertools
import math

from harness.config import messages


def ssd_anchor_shapes(config: messages.SsdAnchorGenerator) -> list[list[tuple[float, float]]]:
    """For an `ssd_anchor_generator` block: each layer's pairs of scale and aspect ratio."""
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
