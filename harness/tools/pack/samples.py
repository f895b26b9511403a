"""What every reader shares: the samples it gives, and text and numbers as people save them."""

import codecs
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.findings.finding import Finding, HarnessError, Severity, stop
from harness.findings.system import advice
from harness.records.example import Box
from harness.records.fault import Fault

_LISTED_SPLITS = 12

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# No image is 100,000 pixels wide, so "260,000" can only be a decimal.
_GROUPED = re.compile(r"[+-]?[1-9]\d?[.,]\d{3}", re.ASCII)
_SPACED = re.compile(r"(?<=\d)[ '\u2019\xa0\u202f](?=\d{3}(\D|$))")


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
class AnnotationSet:
    format: str
    samples: list[Sample]
    # Of every split, so that splits packed one by one agree. An id is None if the format has none.
    classes: dict[str, int | None]
    findings: list[Finding] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)  # that could have been chosen


def no_such_split(path: Path, split: str, known: list[str]) -> HarnessError:
    listed = ", ".join([*known[:_LISTED_SPLITS], "..."] if len(known) > _LISTED_SPLITS else known)
    remedy = f"use one of: {listed}" if known else "leave --split out; --eval_fraction makes one"
    message = f'these annotations define no split "{split}"'
    return stop("split-not-found", message, f"fix: {remedy}", file=str(path))


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        message, remedy = f"cannot read it: {error.strerror}", f"fix: {advice(error)}"
        raise stop("file-unreadable", message, remedy, file=str(path)) from None


def read_text(path: Path, notes: list[Finding]) -> str:
    """With plain line ends. A guess at the encoding is added to `notes`."""
    data = read_bytes(path)
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_utf16 and b"\0" in data.rstrip(b"\0"):
        message = "this is not text, or it is UTF-16 with no byte-order mark"
        raise HarnessError(Place(str(path)).invalid(message, "save it as UTF-8 text"))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8")
    except UnicodeDecodeError as error:
        place = Place(str(path), data.count(b"\n", 0, error.start) + 1)
        try:
            text = data.decode("utf-16" if is_utf16 else "cp1252")
        except UnicodeDecodeError:
            raise HarnessError(place.invalid("this is not UTF-8", "save it as UTF-8")) from None
        remedy = "fix: if names come out wrong, save it as UTF-8"
        message = "this is not UTF-8, so it is read as Windows-1252"
        notes.append(place.assumed(message, remedy, severity="warning"))
    return re.sub(r"\r*\n|\r", "\n", text.lstrip("\ufeff").rstrip("\0\x1a"))


def is_true(text: str) -> bool:
    return text.strip().casefold() in ("1", "1.0", "true", "yes", "y", "t")


class Numbers:
    """Reads one file's numbers. The clear ones settle what "1,234" means."""

    def __init__(self, texts: Iterable[str], *, dots_may_group: bool = False) -> None:
        self._decimal_marks: set[str] = set()
        has_whole_numbers = False
        for text in map(str.strip, texts):
            has_whole_numbers |= text.isdigit() and len(text) > 2
            if (mark := _last_mark(text)) and not _GROUPED.fullmatch(text):
                self._decimal_marks |= {mark} if _is_number(text, mark) else set()
        self._dots_may_group = dots_may_group and has_whole_numbers

    def read(self, text: str, what: str) -> float:
        """Raises ValueError with a message for the user."""
        tidy = _SPACED.sub("", text.strip()).replace("\u2212", "-")
        mark = _last_mark(tidy) or "."
        if _GROUPED.fullmatch(tidy) and mark not in self._decimal_marks:
            if self._decimal_marks:
                tidy = tidy.replace(mark, "")
            elif mark == "," or self._dots_may_group:
                readings = tidy.replace(mark, "."), tidy.replace(mark, "")
                raise ValueError(f'{what} is "{tidy}", which may mean {" or ".join(readings)}')
        if not _is_number(tidy, mark) or not math.isfinite(value := float(_plain(tidy, mark))):
            raise ValueError(f'{what} is "{text}", not a number' if tidy else f"{what} is empty")
        return value


def _last_mark(text: str) -> str | None:
    return next((char for char in reversed(text) if char in ".,"), None)


def _plain(text: str, decimal_mark: str) -> str:
    grouping = re.escape("," if decimal_mark == "." else ".")
    return re.sub(rf"(?<=\d){grouping}(?=\d{{3}}\D)", "", text).replace(",", ".")


def _is_number(text: str, decimal_mark: str) -> bool:
    return bool(_PLAIN.fullmatch(_plain(text, decimal_mark)))


def declared_size(height: float, width: float) -> tuple[int, int] | None:
    """Annotation tools write 0 for a size that they could not read."""
    return (round(height), round(width)) if min(height, width) >= 1 else None
