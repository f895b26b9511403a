"""Scoring each checkpoint of a run as it appears, from another process."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from harness.findings.finding import HarnessError, stop
from harness.findings.reporter import SILENT, FindingLog, Reporter
from harness.runs.checkpoints import checkpoints_in, step_of
from harness.runs.folder import RunFolder
from harness.runs.journal import read_entries
from harness.text import short_path

if TYPE_CHECKING:
    from harness.evaluation.result import Evaluation

    Score = Callable[[Path], Evaluation]

POLL_SECONDS = 1.0
STARTING_SECONDS = 10.0  # A run that resumes checks its config before it takes the lock.


class Watcher:
    """Follows a run's checkpoints, from the one that is the newest when it is made."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        newest = folder.latest_checkpoint
        self._next_step = step_of(newest) if newest else 0
        self._patient_until = time.monotonic() + STARTING_SECONDS
        self.is_live = True

    def wait_for_run(self, reporter: Reporter = SILENT) -> None:
        folder, place = self._folder, str(self._folder.path)
        if folder.path.is_file() or (folder.latest_checkpoint and not folder.read_record()):
            message = "this is not a folder that train wrote, so its end cannot be detected"
            remedy = "fix: name the run's own --model_dir, or leave out --watch to score once"
            raise stop("run-folder-foreign", message, remedy, file=place)
        if not self._has_run():
            reporter.info(
                f"Waiting for a run to start in {short_path(place)}; Ctrl-C stops waiting."
            )
        while not self._has_run():
            time.sleep(POLL_SECONDS)

    def polls(self) -> Iterator[Path | None]:
        """Yields the oldest checkpoint that is not `done`, or None when there is none for now."""
        while True:
            # Asked first, so that a checkpoint saved just before the end is still listed.
            self.is_live = self._is_training() or time.monotonic() < self._patient_until
            prefixes = checkpoints_in(self._folder.path)
            checkpoint = next((p for p in prefixes if step_of(p) >= self._next_step), None)
            if not (checkpoint or self.is_live):
                return
            yield checkpoint
            if not checkpoint or step_of(checkpoint) >= self._next_step:
                time.sleep(POLL_SECONDS)

    def done(self, checkpoint: Path) -> None:
        self._next_step = step_of(checkpoint) + 1

    def is_past(self, step: int) -> bool:
        """Returns whether the run is past `step`, and so will no longer score it itself."""
        newest = self._folder.latest_checkpoint
        if not self.is_live or (newest and step_of(newest) > step):
            return True
        entries = read_entries(self._folder.path / "metrics.jsonl")
        return bool(entries) and entries[-1].get("step", 0) > step

    def _has_run(self) -> bool:
        return bool(self._folder.read_record()) and self._folder.config_path.exists()

    def _is_training(self) -> bool:
        """Returns whether a run holds the lock, which the system frees however that run ends."""
        try:
            with filelock.FileLock(self._folder.path / ".lock", timeout=0):
                return False
        except filelock.Timeout:
            self._patient_until = 0
            return True


def watch_run(
    folder: RunFolder, watcher: Watcher, score: "Score", log: FindingLog, curves: str = "eval"
) -> Generator["Evaluation", None, None]:
    """Ends when the run has, and its last checkpoint is scored. Events go to `curves`."""
    from harness.evaluation.summaries import EvaluationEvents

    events = EvaluationEvents(folder.path / curves)
    unwritten: deque[tuple[int, Evaluation]] = deque()  # The run may be scoring these itself.
    try:
        for checkpoint in watcher.polls():
            while unwritten and watcher.is_past(unwritten[0][0]):
                events.add(*unwritten.popleft())
            if checkpoint and (evaluation := _attempt(checkpoint, folder, watcher, score, log)):
                unwritten.append((step_of(checkpoint), evaluation))
                yield evaluation
    finally:
        for step, evaluation in unwritten:
            if watcher.is_past(step):
                events.add(step, evaluation)


def _attempt(
    checkpoint: Path, folder: RunFolder, watcher: Watcher, score: "Score", log: FindingLog
) -> "Evaluation | None":
    evaluation = None
    try:
        evaluation = score(checkpoint)
    except HarnessError as error:
        if error.findings[0].code != "checkpoint-unreadable":
            raise
        if not Path(f"{checkpoint}.index").exists():
            log.reporter.info(f"Skipped {short_path(str(checkpoint))}, which the run has removed.")
        elif checkpoint != folder.latest_checkpoint:
            log.report(replace(finding, severity="warning") for finding in error.findings)
        elif watcher.is_live:  # On a shared disk, its data may still be on the way.
            return None
        else:
            raise
    watcher.done(checkpoint)
    return evaluation
