"""The label map's file: followed and added to if it exists, and written otherwise."""

import os
from collections.abc import Sequence
from pathlib import Path

from harness.annotations.classes import LABEL_MAP_NAME, flag, label_map_text, some_of
from harness.config.label_map import LabelMap
from harness.config.source import Source
from harness.findings.finding import Edit, stop
from harness.storage.files import write_text
from harness.text import plural
from harness.tools.scan.reading import require_label_map

_OF_A_MODEL = "export.json", "saved_model", "history.jsonl"  # in an export or a run folder


class LabelMapFile:
    """A label map that belongs to something else is never changed: a copy in `out` grows."""

    def __init__(self, path: Path, out: Path, sources: Sequence[Path]) -> None:
        self.path = self._read_from = path
        self.given, self.findings = require_label_map(path if path.exists() else None)
        self.added: dict[int, str] = {}
        self._text = ""
        self._copy = out / LABEL_MAP_NAME
        self._why_kept = _why_kept(path, out, sources) if self.given else ""
        if self.given and self._why_kept and self._copy.is_file():
            copy, findings = require_label_map(self._copy)
            if copy and self.given.ids.items() < copy.ids.items():  # An earlier pack added to it.
                self.path = self._read_from = self._copy
                self.given, self.findings = copy, findings
                self._why_kept = _why_kept(self._copy, out, sources)

    def prepare(self, label_map: LabelMap) -> None:
        """Works out what to write, and where. Raises HarnessError if there is no place for it."""
        highest = self.given.highest_id if self.given else 0
        self._text = label_map_text(label_map, after=highest)
        if not (self.given and self._text):
            return
        self.added = {number: name for number, name in label_map.names.items() if number > highest}
        if self._why_kept and os.path.lexists(self._copy):
            message = f"this label map lacks {self._listed()}, but it {self._why_kept}"
            remedy = (
                f"fix: give --out a folder with no {LABEL_MAP_NAME}, and a copy is written there"
            )
            other = (
                f"or: to follow the one that is there, pass {flag('label_map', str(self._copy))}"
            )
            others = [] if self._copy.resolve() == self.path.resolve() else [other]
            raise stop("output-exists", message, remedy, *others, file=str(self.path))
        if self._why_kept:
            self.path = self._copy

    def save(self) -> None:
        if not self.given:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_text(self.path, self._text)
        elif self.added:
            source = Source.read(self._read_from)
            text = self._text if source.text.endswith("\n") else f"\n{self._text}"
            text = "".join(_held_by(source.saved_as.encoding, letter) for letter in text)
            end = len(source.text)
            grown = source.edited([Edit(end, end, text.replace("\n", source.newline))])
            if self.path == self._read_from:
                grown.save()
            else:
                write_text(self.path, grown.text)

    def summary(self) -> str:
        if not self.added:
            return f"{'Took the class ids from' if self.given else 'Wrote'} {self.path}"
        line = f"Added {plural(len(self.added), 'class')} to {self.path}: {self._listed()}"
        if self.path != self._read_from:
            line += f". That is a copy, since {self._read_from} {self._why_kept}"
        return f"{line}. A config now needs num_classes: {max(self.added)}"

    def _listed(self) -> str:
        return some_of([f'"{name}" (id {number})' for number, name in self.added.items()])


def _why_kept(path: Path, out: Path, sources: Sequence[Path]) -> str:
    """Says why a label map must stay as it is, or nothing if it may grow."""
    real = path.resolve()
    if any((real.parent / name).exists() for name in _OF_A_MODEL):
        return "belongs to a trained model"
    if real.parent != out.resolve() and any(s.resolve() in real.parents for s in sources):
        return "is a part of a source"
    is_writable = os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)
    return "" if is_writable and real.stat().st_mode & 0o222 else "is read-only"


def _held_by(encoding: str, letter: str) -> str:
    """Returns a letter as it is in a Unicode file, and as escapes in any other."""
    if letter.isascii() or encoding.lower().startswith("utf"):
        return letter
    return "".join(f"\\{byte:03o}" for byte in letter.encode())
