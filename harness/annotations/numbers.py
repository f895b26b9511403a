"""Numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable

_PLAIN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# No image is 100,000 pixels wide, so "260,000" can only be a decimal.
_GROUPED = re.compile(r"[+-]?[1-9]\d?[.,]\d{3}", re.ASCII)
_SPACED = re.compile(r"(?<=\d)[ '\u2019\xa0\u202f](?=\d{3}(\D|$))")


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
        """Raises ValueError with a message for the user."""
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
    """The values on a line of a text file for one image, whatever separates them."""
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
