"""What every annotation format is read into."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.findings.finding import Finding, HarnessError, Severity, stop
from harness.records.boxes import Box
from harness.records.fault import Fault

_LISTED_SPLITS = 12


class Place(NamedTuple):
    file: str
    line: int | None = None
    column: int = 1

    def finding(self, severity: Severity, code: str, message: str, *details: str) -> Finding:
        return Finding(
            code=code,
            severity=severity,
            message=message,
            file=self.file,
            line=self.line,
            column=self.column if self.line else None,
            details=details,
        )

    def invalid(self, message: str, remedy: str) -> Finding:
        return self.finding("error", "annotation-invalid", message, f"fix: {remedy}")

    def assumed(self, message: str, *details: str, severity: Severity = "note") -> Finding:
        return self.finding(severity, "annotation-assumed", message, *details)

    def fault(self, fault: Fault, *details: str) -> Finding:
        return self.finding(fault.severity, fault.code, fault.message, *details)


class Object(NamedTuple):
    place: Place
    name: str
    box: Box  # in the sample's units
    is_crowd: bool = False
    is_difficult: bool = False
    is_truncated: bool = False


@dataclass
class Sample:
    """One image and its objects. With an error among its findings, it is not packed."""

    place: Place
    name: str  # of the image, as the annotation writes it
    objects: list[Object] = field(default_factory=list)
    size: tuple[int, int] | None = None  # height and width, as declared
    in_pixels: bool = True
    image: Path | None = None
    findings: list[Finding] = field(default_factory=list)

    @classmethod
    def unreadable(cls, *findings: Finding) -> "Sample":
        return cls(Place(findings[0].file or ""), "", findings=list(findings))


@dataclass
class Source:
    format: str
    samples: list[Sample]
    # Of every split, so that splits packed one by one agree. An id is None if the format has none.
    classes: dict[str, int | None]
    findings: list[Finding] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)  # that could have been chosen


def no_such_split(path: Path, split: str, known: list[str]) -> HarnessError:
    listed = ", ".join(known[:_LISTED_SPLITS]) + ", ..." * (len(known) > _LISTED_SPLITS)
    remedy = f"use one of: {listed}" if known else "leave --split out; --eval_fraction makes one"
    message = f'these annotations define no split "{split}"'
    return stop("split-not-found", message, f"fix: {remedy}", file=str(path))
