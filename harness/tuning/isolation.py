"""Running a function in a process of its own, so that a crash or a hang ends only that process.

The caller's process also keeps off the GPUs, whose memory TensorFlow would never give back.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from harness.findings.finding import HarnessError

Result = TypeVar("Result")

_SERVE = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m.serve(sys.argv[1])"


class TrialLost(Exception):
    """The function raised, crashed or ran out of time. The message says which, in one line."""


def run_isolated(work: Callable[..., Result], *arguments: Any, seconds: float) -> Result:
    """Returns `work(*arguments)`, or raises `TrialLost`. All three must be fit to pickle."""
    # A trial uses this machine's devices alone, and must not join the run's workers.
    environment = {name: value for name, value in os.environ.items() if name != "TF_CONFIG"}
    environment.setdefault("TF_USE_LEGACY_KERAS", "1")
    with tempfile.TemporaryDirectory(prefix="harness-trial-") as folder:
        call, result, log = (Path(folder, name) for name in ("call", "result", "log"))
        call.write_bytes(pickle.dumps((work, arguments)))
        command = [sys.executable, "-c", _SERVE, folder, *sys.path]
        with (
            log.open("wb") as output,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment
            ) as child,
        ):
            try:
                code = child.wait(seconds)
            except subprocess.TimeoutExpired:
                raise TrialLost(f"it had not ended after {seconds:,.0f} s") from None
            finally:
                child.kill()
        if code or not result.exists():
            raise TrialLost(_crash(code, log.read_text(errors="replace")))
        outcome: Result | TrialLost = pickle.loads(result.read_bytes())
    if isinstance(outcome, TrialLost):
        raise outcome
    return outcome


def _crash(code: int, log: str) -> str:
    ending = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    last_words = log.strip().rpartition("\n")[2]
    return f"it crashed ({ending})" + (f": {last_words}" if last_words else "")


def described(error: Exception) -> str:
    """Returns what went wrong, in one line."""
    if isinstance(error, HarnessError):
        return error.findings[-1].message
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow and isinstance(error, tensorflow.errors.OpError):
        from harness.runtime.tf_logs import cause_of

        return cause_of(error)
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def serve(folder: str) -> None:
    """Makes the call that `run_isolated` left in the folder, and ends this process."""
    threading.Thread(target=_end_with_caller, daemon=True).start()
    try:
        work, arguments = pickle.loads(Path(folder, "call").read_bytes())
        outcome = work(*arguments)
    except Exception as error:  # The caller reports it.
        outcome = TrialLost(described(error))
    Path(folder, "result").write_bytes(pickle.dumps(outcome))
    os._exit(0)  # An orderly exit would wait for any device that is stuck.


def _end_with_caller() -> None:
    os.read(0, 1)  # Nothing is ever written, so it returns when the caller dies.
    os._exit(1)
