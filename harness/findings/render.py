"""Findings as plain text, and as GitHub Actions annotations."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable

from harness.findings.finding import Finding

# How many records with the same fault are named in text. JSON always lists them all.
_NAMED_REPEATS = {"error": 20, "warning": 5, "note": 3}
_EXCERPT_WIDTH = 160
ALL_FINDINGS = "harness lint CONFIG --data --format json"  # where to see those that are cut short

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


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


def _detail_lines(finding: Finding) -> list[str]:
    """What a finding costs and what to do, with its fix before the other remedies."""
    notes = list(finding.details)
    if finding.fix:
        first_other = next((i for i, n in enumerate(notes) if n.startswith("or: ")), len(notes))
        notes.insert(first_other, f"fix: {finding.fix}")
    return notes


def fix_line(verb: str, finding: Finding) -> str:
    place = finding.set_by or f"{short_path(finding.file or '')}:{finding.line}"
    return f"{verb}[{finding.code}]: {place}: {finding.fix}"


def render(finding: Finding, *, brief: bool = False) -> list[str]:
    """The lines of one finding. `brief` leaves out the advice, for a fault seen before."""
    head = f"{finding.severity}[{finding.code}]: "
    file = short_path(finding.file) if finding.file else ""
    notes = [] if brief else _detail_lines(finding)

    if finding.record is not None:
        name = f', "{finding.filename}"' if finding.filename else ""
        lines = [f"{head}{file}, record {finding.record} (byte {finding.offset}){name}"]
        notes.insert(0, finding.message + (f" (step {finding.step})" if finding.step else ""))
    elif finding.set_by:
        lines = [head + finding.message, f"  --> from {finding.set_by}, not from {file}"]
        if finding.excerpt and finding.excerpt.label:
            notes.insert(0, finding.excerpt.label)
    elif finding.line is not None and finding.severity == "note" and not notes:
        lines = [f"{head}{file}:{finding.line}:{finding.column}: {finding.message}"]
    elif finding.line is not None:
        lines = [head + finding.message, f"  --> {file}:{finding.line}:{finding.column}"]
        lines += _excerpt_lines(finding)
    else:
        lines = [f"{head}{file}: {finding.message}" if file else head + finding.message]
    return [printable(line) for line in lines + [f"   = {note}" for note in notes]]


def _excerpt_lines(finding: Finding) -> list[str]:
    if not (excerpt := finding.excerpt) or finding.column is None:
        return []
    text, start = excerpt.text.replace("\t", " "), finding.column - 1
    skipped = max(0, start - _EXCERPT_WIDTH // 2) if len(text) > _EXCERPT_WIDTH else 0
    shown = text[skipped : skipped + _EXCERPT_WIDTH]
    indent = " " * len(printable(text[skipped:start]))
    carets = "^" * max(1, min(excerpt.width, skipped + len(shown) - start))
    number = f"{finding.line:>2}"
    underline = f"{' ' * len(number)} | {indent}{carets} {excerpt.label}"
    return [f"{number} | {shown}", underline.rstrip()]


def _idle_fields(findings: Iterable[Finding]) -> dict[Finding, list[Finding]]:
    """Each note of an idle field, with all of those in its file. Every zoo config has a few."""
    by_file: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        is_idle = (finding.severity, finding.code) == ("note", "field-without-effect")
        if is_idle and finding.subject and not (finding.set_by or _detail_lines(finding)):
            by_file[finding.file].append(finding)
    return {note: notes for notes in by_file.values() if len(notes) > 1 for note in notes}


def _folded(notes: list[Finding]) -> str:
    names = ", ".join(dict.fromkeys(note.subject for note in notes))
    place = f"note[{notes[0].code}]: {short_path(notes[0].file or '')}"
    command = shlex.join(["harness", "lint", short_path(notes[0].file or ""), "--format", "json"])
    return printable(f"{place}: no effect from {names}; {command} says why")


class GroupingRenderer:
    """Renders a stream of findings, cutting short idle fields, and records that repeat a fault."""

    def __init__(self, rest_are_in: str) -> None:
        self._rest_are_in = rest_are_in
        self._seen: Counter[str] = Counter()

    def lines(self, findings: Iterable[Finding]) -> list[str]:
        lines: list[str] = []
        held_back: Counter[str] = Counter()
        findings = list(findings)
        idle = _idle_fields(findings)
        for finding in findings:
            if notes := idle.get(finding):
                lines += [_folded(notes), ""] if finding is notes[0] else []
                continue
            if finding.record is None:
                lines += [*render(finding), ""]
                continue
            self._seen[finding.code] += 1
            if self._seen[finding.code] <= _NAMED_REPEATS[finding.severity]:
                lines += [*render(finding, brief=self._seen[finding.code] > 1), ""]
            else:
                held_back[f"{finding.severity}[{finding.code}]"] += 1
        for head, count in held_back.items():
            more = plural(count, "more record")
            lines += [printable(f"{head}: {more}, named in {self._rest_are_in}"), ""]
        return lines


def tally(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    parts = [plural(counts[kind], kind) for kind in ("error", "warning", "note") if counts[kind]]
    return ", ".join(parts) or "no findings"


def annotation(finding: Finding) -> str:
    place = {
        "file": finding.file and short_path(finding.file),
        "line": None if finding.set_by else finding.line,
        "col": None if finding.set_by else finding.column,
        "title": finding.code,
    }
    properties = ",".join(
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in place.items()
        if value is not None
    )
    record = "" if finding.record is None else f"record {finding.record}: "
    origin = f"from {finding.set_by}: " if finding.set_by else record
    message = "%0A".join(map(_escaped, [origin + finding.message, *_detail_lines(finding)]))
    return f"::{_LEVELS[finding.severity]} {properties}::{message}"


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25")
