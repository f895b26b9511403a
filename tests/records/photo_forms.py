"""One picture, in the forms in which cameras and other tools store it."""

import struct
import zlib

import numpy as np
from PIL import Image, features

from tests.support import encode

# By EXIF orientation: how an upright picture is stored.
STORING = {
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}
GREY = np.full((48, 64), 50, np.uint8)
GREY[8:24, 16:40] = 220
UPRIGHT = np.dstack([GREY] * 3)
DEEP = GREY.astype(np.uint16)


def tagged(upright, orientation, format="PNG", **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(np.ascontiguousarray(STORING[orientation](upright)), format, exif=exif, **options)


def _chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def _colour_png(values):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", 64, 48, 16, 2, 0, 0, 0)
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(_chunk(*chunk) for chunk in chunks)


def _colour_tiff(values, *, deflated):
    data = values.astype("<u2").tobytes()
    data = zlib.compress(data) if deflated else data
    tags = {256: 64, 257: 48, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: 8, 277: 3}
    tags |= {278: 48, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory


def _with_exif_last(png):
    start = png.index(b"eXIf") - 4
    end = start + 12 + int.from_bytes(png[start : start + 4], "big")
    return png[:start] + png[end:-12] + png[start:end] + png[-12:]


def _pgm(white):
    values = np.round(GREY * (white / 255)).astype(">u2" if white > 255 else "u1")
    return b"P5\n# a comment\n64 48\n%d\n" % white + values.tobytes()


FORMS = {
    **{f"{bits}-bits.png": encode(DEEP << bits - 8) for bits in (8, 10, 12, 14, 16)},
    **{
        f"{bits}-bit-colour.png": _colour_png(UPRIGHT * np.uint32(2 ** (bits - 8)))
        for bits in (12, 16)
    },
    "12-bits.tif": encode(DEEP << 4, "TIFF"),
    "12-bit-colour.tif": _colour_tiff(UPRIGHT * np.uint32(16), deflated=False),
    "12-bit-deflated.tif": _colour_tiff(UPRIGHT * np.uint32(16), deflated=True),
    "12-bit-colour.ppm": b"P6 64 48 65535\n" + (UPRIGHT * np.uint32(16)).astype(">u2").tobytes(),
    "32-bits.tif": encode(GREY.astype(np.int32) * 257, "TIFF"),
    "fractions.tif": encode(np.float32(GREY / 255), "TIFF"),
    "floats.tif": encode(np.float32(GREY), "TIFF"),
    **{f"{white}.pgm": _pgm(white) for white in (255, 4095, 65535)},
    "text.pgm": b"P2 64 48 255\n" + " ".join(map(str, GREY.flat)).encode(),
    **{f"exif-{n}.png": tagged(UPRIGHT, n) for n in STORING},
    **{f"exif-{n}.tif": tagged(UPRIGHT, n, "TIFF") for n in (3, 6, 7)},
    "exif-last.png": _with_exif_last(tagged(UPRIGHT, 6)),
    "exif-12-bits.tif": tagged(DEEP << 4, 8, "TIFF"),
    "exif.jpg": tagged(UPRIGHT, 6, "JPEG", quality=100),
    "exif.webp": tagged(UPRIGHT, 8, "WEBP", lossless=True),
}
if "avif" in features.get_supported_modules():
    FORMS |= {f"exif-{n}.avif": tagged(UPRIGHT, n, "AVIF", quality=100) for n in (2, 3, 6)}
