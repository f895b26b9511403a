"""The shapes that an object's mask is made from, and drawing them."""

import io
import math
import os
import pickle
from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as coco_mask

from harness.images.decoding import MAX_PIXELS
from harness.records.example import Box

Bitmap = NDArray[np.bool_]

_ELLIPSE_CORNERS = 360
Size = tuple[int, int]  # height and width


class Polygon(NamedTuple):
    points: Sequence[float]  # x, y, x, y, ... in the sample's units

    def bounds(self) -> Box:
        xs, ys = self.points[::2], self.points[1::2]
        return min(ys), min(xs), max(ys), max(xs)


class Runs(NamedTuple):
    """Run lengths, outside first. COCO's go down the columns of the whole image."""

    counts: Sequence[float] | str  # as text, they are compressed in COCO's way
    height: int
    width: int
    corner: tuple[int, int] | None = None  # With this top and left, they go along a patch's rows.

    def pixels(self) -> Bitmap:
        counts = self._checked()
        flat = np.repeat(np.arange(len(counts)) % 2 == 1, counts)
        return flat.reshape((self.height, self.width), order="C" if self.corner else "F")

    def spans(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Returns where each run of the mask's own pixels starts, and where it has ended."""
        ends = np.cumsum(counts := self._checked())[1::2]
        lengths = counts[1::2]
        return (ends - lengths)[lengths > 0], ends[lengths > 0]

    def bounds(self) -> Box:
        (starts, ends), (top, left) = self.spans(), self.corner or (0, 0)
        if not len(starts):
            return top, left, top, left
        length = self.width if self.corner else self.height
        first_lines, firsts = divmod(starts, length)
        last_lines, lasts = divmod(ends - 1, length)
        lines = int(first_lines[0]), int(last_lines[-1]) + 1
        wraps = (first_lines < last_lines).any()
        along = (0, length) if wraps else (int(firsts.min()), int(lasts.max()) + 1)
        rows, columns = (lines, along) if self.corner else (along, lines)
        return top + rows[0], left + columns[0], top + rows[1], left + columns[1]

    def unpacked(self) -> "Runs":
        """Returns it with its counts as numbers, which are quicker to use again."""
        return self._replace(counts=self._checked().tolist())

    def _checked(self) -> NDArray[np.int64]:
        counts = _uncompressed(self.counts) if isinstance(self.counts, str) else self.counts
        if not (min(self.height, self.width) > 0 and self.height * self.width <= MAX_PIXELS):
            raise ValueError(f"its mask cannot be {self.width} x {self.height} pixels")
        if min(counts, default=0) < 0 or sum(map(int, counts)) != self.height * self.width:
            raise ValueError(f"its mask's runs do not fill {self.width} x {self.height} pixels")
        return np.array(counts, np.int64)


class PixelPatch(NamedTuple):
    png: bytes
    corner: tuple[int, int]  # top and left

    def pixels(self) -> Bitmap:
        try:
            return np.asarray(Image.open(io.BytesIO(self.png), formats=["PNG"]).convert("L")) > 0
        except Exception:  # Pillow's readers raise all kinds on damaged bytes.
            raise ValueError("its mask is not a PNG that can be decoded") from None

    def bounds(self) -> Box:
        return bounds_of(self.pixels(), self.corner)


Shape = Polygon | Runs | PixelPatch


class Outlines:
    """Keeps them in a file until their image is packed, as they far outweigh the boxes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, shapes: Sequence[Shape]) -> int:
        key = self._file.seek(0, os.SEEK_END)
        pickle.dump(tuple(shapes), self._file)
        return key

    def get(self, key: int) -> tuple[Shape, ...]:
        self._file.seek(key)
        shapes: tuple[Shape, ...] = pickle.load(self._file)
        return shapes


def polygon(points: Sequence[float]) -> Polygon:
    if len(points) % 2 or len(points) < 6:
        raise ValueError(f"its polygon has {len(points)} numbers, and needs 3 or more x and y")
    return Polygon(points)


def rectangle(box: Box) -> Polygon:
    ymin, xmin, ymax, xmax = box
    return Polygon([xmin, ymin, xmax, ymin, xmax, ymax, xmin, ymax])


def ellipse(x: float, y: float, across: float, down: float) -> Polygon:
    """Makes a polygon from an ellipse's centre and its two radii."""
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_CORNERS, endpoint=False)
    points = np.stack([x + across * np.cos(angles), y + down * np.sin(angles)], 1)
    return Polygon(points.ravel().tolist())


def turned(shape: Polygon, degrees: float, pivot: tuple[float, float] | None = None) -> Polygon:
    """Rotates a polygon clockwise, about an x and y or else its centre."""
    ymin, xmin, ymax, xmax = shape.bounds()
    centre = np.array(pivot or ((xmin + xmax) / 2, (ymin + ymax) / 2))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    with np.errstate(all="ignore"):  # The box's own check names what is not finite.
        points = (np.reshape(shape.points, (-1, 2)) - centre) @ [[cos, sin], [-sin, cos]] + centre
    return Polygon(points.ravel().tolist())


def scaled(shape: Polygon, across: float, down: float) -> Polygon:
    return Polygon([value * (down if n % 2 else across) for n, value in enumerate(shape.points)])


def around(shapes: Sequence[Shape]) -> Box:
    tops, lefts, bottoms, rights = zip(*(shape.bounds() for shape in shapes), strict=True)
    return min(tops), min(lefts), max(bottoms), max(rights)


def bounds_of(pixels: Bitmap, corner: tuple[int, int]) -> Box:
    rows, columns = (np.flatnonzero(pixels.any(axis)).tolist() for axis in (1, 0))
    top, left = corner
    if not rows:
        return top, left, top, left
    return top + rows[0], left + columns[0], top + rows[-1] + 1, left + columns[-1] + 1


def _uncompressed(text: str) -> list[int]:
    """Decodes COCO's compressed counts, which pycocotools does without any check.

    Each character has five bits, lowest first, and a sixth for "more".
    """
    counts: list[int] = []
    value = shift = 0
    for character in text:
        if not 0 <= (bits := ord(character) - ord("0")) < 64 or shift > 40:
            raise ValueError("its mask's counts are not compressed as COCO's are")
        value, shift = value | (bits & 31) << shift, shift + 5
        if bits < 32:
            value -= 1 << shift if bits & 16 else 0  # The highest bit is the sign.
            counts.append(value + counts[-2] if len(counts) > 2 else value)
            value = shift = 0
    return counts


def draw(shapes: Sequence[Shape], size: Size, frame: Size, units: Size) -> Bitmap:
    """Draws a mask of `size`, [height, width]. Pixels count in `frame`, and polygons in `units`.

    Raises ValueError with a message for the user.
    """
    mask = np.zeros(size, bool)
    for shape in shapes:
        if isinstance(shape, Polygon):
            mask |= _filled(shape, size, units)
        else:
            mask |= _pasted(shape, size, frame)
    return mask


def _filled(polygon: Polygon, size: Size, units: Size) -> Bitmap:
    """Fills a polygon by pycocotools, so that it covers the same pixels as in COCO's metrics."""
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


def _pasted(shape: Runs | PixelPatch, size: Size, frame: Size) -> Bitmap:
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
