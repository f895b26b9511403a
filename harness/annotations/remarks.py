"""Naming what is guessed, not packed or left out, once for the whole set."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from harness.annotations.files import is_number
from harness.annotations.samples import Object, Place, Remark, Remarks, Sample
from harness.findings.finding import Finding, Severity
from harness.text import plural

_UNUSED_FIELD = "field"  # in place of a code: all such remarks make one finding
_LISTED_FIELDS = 20
_ANGLES = ("rotation", "angle", "theta")

# Spreadsheets write these in their own language.
_TRUE = "1 true yes y t x on ja wahr waar sant sand vrai oui verdadero vero verdadeiro sí si sim "
_TRUE += "prawda tosi истина да ✓ ✔"
_FALSE = "0 -1 - false no n f off nein nee nej falsch onwaar falskt falsk faux non falso não fałsz "
_FALSE += "epätosi ложь нет none null nan n/a na unspecified unknown"
_TRUTHS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys([*_FALSE.split(), ""], False)
_MARKS = {
    **dict.fromkeys(("iscrowd", "crowd", "isgroupof", "ignore"), "is_crowd"),
    **dict.fromkeys(("difficult", "isdifficult"), "is_difficult"),
    **dict.fromkeys(("truncated", "istruncated"), "is_truncated"),
}


def assumed(message: str, remedy: str = "", severity: Severity = "note") -> Remark:
    return Remark("annotation-assumed", severity, message, remedy)


def inconsistent(message: str, remedy: str) -> Remark:
    return Remark("annotation-inconsistent", "warning", message, remedy)


def left_out(what: str, why: str, remedy: str = "", severity: Severity = "warning") -> Remark:
    return Remark("annotation-unused", severity, f"this {what} is left out: {why}", remedy, what)


CONFIDENCE = assumed(
    "this box has a confidence, so a model made it; it is packed as true, however low that is",
    "remove any boxes that you do not trust",
    "warning",
)
ROTATED = assumed("this box is rotated, and is packed as the upright box around it")
ENCLOSED = assumed("this shape has no box of its own, and gets the box around it")
_IGNORED = assumed('this box is marked "ignore", and is packed as a crowd, which is not scored')
NO_AREA = "it encloses nothing, so it has no box"


@lru_cache(maxsize=2**8)
def tidy(name: str) -> str:
    return re.sub(r"[(\[].*?[)\]]|[\W_]", "", name.casefold())  # "X min (px)" is xmin


def parse_bool(value: Any) -> bool | None:
    """Reads true or false in many spellings, and returns None for anything else."""
    return _TRUTHS.get(re.sub(r"[.,]0+$", "", str(value).strip().casefold()))


def with_fields(sample: Sample, item: Object, fields: Mapping[str, Any]) -> Object:
    """Takes an object's other fields: sets its marks from some, and names the rest."""
    for name, value in fields.items():
        if not (mark := _MARKS.get(tidy(name))):
            notice_unused(sample.remarks, item.place, {name: value})
        elif (is_set := parse_bool(value)) is None:
            message = f'"{name}" is neither true nor false, and is read as false'
            sample.remarks.add(item.place, assumed(message, "write 1 or 0", "warning"))
        elif is_set:
            item = item._replace(**{mark: True})  # type: ignore[arg-type]
            if tidy(name) == "ignore":
                sample.remarks.add(item.place, _IGNORED)
    return item


def require_upright(fields: Mapping[str, Any]) -> None:
    """Raises ValueError if a plain box has an angle, which would put it somewhere else."""
    for name, value in fields.items():
        if tidy(name) in _ANGLES and is_number(str(value)) and re.search("[1-9]", str(value)):
            raise ValueError(
                f'its "{name}" is {value}, of an unknown unit and pivot; give its four corners '
                "instead or, if it does not turn the box, give that field another name"
            )


def notice_unused(
    remarks: Remarks, place: Place, fields: Mapping[str, Any], known: Iterable[str] = ()
) -> None:
    """Notes the fields that are not packed, unless they are `known`, empty, zero or false."""
    for name, value in fields.items():
        if name in known:
            continue
        if tidy(name) in ("confidence", "conf", "score", "probability", "prob"):
            if value not in (None, "") and not parse_bool(value):
                remarks.add(place, CONFIDENCE)
        elif value and (isinstance(value, list | dict) or parse_bool(value) is not False):
            remarks.add(place, unused(name))


@lru_cache(maxsize=2**12)
def unused(name: str) -> Remark:
    if tidy(name) in _ANGLES:
        message = (
            f'"{name}" is ignored, since its unit and pivot are unknown: the box is not turned'
        )
        return Remark("annotation-unused", "warning", message, "export upright boxes, or outlines")
    return Remark(_UNUSED_FIELD, "note", f'"{name}"')


OUTLINES = Remark(_UNUSED_FIELD, "note", "outlines, without --masks")
KEYPOINTS = Remark(_UNUSED_FIELD, "note", "keypoints, without --keypoints")


def gathered(parts: Iterable[Remarks]) -> tuple[list[Finding], Counter[str]]:
    """Returns a finding for each kind of remark, and how many of each thing are left out."""
    whole = Remarks()
    for part in parts:
        for remark, (place, count) in part.seen.items():
            whole.add(place, remark, count)
    findings, omitted, fields = [], Counter[str](), []
    for remark, (place, count) in whole.seen.items():
        if remark.omits:
            omitted[remark.omits] += count
        if remark.code == _UNUSED_FIELD:
            fields.append((place, f"{remark.message} ({count:,})"))
            continue
        message = remark.message + (f"; likewise {count - 1:,} more" if count > 1 else "")
        details = [f"fix: {remark.remedy}"] if remark.remedy else []
        findings.append(place.finding(remark.severity, remark.code, message, *details))
    if fields:
        names = [name for _, name in fields[:_LISTED_FIELDS]]
        names += [plural(len(fields) - len(names), "other")] if len(fields) > len(names) else []
        message = f"these are not packed: {'; '.join(names)}"
        findings.append(fields[0][0].finding("note", "annotation-unused", message))
    return findings, omitted
