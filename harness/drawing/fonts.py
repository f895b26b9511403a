"""A font for class names. The one in Pillow has no accents, let alone other scripts."""

import contextlib
import functools
from collections.abc import Iterable

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_ALPHABETS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_IDEOGRAPHS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc")
_FIRST_IDEOGRAPH = "\u2e80"


def font_for(texts: Iterable[str], size: int) -> Font:
    highest = max("".join(texts), default="")
    if highest.isascii():
        return _first_installed((), size)
    files = _IDEOGRAPHS + _ALPHABETS if highest >= _FIRST_IDEOGRAPH else _ALPHABETS
    return _first_installed(files, size)


@functools.cache
def _first_installed(files: tuple[str, ...], size: int) -> Font:
    for file in files:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(file, size)
    return ImageFont.load_default(size)
