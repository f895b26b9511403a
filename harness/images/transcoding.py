"""Writing an image again as 8-bit RGB, for repair and pack."""

import base64
import binascii
import io
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image, UnidentifiedImageError

from harness.findings.fault import Fault, errors_among, identify
from harness.images.decoding import (
    ImageFormat,
    as_rgb,
    check_header,
    check_pixels,
    decode,
    decode_as_stored,
    read_16_bit_ppm_raw,
    size_fault,
)
from harness.images.orientation import (
    EXIF_ORIENTATION,
    UPRIGHT,
    inverse,
    orientation_in,
    turn_pixels,
)
from harness.images.quiet import without_warnings

# By Pillow's name for each: what `identify` calls it.
_FOREIGN_FORMATS = {
    "TIFF": "a TIFF image",
    "JPEG2000": "a JPEG 2000 image",
    "AVIF": "an AVIF image",
    "PPM": "a PGM, PPM or PBM image",
}
_JPEG_QUALITY = 95


def to_rgb(data: bytes, *, upright: bool = False) -> bytes:
    """Writes a decodable image again: turned if `upright`, or else with its EXIF orientation.

    A photograph stays a JPEG, since a PNG of it is several times the size.
    """
    header = check_header(data)[0]
    kind = header.format
    is_lossy = kind is ImageFormat.JPEG or (kind is ImageFormat.WEBP and b"VP8L" not in data[:64])
    if upright:
        return _encode(decode(data), UPRIGHT, is_lossy=is_lossy)
    return _encode(decode_as_stored(data), header.orientation, is_lossy=is_lossy)


def rescue(data: bytes) -> tuple[bytes, list[Fault]]:
    """Gives an image that training can decode, or else the errors that say why there is none.

    One in a foreign format or in base64 text is transcoded. Any other keeps its bytes.
    """
    if not (errors := errors_among(check_header(data)[1])):
        return data, []
    if image := _from_base64(data):
        return image, []
    try:
        with without_warnings():
            return _from_foreign_format(data)
    except UnidentifiedImageError:
        if (what := identify(data)) not in _FOREIGN_FORMATS.values():
            return data, errors
        message = f"it is {what} that is damaged, or of a kind that Pillow does not read"
    except Exception as error:  # Pillow's readers raise all kinds on damaged bytes.
        message = f"it is {identify(data) or 'an image'} that cannot be read: {error}"
    return data, [Fault("image-undecodable", message)]


def format_name(data: bytes) -> str:
    """Returns the value for image/format."""
    return check_header(data)[0].format.name.lower()


def _from_base64(data: bytes) -> bytes | None:
    text = data.partition(b",")[2] if data.startswith(b"data:image/") else data
    try:
        image = base64.b64decode(b"".join(text.split()), validate=True)
    except binascii.Error:
        return None
    return (
        None if errors_among(check_header(image)[1]) or errors_among(check_pixels(image)) else image
    )


def _from_foreign_format(data: bytes) -> tuple[bytes, list[Fault]]:
    """Gives a PNG of the stored pixels with their orientation, as labels may follow either."""
    image = _open_foreign(data)
    if fault := size_fault(*image.size):
        return data, [fault]
    orientation = orientation_in(image)
    pixels = as_rgb(image, lambda: _open_foreign(data))
    if orientation_in(image) != orientation:  # Pillow turns a TIFF as it loads it.
        pixels = turn_pixels(pixels, inverse(orientation))
    return _encode(pixels, orientation, is_lossy=False), []


def _open_foreign(data: bytes) -> Any:
    Image.init()
    image = Image.open(io.BytesIO(data), formats=[n for n in _FOREIGN_FORMATS if n in Image.OPEN])
    read_16_bit_ppm_raw(image)
    return image


def _encode(pixels: npt.NDArray[np.uint8], orientation: int, *, is_lossy: bool) -> bytes:
    exif, output = Image.Exif(), io.BytesIO()
    if orientation != UPRIGHT:
        exif[EXIF_ORIENTATION] = orientation
    options = {"quality": _JPEG_QUALITY, "subsampling": 0} if is_lossy else {}
    Image.fromarray(pixels).save(output, "JPEG" if is_lossy else "PNG", exif=exif or b"", **options)
    return output.getvalue()
