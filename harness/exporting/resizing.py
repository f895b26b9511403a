"""Advice for formats that cannot resize as the config says."""

import shlex
from typing import Any

import numpy as np

from harness.config.document import Field
from harness.findings.finding import Finding
from harness.inference.choosing import PORTABLE_METHODS
from harness.rules.context import Context
from harness.specs.resizers import Resizer, Size, build_resizer, round_up

_USUAL_IMAGE = 320, 320  # where no record can be read


def method_differs(field: Field, format: str) -> list[Finding]:
    """Warns if this format resizes bilinearly in place of the `image_resizer`'s method."""
    if (method := build_resizer(field.value).method) in PORTABLE_METHODS:
        return []
    message = f"{format} has no {method} resizing, so its model resizes bilinearly"
    remedy = "fix: where that costs accuracy, resize images to the network's size yourself"
    return [field.finding("warning", f"{format.lower()}-resize-differs", message, remedy)]


def fixed_size(context: Context, trained: Resizer) -> Size:
    """Finds the valid input size nearest to what `trained` made of a typical image, unpadded."""
    assert context.architecture
    size = trained.resized(_typical_image(context) or trained.canvas or _USUAL_IMAGE)
    stride, takes_side = context.architecture.pyramid_stride, context.architecture.takes_side
    height, width = (
        side if takes_side(side) else max(stride, round_up(side - stride // 2, stride))
        for side in size
    )
    return height, width


def fixed_size_flags(context: Context, trained: Any) -> str:
    """Writes the `--set` flags that give a fixed size to `trained`, an architecture's block."""
    model, architecture = context.model, context.architecture
    assert model
    assert architecture
    resizer = build_resizer(trained.image_resizer)
    height, width = fixed_size(context, resizer)
    fields = f"height: {height} width: {width}"
    fields += f" resize_method: {resizer.method}" * (resizer.method != "BILINEAR")
    fields += " convert_to_grayscale: true" * resizer.grayscale
    edits = {"image_resizer": f"{{ fixed_shape_resizer {{ {fields} }} }}"}
    if resizer.canvas and architecture.anchors_scale_with_canvas:
        # These anchors are fractions of the input's shorter side, and must keep their pixels.
        growth = min(resizer.canvas) / min(height, width)
        anchors = trained.anchor_generator.ssd_anchor_generator
        for name in ("base_anchor_height", "base_anchor_width") if growth != 1 else ():
            path = f"anchor_generator.ssd_anchor_generator.{name}"
            edits[path] = f"{getattr(anchors, name) * growth:.4g}"
    return " ".join(
        shlex.join(["--set", f"model.{model.name}.{path}={value}"]) for path, value in edits.items()
    )


def _typical_image(context: Context) -> Size | None:
    """Finds the size of the image with the median shape, or of a tile."""
    if context.tiling:
        return context.tiling.size
    for reader in (context.eval_reader, context.train_reader):
        if (dataset := context.open_dataset(reader)) and dataset.sizes:
            sizes = sorted(dataset.sizes, key=lambda size: (size[0] / size[1], size))
            counts = np.cumsum([dataset.sizes[size] for size in sizes])
            return sizes[int(np.searchsorted(counts, counts[-1] / 2))]
    return None
