"""COCO: one JSON file, with lists of images, annotations and categories."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.findings.finding import HarnessError
from harness.tools.pack.samples import (
    AnnotationSet,
    Object,
    Place,
    Sample,
    declared_size,
    is_true,
    read_text,
)

Entry = tuple[Place, dict[str, Any]]

_LISTS = ("images", "annotations", "categories")
_GAP = re.compile(r"[\s,:]*")
_EXPORT_AGAIN = "correct it, or export the annotations again in COCO's format"


def read_coco(path: Path) -> AnnotationSet:
    annotations = AnnotationSet("COCO JSON", [], {})
    lists = _read_lists(path, read_text(path, annotations.findings))
    names = _categories(lists["categories"], annotations)
    samples: dict[str, Sample] = {}
    for place, entry in lists["images"]:
        try:
            key, sample = _key(entry, "id"), Sample(place, _text(entry, "file_name"))
            sides = (_number(entry.get(side) or 0, side) for side in ("height", "width"))
            sample.size = declared_size(*sides)
        except ValueError as error:
            annotations.samples.append(Sample.unreadable(place.invalid(str(error), _EXPORT_AGAIN)))
            continue
        annotations.samples.append(sample)
        if (first := samples.setdefault(key, sample)) is not sample:
            message = f'"{first.name}" and "{sample.name}" share id {key}, so their boxes are mixed'
            for twin in (first, sample):
                twin.findings.append(twin.place.invalid(message, "give each image its own id"))
    for place, entry in lists["annotations"]:
        owner = None
        try:
            if not (owner := samples.get(key := _key(entry, "image_id"))):
                raise ValueError(f'its image_id, {key}, is not among the "images"')
            owner.objects.append(_read_object(entry, place, names))
        except ValueError as error:
            finding = place.invalid(f"annotation {entry.get('id', '?')}: {error}", _EXPORT_AGAIN)
            if owner:
                owner.findings.append(finding)
            else:
                annotations.samples.append(Sample.unreadable(finding))
    return annotations


def _read_lists(path: Path, text: str) -> dict[str, list[Entry]]:
    try:
        # Keeping only the keys checks the syntax without holding every polygon in memory.
        top = json.loads(text, object_hook=dict.fromkeys)
    except json.JSONDecodeError as error:
        place = Place(str(path), error.lineno, error.colno)
        raise HarnessError(place.invalid(f"not valid JSON: {error.msg}", _EXPORT_AGAIN)) from None
    except (RecursionError, ValueError) as error:
        raise HarnessError(Place(str(path)).invalid(str(error), _EXPORT_AGAIN)) from None
    keys = {key.lower() for key in top} if isinstance(top, dict) else set()
    if missing := [f'"{name}"' for name in _LISTS if name not in keys]:
        message = f"this is not COCO JSON: it has no {' and no '.join(missing)}"
        raise HarnessError(Place(str(path)).invalid(message, _EXPORT_AGAIN))
    lists: dict[str, list[Entry]] = {name: [] for name in _LISTS}
    for name, place, value in _elements(text, str(path)):
        if not isinstance(value, dict):
            raise HarnessError(place.invalid(f'"{name}" must be a list of objects', _EXPORT_AGAIN))
        kept = {key.lower(): item for key, item in value.items() if key != "segmentation"}
        lists[name].append((place, kept))
    return lists


def _elements(text: str, file: str) -> Iterator[tuple[str, Place, Any]]:
    """The elements of the lists, each with its place, which json.loads does not give."""
    decode = json.JSONDecoder().raw_decode
    line, line_start, counted = 1, 0, 0

    def skip(offset: int) -> int:
        return _GAP.match(text, offset).end()  # type: ignore[union-attr]  # It always matches.

    def place(offset: int) -> Place:
        nonlocal line, line_start, counted
        line += text.count("\n", counted, offset)
        line_start, counted = max(line_start, text.rfind("\n", counted, offset) + 1), offset
        return Place(file, line, offset - line_start + 1)

    at = text.index("{") + 1
    while text[at := skip(at)] != "}":
        key, at = decode(text, at)
        if key.lower() in _LISTS and text[at := skip(at)] == "[":
            at += 1
            while text[at := skip(at)] != "]":
                value, end = decode(text, at)
                yield key.lower(), place(at), value
                at = end
            at += 1
            continue
        if key.lower() in _LISTS:
            yield key.lower(), place(at), None
        at = decode(text, skip(at))[1]


def _categories(entries: list[Entry], annotations: AnnotationSet) -> dict[str, str]:
    names: dict[str, str] = {}
    for place, entry in entries:
        try:
            key, name = _key(entry, "id"), _text(entry, "name")
            if names.setdefault(key, name) != name:
                raise ValueError(f'"{names[key]}" and "{name}" share id {key}')
        except ValueError as error:
            raise HarnessError(place.invalid(f"category: {error}", _EXPORT_AGAIN)) from None
        if name in annotations.classes:
            annotations.findings.append(
                place.assumed(f'the categories named "{name}" become one class')
            )
        annotations.classes.setdefault(name, int(key) if re.fullmatch(r"[0-9]{1,5}", key) else None)
    if 0 in annotations.classes.values():
        annotations.classes = {
            name: n if n is None else n + 1 for name, n in annotations.classes.items()
        }
        message = "category ids start at 0, which is the background's, so each is raised by 1"
        annotations.findings.append(entries[0][0].assumed(message))
    return names


def _read_object(entry: dict[str, Any], place: Place, names: dict[str, str]) -> Object:
    if (category := _key(entry, "category_id")) not in names:
        raise ValueError(f'its category_id, {category}, is not among the "categories"')
    if not isinstance(bbox := entry.get("bbox"), list) or len(bbox) != 4:
        raise ValueError('its "bbox" must be [x, y, width, height]')
    x, y, width, height = (_number(value, "bbox") for value in bbox)
    is_crowd = is_true(str(entry.get("iscrowd")))
    return Object(place, names[category], (y, x, y + height, x + width), is_crowd)


def _key(entry: dict[str, Any], name: str) -> str:
    """Exporters write the same id as 7, 7.0 and "7"."""
    value = entry.get(name)
    return (
        str(int(value)) if isinstance(value, float) and value.is_integer() else _text(entry, name)
    )


def _text(entry: dict[str, Any], name: str) -> str:
    value = entry.get(name)
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError(f'it has no "{name}"')
    return str(value).strip().encode(errors="backslashreplace").decode()  # a lone \ud800


def _number(value: Any, name: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f'"{name}" holds {json.dumps(value)[:40]}, which is not a number')
