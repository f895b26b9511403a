"""history.jsonl: whatever has bent the stream, with its step, so that any step can be made again.

It is written at every step, because the step that a user most wants to see is often never saved.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.config.document import parse
from harness.config.source import Source
from harness.runs.journal import StepLog, read_entries
from harness.runs.progress import Progress
from harness.sampling.batch_sizes import examples_between

_NAME = "history.jsonl"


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
