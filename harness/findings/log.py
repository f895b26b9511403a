"""Reporting each finding once, however often it is found."""

from collections.abc import Iterable
from typing import Any

from harness.findings.finding import Finding
from harness.findings.render import ALL_FINDINGS, GroupingRenderer
from harness.findings.reporter import SILENT, Reporter


class FindingLog:
    def __init__(
        self,
        reporter: Reporter = SILENT,
        place: str = ALL_FINDINGS,
        earlier: Iterable[dict[str, Any]] = (),
    ) -> None:
        """`place` is where a user finds the whole list. `earlier` are reported already, as JSON."""
        self.reporter, self.place = reporter, place
        self.new: list[Finding] = []  # those that are not among `earlier`
        self._earlier = set(map(_identity, earlier))
        self._by_identity: dict[tuple[object, ...], Finding] = {}
        self._renderer = GroupingRenderer(place)

    @property
    def findings(self) -> list[Finding]:
        return list(self._by_identity.values())

    def knows(self, finding: Finding) -> bool:
        identity = _identity(finding.to_json())
        return identity in self._by_identity or identity in self._earlier

    def report(self, findings: Iterable[Finding]) -> None:
        self.reporter.info(*self._renderer.lines(self.keep(findings)))

    def keep(self, findings: Iterable[Finding]) -> list[Finding]:
        """Logs findings without showing them, and returns those that were new."""
        new = []
        for finding in findings:
            identity = _identity(finding.to_json())
            if identity not in self._by_identity and identity not in self._earlier:
                new.append(finding)
            self._by_identity.setdefault(identity, finding)
        self.new += new
        return new


def _identity(entry: dict[str, Any]) -> tuple[object, ...]:
    if "record" in entry:
        return tuple(entry.get(key) for key in ("code", "file", "record", "offset"))
    # A line stands for the config, which may be given by another path when the run resumes.
    place = entry.get("line") or entry.get("file")
    return entry.get("code"), entry.get("message"), place, str(entry.get("details"))
