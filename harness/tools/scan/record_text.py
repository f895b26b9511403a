"""A record's features as text."""

import json
from typing import Any

from harness.tools.scan.tables import aligned

_OBJECTS = "image/object/"
_FIRST_COLUMNS = ["class/text", "class/label", "bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax"]
_LISTED_VALUES = 12
_LONGEST_VALUE = 200


def feature_lines(features: dict[str, list[Any]]) -> list[str]:
    """The lists that have a value per box as a table, and the other features one to a line."""
    count = len(features.get(f"{_OBJECTS}bbox/xmin", []))
    keys = dict.fromkeys([*(_OBJECTS + name for name in _FIRST_COLUMNS), *features])
    columns = [k for k in keys if k.startswith(_OBJECTS) and len(features.get(k, [])) == count > 0]
    others = {key: values for key, values in features.items() if key not in columns}
    width = max(map(len, others), default=0)
    lines = [f"{key:<{width}}  {_listed(values)}" for key, values in others.items()]
    if columns:
        heads = [key.removeprefix(_OBJECTS).removeprefix("bbox/") for key in columns]
        rows = [[str(n), *(_cell(features[key][n]) for key in columns)] for n in range(count)]
        lines += ["", *aligned([["box", *heads], *rows])]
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
