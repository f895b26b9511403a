"""The one decoder of images to 8-bit RGB, and its checks: from the header, and from the pixels."""

import contextlib
import enum
import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import simplejpeg
from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)

from harness.findings.fault import Fault, errors_among, identify
from harness.images.orientation import UPRIGHT, orientation_in, turn_pixels, turned_view
from harness.images.quiet import without_warnings

MAX_PIXELS = 200_000_000
_COLOUR_NAMES = {"L": "grey", "1": "black-and-white", "LA": "grey with alpha", "P": "palette"}

# libjpeg carries on past these, filling in what is lost. Its other warnings cost no pixels.
_LOSES_PIXELS = re.compile(r"premature end of data|bad (Huffman|arithmetic) code|instead of RST")
# libjpeg stops at these. Pillow misses one that follows the last row, and TensorFlow does not.
_FATAL = re.compile(
    r"Unsupported (marker|JPEG process)|Invalid JPEG file structure|Invalid component ID|Bogus"
)
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # one that has a length, or the end
_JPEG_EXIF, _JPEG_SCAN, _JPEG_END = b"\xff\xe1", b"\xff\xda", b"\xff\xd9"
_BLANK_SPREAD = 2
_STRIP_PIXELS = 2**22

_PNG_SIGNATURE_BYTES = 8
_PNG_COLOUR_TYPE = 17  # its place in the first chunk
_PNG_BIT_DEPTH = 24  # its place in the file
_PNG_LATE_EXIF_BYTES = 2**17  # how far from the end it is looked for
_PNG_ESSENTIAL = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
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


class ImageFormat(enum.IntEnum):
    UNKNOWN = 0
    JPEG = 1
    PNG = 2
    GIF = 3
    BMP = 4
    WEBP = 5


# Opening through the plugins skips Pillow's own size limit, a global setting that is not ours.
_READERS: dict[bytes, tuple[ImageFormat, Any]] = {
    b"\xff\xd8\xff": (ImageFormat.JPEG, JpegImagePlugin.JpegImageFile),
    b"\x89PNG": (ImageFormat.PNG, PngImagePlugin.PngImageFile),
    b"GIF8": (ImageFormat.GIF, GifImagePlugin.GifImageFile),
    b"BM": (ImageFormat.BMP, BmpImagePlugin.BmpImageFile),
    b"RIFF": (ImageFormat.WEBP, WebPImagePlugin.WebPImageFile),
}


class Header(NamedTuple):
    format: ImageFormat = ImageFormat.UNKNOWN
    height: int = 0  # as stored
    width: int = 0
    orientation: int = UPRIGHT
    is_16_bit: bool = False


class _Glance(NamedTuple):
    is_sound: bool  # If not, only a full decode can tell what is wrong, if anything.
    damage: str | None = None  # that decoders paper over
    refusal: str | None = None


def _reader(data: bytes) -> tuple[ImageFormat, Any]:
    found = (entry for start, entry in _READERS.items() if data.startswith(start))
    return next(found, (ImageFormat.UNKNOWN, None))


def check_header(data: bytes) -> tuple[Header, list[Fault]]:
    """Reads and checks a header. It decodes only an image that seems cut short."""
    kind, reader = _reader(data)
    if reader is None:
        what = identify(data) or f"of no known format (they start {data[:8].hex(' ')})"
        message = f"these bytes are {what}, not a JPEG, PNG, GIF, BMP or WebP image"
        return Header(), [Fault("image-undecodable", message)]
    size = _plain_jpeg_size(data) if kind is ImageFormat.JPEG and data.endswith(_JPEG_END) else None
    if size and size[0] * size[1] <= MAX_PIXELS:
        return Header(kind, *size), []
    try:
        image, orientation = _open(data)
    except Exception as error:  # Pillow's readers raise all kinds on damaged bytes.
        message = f"its {kind.name} header is damaged or cut short ({error})"
        return Header(), [Fault("image-undecodable", message)]

    width, height = image.size
    if fault := size_fault(width, height):
        return Header(), [fault]
    if _lacks_its_end(kind, data) and (errors := errors_among(check_pixels(data))):
        return Header(), errors
    faults = []
    is_16_bit = kind is ImageFormat.PNG and _is_16_bit_png(data)
    if kind not in (ImageFormat.JPEG, ImageFormat.PNG) or image.mode != "RGB" or is_16_bit:
        colour = "grey" if image.mode.startswith("I") else _COLOUR_NAMES.get(image.mode, image.mode)
        stored = f"{kind.name}, {'16-bit ' if is_16_bit else ''}{colour}"
        frames = " (its first frame)" if kind is ImageFormat.GIF else ""
        faults.append(Fault("image-converted", f"stored as {stored}; used as 8-bit RGB{frames}"))
    return Header(kind, height, width, orientation, is_16_bit), faults


def size_fault(width: int, height: int) -> Fault | None:
    message = f"it is {width} x {height} pixels, and the limit is 200 megapixels"
    return Fault("image-too-large", message) if width * height > MAX_PIXELS else None


def _is_16_bit_png(png: bytes) -> bool:
    return png[_PNG_BIT_DEPTH] == 16


def _lacks_its_end(kind: ImageFormat, data: bytes) -> bool:
    if kind is ImageFormat.JPEG and not data.endswith(_JPEG_END):  # Cameras append things to it.
        return data.rfind(_JPEG_END) < data.rfind(_JPEG_SCAN)
    return kind is ImageFormat.PNG and b"IEND" not in data[-12:]


def _orientation_of(data: bytes) -> int:
    """Reads the EXIF orientation. Call it only on an image whose header passed."""
    is_plain = _reader(data)[0] is ImageFormat.JPEG and not _jpeg_has_exif(data)
    return UPRIGHT if is_plain else _open(data)[1]


def _open(data: bytes) -> tuple[Any, int]:
    kind, reader = _reader(data)
    with without_warnings():
        try:
            image = reader(io.BytesIO(data))
        except Exception:
            if kind is not ImageFormat.PNG:
                raise
            image = reader(io.BytesIO(_png_without_metadata(data)))
        if kind is ImageFormat.PNG and (exif := _late_png_exif(data)):
            image.info.setdefault("exif", exif)
        return image, orientation_in(image)


def _late_png_exif(data: bytes) -> bytes:
    """Finds EXIF that follows the pixels, where Pillow sees it only once it has decoded them."""
    if (at := data.rfind(b"eXIf", -_PNG_LATE_EXIF_BYTES)) < 0:
        return b""
    end = at + 4 + int.from_bytes(data[at - 4 : at], "big")
    is_chunk = zlib.crc32(data[at:end]).to_bytes(4, "big") == data[end : end + 4]
    return data[at + 4 : end] if is_chunk else b""


def decode(data: bytes) -> npt.NDArray[np.uint8]:
    """Returns what a model sees: the first frame, upright, as 8-bit RGB of [height, width, 3].

    Call it only on an image whose header passed.
    """
    return turn_pixels(decode_as_stored(data), _orientation_of(data))


def decode_as_stored(data: bytes) -> npt.NDArray[np.uint8]:
    """Decodes as `decode` does, and leaves the EXIF turn to the caller."""
    kind = _reader(data)[0]
    if kind is ImageFormat.JPEG and (pixels := _sound_jpeg(data)) is not None:
        return pixels
    data = _png_without_metadata(data) if kind is ImageFormat.PNG else data
    return as_rgb(_open(data)[0], lambda: _open(data)[0])


def decode_if_sound(data: bytes) -> npt.NDArray[np.uint8] | None:
    """Gives a view of what `decode` does, or None if `check_pixels` may find damage."""
    with contextlib.suppress(Exception):  # as in check_header
        is_jpeg = _reader(data)[0] is ImageFormat.JPEG
        if (pixels := _sound_jpeg(data) if is_jpeg else decode_as_stored(data)) is not None:
            return turned_view(pixels, _orientation_of(data))
    return None


def _sound_jpeg(data: bytes) -> npt.NDArray[np.uint8] | None:
    # TensorFlow decodes JPEGs by a fast, inexact method. Pillow's pixels would move the mAP.
    with contextlib.suppress(ValueError, KeyError):  # an unusual or a damaged one
        if simplejpeg.decode_jpeg_header(data)[2] in ("YCbCr", "Gray"):
            return np.asarray(simplejpeg.decode_jpeg(data, "RGB", fastdct=True, strict=True))
    return None


def open_png(png: bytes) -> Any:
    """Opens a PNG with Pillow, for its raw values. Raises if TensorFlow would refuse it."""
    return _open(_png_without_metadata(png))[0]


def decode_grey(png: bytes) -> npt.NDArray[np.uint8]:
    """Decodes a mask as TensorFlow does, which keeps the high byte of 16 bits."""
    image = open_png(png)
    if image.mode.startswith("I"):
        return np.asarray(np.asarray(image) >> 8, np.uint8)
    return np.asarray(image if image.mode == "L" else Image.fromarray(as_rgb(image)).convert("L"))


def check_pixels(data: bytes) -> list[Fault]:
    """Decodes an image whose header passed, and returns the faults that this shows."""
    kind, faults = _reader(data)[0], []
    if kind is ImageFormat.JPEG:
        glance = _glance_at_jpeg(data)
        if glance.is_sound:
            return []
        if glance.refusal:
            return [Fault("image-undecodable", f"its JPEG data is {glance.refusal}")]
        if glance.damage:
            message = f"part of the picture is lost ({glance.damage}); it is used as it is"
            faults.append(Fault("image-damaged", message))
    try:
        pixels = decode_as_stored(data)
    except Exception as error:  # as in check_header
        damage = "cut short" if "truncated" in str(error).lower() else f"damaged ({error})"
        return [Fault("image-undecodable", f"its {kind.name} data is {damage}")]
    if (pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0]).all():
        colour = tuple(pixels[0, 0].tolist())
        message = f"every pixel has the colour {colour}; it is used as it is"
        faults.append(Fault("image-blank", message))
    return faults


def _plain_jpeg_size(data: bytes) -> tuple[int, int] | None:
    """Reads the height and width of an ordinary colour JPEG, far faster than Pillow does."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=True)
    except (ValueError, KeyError):  # KeyError: a subsampling that it has no name for
        return None
    is_plain = colours == "YCbCr" and min(height, width) > 0 and not _jpeg_has_exif(data)
    return (height, width) if is_plain else None


def _jpeg_has_exif(data: bytes) -> bool:
    """Tells whether a JPEG has EXIF, or XMP, which shares its marker."""
    for marker in _jpeg_segments(data):
        if marker[0] in (_JPEG_EXIF, _JPEG_SCAN):
            return marker[0] == _JPEG_EXIF
    return False


def _glance_at_jpeg(data: bytes) -> _Glance:
    """Checks a JPEG quickly. Grey at an eighth of the size still reads every coded bit."""
    try:
        grey = simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
        return _Glance(is_sound=int(grey.max()) - int(grey.min()) > _BLANK_SPREAD)
    except ValueError as error:
        complaint = str(error)
    if _FATAL.search(complaint):
        return _Glance(is_sound=False, refusal=f"damaged ({complaint})")
    if not _jpeg_reaches_its_end(data):
        return _Glance(is_sound=False, refusal="cut short")
    return _Glance(is_sound=False, damage=complaint if _LOSES_PIXELS.search(complaint) else None)


def _jpeg_reaches_its_end(data: bytes) -> bool:
    """Looks for the end marker, which TensorFlow needs and Pillow does not."""
    # It forgives the marker's second byte.
    return any(marker[0] == _JPEG_END for marker in _jpeg_segments(data)) or data.endswith(
        _JPEG_END[:1]
    )


def _jpeg_segments(data: bytes) -> Iterator[re.Match[bytes]]:
    offset = 0
    while marker := _JPEG_MARKER.search(data, offset):
        yield marker
        offset = marker.end()
        if marker[0][1] >= 0xC0:  # Lower ones are noise, which libjpeg may skip.
            offset += int.from_bytes(data[offset : offset + 2], "big")


def _png_without_metadata(data: bytes) -> bytes:
    """Keeps only the chunks that make the pixels. Raises ValueError if libpng would refuse them.

    Pillow does not check the pixels' checksums or the file's end, and gives up on damaged metadata.
    TensorFlow's libpng does the opposite.
    """
    kept, offset, kind = [data[:_PNG_SIGNATURE_BYTES]], _PNG_SIGNATURE_BYTES, b""
    while kind != b"IEND":
        if offset + 12 > len(data):
            raise ValueError("truncated before its end marker")
        length, kind = struct.unpack_from(">I4s", data, offset)
        if not (kind.isalpha() and kind[2:3].isupper()):
            raise ValueError(f"no chunk starts at byte {offset:,}")
        if offset + length + 12 > len(data):
            raise ValueError(f"truncated inside its {kind.decode()} chunk")
        chunk = data[offset : offset + length + 12]
        offset += len(chunk)
        if kind[:1].islower():
            continue
        if kind not in _PNG_ESSENTIAL:
            raise ValueError(f"it has an unknown {kind.decode()} chunk")
        if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:], "big"):
            raise ValueError(f"its {kind.decode()} chunk fails its checksum")
        kept.append(chunk)
    is_indexed = kept[1][_PNG_COLOUR_TYPE : _PNG_COLOUR_TYPE + 1] == b"\3"
    if is_indexed and not any(chunk[4:8] == b"PLTE" for chunk in kept):
        raise ValueError("its palette is missing")
    return b"".join(kept)


def as_rgb(image: Any, reopen: Callable[[], Any] | None = None) -> npt.NDArray[np.uint8]:
    """Converts a Pillow image to [height, width, 3]. Raises ValueError for impossible values.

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
    image = image.convert("LA") if image.mode == "La" else image
    # In strips, since Pillow makes three more copies of what it converts.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = max(1, _STRIP_PIXELS // max(1, image.width))
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = strip.convert("RGB")
    return pixels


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
