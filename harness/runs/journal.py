"""The run's logs, such as metrics.jsonl and findings.jsonl. None repeats itself after a resume."""

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.findings.finding import Finding
from harness.findings.log import FindingLog
from harness.findings.render import short_path
from harness.findings.reporter import Reporter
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
        evaluations = [entry for entry in read_entries(self._path) if "metrics" in entry]
        self.evaluated_steps = {entry["step"] for entry in evaluations}
        self.latest: dict[str, float | None] = evaluations[-1]["metrics"] if evaluations else {}

    def add_evaluation(self, step: int, metrics: dict[str, float | None], **facts: Any) -> None:
        """Of the `facts`, such as its threshold, only those that hold something are written."""
        if step in self.evaluated_steps:
            entries = read_entries(self._path)
            self._keep([e for e in entries if e.get("step") != step or "metrics" not in e])
        self.add({"step": step, "metrics": metrics} | {k: v for k, v in facts.items() if v})
        self.evaluated_steps.add(step)
        self.latest = metrics


class RunFindingLog(FindingLog):
    """It also adds each finding to findings.jsonl."""

    def __init__(self, reporter: Reporter, folder: Path, *, resuming: bool = False) -> None:
        self._path = folder / "findings.jsonl"
        earlier = read_entries(self._path) if resuming else []
        write_text(self._path, _as_lines(earlier))
        super().__init__(reporter, short_path(str(self._path)), earlier)

    def keep(self, findings: Iterable[Finding]) -> list[Finding]:
        new = super().keep(findings)
        _append(self._path, (finding.to_json() for finding in new))
        return new
