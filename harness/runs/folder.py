"""The run folder: what it holds, and recording a run in it."""

import contextlib
import itertools
import json
import os
import platform
import shlex
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from harness.config import messages
from harness.config.document import parse
from harness.config.paths import KEYPOINT_MAP
from harness.config.schedules import has_steps_left
from harness.config.schema import active, chosen
from harness.config.source import Source
from harness.findings.finding import stop
from harness.findings.reporter import Reporter
from harness.records.dataset import Dataset
from harness.runs import label_maps
from harness.runs.changes import Change, changes
from harness.runs.checkpoints import (
    checkpoints_in,
    has_stopped_improving,
    is_best_folder,
    is_ours,
    read_best,
    step_of,
)
from harness.runs.journal import read_entries
from harness.runs.migrations import upgraded_record
from harness.runs.provenance import Provenance, read_provenance
from harness.storage.files import write_text

FORMAT_VERSION = 3

_PACKAGES = ("detection-harness", "tensorflow", "tf-keras", "tf-models-official", "numpy")
_WRITTEN = (
    "metrics.jsonl",
    "findings.jsonl",
    "history.jsonl",
    "patch.diff",
    "checkpoint",
    "hardest.json",
    "tracking.json",
    "tuning.json",
    "best/*",
    "train/events.*",
    "eval/events.*",
)
_LOCK_SECONDS = 2  # `harness eval --watch` takes the lock for a moment, to see if it is free.
_OTHER_FOLDER = "fix: pass another --model_dir"


class RunFolder:
    def __init__(self, path: Path, name: str | None = None) -> None:
        """Opens nothing yet. `name` is what the user calls the folder, if `path` is only a copy."""
        self.path = path
        self.name = name or str(path)

    def push(self, *, only_if_due: bool = False) -> None:
        """Does nothing, since only a remote folder has somewhere to push to."""

    @property
    def latest_checkpoint(self) -> Path | None:
        return next(reversed(checkpoints_in(self.path)), None)

    @property
    def config_path(self) -> Path:
        return self.path / Path(self.read_record().get("config", "pipeline.config")).name

    @property
    def provenance(self) -> Provenance | None:
        """Returns what the newest checkpoint was trained with."""
        return read_provenance(checkpoint) if (checkpoint := self.latest_checkpoint) else None

    def read_record(self) -> dict[str, Any]:
        """Returns what run.json holds, or nothing if there is none yet."""
        path = self.path / "run.json"
        if not path.exists():
            return {}
        try:
            record: dict[str, Any] = json.loads(path.read_bytes())
            is_newer = record["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError):
            message = "this run.json is damaged, or belongs to another tool"
            remedy = "or: remove the file, which is written again from the checkpoints and flags"
            raise stop(
                "run-folder-foreign", message, _OTHER_FOLDER, remedy, file=str(path)
            ) from None
        if is_newer:
            message = f"a later release wrote this run, in format {record['format_version']}"
            raise stop("run-folder-foreign", message, "fix: upgrade the package", file=str(path))
        return record

    def changes_to(self, config: messages.Pipeline) -> list[Change]:
        """Returns the changes from the config that the newest checkpoint was trained with."""
        if not (provenance := self.provenance):
            return []
        trained = provenance.config
        copies = self._label_map_copies()
        # Reading a copy changes nothing.
        for old, new in zip(_readers(trained), _readers(config), strict=False):
            if copies.get(old.label_map_path) == Path(new.label_map_path):
                old.label_map_path = new.label_map_path
        if (path := _keypoint_map(config)) and copies.get(_keypoint_map(trained)) == Path(path):
            setattr(active(trained.model), KEYPOINT_MAP, path)
        return list(changes(trained, config))

    def with_label_maps(self, source: Source, reporter: Reporter) -> Source:
        """Returns the config, naming this folder's copy of any label map that is gone."""
        return label_maps.with_copies(source, self._label_map_copies(), reporter)

    def _label_map_copies(self) -> dict[str, Path]:
        folder, names = Path(os.path.realpath(self.path)), self.read_record().get("label_maps", {})
        copies = {path: folder / Path(name).name for path, name in names.items()}
        return {path: copy for path, copy in copies.items() if copy.is_file()}

    def is_finished(self, config: messages.Pipeline) -> bool:
        if not (checkpoint := self.latest_checkpoint):
            return False
        return self.has_stopped_early(config) or not has_steps_left(config, step_of(checkpoint))

    def has_stopped_early(self, config: messages.Pipeline) -> bool:
        """Returns whether early stopping's patience has run out, even if on the last step."""
        step = step_of(checkpoint) if (checkpoint := self.latest_checkpoint) else 0
        entries = read_entries(self.path / "metrics.jsonl")
        evaluated = [e["step"] for e in entries if "metrics" in e and e["step"] <= step]
        return has_stopped_improving(config, read_best(self.path), evaluated)

    def require_ours(self) -> None:
        """Stops if a run here would replace what no run of ours wrote."""
        place, checkpoint = self.name, self.latest_checkpoint
        if self.path.exists() and not self.path.is_dir():
            message = "--model_dir names a file, not a folder"
            raise stop("run-folder-foreign", message, _OTHER_FOLDER, file=place)
        if is_best_folder(self.path) and (self.path / "best.json").exists():
            message = "this folder holds a run's best checkpoint, which a run here would replace"
            remedy = "to go on from it, copy its ckpt-* files into a new --model_dir"
            raise stop("run-folder-foreign", message, _OTHER_FOLDER, remedy, file=place)
        if self.read_record() or (checkpoint and is_ours(checkpoint)):
            return
        if checkpoint:
            raise stop(
                "run-folder-foreign",
                "this folder holds checkpoints from another tool, which a run here would replace",
                _OTHER_FOLDER,
                f"to go on from them, add {shlex.join(fine_tuning_flags(checkpoint))}",
                file=place,
            )
        if taken := [name for name in _WRITTEN if any(map(Path.is_file, self.path.glob(name)))]:
            message = f"a run here would replace {', '.join(taken)}, which no run of ours wrote"
            raise stop("run-folder-foreign", message, _OTHER_FOLDER, file=place)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Makes the folder, and keeps other runs out of it."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", timeout=_LOCK_SECONDS)
        try:
            lock.acquire()
        except filelock.Timeout:
            message = "another run is training in this folder"
            remedy = f"{_OTHER_FOLDER}, or stop that run"
            raise stop("run-folder-busy", message, remedy, file=str(self.path)) from None
        try:
            yield
        finally:
            lock.release()

    def record(self, source: Source, train_data: Dataset, facts: dict[str, Any]) -> None:
        """Writes run.json and the config. `facts` are the seed and devices, by their keys there."""
        config = parse(source).message
        earlier, checkpoint = self.read_record(), self.latest_checkpoint
        if earlier and self.is_finished(config):
            if earlier["format_version"] < FORMAT_VERSION:
                record = upgraded_record(earlier, train_data, FORMAT_VERSION)
                self._write_record(record, source, earlier.get("label_maps", {}))
            return
        if checkpoint and self.changes_to(config):
            kept = self.path / f"pipeline.until-{step_of(checkpoint)}.config"
            if provenance := self.provenance:
                write_text(kept, provenance.config_text)
        config_path = self._place_for_config(source)
        record = {
            "format_version": FORMAT_VERSION,
            "config": config_path.name,
            **facts,
            "versions": {"python": platform.python_version(), **dict(_versions())},
            "data_fingerprint": train_data.fingerprint,
            "config_text": source.text,
        }
        self._write_record(record, source, earlier.get("label_maps", {}))
        if not _is_same_file(config_path, source.path):
            write_text(config_path, source.text)
            write_text(self.path / "patch.diff", source.diff(str(config_path)))

    def _write_record(self, record: dict[str, Any], source: Source, kept: dict[str, str]) -> None:
        """Writes run.json and then the label maps' copies, since it marks them as ours."""
        contents, checkpoint = label_maps.read_label_maps(source), self.latest_checkpoint
        names = label_maps.name_copies(self.path, contents, kept)
        text = json.dumps(record | {"label_maps": kept | names}, indent=2)
        write_text(self.path / "run.json", text + "\n")
        steps_done = step_of(checkpoint) if checkpoint else 0
        for path, name in names.items():
            label_maps.write_copy(self.path / name, contents[path], steps_done)

    def _place_for_config(self, source: Source) -> Path:
        """Returns where to write the config. A user's own pipeline.config must never change."""
        ours = self.read_record().get("config")

        def is_free(path: Path) -> bool:
            if _is_same_file(path, source.path):
                return path.name == ours and source.text == source.original
            return path.name == ours or not path.exists()

        others = (f"pipeline.run{number or ''}.config" for number in itertools.count())
        names = itertools.chain([ours] if ours else [], ["pipeline.config"], others)
        return next(filter(is_free, (self.path / Path(name).name for name in names)))


def fine_tuning_flags(checkpoint: Path | str) -> list[str]:
    """Returns the words that start a run from all of this checkpoint's weights."""
    settings = f"fine_tune_checkpoint={checkpoint}", "fine_tune_checkpoint_type=full"
    return [word for setting in settings for word in ("--set", f"train_config.{setting}")]


def _keypoint_map(config: messages.Pipeline) -> str:
    return getattr(active(config.model), KEYPOINT_MAP, "") if chosen(config.model) else ""


def _readers(config: messages.Pipeline) -> list[messages.InputReader]:
    return [config.train_input_reader, *config.eval_input_reader]


def _is_same_file(path: Path, other: str) -> bool:
    return path.exists() and Path(other).exists() and path.samefile(other)


def _versions() -> Iterator[tuple[str, str]]:
    for package in _PACKAGES:
        # TensorFlow has other distributions, such as tensorflow-cpu.
        with contextlib.suppress(metadata.PackageNotFoundError):
            yield package, metadata.version(package)
