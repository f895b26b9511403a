"""The `harness.tiles` block: the size of a tile, and how far neighbours overlap."""

import contextlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass

from harness.config import messages
from harness.specs.fields import Range
from harness.specs.resizers import Size

LEAST_SIDE, MOST_SIDE = 32, 8192
MOST_OVERLAP = 0.75
MOST_TILES = 20_000  # of one image
USUAL_OVERLAP = 0.2
_SAMPLED_TILES, _FEWEST_SAMPLED = 2000, 4  # about so many tiles, and at least so many images

_SIDE: Range = f"from {LEAST_SIDE} to {MOST_SIDE}", lambda value: LEAST_SIDE <= value <= MOST_SIDE
RANGES: dict[str, Range] = {
    "height": _SIDE,
    "width": _SIDE,
    "overlap": (f"from 0 to {MOST_OVERLAP}", lambda value: 0 <= value <= MOST_OVERLAP),
}


@dataclass(frozen=True)
class Tiling:
    height: int
    width: int
    overlap: float = USUAL_OVERLAP  # the least that neighbours share, as a fraction of a side

    @classmethod
    def of(cls, config: messages.Pipeline) -> "Tiling | None":
        """Returns a config's tiling, or None if it has none, or one that lint refuses."""
        block = config.harness.tiles
        return cls.checked(block.height, block.width, block.overlap)

    @classmethod
    def checked(cls, height: int, width: int, overlap: float) -> "Tiling | None":
        """Returns None for numbers that are out of range."""
        tiling = cls(height, width, round(overlap, 6))  # A config holds it as float32.
        return tiling if all(RANGES[k][1](value) for k, value in vars(tiling).items()) else None

    @classmethod
    def from_json(cls, text: str | bytes) -> "Tiling | None":
        """Reads what `to_json` wrote. Returns None for anything else."""
        with contextlib.suppress(ValueError, TypeError, KeyError):
            values = json.loads(text)
            return cls.checked(int(values["height"]), int(values["width"]), values["overlap"])
        return None

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @property
    def size(self) -> Size:
        return self.height, self.width

    @property
    def shared(self) -> Size:
        """Returns the overlap in pixels, down and across."""
        return round(self.height * self.overlap), round(self.width * self.overlap)

    @property
    def steps(self) -> Size:
        """Returns the longest way from one tile to the next, down and across."""
        return self.height - self.shared[0], self.width - self.shared[1]

    @property
    def block(self) -> str:
        return f"{{ height: {self.height} width: {self.width} overlap: {self.overlap:g} }}"

    def count(self, size: Size) -> int:
        """Counts the tiles of an image of this size."""
        sides = zip(size, self.size, self.steps, strict=True)
        return math.prod(1 + math.ceil(max(0, n - side) / step) for n, side, step in sides)

    def sample_size(self, sizes: Mapping[Size, int], most: int) -> int:
        """Returns how many images, up to `most`, make a quick sample. `sizes` counts each size."""
        tiles = sum(self.count(size) * images for size, images in sizes.items())
        return min(
            most, max(_FEWEST_SAMPLED, _SAMPLED_TILES * sum(sizes.values()) // max(tiles, 1))
        )

    def __str__(self) -> str:
        return f"tiles of {self.width} x {self.height} pixels that overlap by {self.overlap:.0%}"
