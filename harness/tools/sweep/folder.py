"""A sweep's folder: sweep.json, and a run folder and a log for each trial."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import filelock

from harness.config.document import parse
from harness.config.source import Source
from harness.evaluation.metrics.names import headline
from harness.findings.finding import HarnessError, stop
from harness.runs.folder import RunFolder
from harness.runs.journal import read_entries
from harness.storage.files import write_text
from harness.tools.sweep.space import Values

_FORMAT_VERSION = 1
_OTHER_FOLDER = "fix: pass another --out"

State = Literal["unfinished", "complete", "pruned", "failed"]


@dataclass(kw_only=True)
class Trial:
    number: int  # from 1
    values: Values
    model_dir: Path
    state: State = "unfinished"
    score: float | None = None  # that of its best checkpoint, once it is complete or pruned
    cause: str | None = None  # of its failure
    curve: list[tuple[float, float]] = field(default_factory=list, repr=False)

    @property
    def log(self) -> Path:
        return self.model_dir.parent / "trial-logs" / f"{self.model_dir.name}.log"

    def read_curve(self) -> None:
        """Reads each evaluation's score, with the share of the run that was done by then."""
        entries = [e for e in read_entries(self.model_dir / "metrics.jsonl") if "metrics" in e]
        if len(entries) != len(self.curve) and (record := RunFolder(self.model_dir).read_record()):
            steps = parse(Source.of(record["config_text"])).message.train_config.num_steps
            self.curve = [(e["step"] / steps, headline(e["metrics"])[1] or 0.0) for e in entries]

    def to_json(self) -> dict[str, Any]:
        return {
            "number": self.number,
            "values": self.values,
            "state": self.state,
            "score": self.score,
            "model_dir": str(self.model_dir),
            "cause": self.cause,
        }


class SweepFolder:
    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        """Opens nothing yet. `settings` are what every trial of one sweep must share."""
        self.path, self._file, self._settings = path, path / "sweep.json", settings
        self.trials: list[Trial] = []

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Makes the folder or reads its trials, and keeps other sweeps out of it."""
        self._read()  # A folder that is refused gets no lock file either.
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".sweep.lock", timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            message = "another sweep is running in this folder"
            remedy = f"{_OTHER_FOLDER}, or stop that sweep"
            raise stop("run-folder-busy", message, remedy, file=str(self.path)) from None
        try:
            self.trials = self._read()
            self.save()
            yield
        finally:
            lock.release()

    def add(self, values: Values) -> Trial:
        number = len(self.trials) + 1
        trial = Trial(number=number, values=values, model_dir=self._model_dir(number))
        if taken := next(filter(os.path.lexists, (trial.model_dir, trial.log)), None):
            raise _in_the_way(taken)
        self.trials.append(trial)
        self.save()
        return trial

    def save(self) -> None:
        trials = [
            t.to_json() | {"model_dir": t.model_dir.name, "curve": t.curve} for t in self.trials
        ]
        record = {"format_version": _FORMAT_VERSION, "trials": trials, "settings": self._settings}
        write_text(self._file, json.dumps(record, indent=2) + "\n")

    def _model_dir(self, number: int) -> Path:
        return self.path / f"trial-{number:03}"

    def _read(self) -> list[Trial]:
        if self.path.exists() and not self.path.is_dir():
            raise _in_the_way(self.path)
        if not os.path.lexists(self._file):
            if taken := next(self.path.glob("trial-*"), None):
                raise _in_the_way(taken)
            return []
        try:
            record = json.loads(self._file.read_bytes())
            is_newer, old = record["format_version"] > _FORMAT_VERSION, dict(record["settings"])
            rows = [] if is_newer else record["trials"]
            trials = [Trial(**row | {"model_dir": self._model_dir(row["number"])}) for row in rows]
        except (ValueError, KeyError, TypeError):
            message = "this sweep.json is damaged, or belongs to another tool"
            raise stop("output-exists", message, _OTHER_FOLDER, file=str(self._file)) from None
        if is_newer:
            message, remedy = "a later release wrote this sweep", "fix: upgrade the package"
            raise stop("sweep-differs", message, remedy, file=str(self._file))
        if changed := [name for name, new in self._settings.items() if old.get(name) != new]:
            raise stop(
                "sweep-differs",
                f"the sweep in this folder has other {' and other '.join(changed)}",
                "its trials could not be compared with new ones; sweep.json has its settings",
                f"{_OTHER_FOLDER}, or undo the change",
                file=str(self.path),
            )
        return trials


def _in_the_way(path: Path) -> HarnessError:
    message = "this is already there, and is no part of this sweep"
    return stop("output-exists", message, _OTHER_FOLDER, file=str(path))
