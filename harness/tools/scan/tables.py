"""Counting a scan's classes, and laying the counts out as text."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from harness.findings.render import printable
from harness.tools.scan.survey import Split, Survey
from harness.tools.scan.unmapped import is_made_up

_SHARD_NUMBER = re.compile(r"-\d+-of-\d+")
_MOST_COLUMNS = 4
_RECORDS_AT_ONCE = 2**11


class ClassRow(NamedTuple):
    id: str
    name: str
    counts: list[int]


class ClassTable(NamedTuple):
    """Usable boxes, by class and by part of the data."""

    columns: list[str]
    rows: list[ClassRow]

    @classmethod
    def of(cls, names: Mapping[int, str], counts: Mapping[str, Counter[int]]) -> "ClassTable":
        rows = [
            ClassRow(
                "" if is_made_up(number) else str(number),
                names.get(number, f"class {number}"),
                [count[number] for count in counts.values()],
            )
            for number in sorted({n for n in names if n > 0}.union(*counts.values()))
        ]
        return cls(list(counts), rows)

    def peaks(self) -> list[int]:
        return [max(column) for column in zip(*(row.counts for row in self.rows), strict=True)]

    def lines(self) -> list[str]:
        totals = [sum(row.counts[n] for row in self.rows) for n in range(len(self.columns))]
        rows = [*self.rows, ClassRow("", "all", totals)]
        cells = [[row.id, row.name, *(f"{count:,}" for count in row.counts)] for row in rows]
        return aligned([["id", "class", *self.columns], *cells]) if self.rows else []


def class_table(survey: Survey) -> ClassTable:
    names = {n: name for split in reversed(survey.splits) for n, name in split.names.items()}
    counts = {name: count for split in survey.splits for name, count in _counts(split).items()}
    return ClassTable.of(names, counts)


def _counts(split: Split) -> dict[str, Counter[int]]:
    """A column for a config's reader. For a few named files, one each, with shards together."""
    files = split.dataset.files
    columns = [_SHARD_NUMBER.sub("", os.path.basename(file.path)) for file in files]
    if split.reader.name or not 1 < len(set(columns)) <= _MOST_COLUMNS:
        columns = [split.reader.name or "boxes"] * len(files)
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    end = 0
    for column, file in zip(columns, files, strict=True):
        first, end = end, end + len(file.index.records)
        for start in range(first, end, _RECORDS_AT_ONCE):
            part = split.dataset.usable_boxes(slice(start, min(start + _RECORDS_AT_ONCE, end)))
            counts[column].update(part.classes.tolist())
    return counts


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The second column to the left, and the numbers to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return cell + space if column == 1 else space + cell

    return ["  ".join(padded(*entry) for entry in enumerate(row)) for row in rows]
