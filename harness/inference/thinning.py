"""Leaving out the rows and columns of a large image that a model's resizer would never read.

TFLite and ONNX files turn every pixel into a float before they resize, which can take ten times as
long as the network. Decoding at a reduced scale would average pixels, and so change the detections.
"""

import numpy as np
import numpy.typing as npt

from harness.images.drawing import Pixels
from harness.specs.resizers import Resizer

_READ = 2  # rows that bilinear resizing reads for each row that it makes


def thinned(pixels: Pixels, resizer: Resizer) -> Pixels:
    """Returns an image that `resizer` turns into the same input as `pixels`."""
    if resizer.method != "BILINEAR" or resizer.align_corners:
        return pixels
    height, width = pixels.shape[:2]
    resized = resizer.resized((height, width))
    rows, columns = map(_kept, (height, width), resized)
    size = len(rows), len(columns)
    if size == (height, width) or resizer.resized(size) != resized:
        return pixels
    return pixels[np.ix_(rows, columns)]


def _kept(length: int, resized: int) -> npt.NDArray[np.intp]:
    """Lists the rows to keep. Row i is read at i x length / resized, and at the next row.

    The same number is dropped after each such pair, so each place keeps its fraction.
    """
    dropped = max(0, length // resized - _READ)
    places = np.arange(length - dropped * resized)
    starts = np.arange(resized) * len(places) // resized
    return places + dropped * (np.searchsorted(starts, places, "right") - 1)
