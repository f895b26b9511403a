"""A trial's process. It lives only while the sweep holds its standard input open."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from harness.runtime.devices import Devices, Hardware
from harness.tools.sweep.folder import Trial

COMMAND = (sys.executable, "-m", "harness.cli.trial")
_SECONDS_TO_SAVE = 120
# Those that come from outside, and say nothing of the trial's values.
_STOPS = {n for n in signal.Signals if n.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGKILL")}


def places(devices: Devices, hardware: Hardware) -> Sequence[str | None]:
    """Returns a place for each trial that runs at one time: a GPU's name, or None for the CPU."""
    if not devices.on_gpu:
        return [None] * devices.replicas
    names = hardware.selection.split(",") if hardware.selection else range(hardware.present)
    return [str(name).strip() for name in names][: devices.replicas]


class TrialProcess:
    def __init__(self, trial: Trial, words: Sequence[str], gpu: str | None) -> None:
        """Starts `harness train` with these words."""
        self.trial, self.gpu, self.is_stopping = trial, gpu, False
        # No module of the user's working directory may hide one that we import.
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": gpu or "", "PYTHONSAFEPATH": "1"}
        place = f"--model_dir={trial.model_dir}", f"--gpus={int(gpu is not None)}"
        trial.log.parent.mkdir(exist_ok=True)
        with open(trial.log, "ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                [*COMMAND, *words, *place],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=environment | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
                start_new_session=True,  # Ctrl-C then comes only through the sweep.
            )

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    @property
    def was_stopped(self) -> bool:
        return any(self.exit_code in (-number, 128 + number) for number in _STOPS)

    def ask_to_stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self.is_stopping = True

    def wait(self) -> None:
        self._process.wait()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def cause(self) -> str:
        """Returns why it ended: its last error, the signal, or else its last words."""
        with open(self.trial.log, "rb") as log:
            log.seek(self._log_start)
            lines = log.read().decode(errors="replace").strip().splitlines()
        code = self.exit_code or 0
        if code < 0 or self.was_stopped:
            return f"a signal ended it ({signal.strsignal(abs(code) % 128)})"
        errors = [line for line in lines if line.startswith("error[")]
        return next(reversed(errors or lines), f"it ended with exit code {code}")


def end_with_the_sweep() -> None:
    """Makes this process save and stop when its input closes, as even a killed sweep's does."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_SECONDS_TO_SAVE)
        os._exit(128 + signal.SIGTERM)

    threading.Thread(target=watch, name="sweep", daemon=True).start()
