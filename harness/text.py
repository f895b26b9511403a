"""Words and tables for messages."""

import itertools
import os
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith(('x', 's', 'tch')) else 's'}"


def short_path(path: str) -> str:
    """`path` as seen from the working directory, where that is shorter."""
    if "://" in path:
        return path
    try:
        return min(path, os.path.relpath(path), key=len)
    except ValueError:  # on another drive
        return path


def table(rows: Iterable[Sequence[str]], *, left: int = 1, indent: str = "") -> list[str]:
    """Returns a line for each row. The first `left` columns align left, and the others right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in itertools.zip_longest(*cells, fillvalue="")]
    return [
        indent
        + "  ".join(
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=False))
        ).rstrip()
        for row in cells
    ]
