"""Label Studio's brush masks: the RGBA values of the whole image, as runs in a stream of bits."""

from collections.abc import Sequence

import numpy as np

from harness.records.images import MAX_PIXELS
from harness.tools.pack.outlines import Runs

_CHANNELS = 4
_DAMAGED = 'a brush region\'s "rle" is incomplete or damaged'


def read_brush(data: Sequence[int], height: int, width: int) -> Runs:
    """Returns the pixels that are at least half as opaque as the stroke. Raises ValueError."""
    try:
        bits = f"{int.from_bytes(bytes(data), 'big'):0{8 * len(data)}b}"
    except (TypeError, ValueError):
        raise ValueError(_DAMAGED) from None
    at = 0

    def take(count: int) -> int:
        nonlocal at
        if (at := at + count) > len(bits):
            raise ValueError(_DAMAGED)
        return int(bits[at - count : at], 2)

    total, value_bits = take(32), take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    if total != height * width * _CHANNELS or height * width > MAX_PIXELS:
        pixels = f"{total // _CHANNELS:,} pixels"
        raise ValueError(f"a brush region has {pixels}, and its image is {width} x {height}")
    ends, values = [0], []
    while ends[-1] < total:
        is_repeated, length = take(1), take(length_bits[take(2)]) + 1
        for step in [length] if is_repeated else [1] * min(length, total - ends[-1]):
            values.append(take(value_bits))
            ends.append(min(ends[-1] + step, total))
    # Alpha is each pixel's last value, so a run sets that of every pixel that ends in it.
    counts = np.diff(np.array(ends) // _CHANNELS)
    alphas, counts = np.array(values)[counts > 0], counts[counts > 0]
    is_painted = alphas > alphas.max() / 2
    starts = np.cumsum(counts) - counts
    edges = starts[np.diff(is_painted, prepend=False)]
    return Runs(np.diff([0, *edges, height * width]).tolist(), height, width, (0, 0))
