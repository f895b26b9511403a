"""The run's logs: metrics.jsonl, findings.jsonl and history.jsonl. None repeats itself on a resume.

That is written at every step, because the one that a user most wants to see is often never saved.
"""

import contextlib
import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from harness.config.document import parse
from harness.config.source import Source
from harness.findings.fault import Fault
from harness.findings.finding import Finding
from harness.findings.reporter import FindingLog, Reporter
from harness.sampling.batch_sizes import Stretch, examples_between
from harness.storage.files import write_text
from harness.text import short_path

Entry = dict[str, Any]
_NAME = "history.jsonl"


def read_entries(path: Path) -> list[Entry]:
    """Leaves out a line that was half written when its run was killed."""
    entries = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            entries.append(json.loads(line))
    return [entry for entry in entries if isinstance(entry, dict)]


def timed(entry: Entry) -> Entry:
    """Returns the entry with the time, in seconds since 1970."""
    return entry | {"time": round(time.time(), 3)}


def _as_lines(entries: Iterable[Entry]) -> str:
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def _append(path: Path, entries: Iterable[Entry]) -> None:
    with open(path, "a", encoding="utf-8") as file:
        file.write(_as_lines(entries))


class StepLog:
    def __init__(self, path: Path, steps_done: int) -> None:
        """Removes the lines of steps after the checkpoint, which are about to be run again."""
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
        """Logs an evaluation, with those of the `facts` that are not empty."""
        if step in self.evaluated_steps:
            entries = read_entries(self._path)
            self._keep([e for e in entries if e.get("step") != step or "metrics" not in e])
        self.add(timed({"step": step, "metrics": metrics} | {k: v for k, v in facts.items() if v}))
        self.evaluated_steps.add(step)
        self.latest = metrics


class RunFindingLog(FindingLog):
    """A log that also adds each finding to findings.jsonl."""

    def __init__(self, reporter: Reporter, folder: Path, *, resuming: bool = False) -> None:
        self._path = folder / "findings.jsonl"
        earlier = read_entries(self._path) if resuming else []
        write_text(self._path, _as_lines(earlier))
        super().__init__(reporter, short_path(str(self._path)), earlier)

    def keep(self, findings: Iterable[Finding]) -> list[Finding]:
        new = super().keep(findings)
        _append(self._path, (finding.to_json() for finding in new))
        return new


@dataclass(frozen=True, kw_only=True)
class Progress:
    """A `TrainState`, less its tensors, as each checkpoint and history.jsonl store it."""

    seed: int
    data_fingerprint: str
    order_fingerprint: str = ""  # Format 1 has none: its data_fingerprint covers the order.
    step: int = 0  # steps done
    examples: int = 0  # seen so far, which is also the position in the stream
    skipped: list[tuple[int, Fault]] = field(default_factory=list)  # found bad while training
    batch_sizes: list[Stretch] = field(default_factory=list)  # Buckets regroup where these change.
    micro_batch_size: int = 0  # if running out of memory has lowered it
    augment: dict[str, str] = field(default_factory=dict)  # the identity of the user's function

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Progress":
        fields = json.loads(text)
        fields["skipped"] = [(record_id, Fault(*fault)) for record_id, fault in fields["skipped"]]
        fields["batch_sizes"] = [Stretch(*stretch) for stretch in fields.get("batch_sizes", [])]
        return cls(**fields)


class Moment(NamedTuple):
    """A run as it stood just before one step."""

    source: Source
    replicas: int
    records: int
    progress: Progress
    skipped: list[int]


class History:
    def __init__(
        self, folder: Path, progress: Progress, source: Source, replicas: int, records: int
    ) -> None:
        self._log = StepLog(folder / _NAME, progress.step)
        start = {"progress": progress.to_json(), "replicas": replicas, "records": records}
        self._log.add({"step": progress.step + 1, **start, "config_text": source.text})

    def add_skip(self, step: int, record_id: int) -> None:
        self._log.add({"step": step, "skipped": record_id})


def set_sizes(folder: Path, step: int) -> list[tuple[int, int]]:
    """Returns the examples seen before each start up to that step, and its count of records."""
    starts = (e for e in read_entries(folder / _NAME) if "progress" in e and e["step"] <= step)
    return [(Progress.from_json(each["progress"]).examples, each["records"]) for each in starts]


def moment_before(folder: Path, step: int) -> Moment | None:
    entries = [entry for entry in read_entries(folder / _NAME) if entry["step"] <= step]
    if not (starts := [number for number, entry in enumerate(entries) if "progress" in entry]):
        return None
    start, *skips = entries[starts[-1] :]
    source = Source.of(start["config_text"], str(folder / "pipeline.config"))
    progress = Progress.from_json(start["progress"])
    examples = progress.examples + examples_between(parse(source).message, progress.step, step - 1)
    progress = replace(progress, step=step - 1, examples=examples)
    skipped = [record_id for record_id, _ in progress.skipped] + [e["skipped"] for e in skips]
    return Moment(source, start["replicas"], start["records"], progress, skipped)
