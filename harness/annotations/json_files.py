"""JSON, a list's element at a time and with its place, which json.loads does not give."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.annotations.files import MAX_DEPTH, read_text, too_deep
from harness.annotations.samples import Place, declared_size
from harness.findings.finding import Finding, HarnessError

JsonObject = dict[str, Any]

EXPORT_AGAIN = "correct it, or export the annotations again"
_SPACE = re.compile(r"[ \t\n]*")
_DECODE = json.JSONDecoder().raw_decode


class JsonFile:
    def __init__(self, path: Path, notes: list[Finding]) -> None:
        self.place = Place(str(path))
        self.keys: set[str] = set()  # those of the outermost object, as far as it has been read
        self._text = read_text(path, notes)
        self._at, self._line, self._line_start, self._counted = 0, 1, 0, 0

    def members(self, *lists: str) -> Iterator[tuple[str, Place, Any]]:
        """Yields each outermost key, in lower case, with its value, or each entry if in `lists`.

        The entries of an outermost list have the key "".
        """
        self._at, self._line, self._line_start, self._counted = 0, 1, 0, 0
        try:
            if self._next() == "[":
                yield from (("", *self._value()) for _ in self._items("]"))
            elif self._next() == "{":
                for _ in self._items("}"):
                    yield from self._member(lists)
            else:
                yield "", *self._value()
            if self._next():
                raise self._syntax("Extra data")
        except json.JSONDecodeError as error:
            place = Place(self.place.file, error.lineno, error.colno)
            message = f"not valid JSON: {error.msg}"
            raise HarnessError(place.invalid(message, EXPORT_AGAIN)) from None
        except RecursionError:
            raise too_deep(self._here()) from None
        except ValueError as error:  # such as a number of a million digits
            raise HarnessError(self._here().invalid(str(error), EXPORT_AGAIN)) from None

    def _member(self, lists: tuple[str, ...]) -> Iterator[tuple[str, Place, Any]]:
        if self._next() != '"':
            raise self._syntax("Expecting property name enclosed in double quotes")
        self.keys.add(key := self._value()[1].lower())
        self._take(":")
        if key not in lists:
            yield key, *self._value()
            return
        if self._next() != "[":
            raise ValueError(f'"{key}" must be a list of objects')
        for _ in self._items("]"):
            place, value = self._value()
            if not isinstance(value, dict):
                raise ValueError(f'"{key}" must be a list of objects')
            yield key, place, entry(value, key)

    def _items(self, closer: str) -> Iterator[None]:
        """Stops before each item of the list or object that opens here."""
        self._at += 1
        if self._next() != closer:
            yield
        while self._next() != closer:
            self._take(",")
            yield
        self._at += 1

    def _value(self) -> tuple[Place, Any]:
        self._next()
        start, place = self._at, self._here()
        value, self._at = _DECODE(self._text, start)
        openers = self._text.count("[", start, self._at) + self._text.count("{", start, self._at)
        if openers > MAX_DEPTH and _depth(value) > MAX_DEPTH:
            raise too_deep(place)
        return place, value

    def _next(self) -> str:
        self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
        return self._text[self._at : self._at + 1]

    def _take(self, mark: str) -> None:
        if self._next() != mark:
            raise self._syntax(f"Expecting '{mark}' delimiter")
        self._at += 1

    def _syntax(self, message: str) -> json.JSONDecodeError:
        return json.JSONDecodeError(message, self._text, self._at)

    def _here(self) -> Place:
        if breaks := self._text.count("\n", self._counted, self._at):
            self._line += breaks
            self._line_start = self._text.rfind("\n", self._counted, self._at) + 1
        self._counted = self._at
        return Place(self.place.file, self._line, self._at - self._line_start + 1)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, list | dict)]:
        depth += 1
        level = [v for each in level for v in (each.values() if isinstance(each, dict) else each)]
    return depth


# These raise ValueError, with a message for the user.


def entry(value: Any, name: str) -> JsonObject:
    """Returns a JSON object with its keys in lower case."""
    if not isinstance(value, dict | None):
        raise ValueError(f'"{name}" holds {json.dumps(value)[:40]}, which is not an object')
    return {key.lower(): item for key, item in (value or {}).items()}


def as_list(value: Any, name: str) -> list[Any]:
    if not isinstance(value, list | None):
        raise ValueError(f'"{name}" holds {json.dumps(value)[:40]}, which is not a list')
    return value or []


def as_text(value: Any) -> str:
    """Returns a value's text, or "". Exporters write the same id as 7, 7.0 and "7"."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value).rstrip("\0").strip() if isinstance(value, str | int | float) else ""
    return text.encode(errors="backslashreplace").decode()  # a lone \ud800


def text_in(fields: JsonObject, name: str) -> str:
    if not (text := as_text(fields.get(name))):
        raise ValueError(f'it has no "{name}"')
    return text


def as_number(value: Any, name: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f'"{name}" holds {json.dumps(value)[:40]}, which is not a number')


def as_numbers(values: Any, name: str) -> list[float]:
    try:
        if isinstance(values, list) and math.isfinite(sum(numbers := list(map(float, values)))):
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass  # One by one is slower, and names the culprit.
    return [as_number(value, name) for value in as_list(values, name)]


def as_points(value: Any, name: str) -> list[float]:
    """Flattens [[x, y], ...] to [x, y, x, y, ...]."""
    pairs = as_list(value, name)
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError(f'"{name}" must be a list of [x, y]')
    return as_numbers([number for pair in pairs for number in pair], name)


def size_in(fields: JsonObject, height: str, width: str) -> tuple[int, int] | None:
    return declared_size(*(as_number(fields.get(side) or 0, side) for side in (height, width)))
