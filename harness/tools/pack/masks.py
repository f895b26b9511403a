"""Drawing an object's outline as the PNG that a record holds."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from harness.records.images import MAX_PIXELS
from harness.tools.pack.outlines import Patch, Pixels, Polygon, Runs, Shape

Size = tuple[int, int]  # height and width


def draw(shapes: Sequence[Shape], size: Size, frame: Size, units: Size) -> Pixels:
    """At the image's `size`. Pixels are counted in `frame`, and polygons in `units`.

    Raises ValueError with a message for the user.
    """
    mask = np.zeros(size, bool)
    for shape in shapes:
        if isinstance(shape, Polygon):
            mask |= _filled(shape, size, units)
        else:
            mask |= _pasted(shape, size, frame)
    return mask


def _filled(polygon: Polygon, size: Size, units: Size) -> Pixels:
    """By pycocotools, so that a polygon covers the pixels that it does in COCO's metrics."""
    fractions = np.reshape(polygon.points, (-1, 2)) / units[::-1]
    if not (np.abs(fractions - 0.5) <= 2).all():  # Its memory grows with the perimeter.
        raise ValueError("its outline lies far outside the image")
    points = fractions * size[::-1]
    [encoded] = coco_mask.frPyObjects([points.ravel().round(6).tolist()], *size)
    pixels = Runs(encoded["counts"].decode(), *size).pixels()
    x, y = points.mean(0)
    if not pixels.any() and 0 <= y < size[0] and 0 <= x < size[1]:  # It is thinner than a pixel.
        pixels[int(y), int(x)] = True
    return pixels


def _pasted(shape: Runs | Patch, size: Size, frame: Size) -> Pixels:
    if frame[0] * frame[1] > MAX_PIXELS:
        raise ValueError(f"its mask cannot be {frame[1]} x {frame[0]} pixels")
    pixels = shape.pixels()
    if shape.corner:
        top, left = shape.corner
        rows, columns = np.nonzero(pixels)
        rows, columns = rows + top, columns + left
        is_in = (rows >= 0) & (rows < frame[0]) & (columns >= 0) & (columns < frame[1])
        pixels = np.zeros(frame, bool)
        pixels[rows[is_in], columns[is_in]] = True
    elif pixels.shape not in (frame, size):
        sides = *pixels.shape[::-1], *frame[::-1]
        raise ValueError("its mask is {} x {} pixels, and the image is {} x {}".format(*sides))
    if pixels.shape == size:
        return pixels
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.NEAREST))
