"""Where the tiles of an image lie, and which of its pixels the overview takes.

The overview is the whole image, scaled down to fit in one tile. It finds what no tile can hold.
"""

from typing import Any, NamedTuple

from harness.specs.resizers import Size
from harness.specs.tiles import Tiling
from harness.structures import Array
from harness.tiling.arrays import NUMPY, Ops

# An object is the overview's to find once it is longer than this much of a tile, either way.
LARGE = 0.75


class Grid(NamedTuple):
    """Tiles of one size, spread evenly from edge to edge. They are numbered row by row."""

    tiling: Tiling
    image: tuple[Any, Any]  # height and width
    tile: tuple[Any, Any]  # less than the tiling's, if the image is
    tops: Array  # [rows]
    lefts: Array  # [columns]

    @classmethod
    def of(cls, tiling: Tiling, image: tuple[Any, Any], xp: Ops = NUMPY) -> "Grid":
        height, width = (xp.ints(side) for side in image)
        tile = xp.minimum(height, tiling.height), xp.minimum(width, tiling.width)
        tops = _starts(xp, height - tile[0], tiling.steps[0])
        lefts = _starts(xp, width - tile[1], tiling.steps[1])
        return cls(tiling, (height, width), tile, tops, lefts)

    def views(self, pixels: Array) -> list[Array]:
        """Returns each tile of a NumPy image, with no copy, and then any overview."""
        height, width = self.tile
        tiles = [pixels[y : y + height, x : x + width] for y in self.tops for x in self.lefts]
        return [*tiles, overview(self.tiling, pixels, self.image)] if tiles[1:] else tiles


def _starts(xp: Ops, spare: Array, step: int) -> Array:
    gaps = (spare + (step - 1)) // step
    return xp.arange(gaps + 1) * spare // xp.maximum(gaps, 1)


def overview_size(tiling: Tiling, image: tuple[Any, Any], xp: Ops = NUMPY) -> Size:
    """Returns the size in the image's shape that just fits in a tile."""
    height, width = (xp.ints(side) for side in image)
    return (
        xp.maximum(xp.minimum(height * tiling.width // width, tiling.height), 1),
        xp.maximum(xp.minimum(width * tiling.height // height, tiling.width), 1),
    )


def spread(count: Array, length: Array, xp: Ops = NUMPY) -> Array:
    """Returns that many places, each in the middle of its own part of a length."""
    return (2 * xp.arange(count) + 1) * length // (2 * count)


def overview(tiling: Tiling, pixels: Array, image: tuple[Any, Any], xp: Ops = NUMPY) -> Array:
    """Scales [height, width, ...] down. It reads only the pixels that it keeps."""
    for axis, count in enumerate(overview_size(tiling, image, xp)):
        pixels = xp.take(pixels, spread(count, image[axis], xp), axis)
    return pixels
