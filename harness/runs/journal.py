"""The run's logs, such as metrics.jsonl and findings.jsonl. None repeats itself after a resume."""

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.findings.finding import Finding
from harness.findings.render import ALL_FINDINGS, GroupingRenderer, short_path
from harness.findings.reporter import SILENT, Reporter
from harness.storage.files import write_text

Entry = dict[str, Any]


def read_entries(path: Path) -> list[Entry]:
    """Leaves out a line that was half written when its run was killed."""
    entries = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            entries.append(json.loads(line))
    return [entry for entry in entries if isinstance(entry, dict)]


def _as_lines(entries: Iterable[Entry]) -> str:
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def _append(path: Path, entries: Iterable[Entry]) -> None:
    with open(path, "a", encoding="utf-8") as file:
        file.write(_as_lines(entries))


class StepLog:
    def __init__(self, path: Path, steps_done: int) -> None:
        """Steps after the checkpoint are about to be run again, so their lines go."""
        self._path = path
        self._keep([entry for entry in read_entries(path) if entry.get("step", 0) <= steps_done])

    def add(self, entry: Entry) -> None:
        _append(self._path, [entry])

    def _keep(self, entries: list[Entry]) -> None:
        write_text(self._path, _as_lines(entries))


class MetricsLog(StepLog):
    def __init__(self, folder: Path, steps_done: int) -> None:
        super().__init__(folder / "metrics.jsonl", steps_done)
        self.evaluated_steps = {e["step"] for e in read_entries(self._path) if "metrics" in e}

    def add_evaluation(self, step: int, metrics: dict[str, float | None]) -> None:
        if step in self.evaluated_steps:
            entries = read_entries(self._path)
            self._keep([e for e in entries if e.get("step") != step or "metrics" not in e])
        self.add({"step": step, "metrics": metrics})
        self.evaluated_steps.add(step)


class FindingLog:
    """Reports each finding once and, given a run folder, adds it to findings.jsonl."""

    def __init__(
        self, reporter: Reporter = SILENT, folder: Path | None = None, *, resuming: bool = False
    ) -> None:
        self.reporter = reporter
        self._path = folder / "findings.jsonl" if folder else None
        earlier = read_entries(self._path) if self._path and resuming else []
        if self._path:
            write_text(self._path, _as_lines(earlier))
        self._earlier = set(map(_identity, earlier))
        self._by_identity: dict[tuple[object, ...], Finding] = {}
        self._renderer = GroupingRenderer(self.place)
        self.new: list[Finding] = []  # those that the run had not logged before it resumed

    @property
    def findings(self) -> list[Finding]:
        return list(self._by_identity.values())

    @property
    def place(self) -> str:
        """Where a user finds the whole list."""
        return short_path(str(self._path)) if self._path else ALL_FINDINGS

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
        if self._path:
            _append(self._path, (finding.to_json() for finding in new))
        self.new += new
        return new


def _identity(entry: Entry) -> tuple[object, ...]:
    if "record" in entry:
        return tuple(entry.get(key) for key in ("code", "file", "record", "offset"))
    # A line stands for the config, which may be given by another path when the run resumes.
    place = entry.get("line") or entry.get("file")
    return entry.get("code"), entry.get("message"), place, str(entry.get("details"))
