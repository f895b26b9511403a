"""Every command and Python call, on a small and a large input, beside a peer or a baseline.

Each is a fresh process with no cached index. A command and the Python function of the same name
run the same code, so they share a row.
"""

import compileall
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from benchmarks.data import distinct
from benchmarks.measuring import ROOT, SHARED, Setting

_RELEASE = "The previous release"
_LOOP = "A loop of Pillow and ONNX Runtime"
_SMALL, _BOTH = ("small",), ("small", "large")
_IMAGES = {"small": 30, "large": 1000}  # The large is ten times that in a full run.
_STEPS = {"small": 5, "large": 100}
_TRAINING_IMAGES = 500
_LEAST_SECONDS, _MOST_LAUNCHES = 1, 5  # A quick call is repeated.
_TIMED_PART = re.compile(r"^timed part: (.+)$", re.MULTILINE)

_PACK = "pack {data}/{size} --out {out}/all.record"
_TRAIN = "train --pipeline {data}/small.config --steps {steps} --model_dir run-{size}"
_EXPORT = "export --model_dir run-small --onnx --out exported"
_ON_RECORDS = "--set eval_input_reader.tf_record_input_reader.input_path={records}"
_EVAL = f"eval --model_dir run-small {_ON_RECORDS}"
_REPORT = f"report run-small {_ON_RECORDS}"
_PREDICT = "predict {data}/{size} --model exported"
_ONNX_LOOP = "loops onnx_loop exported {data}/{size}"
_DOCTOR = "doctor --pipeline {data}/small.config"
_MADE_BY = {"run-small": _TRAIN, "exported": _EXPORT}


class Row(NamedTuple):
    call: str
    command: str  # the words after `harness`, or after `python` or `loops`
    sizes: tuple[str, ...] = _BOTH
    baseline: str = _RELEASE
    baseline_command: str = ""  # Without one, it is our command in the other checkout.
    times: int = 1  # that the baseline's time is taken
    is_long: bool = False  # It runs only with --full, or by name.


ROWS = {
    "import": Row("`import harness`", "python -c __import__('harness')", _SMALL),
    "explain": Row("`explain`", "explain map-near-zero", _SMALL),
    "lint": Row(
        "`lint`",
        "lint {data}/small.config",
        _SMALL,
        "Importing TensorFlow",
        "python -c __import__('tensorflow')",
    ),
    "lint_data": Row("`lint --data`", "lint {data}/small.config --data " + _ON_RECORDS),
    "pack": Row("`pack`", _PACK),
    "unpack": Row(
        "`unpack --to coco`",
        "unpack {records} --to coco --out {out}",
        baseline="A loop that writes only the images",
        baseline_command="loops write_images {records} {out}",
    ),
    "scan": Row("`scan`", "scan {records}"),
    "repair": Row("`repair`", "repair {records} --out {out}"),
    "show": Row("`show`", "show {records} --record 20"),
    "init": Row("`init`", "init {records} --out {out}.config"),
    "batches": Row("`batches`", "batches --pipeline {data}/small.config --steps {images}"),
    "sampler": Row("`ClassBalancedSampler`", "loops balanced_epoch {images}"),
    "sentinel": Row("`Sentinel`", "loops sentinel {images}"),
    "train": Row("`train`", _TRAIN),
    "eval": Row("`eval`", _EVAL),
    "report": Row("`report`", _REPORT, _BOTH, "`eval`", _EVAL),
    "coco": Row(
        "COCO's metrics",
        "loops coco_metrics {images}",
        baseline="faster-coco-eval",
        baseline_command="loops faster_coco_eval {images}",
    ),
    "export": Row("`export --onnx`", _EXPORT, _SMALL),
    "predict": Row("`predict`", _PREDICT, _BOTH, _LOOP, _ONNX_LOOP),
    "predict_to": Row(
        "`predict --to coco`", _PREDICT + " --to coco --out {out}", _BOTH, "`predict`", _PREDICT
    ),
    "load": Row(
        "`load`, then a call for each image",
        "loops call_model exported {data}/{size}",
        baseline=_LOOP,
        baseline_command=_ONNX_LOOP,
    ),
    "stream": Row("`stream`", "loops stream exported {data}/{size}", _BOTH, _LOOP, _ONNX_LOOP),
    "replay": Row("`replay`", "replay --model_dir run-small --step 2 --out {out}", _SMALL),
    "sweep": Row(
        "`sweep` of 2 trials",
        "sweep --pipeline {data}/small.config --vary lr=0.001:0.01 --trials 2 --steps {steps} "
        "--out {out}",
        _SMALL,
        "`train`, twice",
        _TRAIN,
        times=2,
    ),
    "doctor": Row("`doctor --pipeline`", _DOCTOR, _SMALL, is_long=True),
    "report_to": Row(
        "`report --to coco`",
        _REPORT + " --to coco --out {out}",
        _BOTH,
        "`report`",
        _REPORT,
        1,
        True,
    ),
    "hooks": Row(
        "`train` with hooks and `augment`",
        "loops train_with_hooks {data}/small.config {steps} {out}",
        baseline="`train`",
        baseline_command=_TRAIN,
        is_long=True,
    ),
    "demo": Row("`demo`", "demo --model_dir {out}", _SMALL, is_long=True),
    "tune": Row("`doctor --tune`", f"{_DOCTOR} --tune", _SMALL, "`doctor`", _DOCTOR, is_long=True),
    "self_test": Row(
        "`doctor --self_test`", "doctor --self_test", _SMALL, "`train`, once", _TRAIN, is_long=True
    ),
}


class Failed(Exception):
    """A process failed. The message is the end of its output."""


class Bench:
    """Makes the inputs, and times each command once in each checkout."""

    def __init__(self, scratch: Path, *, full: bool) -> None:
        self._scratch, self._data = scratch, scratch / "data"
        self.images = _IMAGES | ({"large": 10 * _IMAGES["large"]} if full else {})
        self._seconds: dict[tuple[str, str, str], float] = {}
        self._folders: dict[str, str] = defaultdict(lambda: tempfile.mkdtemp(dir=scratch))

    def make_inputs(self, sizes: tuple[str, ...]) -> None:
        """Packs copies of the chess photographs. The model trains on others than those timed."""
        sets = {"seen": ("valid", _TRAINING_IMAGES)}
        sets |= {size: ("train", self.images[size]) for size in {"small", *sizes}}
        for name, (split, count) in sets.items():
            _copy_set(SHARED / "chess" / split, self._data / name, count)
            labels = "" if name == "seen" else " --label_map {data}/label_map.pbtxt"
            pack = f"pack {{data}}/{name} --out {{data}}/{name}.record{labels}"
            self._launch(str(ROOT), pack, "small")
        classes = (self._data / "label_map.pbtxt").read_text().count("id:")
        text = (ROOT / "tests" / "small.config").read_text()
        for old, new in {
            "num_classes: 3": f"num_classes: {classes}",
            "height: 64 width: 64": "height: 96 width: 128",
            "min_level: 4": "min_level: 3",
            "anchor_scale: 1": "anchor_scale: 1.5",
            "labels.pbtxt": "label_map.pbtxt",
            "train.record": "seen.record",
            "eval.record": "small.record",
        }.items():
            text = text.replace(old, new)
        (self._data / "small.config").write_text(text)

    def seconds(self, checkout: str, command: str, size: str) -> float:
        if (key := (checkout, command, size)) not in self._seconds:
            for name, maker in _MADE_BY.items():
                if name in command.split() and command != maker:
                    self.seconds(checkout, maker, "small")
            started, times = time.perf_counter(), [self._launch(*key)]
            while time.perf_counter() - started < _LEAST_SECONDS and len(times) < _MOST_LAUNCHES:
                times.append(self._launch(*key))
            self._seconds[key] = statistics.median(times)
        return self._seconds[key]

    def _launch(self, checkout: str, command: str, size: str) -> float:
        with tempfile.TemporaryDirectory(dir=self._scratch) as own:
            values = {"data": self._data, "size": size, "out": Path(own, "out")}
            values |= {"records": self._data / f"{size}.record"}
            values |= {"images": self.images[size], "steps": _STEPS[size]}
            first, *rest = (word.format_map(values) for word in command.split())
            starts = {"python": [], "loops": [Path(__file__).with_name("loops.py")]}
            path = os.pathsep.join(filter(None, [checkout, os.environ.get("PYTHONPATH")]))
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, *starts.get(first, ["-m", "harness", first]), *rest],
                cwd=self._folders[checkout],
                env=os.environ | {"PYTHONPATH": path, "HARNESS_CACHE_DIR": f"{own}/cache"},
                capture_output=True,
                text=True,
            )
            seconds = time.perf_counter() - started
        if done.returncode:
            raise Failed(f"{first} in {checkout}:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
        return float(part[1]) if (part := _TIMED_PART.search(done.stdout)) else seconds


def _copy_set(source: Path, target: Path, count: int) -> None:
    """Writes a COCO set of `count` images, by repeating those of `source`."""
    coco = json.loads((source / "_annotations.coco.json").read_text())
    boxes = defaultdict(list)
    for box in coco["annotations"]:
        boxes[box["image_id"]].append(box)
    files = distinct([(source / each["file_name"]).read_bytes() for each in coco["images"]], count)
    target.mkdir(parents=True)
    images, annotations = [], []
    for number, (data, image) in enumerate(zip(files, itertools.cycle(coco["images"]))):
        (target / (name := f"{target.name}_{number}.jpg")).write_bytes(data)
        images.append(image | {"id": number, "file_name": name})
        for box in boxes[image["id"]]:
            annotations.append(box | {"id": len(annotations), "image_id": number})
    copied = coco | {"images": images, "annotations": annotations}
    (target / "_annotations.coco.json").write_text(json.dumps(copied))


def _cells(bench: Bench, row: Row, size: str, release: str) -> list[str]:
    """Returns our time, the baseline's and their ratio. What fails is named on standard error."""

    def timed(checkout: str, command: str) -> float | None:
        try:
            return bench.seconds(checkout, command, size)
        except Failed as error:
            print(error, file=sys.stderr)
            return None

    if not (ours := timed(str(ROOT), row.command)):
        return ["failed", "", ""]
    if not (checkout := str(ROOT) if row.baseline_command else release):
        return [f"{ours:.2f}", "", ""]
    if not (theirs := timed(checkout, row.baseline_command or row.command)):
        return [f"{ours:.2f}", "failed", ""]
    return [f"{ours:.2f}", f"{theirs * row.times:.2f}", f"{theirs * row.times / ours:.2f}"]


def calls(setting: Setting, only: list[str], *, full: bool, small: bool) -> int:
    """Prints the Markdown table, a row at a time. Returns 1 if any process failed."""
    for checkout in setting.checkouts.values():
        compileall.compile_dir(Path(checkout, "harness"), quiet=1)  # as installing the package does
    bench, sizes, has_failed = Bench(setting.scratch, full=full), _SMALL if small else _BOTH, False
    bench.make_inputs(sizes)
    print(f"Small is {bench.images['small']} images, and large {bench.images['large']:,}.\n")
    print("| Call | Baseline | Small: ours, s | Baseline, s | Ratio |", end="")
    print(" Large: ours, s | Baseline, s | Ratio |\n" + "|---" * 8 + "|")
    for name, row in ROWS.items():
        if name in only or (not only and (full or not row.is_long)):
            cells = [row.call, row.baseline]
            for size in _BOTH:
                is_run = size in row.sizes and size in sizes
                cells += _cells(bench, row, size, setting.baseline) if is_run else [""] * 3
            has_failed |= "failed" in cells
            print(f"| {' | '.join(cells)} |", flush=True)
    return int(has_failed)
