"""Tiles on mosaics of BCCD: prediction beside SAHI, memory at 200 megapixels, and training's input.

The model is the OD API's BCCD checkpoint, on tiles of the size of the images that it learned from.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import harness
from benchmarks import mosaics
from benchmarks.measuring import BCCD, ROOT, Figures, Setting, compare
from harness.cli.main import prepare_process
from harness.config.label_map import read_label_map
from harness.evaluation.metrics.coco import CocoScorer
from harness.evaluation.metrics.names import MAP
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.findings.reporter import SILENT
from harness.inference.runtimes.onnx import OnnxModel
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from harness.specs.tiles import Tiling
from harness.structures import Detections
from harness.tiling.grid import Grid

_TILING = Tiling(480, 640, 0.25)
_LABELS = BCCD.with_name("label_map.pbtxt")
_MIN_SCORES = (
    0.3,
    0.01,
)  # SAHI's default, and one for mAP, at which it suppresses in place of merging
_LARGEST = 12240, 16320  # of a 200-megapixel camera
_STEPS = 40

Outcome = tuple[tuple[float, float], Any]  # seconds and CPU seconds; rows of a box, score and class


def _packed(folder: Path, split: str) -> Path:
    if not (record := folder / f"{split}.record").exists():
        labels = mosaics.write(folder / split, split)
        harness.pack(labels, out=record, label_map=_LABELS, reporter=SILENT)
    return record


def _exported(folder: Path, *, tiled: bool) -> Path:
    if not (out := folder / ("tiled" if tiled else "plain")).exists():
        prepare_process()
        overrides = ["eval_input_reader.sample_1_of_n_examples=72"]  # Its score is not needed.
        overrides += [f"harness.tiles={_TILING.block}"] * tiled
        checkpoint = BCCD.parent / "od_api_run/ckpt-7"
        options = {"onnx": True, "outputs": "main", "accept_accuracy_loss": True, "set": overrides}
        harness.export(pipeline=BCCD, checkpoint=checkpoint, out=out, reporter=SILENT, **options)
    return out


def _timed(work: Callable[[], Any]) -> Outcome:
    started = time.perf_counter(), time.process_time()
    result = work()
    return (time.perf_counter() - started[0], time.process_time() - started[1]), result


def _ours(model: "harness.Model", image: Path, min_score: float) -> Outcome:
    times, found = _timed(lambda: model(image, min_score))
    return times, np.column_stack([found.boxes, found.scores, found.classes])


def _sahi(peer: Any, image: Path, min_score: float) -> Outcome:
    request = {"image": str(image), "min_score": min_score, "tiles": astuple(_TILING)}
    print(json.dumps(request), file=peer.stdin, flush=True)
    answer = json.loads(next(line for line in peer.stdout if line.startswith("{")))
    return answer["times"], answer["rows"]


def _model_alone(model: OnnxModel, views: list[Any]) -> Figures:
    """Runs tiles that are already cut, one on each core, and does nothing with the results."""
    cores = len(os.sched_getaffinity(0))
    detect = model.for_threads(cores, cores)
    with ThreadPoolExecutor(cores) as pool:
        return _speed(_timed(lambda: list(pool.map(detect, views))))


def _speed(outcome: Outcome) -> Figures:
    return dict(zip(("seconds an image", "CPU seconds"), outcome[0], strict=True))


def _map(data: Dataset, outcomes: list[Outcome]) -> float:
    images = []
    for number, (_, rows) in enumerate(outcomes):
        rows, size = np.array(sorted(rows, key=lambda row: -row[4])), data.size(number)
        boxes = rows[:, [1, 0, 3, 2]] / np.tile(size, 2)
        found = Detections(boxes=boxes, scores=rows[:, 4], classes=rows[:, 5].astype(np.int32))
        images.append(ScoredImage(size, data.instances(number), found))
    return CocoScorer(3, images).metrics()[MAP] or 0.0


def tile_speed(setting: Setting) -> None:
    """Times one ONNX file on a 12-megapixel JPEG, from its path to the merged detections."""
    folder = setting.scratch
    file = open_record_file(str(_packed(folder, "test")), SILENT)
    data = Dataset([file], read_label_map(str(_LABELS))[0], 3)
    images = [folder / "test" / file.index.filename(number) for number in range(len(data))]
    plain, tiled = (_exported(folder, tiled=each) / "model.onnx" for each in (False, True))
    tiles = {"tile": _TILING.size, "tile_overlap": _TILING.overlap}
    contenders = {
        "--tile": partial(_ours, harness.load(plain, reporter=SILENT, **tiles)),
        "tiles in the file": partial(_ours, harness.load(tiled, reporter=SILENT)),
    }
    peer = None
    if setting.peer_python:
        command = [setting.peer_python, str(ROOT / "benchmarks/sahi_peer.py"), str(plain)]
        peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        contenders["SAHI"] = partial(_sahi, peer)
    for min_score in _MIN_SCORES:  # This also warms each one up.
        for name, detect in contenders.items():
            outcomes = [detect(image, min_score) for image in images]
            times = ", ".join(f"{n:.2f} {unit}" for unit, n in _speed(outcomes[-1]).items())
            print(f"from score {min_score}: {name} mAP {_map(data, outcomes):.4f}; {times}")
    views = [*map(np.ascontiguousarray, Grid.of(_TILING, data.size(0)).views(data.pixels(0)))]
    timed = {"the model alone": partial(_model_alone, OnnxModel(plain), views)}
    timed["the model alone"]()
    for name, detect in contenders.items():
        timed[name] = lambda detect=detect: _speed(detect(images[0], _MIN_SCORES[0]))
    compare(setting.repeats, timed)
    if peer:
        peer.communicate()


def tile_memory(setting: Setting) -> None:
    """Runs harness predict --out on a 200-megapixel JPEG, and on one that is over the limit."""
    folder, export = setting.scratch, _exported(setting.scratch, tiled=True)
    _packed(folder, "test")
    photo = Image.new("RGB", _LARGEST[::-1])
    with Image.open(folder / "test/test-0.jpg") as mosaic:
        for top in range(0, photo.height, mosaic.height):
            for left in range(0, photo.width, mosaic.width):
                photo.paste(mosaic, (left, top))
    photo.save(folder / "largest.jpg", quality=90)
    del photo
    Image.new("L", (20000, 15000)).save(folder / "too_large.jpg")
    # A child starts with its parent's peak, so a small process starts each and reports its own.
    measured = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    for model, image in [("model.onnx", "largest"), ("saved_model", "largest"), ("", "too_large")]:
        out = folder / f"out_{model}"
        words = "predict", "--model", export / model, folder / f"{image}.jpg", "--out", out
        command = [sys.executable, "-c", measured, sys.executable, "-m", "harness", *words]
        (seconds, _), peak = _timed(partial(subprocess.check_output, command, cwd=ROOT))
        results = json.loads((out / "detections.json").read_text()) if out.exists() else {}
        count = sum(len(each["detections"]) for each in results.get("images", []))
        gigabytes = int(peak) * 1024 / 1e9
        print(f"{image} {model}: {seconds:.1f} s, {gigabytes:.2f} GB, {count:,} detections")


def tile_input(setting: Setting) -> None:
    """Trains the BCCD config on tiles of 12-megapixel JPEGs, and reads its wait for input."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    prepare_process()
    record, run = _packed(setting.scratch, "trainval"), setting.scratch / "run"
    overrides = [
        f"train_input_reader.tf_record_input_reader.input_path={record}",
        "eval_input_reader=[]",
        f"harness.tiles={_TILING.block}",
    ]
    harness.train(BCCD, model_dir=run, set=overrides, steps=_STEPS, log_every=10, reporter=SILENT)
    events = EventAccumulator(str(run / "train")).Reload()
    shares = [make_ndarray(e.tensor_proto) for e in events.Tensors("Throughput/input_wait_share")]
    print(f"waiting for input, after the first 10 steps: {np.mean(shares[1:]):.2%} of the time")
