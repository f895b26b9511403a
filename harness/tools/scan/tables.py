"""A scan as text: its boxes by class, how well the anchors fit them, and one record's features."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from harness.rules.anchor_fit import Coverage
from harness.text import table
from harness.tools.scan.survey import Survey, SurveyedSplit, is_made_up

_SHARD_NUMBER = re.compile(r"-\d+-of-\d+")
_MOST_COLUMNS = 4
_RECORDS_AT_ONCE = 2**11

_OBJECTS = "image/object/"
_FIRST_COLUMNS = ["class/text", "class/label", "bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax"]
_LISTED_VALUES = 12
_LONGEST_VALUE = 200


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
        return table([["id", "class", *self.columns], *cells], left=[1]) if self.rows else []


def class_table(survey: Survey) -> ClassTable:
    names = {n: name for split in reversed(survey.splits) for n, name in split.names.items()}
    counts = {name: count for split in survey.splits for name, count in _counts(split).items()}
    return ClassTable.of(names, counts)


def _counts(split: SurveyedSplit) -> dict[str, Counter[int]]:
    """Counts boxes by class, for a config's reader or for each of a few named files."""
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


def feature_lines(features: dict[str, list[Any]]) -> list[str]:
    """Returns a line for each feature, and a table of those that have a value per box."""
    count = len(features.get(f"{_OBJECTS}bbox/xmin", []))
    keys = dict.fromkeys([*(_OBJECTS + name for name in _FIRST_COLUMNS), *features])
    columns = [k for k in keys if k.startswith(_OBJECTS) and len(features.get(k, [])) == count > 0]
    others = {key: values for key, values in features.items() if key not in columns}
    lines = table([(key, _listed(values)) for key, values in others.items()], left=2)
    if columns:
        heads = [key.removeprefix(_OBJECTS).removeprefix("bbox/") for key in columns]
        rows = [[str(n), *(_cell(features[key][n]) for key in columns)] for n in range(count)]
        lines += ["", *table([["box", *heads], *rows], left=[1])]
    return [*lines, ""] if lines else []


def _listed(values: list[Any]) -> str:
    rest = len(values) - _LISTED_VALUES
    more = f", and {rest:,} more" if rest > 0 else ""
    return ", ".join(map(_cell, values[:_LISTED_VALUES])) + more or "(empty)"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    text = str(value)
    if len(text) > _LONGEST_VALUE:
        return f"{text[:_LONGEST_VALUE]}... ({len(text):,} characters)"
    # Quotes show the spaces that make one class name differ from another.
    return json.dumps(text, ensure_ascii=False) if text != text.strip() or not text else text


def describe_coverage(found: Coverage) -> str:
    unmatched = found.unmatched
    text = (
        f"{unmatched.mean():.1%} of the training boxes ({unmatched.sum():,} of {len(unmatched):,}) "
        f"match no anchor at IoU {found.threshold:.2g}."
    )
    if not unmatched.any():
        return text
    fate = "Each gets only its nearest anchor" if found.is_forced else "They are not learned"
    side = np.median(found.placed.sides[unmatched])
    return f"{text} {fate}. Their median size is {side:.0f} pixels after resizing."
