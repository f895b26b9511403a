"""Choosing the few canvases that pad a data set's images the least."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping

from harness.specs.resizers import Size, round_up

# More sizes than this are merged with their neighbours first, to bound the search.
_MOST_GROUPS = 96


def enclosing(sizes: Iterable[Size]) -> Size:
    heights, widths = zip(*sizes, strict=True)
    return max(heights), max(widths)


def choose_canvases(sizes: Mapping[Size, int], count: int, stride: int) -> dict[Size, Size]:
    """Maps each size to one of at most `count` canvases, given how many images have each size.

    Sizes are put in order of aspect ratio, and cut into the runs with the fewest pixels in all.
    """
    rounded = {size: (round_up(size[0], stride), round_up(size[1], stride)) for size in sizes}
    images: Counter[Size] = Counter()
    for size, number in sizes.items():
        images[rounded[size]] += number
    in_order = sorted(images, key=lambda size: (size[0] / size[1], size))
    step = math.ceil(len(in_order) / _MOST_GROUPS)
    groups = [in_order[start : start + step] for start in range(0, len(in_order), step)]
    outlines = [enclosing(group) for group in groups]
    before = [0, *itertools.accumulate(sum(images[size] for size in group) for group in groups)]

    @functools.cache
    def pixels(start: int, end: int) -> int:
        return math.prod(enclosing(outlines[start:end])) * (before[end] - before[start])

    @functools.cache
    def best(start: int, runs: int) -> tuple[int, tuple[int, ...]]:
        """Returns the fewest pixels for the groups from `start` on, and where each run ends."""
        options: list[tuple[int, tuple[int, ...]]] = [(pixels(start, len(groups)), (len(groups),))]
        for end in range(start + 1, len(groups)) if runs > 1 else ():
            cost, ends = best(end, runs - 1)
            options.append((pixels(start, end) + cost, (end, *ends)))
        return min(options, key=lambda option: (option[0], len(option[1])))

    canvases = {
        size: enclosing(outlines[start:end])
        for start, end in itertools.pairwise((0, *best(0, min(count, len(groups)))[1]))
        for group in groups[start:end]
        for size in group
    }
    return {size: canvases[rounded[size]] for size in sizes}
