"""Reading an annotation file's text, and numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from harness.annotations.samples import Place
from harness.findings.finding import Finding, HarnessError, stop
from harness.findings.system import advice
from harness.storage.text import decode, is_binary, with_line_feeds

MAX_BYTES = 2 * 2**30  # COCO's largest file has 450 MB.
MAX_DEPTH = 100  # No format needs 15.
_START_BYTES = 2**13
_BETWEEN_WORDS = r"[\0- ,;<>\"]"
_PLAIN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# No image is 100,000 pixels wide, so "260,000" can only be a decimal.
_GROUPED = re.compile(r"[+-]?[1-9]\d?[.,]\d{3}", re.ASCII)
_SPACED = re.compile(r"(?<=\d)[ '\u2019\xa0\u202f](?=\d{3}(\D|$))")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        message, remedy = f"cannot read it: {error.strerror}", f"fix: {advice(error)}"
        raise stop("file-unreadable", message, remedy, file=str(path)) from None


def read_text(path: Path, notes: list[Finding], limit: int = MAX_BYTES) -> str:
    """Reads a file's text, with line feeds. A guess at the encoding is added to `notes`."""
    if path.is_file() and (size := path.stat().st_size) > limit:
        message = f"it has {size / 2**20:,.0f} MB, and the limit is {limit // 2**20:,} MB"
        remedy = "fix: export the annotations in parts, and pack each with the same label map"
        raise stop("annotation-too-large", message, remedy, file=str(path))
    found = decode(read_bytes(path))
    text = found.text.lstrip("\ufeff").rstrip("\0\x1a")
    if is_binary(text):
        message = "this is not text, or it is UTF-16 with no byte-order mark"
        raise HarnessError(Place(str(path)).invalid(message, "save it as UTF-8 text"))
    text = with_line_feeds(text)
    if found.is_guessed and (letter := re.search(r"[^\0-\x7f]", text)):
        place = Place(str(path), text.count("\n", 0, letter.start()) + 1)
        before, after = text[: letter.start()][-20:], text[letter.start() :][:20]
        word = re.split(_BETWEEN_WORDS, before)[-1] + re.split(_BETWEEN_WORDS, after)[0]
        message = f'this is not UTF-8, so it is read as {found.encoding}, which gives "{word}"'
        remedy = "fix: if names come out wrong, save it as UTF-8"
        notes.append(place.assumed(message, remedy, severity="warning"))
    return text


def start_of(path: Path) -> str:
    """Reads enough to tell a file's format. On an error it gives "", and its reader says why."""
    try:
        with open(path, "rb") as file:
            return with_line_feeds(decode(file.read(_START_BYTES)).text).replace("\0", "")
    except OSError:
        return ""


def too_deep(place: Place) -> HarnessError:
    message = f"this is nested over {MAX_DEPTH} levels deep, too deep for annotations"
    return HarnessError(
        place.finding("error", "annotation-too-large", message, "fix: check the path")
    )


class Numbers:
    """Reads one file's numbers. The clear ones settle what "1,234" means."""

    def __init__(self, texts: Iterable[str], *, dots_may_group: bool = False) -> None:
        self._decimal_marks: set[str] = set()
        has_whole_numbers = False
        for text in map(str.strip, texts):
            has_whole_numbers |= text.isdigit() and len(text) > 2
            mark = _last_mark(text)
            if mark and mark not in self._decimal_marks and not _GROUPED.fullmatch(text):
                self._decimal_marks |= {mark} if _is_number(text, mark) else set()
        self._dots_may_group = dots_may_group and has_whole_numbers

    def read(self, text: str, what: str) -> float:
        """Reads one number. Raises ValueError with a message for the user."""
        if _PLAIN.fullmatch(text) and not _GROUPED.fullmatch(text) and math.isfinite(float(text)):
            return float(text)
        tidy = _SPACED.sub("", text.strip()).replace("\u2212", "-")
        mark = _last_mark(tidy) or "."
        if _GROUPED.fullmatch(tidy) and mark not in self._decimal_marks:
            if self._decimal_marks:
                tidy = tidy.replace(mark, "")
            elif mark == "," or self._dots_may_group:
                readings = tidy.replace(mark, "."), tidy.replace(mark, "")
                raise ValueError(f'{what} is "{tidy}", which may mean {" or ".join(readings)}')
        if not _is_number(tidy, mark) or not math.isfinite(value := float(_plain(tidy, mark))):
            raise ValueError(f'{what} is "{text}", not a number' if tidy else f"{what} is empty")
        return value


def is_number(text: str) -> bool:
    return _is_number(text.replace("\u2212", "-"), _last_mark(text) or ".")


def cells_of(line: str) -> list[str]:
    """Splits a line of one image's text file into its values, whatever separates them."""
    cells = re.split(r",?[\s;]+", line.partition("#")[0].strip(" \t;,\xa0"))
    return [cell for cell in (cells[0].split(",") if len(cells) == 1 else cells) if cell]


def _last_mark(text: str) -> str | None:
    position = max(text.rfind("."), text.rfind(","))
    return text[position] if position >= 0 else None


def _plain(text: str, decimal_mark: str) -> str:
    grouping = re.escape("," if decimal_mark == "." else ".")
    return re.sub(rf"(?<=\d){grouping}(?=\d{{3}}\D)", "", text).replace(",", ".")


def _is_number(text: str, decimal_mark: str) -> bool:
    return bool(_PLAIN.fullmatch(_plain(text, decimal_mark)))
