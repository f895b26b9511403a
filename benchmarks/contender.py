"""A process that logs its steps, and runs only while it is being timed.

A shared machine's speed drifts from minute to minute. Two of these can take turns of a few seconds,
and so meet the same machine.
"""

import os
import queue
import re
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import BCCD, ROOT

# As we, the OD API and Model Garden write it.
_STEP = re.compile(r"(?:^step|Step|train \| step:) +(\d+)(?:/| per-step| \| steps)")
_FOR_EVER = 1e6


class Spent(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float  # since its launch


class Contender:
    def __init__(self, command: Sequence[object], environment: Mapping[str, str]) -> None:
        self.step = 0
        self.seconds = 0.0  # that it has been let run
        self._lines: list[str] = []
        self._unread: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._final_peak_mb = 0.0  # known once it has exited
        self._process = subprocess.Popen(
            list(map(str, command)),
            cwd=BCCD.parent,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONPATH": str(ROOT), **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._process.send_signal(signal.SIGSTOP)
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self) -> "Contender":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def run(self, steps: int) -> Spent:
        before, used = self.seconds, self._cpu_seconds()
        self.reaches(self.step + steps, within=_FOR_EVER)
        return Spent(self.seconds - before, self._cpu_seconds() - used, self.peak_mb)

    def reaches(self, last: int | None, within: float) -> bool:
        """Lets it run until it logs step `last` or, for None, exits. False if its time is up."""
        started = time.perf_counter()
        os.kill(self._process.pid, signal.SIGCONT)  # `send_signal` would reap it, usage and all.
        try:
            while line := self._unread.get(timeout=max(0, started + within - time.perf_counter())):
                self._lines.append(line)
                if match := _STEP.search(line):
                    self.step = int(match[1])
                    if self.step == last:
                        return True
                    if last and self.step > last:
                        raise RuntimeError("".join(self._lines[-30:]))
            _, status, usage = os.wait4(self._process.pid, 0)
            self._final_peak_mb = usage.ru_maxrss / 1024
            if status or last:
                raise RuntimeError("".join(self._lines[-30:]))
            return True
        except queue.Empty:
            return False
        finally:
            if not self._final_peak_mb:
                os.kill(self._process.pid, signal.SIGSTOP)
            self.seconds += time.perf_counter() - started

    @property
    def peak_mb(self) -> float:
        return (
            self._final_peak_mb
            or int(self._fact("status").partition("VmHWM:")[2].split()[0]) / 1024
        )

    def _read(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            self._unread.put(line)
        self._unread.put("")

    def _cpu_seconds(self) -> float:
        ticks = self._fact("stat").rpartition(")")[2].split()[11:13]  # user and system
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def _fact(self, name: str) -> str:
        return Path("/proc", str(self._process.pid), name).read_text()
