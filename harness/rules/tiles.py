"""The `harness.tiles` block, against the resizer and the data."""

import contextlib
import math
from collections.abc import Iterator

from harness.findings.finding import Finding
from harness.rules.context import Context, rule
from harness.specs.resizers import build_resizer
from harness.specs.tiles import MOST_TILES

_LEAST_SCALE = 0.9  # Less shrinking than this costs next to nothing.


@rule("tile-shrunk")
def resizer_keeps_the_tile(context: Context) -> Iterator[Finding]:
    """The resizer shrinks each tile.

    Tiles are there to keep small objects at their full size. Make a tile no larger than the
    resizer's output. Shrinking is faster, so if the objects stay large enough, add
    `# harness: ignore[tile-shrunk]`.
    """
    if not (context.model and (tiling := context.tiling)):
        return
    resized = tiling.size
    with contextlib.suppress(ArithmeticError, ValueError):  # Another rule refuses the resizer.
        resized = build_resizer(context.model.value.image_resizer).resized(tiling.size)
    scale = min(new / old for new, old in zip(resized, tiling.size, strict=True))
    if 0 < scale < _LEAST_SCALE:
        height, width = resized
        yield (context.root / "harness" / "tiles").finding(
            "warning",
            "tile-shrunk",
            f"image_resizer shrinks each tile from {tiling.width} x {tiling.height} pixels "
            f"to {width} x {height}",
            f"an object of 30 pixels reaches the model at {30 * scale:.0f}",
            f"fix: set height: {height} and width: {width} here",
            f"or: train with --image_size {tiling.height}x{tiling.width}",
        )


@rule("tile-overlap-small")
def overlap_holds_the_objects(context: Context) -> Iterator[Finding]:
    """Tiles overlap by less than the size of the objects.

    An object that is no larger than the overlap lies whole in some tile. A larger one may be cut
    in every tile, and is put together from its parts, which is less exact. This warns when that
    holds for over a fifth of the objects. It leaves out those that the overview finds.
    """
    tiling, field = context.tiling, context.root / "harness" / "tiles" / "overlap"
    if not (tiling and context.readers and (data := context.dataset(context.readers[0]))):
        return
    from harness.rules.tile_fit import MOST_USEFUL_OVERLAP, needed_overlap, overlap_for

    if (needed := needed_overlap(data, tiling.size)) <= tiling.overlap:
        return
    remedy = f"set overlap: {overlap_for(needed):g}"
    if needed > MOST_USEFUL_OVERLAP:
        growth = needed / MOST_USEFUL_OVERLAP
        remedy += f", with tiles and an image_resizer that are {growth:.2g} times as large"
    side = min(tiling.size)
    yield field.finding(
        "warning",
        "tile-overlap-small",
        f"tiles overlap by {min(tiling.shared)} pixels, and a fifth of the objects are "
        f"{math.floor(needed * side)} pixels or longer",
        "such an object may be cut in every tile, and its box is then less exact",
        f"fix: {remedy}",
    )


@rule("too-many-tiles")
def tiles_are_few_enough(context: Context) -> Iterator[Finding]:
    """An image would be cut into more than 20,000 tiles.

    That takes hours, and usually means that the tile's size is mistyped. Use larger tiles or less
    overlap, or cut the image into parts.
    """
    for reader in context.readers:
        if not ((tiling := context.tiling) and (data := context.dataset(reader)) and data.sizes):
            continue
        height, width = size = max(data.sizes, key=tiling.count)
        if (count := tiling.count(size)) > MOST_TILES:
            yield (context.root / "harness" / "tiles").finding(
                "error",
                "too-many-tiles",
                f"a {width} x {height} image of {reader.name} makes {count:,} tiles, "
                f"and the limit is {MOST_TILES:,}",
                "fix: use larger tiles, or less overlap",
            )
