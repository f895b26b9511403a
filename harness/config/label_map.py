"""Label maps: class ids and their names."""

import difflib
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.config.document import Field, parse
from harness.config.schema import message_class
from harness.config.source import Source
from harness.findings.finding import Finding, HarnessError, errors_in


@dataclass(frozen=True)
class LabelMap:
    ids: dict[str, int]  # by name and by display name; as in the OD API, the larger id wins
    names: dict[int, str]  # what to call each class
    keypoints: dict[int, list[tuple[int, str]]] = field(default_factory=dict)  # by class: id, label

    @property
    def highest_id(self) -> int:
        return max(self.names, default=0)

    def nearest(self, text: str) -> str | None:
        by_spelling = {name.strip().casefold(): name for name in self.ids}
        near = difflib.get_close_matches(text.strip().casefold(), list(by_spelling), 1)
        return by_spelling[near[0]] if near else None

    def ids_in(self, other: "LabelMap") -> dict[int, int]:
        """Maps the id of each class that the other has too, by either name, to its id there.

        A name that differs only in case or Unicode form, at the same id, is the same class.
        """
        pairs = [(own, other.ids[text]) for text, own in self.ids.items() if text in other.ids]
        theirs = {(spelling(text), number) for text, number in other.ids.items()}
        pairs += [(own, own) for text, own in self.ids.items() if (spelling(text), own) in theirs]
        return {own: there for own, there in reversed(pairs) if own and there}

    def changes_to(self, other: "LabelMap") -> list[str]:
        """Describes each class that the other has under another id, or lacks."""
        moved = [
            f'"{text}" was class {own}, and is now class {other.ids[text]}'
            for text, own in self.ids.items()
            if other.ids.get(text, own) != own
        ]
        kept = self.ids_in(other)
        return moved + [
            f'"{name}" was class {own}, and is no longer there'
            for own, name in self.names.items()
            if own not in kept and name in self.ids
        ]


def read_label_map(path: str | Path) -> tuple[LabelMap | None, list[Finding]]:
    """Returns the label map, or None if it has errors, and its findings."""
    try:
        return parse_label_map(Source.read(path))
    except HarnessError as error:
        return None, list(error.findings)


def parse_label_map(source: Source) -> tuple[LabelMap | None, list[Finding]]:
    document = parse(source, message_class("StringIntLabelMap"))
    findings = list(document.findings)
    if not errors_in(findings):
        findings += _check_items(document.root / "item")
        findings += _check_ids(document.root / "item")
    if errors_in(findings):
        return None, findings
    ids: dict[str, int] = {}
    names: dict[int, str] = {}
    for item in document.root.value.item:
        for text in filter(None, (item.name, item.display_name)):
            ids[text] = max(item.id, ids.get(text, 0))
        if item.id:
            names.setdefault(item.id, item.display_name or item.name or f"class {item.id}")
    keypoints = {
        item.id: [(point.id, point.label) for point in item.keypoints]
        for item in document.root.value.item
        if item.keypoints
    }
    return LabelMap(ids, names, keypoints), findings


def _check_items(items: Field) -> Iterator[Finding]:
    if not items.value:
        remedy = 'fix: add item { id: 1 name: "..." } for each class'
        yield items.finding("error", "label-map-invalid", "this label map has no class", remedy)
    first_ids: dict[str, int] = {}
    for item in items.items():
        number, name = item.value.id, item.value.name
        if number < 0 or (number == 0 and "background" not in (name, item.value.display_name)):
            state = f"id {number}" if item.value.HasField("id") else "no id"
            yield (item / "id").finding(
                "error",
                "label-map-invalid",
                f'class "{name}" has {state}, but ids start at 1',
                "0 is kept for the background, so this class could never be learned",
                "fix: number the classes from 1, in the records too unless they hold class text",
            )
        if name and (other := first_ids.setdefault(name, number)) != number:
            yield (item / "name").finding(
                "warning",
                "label-map-duplicate",
                f'"{name}" names both id {other} and id {number}',
                f"every box with that text trains as id {max(other, number)}",
                "fix: give each class its own name",
            )


def _check_ids(items: Field) -> Iterator[Finding]:
    first_names: dict[int, str] = {}
    previous = 0
    gaps: list[tuple[Field, int]] = []
    for item in sorted(items.items(), key=lambda item: item.value.id):
        number, name = item.value.id, item.value.name
        if (other := first_names.setdefault(number, name)) != name:
            message = f'"{other}" and "{name}" share id {number}, so they train as one class'
            yield (item / "id").finding("note", "label-map-duplicate", message)
        if number > previous + 1:
            gaps.append((item / "id", number - previous - 1))
        previous = max(previous, number)
    if gaps:
        unused = sum(count for _, count in gaps)
        message = (
            f"ids run to {previous} and leave {unused:,} unused; num_classes must be {previous}"
        )
        yield gaps[0][0].finding("note", "label-map-gaps", message)


def spelling(name: str) -> str:
    """Returns one text for all names that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).strip("\ufeff").casefold().split())
