"""Training's side of tracking. The tracker's library runs in a process of its own.

So it cannot slow a step, and if it hangs, it can be ended.
"""

import contextlib
import importlib.util
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO, TYPE_CHECKING, Any

from harness.findings.finding import Finding, stop
from harness.findings.reporter import FindingLog
from harness.planning.summary import hyperparameters
from harness.planning.train_plan import TrainPlan
from harness.runs.checkpoints import checkpoints_in, choose_checkpoint, files_of, step_of
from harness.runs.journal import Entry, read_entries, timed

if TYPE_CHECKING:
    from harness.evaluation.result import Evaluation

TRACKERS = "mlflow", "wandb"
PATIENCE = 30.0  # seconds without an answer
_SLOWEST_UPLOAD = 2**19  # bytes in a second
_POLL_SECONDS = 0.05
_SENDER = [sys.executable, "-m", "harness.training.tracking.sender"]
# The user's own variables win.
_QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


def require_tracker(name: str) -> None:
    spec = importlib.util.find_spec(name)
    if not (spec and spec.origin):  # The folder that W&B makes passes for a package, with none.
        remedy = f"fix: pip install 'detection-harness[{name}]'"
        raise stop("extra-missing", f"--track {name} needs the {name} extra", remedy)


@contextlib.contextmanager
def tracking(plan: TrainPlan, log: FindingLog) -> Iterator["Tracker | None"]:
    """Yields the run's tracker, if it has one, and at the end tells it how the run went."""
    if not (plan.options.track and plan.devices.cluster.is_chief):
        yield None
        return
    tracker, status = Tracker(plan, log), "KILLED"
    try:
        yield tracker
        status = "FINISHED"
    except Exception:
        status = "FAILED"
        raise
    finally:
        tracker.finish(status)


class Tracker:
    def __init__(self, plan: TrainPlan, log: FindingLog) -> None:
        """Starts the sender. It gets the earlier lines too, in case it has missed some."""
        self._name, self._folder, self._log = plan.options.track, plan.folder.path, log
        self._outbox: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        self._sent = self._answered = 0
        self._waiting_since = time.monotonic()
        self._failure, self._has_warned = "", False
        self._process: subprocess.Popen[str] | None = None
        try:
            self._start_sender()
        except OSError as error:
            self._failure = str(error)
        step = step_of(checkpoint) if (checkpoint := plan.folder.latest_checkpoint) else 0
        start = {
            "tracker": self._name,
            "folder": str(self._folder),
            "name": PurePath(plan.folder.name).name or self._folder.resolve().name,
            "settings": hyperparameters(plan) | {"model_dir": plan.folder.name},
            "step": step,
        }
        self._send(start)
        for entry in read_entries(self._folder / "metrics.jsonl"):
            if 0 < entry.get("step", 0) <= step:
                self._send(entry)

    def on_step(self, entry: Entry) -> None:
        self._send(entry)
        self._warn_once(PATIENCE)

    def on_evaluation(self, evaluation: "Evaluation") -> None:
        self.on_step(timed({"step": step_of(evaluation.checkpoint), "metrics": evaluation.metrics}))

    def finish(self, status: str) -> None:
        """Sends the files, and waits for as long as the tracker goes on answering."""
        best = choose_checkpoint(self._folder)[0] if checkpoints_in(self._folder) else None
        files = list(map(str, files_of(best))) if best else []
        try:
            if self._wait(PATIENCE):
                self._send({"status": status, "files": files})
                self._wait(PATIENCE + sum(map(os.path.getsize, files)) / _SLOWEST_UPLOAD)
        finally:
            self._outbox.put(None)
            if self._process:
                self._process.kill()
                self._process.wait()

    def _start_sender(self) -> None:
        self._process = subprocess.Popen(
            _SENDER,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=_QUIET | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the run, which then finishes this.
        )
        for work, pipe in ((self._write, self._process.stdin), (self._read, self._process.stdout)):
            threading.Thread(target=work, args=(pipe,), name="harness-track", daemon=True).start()

    def _send(self, message: Entry) -> None:
        if self._failure:
            return
        if self._answered == self._sent:
            self._waiting_since = time.monotonic()
        self._sent += 1
        self._outbox.put(message)

    def _write(self, pipe: IO[str]) -> None:
        with contextlib.suppress(OSError), pipe:  # `_read` notices that the sender has ended.
            for message in iter(self._outbox.get, None):
                pipe.write(json.dumps(message) + "\n")
                pipe.flush()

    def _read(self, pipe: IO[str]) -> None:
        with pipe:
            for line in pipe:
                answer: dict[str, Any] = json.loads(line)
                self._waiting_since = time.monotonic()
                self._answered += answer.get("done", 0)
                self._failure = answer.get("error", "")
        self._failure = self._failure or "its process has ended"

    def _wait(self, seconds: float) -> bool:
        """Returns whether all that was sent has been answered."""
        while self._answered < self._sent and not self._problem(seconds):
            time.sleep(_POLL_SECONDS)
        if self._sent and self._answered == self._sent:
            return True
        self._warn_once(seconds)
        return False

    def _problem(self, seconds: float) -> str:
        is_late = self._answered < self._sent and time.monotonic() - self._waiting_since > seconds
        return self._failure or (
            f"it has not answered for {seconds:.0f} seconds" if is_late else ""
        )

    def _warn_once(self, seconds: float) -> None:
        if self._has_warned or not (problem := self._problem(seconds)):
            return
        self._has_warned = True
        finding = Finding(
            code="tracker-failed",
            severity="warning",
            message=f"{self._name} is not getting this run: {problem}",
            details=(
                "training is not affected, and the run folder holds everything",
                "fix: check the tracker's address and login; the same command then sends the rest",
            ),
        )
        self._log.keep([finding])
        self._log.reporter.findings([finding])  # also if an earlier start of the run had it
