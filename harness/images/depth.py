"""Bringing an image of any mode and depth to 8-bit RGB."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

# Cameras write these depths into 16-bit files, and no header says which.
_SENSOR_BITS = (8, 10, 12, 14, 16)
_WIDENING = 257  # takes 255 to 65,535
_FRACTIONS_BELOW = 2  # Resampling leaves some fractions a little over 1.
_UNDERSHOOT = 0.1  # and some values under 0, by up to this much of the brightest
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
# By how a file lays out 16-bit colour: the layout under which Pillow keeps each value's low byte.
_OTHER_BYTE = {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA", "RGBX")
    for order, other in ("BL", "LB", "NB")
}


def as_rgb(image: Any, reopen: Callable[[], Any] | None = None) -> npt.NDArray[np.uint8]:
    """Converts a Pillow image. Raises ValueError for values that cannot be a picture's.

    Pillow reads only the high bytes of 16-bit colour, so `reopen` gives the file's image again.
    """
    if image.mode.startswith(("I", "F")):
        grey = _to_8_bits(np.asarray(image))
        if getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO:
            grey = 255 - grey  # Pillow does this only up to 8 bits.
        return np.stack([grey] * 3, axis=-1)
    low_tiles = _low_byte_tiles(image) if reopen else []
    pixels = _plain_rgb(image)
    if not (reopen and low_tiles) or pixels.max() >= 2 ** (_SENSOR_BITS[-2] - 8):
        return pixels
    again = reopen()
    again.tile = low_tiles
    return _to_8_bits(pixels.astype(np.uint16) << 8 | _plain_rgb(again))


def read_16_bit_ppm_raw(image: Any) -> None:
    """Lets `as_rgb` have all 16 bits of a colour PPM, which Pillow's own decoder would round."""
    if image.format == "PPM" and (tile := image.tile[0])[::3] == ("ppm", ("RGB", 2**16 - 1)):
        image.tile = [_retiled(tile, "raw", *tile[1:3], ("RGB;16B",))]


def _retiled(tile: Any, *fields: Any) -> Any:
    return getattr(tile, "_make", tuple)(fields)  # plain tuples before Pillow 11


def _plain_rgb(image: Any) -> npt.NDArray[np.uint8]:
    image.load()
    image.info.pop("transparency", None)  # Alpha is dropped, as TensorFlow drops it.
    return np.asarray((image.convert("LA") if image.mode == "La" else image).convert("RGB"))


def _low_byte_tiles(image: Any) -> list[Any]:
    """Gives the instructions that make Pillow read the low bytes. Empty but for 16-bit colour."""
    tiles = []
    for tile in image.tile:
        *place, options = tile
        layout, *others = options if isinstance(options, tuple) and options else [options]
        if layout not in _OTHER_BYTE:
            return []
        tiles.append(_retiled(tile, *place, (_OTHER_BYTE[layout], *others)))
    return tiles


def _to_8_bits(values: npt.NDArray[Any]) -> npt.NDArray[np.uint8]:
    """Scales by the smallest usual range that holds the brightest value."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0)
    darkest, brightest = float(values.min(initial=0)), float(values.max(initial=0))
    if darkest < -_UNDERSHOOT * brightest:
        raise ValueError(
            f"its values run from {darkest:g} to {brightest:g}, and nothing says which is black"
        )
    bits = next((bits for bits in _SENSOR_BITS if brightest < 2**bits), None)
    if bits and values.dtype.kind != "f" and not (values % _WIDENING).any():
        bits = 16  # It was widened from 8 bits, and may simply be dark.
    if brightest < _FRACTIONS_BELOW or bits is None:
        values = (values / (1 if bits else brightest) * 255).round()
    else:
        values = values // 2 ** (bits - 8)  # At 16 bits, that is what TensorFlow does.
    return np.asarray(values.clip(0, 255), np.uint8)
