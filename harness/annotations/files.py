"""Reading an annotation file's text, within the limits."""

import re
from pathlib import Path

from harness.annotations.samples import Place
from harness.findings.finding import Finding, HarnessError, stop
from harness.findings.system import advice
from harness.storage.text import decode

MAX_BYTES = 2 * 2**30  # COCO's largest file has 450 MB.
MAX_DEPTH = 100  # No format needs 15.
_START_BYTES = 2**13
_BETWEEN_WORDS = r"[\0- ,;<>\"]"


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        message, remedy = f"cannot read it: {error.strerror}", f"fix: {advice(error)}"
        raise stop("file-unreadable", message, remedy, file=str(path)) from None


def read_text(path: Path, notes: list[Finding], limit: int = MAX_BYTES) -> str:
    """With plain line ends. A guess at the encoding is added to `notes`."""
    if path.is_file() and (size := path.stat().st_size) > limit:
        message = f"it has {size / 2**20:,.0f} MB, and the limit is {limit // 2**20:,} MB"
        remedy = "fix: export the annotations in parts, and pack each with the same label map"
        raise stop("annotation-too-large", message, remedy, file=str(path))
    found = decode(read_bytes(path))
    text = found.text.lstrip("\ufeff").rstrip("\0\x1a")
    if "\0" in text:
        message = "this is not text, or it is UTF-16 with no byte-order mark"
        raise HarnessError(Place(str(path)).invalid(message, "save it as UTF-8 text"))
    text = _plain_line_ends(text)
    if found.is_guessed and (letter := re.search(r"[^\0-\x7f]", text)):
        place = Place(str(path), text.count("\n", 0, letter.start()) + 1)
        before, after = text[: letter.start()][-20:], text[letter.start() :][:20]
        word = re.split(_BETWEEN_WORDS, before)[-1] + re.split(_BETWEEN_WORDS, after)[0]
        message = f'this is not UTF-8, so it is read as {found.encoding}, which gives "{word}"'
        remedy = "fix: if names come out wrong, save it as UTF-8"
        notes.append(place.assumed(message, remedy, severity="warning"))
    return text


def start_of(path: Path) -> str:
    """Enough to tell its format by. Empty if it cannot be read: its reader will say why."""
    try:
        with open(path, "rb") as file:
            return _plain_line_ends(decode(file.read(_START_BYTES)).text).replace("\0", "")
    except OSError:
        return ""


def _plain_line_ends(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def too_deep(place: Place) -> HarnessError:
    message = f"this is nested over {MAX_DEPTH} levels deep, which no annotations are"
    return HarnessError(
        place.finding("error", "annotation-too-large", message, "fix: check the path")
    )
