"""Indexing a million small records against 100,000, and opening the cached index."""

import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.data import distinct, smooth_jpegs, write_records
from benchmarks.measuring import Figures, Setting, report

_PROBE = """
import os, sys, tempfile, time
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset

os.environ["HARNESS_CACHE_DIR"] = tempfile.mkdtemp(dir=os.environ["HARNESS_CACHE_DIR"])
def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) / 1024 for line in status if line.startswith("VmHWM"))
before, times = peak(), []
for _ in range(2):
    started = time.perf_counter()
    Dataset([open_record_file(sys.argv[1])], None, 1)
    times.append(time.perf_counter() - started)
print(*times, peak() - before)
"""


def _figures(records: Path) -> Figures:
    output = subprocess.run(
        [sys.executable, "-c", _PROBE, records], capture_output=True, check=True
    )
    built, opened, megabytes = map(float, output.stdout.split())
    return {"s to build": built, "opening over building": opened / built, "MB added": megabytes}


def _side_by_side(small: Path, large: Path) -> dict[str, Figures]:
    """The small file over and over on one core, for as long as the large one takes on another."""
    with ThreadPoolExecutor() as pool:
        long_run, runs = pool.submit(_figures, large), [_figures(small)]
        while not long_run.done():
            runs.append(_figures(small))
    means = {name: statistics.mean(run[name] for run in runs) for name in runs[0]}
    return {"100,000": means, "a million": long_run.result()}


def index(setting: Setting) -> None:
    small, large = (
        write_records(setting.scratch / f"{n}.record", distinct(smooth_jpegs([(16, 16)]), n))
        for n in (100_000, 1_000_000)
    )
    report([_side_by_side(small, large) for _ in range(setting.repeats)])
