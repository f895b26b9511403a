"""The one type that every format is read into."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.findings.fault import Fault
from harness.findings.finding import Finding, Severity
from harness.records.example import Box

_LONGEST_SIDE = 2**24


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

    def inconsistent(self, message: str, remedy: str) -> Finding:
        return self.finding("warning", "annotation-inconsistent", message, f"fix: {remedy}")

    def fault(self, fault: Fault, *details: str) -> Finding:
        return self.finding(fault.severity, fault.code, fault.message, *details)


class Remark(NamedTuple):
    """Something that may be true of every box. It is reported once, with a count."""

    code: str
    severity: Severity
    message: str
    remedy: str = ""
    omits: str = ""  # what the summary calls the thing that is left out


@dataclass(slots=True)
class Remarks:
    seen: dict[Remark, tuple[Place, int]] = field(default_factory=dict)  # first where; how often

    def add(self, place: Place, remark: Remark, count: int = 1) -> None:
        first, before = self.seen.get(remark, (place, 0))
        self.seen[remark] = first, before + count


class Keypoint(NamedTuple):
    name: str
    y: float  # in the sample's units
    x: float
    is_hidden: bool = False  # labelled, though something covers it


class Object(NamedTuple):
    place: Place
    name: str  # empty if it has no class
    box: Box  # in the sample's units
    is_crowd: bool = False
    is_difficult: bool = False
    is_truncated: bool = False
    outline: int | None = None  # its key in `Outlines`
    keypoints: tuple[Keypoint, ...] = ()  # the labelled ones
    area: float = 0.0  # in square pixels, if the format gives it


@dataclass(eq=False, slots=True)
class Sample:
    """One image and its objects. With an error among its findings, it is not packed."""

    place: Place
    name: str  # of the image, as the annotation writes it
    objects: list[Object] = field(default_factory=list)
    size: tuple[int, int] | None = None  # height and width, as declared
    in_pixels: bool = True
    image: Path | None = None
    split: str = ""  # if the annotation itself says
    findings: list[Finding] = field(default_factory=list)
    remarks: Remarks = field(default_factory=Remarks)
    source: int = 0  # the number of the first source that has its image
    replaces: Path | None = None  # that source's file, if this sample corrects it

    @property
    def known_as(self) -> Path:
        """Returns the file whose name it is packed under. A correction does not change that."""
        path = self.replaces or self.image
        assert path
        return path

    @classmethod
    def unreadable(cls, *findings: Finding) -> "Sample":
        return cls(Place(findings[0].file or ""), "", findings=list(findings))


class SplitPaths(NamedTuple):
    """A split as a settings file gives it: folders, lists and images, perhaps another machine's."""

    place: Place
    paths: list[str]
    bases: list[Path]  # where they may start from


@dataclass
class AnnotationSet:
    """Every split, so that splits packed one by one agree on their classes."""

    samples: list[Sample] = field(default_factory=list)
    # Those that the source declares, with the ids that they should get. Any others are added.
    classes: dict[str, int | None] = field(default_factory=dict)
    declares_classes: bool = True  # False if `classes` only lists the names that are used
    keypoints: dict[str, list[str]] = field(default_factory=dict)  # their names, by class
    split_paths: dict[str, SplitPaths] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    about_ids: list[Finding] = field(default_factory=list)  # moot, if a label map is followed
    remarks: Remarks = field(default_factory=Remarks)


def declared_size(height: float, width: float) -> tuple[int, int] | None:
    """Returns the size, or None for the 0 that annotation tools write where they know none."""
    if max(height, width) > _LONGEST_SIDE:
        raise ValueError(f"no image is {width:g} x {height:g} pixels")
    return (round(height), round(width)) if min(height, width) >= 1 else None
