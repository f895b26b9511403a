"""A safe and distinct file name for each image, whatever a record calls it."""

import re
from collections import Counter
from pathlib import Path

from harness.annotations.folders import folded, is_image
from harness.annotations.formats.yolo_settings import is_name_list
from harness.annotations.photographs import PREVIEW_NAME
from harness.images.transcoding import format_name

_UNSAFE = re.compile(r'[<>:"|?*%]|^[. ]|[. ]\Z')  # on some system, or in an address
_LONGEST_STEM = 200  # in bytes
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?")  # on Windows


class FileNames:
    """Stems differ too, since annotation files are named after them."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()

    def take(self, given: str, data: bytes) -> str:
        name = Path(re.split(r"[/\\]", given)[-1])
        stem, suffix = (name.stem, name.suffix) if is_image(name) else (name.name, _suffix(data))
        wanted = stem = safe_stem(stem)
        is_taken = not self._taken.isdisjoint(_claims(stem))
        while is_taken:
            self._uses[folded(wanted)] += 1
            stem = f"{wanted}~{self._uses[folded(wanted)] + 1}"
            is_taken = folded(stem) in self._taken
        self._taken |= _claims(stem)
        return stem + suffix


def safe_stem(stem: str) -> str:
    stem = stem.encode(errors="replace")[:_LONGEST_STEM].decode(errors="ignore")
    stem = _UNSAFE.sub("_", "".join(c if c.isprintable() else "_" for c in stem)) or "image"
    is_reserved = _DEVICE.fullmatch(folded(stem)) or is_name_list(Path(f"{stem}.txt"))
    return f"image_{stem}" if is_reserved else stem


def _claims(stem: str) -> set[str]:
    """Returns a stem, and the one beside which pack would take it for a preview."""
    preview = PREVIEW_NAME.fullmatch(folded(stem))
    return {folded(stem), preview[1] if preview else folded(stem)}


def _suffix(data: bytes) -> str:
    return f".{format_name(data).replace('jpeg', 'jpg').replace('unknown', 'jpg')}"
