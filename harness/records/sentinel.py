"""A watch over any loader's examples, for damage that raises no error."""

import hashlib
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from harness.findings.finding import Finding, Severity


class _Summary(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    digest: bytes


class Sentinel:
    """Keeps a small fingerprint of each example, and compares it on every later visit.

    Give it arrays from before any random augmentation, which would count as a change.
    """

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[int, dict[str, _Summary]]] = {}

    def check(self, key: Hashable, arrays: Mapping[str, npt.ArrayLike]) -> list[Finding]:
        """Reports what is blank, not finite, or changed since `key` was last seen."""
        values = {name: np.asarray(array) for name, array in arrays.items()}
        now = {name: _summary(array) for name, array in values.items()}
        visits, before = self._seen.get(key, (0, now))
        self._seen[key] = visits + 1, now

        def finding(code: str, severity: Severity, message: str, remedy: str) -> Finding:
            details = (f"fix: {remedy}",)
            return Finding(
                code=code, severity=severity, message=f"{key!r}: {message}", details=details
            )

        findings = []
        for name, array in values.items():
            if array.dtype.kind in "fc" and (count := int((~np.isfinite(array)).sum())):
                message = f"{name} has {count:,} of {array.size:,} values that are not finite"
                remedy = "look for a division by 0, or a missing value"
                findings.append(finding("input-not-finite", "error", message, remedy))
            elif array.size > 1 and array.dtype != object and (array == array.flat[0]).all():
                message = f"every value of {name} is {array.flat[0]}"
                remedy = "unless that is meant, find the step of the loader that wipes it"
                findings.append(finding("input-blank", "warning", message, remedy))
        for name in before | now:
            if change := _change(before.get(name), now.get(name)):
                message = f"{name} {change} between visit {visits} and visit {visits + 1}"
                remedy = "look for code that edits a cached array in place, or rewrites the file"
                findings.append(finding("record-changed", "error", message, remedy))
        return findings


def _summary(array: npt.NDArray[Any]) -> _Summary:
    # An array of objects holds their addresses, which say nothing of their values.
    data = repr([*map(_plain, array.flat)]).encode() if array.dtype == object else array.tobytes()
    return _Summary(array.shape, str(array.dtype), hashlib.sha256(data).digest()[:8])


def _plain(value: object) -> object:
    return _summary(value) if isinstance(value, np.ndarray) else value


def _change(old: _Summary | None, new: _Summary | None) -> str | None:
    if old is None or new is None:
        return "appeared" if old is None else "went missing"
    if old[:2] != new[:2]:
        return f"changed from {old.dtype} {old.shape} to {new.dtype} {new.shape}"
    return "changed its values" if old != new else None
