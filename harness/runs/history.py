"""How far a run has come, and history.jsonl, from which any of its steps can be made again.

That is written at every step, because the one that a user most wants to see is often never saved.
"""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from harness.config.document import parse
from harness.config.source import Source
from harness.records.fault import Fault
from harness.runs.journal import StepLog, read_entries
from harness.sampling.batch_sizes import Stretch, examples_between

_NAME = "history.jsonl"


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
