"""Words and tables for messages."""

import itertools
import os
from collections.abc import Collection, Iterable, Sequence


def printable(text: str) -> str:
    """Spells out control characters, so that a user's text cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith(('x', 's', 'tch')) else 's'}"


def short_path(path: str) -> str:
    """Returns `path` as seen from the working directory, where that is shorter."""
    if "://" in path:
        return path
    try:
        return min(path, os.path.relpath(path), key=len)
    except ValueError:  # on another drive
        return path


def table(
    rows: Iterable[Sequence[str]], *, left: int | Collection[int] = 1, indent: str = ""
) -> list[str]:
    """Returns a line for each row. `left` counts or lists the columns that align left."""
    from rich.cells import cell_len  # Some characters are two columns wide.

    on_left = range(left) if isinstance(left, int) else left
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in itertools.zip_longest(*cells, fillvalue="")]

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return cell + space if column in on_left else space + cell

    return [indent + "  ".join(map(padded, itertools.count(), row)).rstrip() for row in cells]
