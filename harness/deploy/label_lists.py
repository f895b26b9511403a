"""labelmap.txt: the class names that apps read, one to a line."""

import re

from harness.text import printable

LABELS = "labelmap.txt"
_NO_CLASS = "???"  # the background's line, and that of an id which the label map skips


def as_lines(names: dict[int, str], num_classes: int, *, background: bool = False) -> str:
    lines = [_NO_CLASS] * background
    for n in range(1, num_classes + 1):
        lines.append(printable(names.get(n, "")).strip() or (_NO_CLASS if names else f"class {n}"))
    return "".join(f"{line}\n" for line in lines)


def names_by_line(text: str, *, is_packed: bool = False) -> dict[int, str]:
    """By the label map's id, which is one more than the class that a TFLite file gives.

    A list that `is_packed` in a model has exactly a line for each class.
    """
    if not is_packed and (names := _by_number(text)):
        return names
    lines = _class_lines(text, is_packed)
    return {n: line for n, line in enumerate(lines, 1) if line not in ("", _NO_CLASS)}


def count_classes(text: str, *, is_packed: bool = False) -> int | None:
    """Counts the classes that a list has lines for. Numbered lines may skip some, so give None."""
    return len(_class_lines(text, is_packed)) if is_packed or not _by_number(text) else None


def _class_lines(text: str, is_packed: bool) -> list[str]:
    lines = [line.strip() for line in text.rstrip().splitlines()]
    if not is_packed and lines and lines[0].strip("_").lower() in (_NO_CLASS, "background"):
        del lines[0]
    return lines


def _by_number(text: str) -> dict[int, str]:
    """Reads a list whose lines are as Coral's: "0  person"."""
    lines = text.rstrip().splitlines()
    numbered = [re.fullmatch(r"([0-9]{1,9})[:\s]\s*(.+)", line.strip()) for line in lines]
    pairs = [(int(match[1]), match[2]) for match in numbered if match]
    if not pairs or len(pairs) < len(lines) or pairs[0][0] > 1:
        return {}
    return {number + 1 - pairs[0][0]: name for number, name in pairs}
