"""A process that logs its steps, and runs only while it is being timed.

A shared machine's speed drifts from minute to minute. Two of these can take turns of a few seconds,
and so meet the same machine.
"""

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import BCCD, ROOT

# As we, the OD API and Model Garden write it.
_STEP = re.compile(r"(?:^step|Step|train \| step:) +(\d+)(?:/| per-step| \| steps)")


class Spent(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float  # since its launch


class Contender:
    def __init__(self, command: Sequence[object], environment: Mapping[str, str]) -> None:
        self.step = 0
        self._lines: list[str] = []
        self._process = subprocess.Popen(
            list(map(str, command)),
            cwd=BCCD.parent,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONPATH": str(ROOT), **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._process.send_signal(signal.SIGSTOP)

    def __enter__(self) -> "Contender":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def run(self, steps: int) -> Spent:
        started, used, last = time.perf_counter(), self._cpu_seconds(), self.step + steps
        self._read_until(last)
        if self.step != last:
            raise RuntimeError("".join(self._lines[-30:]))
        self._process.send_signal(signal.SIGSTOP)
        peak_kb = int(self._fact("status").partition("VmHWM:")[2].split()[0])
        return Spent(time.perf_counter() - started, self._cpu_seconds() - used, peak_kb / 1024)

    def run_to_its_end(self) -> Spent:
        started, used = time.perf_counter(), self._cpu_seconds()
        self._read_until(None)
        _, status, usage = os.wait4(self._process.pid, 0)
        if status:
            raise RuntimeError("".join(self._lines[-30:]))
        cpu_seconds = usage.ru_utime + usage.ru_stime - used
        return Spent(time.perf_counter() - started, cpu_seconds, usage.ru_maxrss / 1024)

    def _read_until(self, last: int | None) -> None:
        assert self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        for line in self._process.stdout:
            self._lines.append(line)
            if match := _STEP.search(line):
                self.step = int(match[1])
                if last and self.step >= last:
                    return

    def _cpu_seconds(self) -> float:
        ticks = self._fact("stat").rpartition(")")[2].split()[11:13]  # user and system
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def _fact(self, name: str) -> str:
        return Path("/proc", str(self._process.pid), name).read_text()
