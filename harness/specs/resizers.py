"""What size each resizer gives. inputs/preprocess.py does the same sums inside the graph."""

import math
import struct
from dataclasses import dataclass

from harness.config import messages
from harness.config.schema import chosen, enum_name

Size = tuple[int, int]  # height, width


def round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def _f32(value: float) -> float:
    """Rounds to float32, in which the OD API sizes images. float64 gives some other sizes."""
    return float(struct.unpack("f", struct.pack("f", value))[0])


@dataclass(frozen=True)
class Resizer:
    """The identity resizer, and what the others share."""

    method: str = "BILINEAR"
    grayscale: bool = False
    pad_value: tuple[float, ...] = ()
    align_corners: bool = False

    @property
    def channels(self) -> int:
        return 1 if self.grayscale else 3

    @property
    def canvas(self) -> Size | None:
        """Returns the output size, if it is the same for every image."""
        return None

    def resized(self, size: Size) -> Size:
        """Returns the image's own size after resizing, without padding."""
        return size

    def padded(self, size: Size) -> Size:
        return self.canvas or self.resized(size)


@dataclass(frozen=True, kw_only=True)
class FixedShape(Resizer):
    size: Size

    @property
    def canvas(self) -> Size:
        return self.size

    def resized(self, size: Size) -> Size:
        return self.size


@dataclass(frozen=True, kw_only=True)
class KeepAspectRatio(Resizer):
    min_dimension: int
    max_dimension: int
    pad: bool

    @property
    def canvas(self) -> Size | None:
        return (self.max_dimension, self.max_dimension) if self.pad else None

    def resized(self, size: Size) -> Size:
        scale = _f32(min(self.min_dimension / min(size), self.max_dimension / max(size)))
        height, width = (max(1, round(_f32(side * scale))) for side in size)
        return height, width


@dataclass(frozen=True, kw_only=True)
class Conditional(Resizer):
    threshold: int
    shrinks: bool  # caps the long side, rather than raising the short one

    def resized(self, size: Size) -> Size:
        side = max(size) if self.shrinks else min(size)
        target = min(side, self.threshold) if self.shrinks else max(side, self.threshold)
        ratio = _f32(target / side)
        height, width = (max(1, int(_f32(side * ratio))) for side in size)
        return height, width


@dataclass(frozen=True, kw_only=True)
class PadToMultiple(Resizer):
    multiple: int

    def padded(self, size: Size) -> Size:
        return round_up(size[0], self.multiple), round_up(size[1], self.multiple)


def build_resizer(image_resizer: messages.ImageResizer) -> Resizer:
    kind = chosen(image_resizer)
    if kind in (None, "identity_resizer"):
        return Resizer()
    config = getattr(image_resizer, str(kind))
    grayscale = config.convert_to_grayscale
    if kind == "pad_to_multiple_resizer":
        return PadToMultiple(grayscale=grayscale, multiple=config.multiple)
    method = enum_name(config, "resize_method")
    if kind == "fixed_shape_resizer":
        return FixedShape(method, grayscale, size=(config.height, config.width))
    if kind == "keep_aspect_ratio_resizer":
        return KeepAspectRatio(
            method,
            grayscale,
            tuple(config.per_channel_pad_value) if config.pad_to_max_dimension else (),
            min_dimension=config.min_dimension,
            max_dimension=config.max_dimension,
            pad=config.pad_to_max_dimension,
        )
    return Conditional(
        method,
        grayscale,
        align_corners=True,
        threshold=config.size_threshold,
        shrinks=enum_name(config, "condition") == "GREATER",
    )
