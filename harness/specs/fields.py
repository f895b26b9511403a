"""What a spec can say of a config field: its status, and the range of its values."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from harness.findings.finding import Severity

Range = tuple[str, Callable[[float], bool]]  # in words, and as a test
Allowed = TypeVar("Allowed", bound=Range | None)

POSITIVE: Range = "above 0", lambda value: value > 0
NOT_NEGATIVE: Range = "0 or more", lambda value: value >= 0
FRACTION: Range = "from 0 to 1", lambda value: 0 <= value <= 1
POSITIVE_FRACTION: Range = "above 0 and at most 1", lambda value: 0 < value <= 1
LEVEL: Range = "from 2 to 12", lambda value: 2 <= value <= 12
SIDE: Range = "from 1 to 32768", lambda value: 1 <= value <= 32768
# Suppression sets room aside for this many, in each class of each image.
MOST_KEPT = 10_000
KEPT_BOXES: Range = f"from 1 to {MOST_KEPT}", lambda value: 1 <= value <= MOST_KEPT

HONOURED, REFUSED = "honoured", "field-not-supported"

IGNORED_IN_TF2 = "the OD API ignores it on TensorFlow 2 as well"


class Status(NamedTuple):
    code: str
    reason: str = ""
    severity: Severity = "note"
    agreeing: tuple[Any, ...] = ()  # values that ask for just what happens anyway


Table = dict[str, Status]


def each(names: str, allowed: Allowed) -> dict[str, Allowed]:
    return dict.fromkeys(names.split(), allowed)


def _each(owner: str, names: str, status: Status) -> Table:
    return {f"{owner}.{name}": status for name in names.split()}


def honoured(owner: str, names: str) -> Table:
    return _each(owner, names, Status(HONOURED))


def same_either_way(owner: str, names: str) -> Table:
    """Marks fields that pick between two ways to one result, so that any value works."""
    return honoured(owner, names)


def no_effect(
    owner: str, names: str, reason: str, severity: Severity = "note", agreeing: tuple[Any, ...] = ()
) -> Table:
    return _each(owner, names, Status("field-without-effect", reason, severity, agreeing))


def changed(owner: str, names: str, reason: str, agreeing: tuple[Any, ...] = ()) -> Table:
    return _each(owner, names, Status("field-changed", reason, "note", agreeing))


def refused(owner: str, names: str) -> Table:
    """Marks fields that are refused unless they have their default value."""
    return _each(owner, names, Status(REFUSED, severity="error"))
