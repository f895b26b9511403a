"""Findings as GitHub Actions annotations."""

from harness.findings.finding import Finding
from harness.findings.render import advice, printable, short_path

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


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
    message = "%0A".join(map(_escaped, [origin + finding.message, *advice(finding)]))
    return f"::{_LEVELS[finding.severity]} {properties}::{message}"


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25")
