"""What lint, the record checks and a running job all report, and how it reads as text."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from harness.text import plural, printable, short_path

Severity = Literal["error", "warning", "note"]
# How many records with the same fault are named in text. JSON always lists them all.
_NAMED_REPEATS = {"error": 20, "warning": 5, "note": 3}
_NAMED_REMARKS = 20  # Each `annotation-` finding stands for a whole kind, so fewer would hide some.
_EXCERPT_WIDTH = 160
ALL_FINDINGS = "harness lint CONFIG --data --format json"  # where to see those that are cut short
_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


@dataclass(frozen=True)
class Edit:
    """Replaces the characters from `start` up to `end` with `text`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Fix:
    summary: str
    edits: tuple[Edit, ...]
    changes_learning: bool = False
    overrides: tuple[str, ...] = ()  # the flags, such as --set, whose values the edits change

    def __str__(self) -> str:
        effects = ["changes what is learned"] if self.changes_learning else []
        effects += [f"overrides {flag}" for flag in self.overrides]
        return f"{self.summary} ({'; '.join(effects)})" if effects else self.summary


@dataclass(frozen=True)
class Excerpt:
    """The line that a finding points at, and how many characters to underline."""

    text: str
    width: int
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One problem: where it is, what it is, and (in `details`) what it costs and what to do."""

    code: str
    severity: Severity
    message: str
    file: str | None = None
    line: int | None = None
    column: int | None = None
    record: int | None = None
    offset: int | None = None
    filename: str | None = None
    step: int | None = None
    details: tuple[str, ...] = ()
    set_by: str | None = None  # the flag that the value came from, if it is not the file's own
    subject: str = field(default="", repr=False, compare=False)  # the name of its config field
    excerpt: Excerpt | None = field(default=None, repr=False, compare=False)
    fix: Fix | None = field(default=None, repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "file": self.file,
        }
        if self.line is not None:
            fields.update(line=self.line, column=self.column)
        if self.record is not None:
            fields.update(record=self.record, offset=self.offset, filename=self.filename)
        if self.step is not None:
            fields["step"] = self.step
        if self.set_by:
            fields["set_by"] = self.set_by
        if self.details:
            fields["details"] = list(self.details)
        if self.fix:
            fields.update(fix=self.fix.summary, fix_changes_learning=self.fix.changes_learning)
            if self.fix.overrides:
                fields["fix_overrides"] = list(self.fix.overrides)
        return fields

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        """Prints it for IPython, alone or in a list."""
        first, *rest = render(self)
        printer.text(first)
        for line in rest:
            printer.break_()
            printer.text(line)


ReportFindings = Callable[[Iterable[Finding]], None]


class HarnessError(Exception):
    """A stop that the user can act on. Commands show its findings and exit 1, with no traceback."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings

    def __str__(self) -> str:
        return "\n".join(GroupingRenderer(ALL_FINDINGS).lines(self.findings)[:-1])

    def _render_traceback_(self) -> list[str]:
        """Gives IPython the findings in place of our frames, which do not show the mistake."""
        return [f"HarnessError: {self}"]


class WrongCall(HarnessError):
    """An argument is wrong, or does not go with another. Commands exit 2."""

    def __init__(self, message: str) -> None:
        super().__init__(Finding(code="wrong-call", severity="error", message=message))
        self.args = (message,)

    def __str__(self) -> str:
        return self.findings[0].message


class WrongArgument(WrongCall):
    """One argument has a wrong value. A command shows its flag in place of its keyword."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name} {problem}")
        self.name, self.problem, self.args = name, problem, (name, problem)


def stop(code: str, message: str, *details: str, **place: Any) -> HarnessError:
    """Returns the exception for one error. `place` takes its `file`, `step` and so on."""
    finding = Finding(code=code, severity="error", message=message, details=details, **place)
    return HarnessError(finding)


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def _detail_lines(finding: Finding) -> list[str]:
    """Returns what a finding costs and what to do, with its fix before the other remedies."""
    notes = list(finding.details)
    if finding.fix:
        first_other = next((i for i, n in enumerate(notes) if n.startswith("or: ")), len(notes))
        notes.insert(first_other, f"fix: {finding.fix}")
    return notes


def fix_line(verb: str, finding: Finding) -> str:
    place = finding.set_by or f"{short_path(finding.file or '')}:{finding.line}"
    return f"{verb}[{finding.code}]: {place}: {finding.fix}"


def render(finding: Finding, *, brief: bool = False) -> list[str]:
    """Returns the lines of one finding. `brief` leaves out the advice, for a fault seen before."""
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


def _fields_without_effect(findings: Iterable[Finding]) -> dict[Finding, list[Finding]]:
    """Groups the notes of fields without effect by file. Every zoo config has a few."""
    by_file: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        has_no_effect = (finding.severity, finding.code) == ("note", "field-without-effect")
        if has_no_effect and finding.subject and not (finding.set_by or _detail_lines(finding)):
            by_file[finding.file].append(finding)
    return {note: notes for notes in by_file.values() if len(notes) > 1 for note in notes}


def _folded(notes: list[Finding]) -> str:
    names = ", ".join(dict.fromkeys(note.subject for note in notes))
    place = f"note[{notes[0].code}]: {short_path(notes[0].file or '')}"
    command = shlex.join(["harness", "lint", short_path(notes[0].file or ""), "--format", "json"])
    return printable(f"{place}: no effect from {names}; {command} says why")


class GroupingRenderer:
    """Renders a stream of findings, folding fields without effect and repeated faults."""

    def __init__(self, rest_are_in: str, *, limits_all: bool = False) -> None:
        """Limits the repeats of records' findings, or with `limits_all` those of any finding."""
        self._rest_are_in, self._limits_all = rest_are_in, limits_all
        self._seen: Counter[str] = Counter()
        self._advised: set[object] = set()

    def lines(self, findings: Iterable[Finding]) -> list[str]:
        lines: list[str] = []
        held_back: Counter[str] = Counter()
        findings = list(findings)
        without_effect = _fields_without_effect(findings)
        for finding in findings:
            if notes := without_effect.get(finding):
                lines += [_folded(notes), ""] if finding is notes[0] else []
                continue
            if finding.record is None and not self._limits_all:
                lines += [*render(finding), ""]
                continue
            self._seen[head := f"{finding.severity}[{finding.code}]"] += 1
            is_remark = finding.code.startswith("annotation-")
            if self._seen[head] > (
                _NAMED_REMARKS if is_remark else _NAMED_REPEATS[finding.severity]
            ):
                held_back[head] += 1
                continue
            advice = finding.details if self._limits_all else finding.code
            lines += [*render(finding, brief=advice in self._advised), ""]
            self._advised.add(advice)
        for head, count in held_back.items():
            more = (
                f"{count:,} more," if self._limits_all else f"{plural(count, 'more record')}, named"
            )
            lines += [printable(f"{head}: {more} in {self._rest_are_in}"), ""]
        return lines


def grouped_lines(findings: Iterable[Finding], *, limits_all: bool = False) -> list[str]:
    """Renders the findings of a command whose `--format json` lists them all."""
    return GroupingRenderer("--format json", limits_all=limits_all).lines(findings)


def tally(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    parts = [plural(counts[kind], kind) for kind in ("error", "warning", "note") if counts[kind]]
    return ", ".join(parts) or "no findings"


def github_annotation(finding: Finding) -> str:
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
    return f"::{_GITHUB_LEVELS[finding.severity]} {properties}::{message}"


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25")
