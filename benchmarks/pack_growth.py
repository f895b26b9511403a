"""`harness pack` on ten times the images, folders, classes or boxes, in each format."""

import io
import math
import shutil
import statistics
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

import harness
from benchmarks.measuring import Setting
from harness.findings.reporter import SILENT
from tests.annotations.writers import WRITERS, Picture, put

_SIDE = 32
_TRIANGLE = [(2, 2), (20, 4), (8, 24)]
_ONE = [("a", _TRIANGLE)]
_CIRCLE = [(16 + 9 * math.cos(n / 16), 16 + 9 * math.sin(n / 16)) for n in range(100)]
_MOST = 12

# For each thing that grows: how many the smaller set has, and that set's stems and objects.
_SETS: dict[str, tuple[int, Callable[[int], dict[str, list]]]] = {
    "images": (50, lambda n: {f"train/{i}": _ONE for i in range(n)}),
    # As with frames from videos, every folder has the same names.
    "folders": (40, lambda n: {f"train/clip{i}/{j}": _ONE for i in range(n) for j in range(2)}),
    "classes": (50, lambda n: {f"train/{i}": [(f"c{i}", _TRIANGLE)] for i in range(n)}),
    "boxes": (300, lambda n: {"train/a": _ONE * n}),
}


def _written(folder: Path, format: str, objects: dict[str, list], outlines: bool = False) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    for stem in objects:
        Image.effect_noise((_SIDE, _SIDE), 40).save(data := io.BytesIO(), "JPEG")
        put(folder / f"images/{stem}.jpg", data.getvalue())
    pictures = [Picture(stem, _SIDE, _SIDE, found) for stem, found in objects.items()]
    WRITERS[format](folder, pictures, outlines)
    return folder


def _with_mask_files(folder: Path, objects: dict[str, list]) -> Path:
    _written(folder, "voc", objects)
    mask = Image.new("L", (_SIDE, _SIDE))
    ImageDraw.Draw(mask).polygon(_TRIANGLE, 255)
    mask.save(data := io.BytesIO(), "PNG")
    for stem in objects:
        put(folder / f"masks/{stem}.png", data.getvalue())
    return folder


def _pack(folder: Path, **options: Any) -> None:
    out = folder.with_name(f"{folder.name}-out")
    shutil.rmtree(out, ignore_errors=True)
    harness.pack(folder, out=out / "a", split="train", workers=1, reporter=SILENT, **options)


def _seconds(folder: Path, **options: Any) -> float:
    started = time.process_time()
    _pack(folder, **options)
    return time.process_time() - started


def _peak(folder: Path, **options: Any) -> float:
    """The lesser of two, as now and then Python moves a large table of its own."""
    peaks = []
    for _ in range(2):
        tracemalloc.start()
        _pack(folder, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return min(peaks) / 2**20


def _growth(small: Path, large: Path, repeats: int, **options: Any) -> tuple[float, float]:
    """The ratios of CPU time and of peak memory."""
    _pack(small, **options)  # to warm up
    # Ten small packs last as long as one large one, and so meet as much noise.
    rounds = (
        _seconds(large, **options) / statistics.mean(_seconds(small, **options) for _ in range(10))
        for _ in range(repeats)
    )
    return statistics.median(rounds), _peak(large, **options) / _peak(small, **options)


def pack(setting: Setting) -> None:
    print("At ten times as many: the ratio of CPU time, and of Python's peak memory")
    ratios = []
    for format in WRITERS:
        cells = []
        for name, (count, make) in _SETS.items():
            small, large = (
                _written(setting.scratch / f"x{times}", format, make(times * count))
                for times in (1, 10)
            )
            ratios += _growth(small, large, setting.repeats)
            cells.append(f"{name} {ratios[-2]:4.1f} {ratios[-1]:4.1f}")
        print(f"{format:13}{'   '.join(cells)}", flush=True)
    for name in ("images", "folders"):
        count, make = _SETS[name]
        small, large = (
            _with_mask_files(setting.scratch / f"x{times}", make(times * count))
            for times in (1, 10)
        )
        options = {"masks": True, "eval_fraction": 0.65, "seed": 2}  # which parts two names
        ratios += _growth(small, large, setting.repeats, **options)
        print(f"mask files and --eval_fraction: {name} {ratios[-2]:4.1f} {ratios[-1]:4.1f}")
    print(f"highest: time {max(ratios[::2]):.1f}, memory {max(ratios[1::2]):.1f}; limit {_MOST}")
    for count in (130, 1300):
        objects = {f"train/{i}": [("a", _CIRCLE)] for i in range(count)}
        folder = _written(setting.scratch / "masks", "labelme", objects, outlines=True)
        added = _peak(folder, masks=True) - _peak(folder)
        print(f"MB that --masks adds, for {count:,} polygons of 100 corners: {added:.1f}")
