"""harness scan against a tf.data loop that decodes every image, and at ten times the records.

BCCD's images are repeated, each with a few bytes of its own, up to 50,000. The scan is
timed as a whole command. The tf.data loop is timed without importing TensorFlow or warming it up.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import BCCD, Setting
from harness.records.cache import open_record_file
from harness.records.example import IMAGE_KEY, TfExample
from harness.records.framing import frame, read_frames

_TF_LOOP = """
import json, sys, time
import tensorflow as tf

def decode(payload):
    features = {"image/encoded": tf.io.FixedLenFeature([], tf.string)}
    data = tf.io.parse_single_example(payload, features)["image/encoded"]
    return tf.shape(tf.io.decode_image(data, channels=3, expand_animations=False))

records = tf.data.TFRecordDataset(sys.argv[1])
batches = records.map(decode, tf.data.AUTOTUNE, deterministic=False).batch(256)
list(batches.take(1))
wall, cpu = time.perf_counter(), time.process_time()
count = sum(len(batch) for batch in batches)
print(json.dumps([count, time.perf_counter() - wall, time.process_time() - cpu]))
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float = 0  # the peak of the largest process


def write_copies(source: Path, target: Path, count: int) -> None:
    with open(source, "rb") as file:
        payloads = [found.payload for found in itertools.islice(read_frames(file), 1000)]
    with open(target, "wb") as file:
        for number, payload in zip(range(count), itertools.cycle(payloads)):
            example = TfExample.FromString(payload)
            images = example.features.feature[IMAGE_KEY].bytes_list.value
            if images[0].startswith(b"\xff\xd8"):  # A comment, so that it is no duplicate.
                images[0] = b"\xff\xd8\xff\xfe\x00\x0a" + b"%08d" % number + images[0][2:]
            file.write(frame(example.SerializeToString()))


def time_scan(path: Path, count: int) -> Cost:
    command = [sys.executable, "-m", "harness", "scan", str(path)]
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)[2]
        wall = time.perf_counter() - start
        output.seek(0)
        assert f"Read {count:,} records" in output.read()
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def time_tensorflow(path: Path, count: int) -> Cost:
    command = [sys.executable, "-c", _TF_LOOP, str(path)]
    decoded, wall, cpu = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert decoded == count
    return Cost(wall, cpu)


def index_megabytes(path: Path) -> float:
    index = open_record_file(str(path)).index
    return sum(a.nbytes for a in (index.records, index.boxes, index.names, index.name_ends)) / 2**20


def spread(values: list[float], digits: int) -> str:
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def scan(setting: Setting) -> None:
    count, tenth, source = 50_000, 5_000, BCCD.with_name("train.record")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HARNESS_CACHE_DIR"] = folder
        large, small = Path(folder, "large.record"), Path(folder, "small.record")
        write_copies(source, large, count)
        write_copies(source, small, tenth)
        # Interleaved, so that other work on the machine weighs on all three alike.
        rounds = [
            (time_scan(large, count), time_tensorflow(large, count), time_scan(small, tenth))
            for _ in range(setting.repeats)
        ]
        index_growth = index_megabytes(large) - index_megabytes(small)
    print(f"{count:,} records, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the end")
    print(f"median (lowest to highest) of {setting.repeats} rounds")
    for clock in ("wall", "cpu"):
        times = [[getattr(cost, clock) for cost in costs] for costs in rounds]
        print(f"{clock} time")
        print("  scan, images a second   ", spread([count / t[0] for t in times], 0))
        print("  tf.data, images a second", spread([count / t[1] for t in times], 0))
        print("  scan over tf.data       ", spread([t[1] / t[0] for t in times], 2))
        print("  ten times the records   ", spread([t[0] / t[2] for t in times], 1))
    peaks = [spread([costs[n].megabytes for costs in rounds], 0) for n in (2, 0)]
    print(f"peak MB: {peaks[0]}, then {peaks[1]}; the index grows by {index_growth:.1f}")
