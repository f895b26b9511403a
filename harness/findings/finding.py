"""What lint, the record checks and a running job all report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Edit:
    """Replace the characters from `start` up to `end` with `text`."""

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
        """For IPython, which shows a list of findings through this too."""
        from harness.findings.render import render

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
        from harness.findings.render import ALL_FINDINGS, GroupingRenderer

        return "\n".join(GroupingRenderer(ALL_FINDINGS).lines(self.findings)[:-1])

    def _render_traceback_(self) -> list[str]:
        """For IPython. The findings say where the mistake is, and our frames do not."""
        return [f"HarnessError: {self}"]


class WrongCall(HarnessError):
    """An argument is wrong, or does not go with another. Commands exit 2."""

    def __init__(self, message: str) -> None:
        super().__init__(Finding(code="wrong-call", severity="error", message=message))
        self.args = (message,)

    def __str__(self) -> str:
        return self.findings[0].message


def stop(code: str, message: str, *details: str, **place: Any) -> HarnessError:
    """The exception for a single error. `place` takes a finding's `file`, `step` and so on."""
    finding = Finding(code=code, severity="error", message=message, details=details, **place)
    return HarnessError(finding)


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]
