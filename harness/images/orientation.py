"""EXIF orientation: reading it, and turning pixels, points and boxes as it says."""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

EXIF_ORIENTATION = 0x0112
UPRIGHT = 1


class Turn(NamedTuple):
    """What makes a stored picture upright, in this order."""

    transposes: bool
    flips_rows: bool  # top to bottom
    flips_columns: bool  # left to right


TURNS = {
    1: Turn(False, False, False),
    2: Turn(False, False, True),
    3: Turn(False, True, True),
    4: Turn(False, True, False),
    5: Turn(True, False, False),
    6: Turn(True, False, True),
    7: Turn(True, True, True),
    8: Turn(True, True, False),
}
SIDEWAYS = [orientation for orientation, turn in TURNS.items() if turn.transposes]


def orientation_in(image: Any) -> int:
    """Reads a Pillow image's orientation, without decoding it."""
    # Asking a PNG that has shown no EXIF would decode it. A TIFF's own tags are its EXIF.
    if "exif" not in image.info and not hasattr(image, "tag_v2"):
        return UPRIGHT
    try:
        value = image.getexif().get(EXIF_ORIENTATION)
        return int(value) if value in TURNS else UPRIGHT
    except Exception:  # Damaged EXIF does no harm to the pixels.
        return UPRIGHT


def inverse(orientation: int) -> int:
    return {6: 8, 8: 6}.get(orientation, orientation)


def turn_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation in SIDEWAYS else size


def turn_pixels(pixels: npt.NDArray[Any], orientation: int) -> npt.NDArray[Any]:
    """Turns an array of [height, width, ...]."""
    return np.ascontiguousarray(turned_view(pixels, orientation))


def turned_view(pixels: npt.NDArray[Any], orientation: int) -> npt.NDArray[Any]:
    """Turns without a copy, which takes longer than decoding for a sideways photograph."""
    transposes, *flips = TURNS[orientation]
    pixels = pixels.swapaxes(0, 1) if transposes else pixels
    return np.flip(pixels, tuple(np.flatnonzero(flips).tolist()))


def turn_points(points: npt.NDArray[Any], orientation: int) -> npt.NDArray[Any]:
    """Turns an array of [..., 2], with y and x as fractions of the image."""
    transposes, *flips = TURNS[orientation]
    points = points[..., ::-1] if transposes else points
    return np.where(flips, 1 - points, points)


def turn_boxes(boxes: npt.NDArray[Any], orientation: int) -> npt.NDArray[Any]:
    """Turns an array of [boxes, 4], with ymin, xmin, ymax and xmax as fractions of the image."""
    return np.sort(turn_points(boxes.reshape(-1, 2, 2), orientation), axis=1).reshape(-1, 4)
