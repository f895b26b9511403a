"""The numbers behind the page's charts."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness.specs.resizers import Resizer
from harness.tools.scan.anchors import Coverage, Floats, place_boxes
from harness.tools.scan.survey import Split

_SIDE_EDGES = (8, 16, 32, 64, 128, 256, 512)
_SHAPES = ("under 1:4", "1:4 to 1:2", "1:2 to 2:3", "near square", "3:2 to 2:1", "2:1 to 4:1")
_SHAPE_EDGES = (1 / 4, 1 / 2, 2 / 3, 3 / 2, 2, 4)
_COUNTS = ("none", "1", "2 to 4", "5 to 9", "10 to 24", "25 to 100", "over 100")
_COUNT_EDGES = (1, 2, 5, 10, 25, 101)
_LISTED_SIZES = 7


class Bar(NamedTuple):
    label: str
    total: int
    marked: int = 0  # of the total


class Chart(NamedTuple):
    title: str
    note: str
    bars: list[Bar]


def size_charts(splits: Sequence[Split]) -> list[Chart]:
    datasets = [split.dataset for split in splits]
    sizes = sum((Counter(dataset.sizes) for dataset in datasets), Counter[tuple[int, int]]())
    if not sizes:
        return []
    bars = [Bar(f"{w} x {h}", count) for (h, w), count in sizes.most_common(_LISTED_SIZES)]
    if others := sizes.total() - sum(bar.total for bar in bars):
        bars.append(Bar(f"{len(sizes) - len(bars):,} others", others))
    counts = np.concatenate([dataset.records["box_count"][dataset.usable] for dataset in datasets])
    charts = [
        Chart("Image sizes", "width x height, in pixels", bars),
        Chart("Boxes per image", "images", _binned(counts, _COUNT_EDGES, _COUNTS)),
    ]
    placed = [place_boxes(dataset, Resizer()) for dataset in datasets if dataset.box_count]
    if not placed:
        return charts
    corners = np.concatenate([boxes.corners for boxes in placed])
    heights, widths = np.maximum(corners[:, 2:] - corners[:, :2], 1e-6).T
    shapes = _binned(widths / heights, _SHAPE_EDGES, (*_SHAPES, "over 4:1"))
    note = "side of a square of equal area, in stored pixels"
    return [
        *charts,
        Chart("Box sizes", note, _by_side(np.sqrt(widths * heights))),
        Chart("Box shapes", "width to height", shapes),
    ]


def anchor_charts(found: Coverage, names: dict[int, str]) -> list[Chart]:
    sides, classes, unmatched = found.placed.sides, found.placed.classes, found.unmatched
    missed = {bar.label: bar.total for bar in _by_side(sides[unmatched])}
    by_size = [bar._replace(marked=missed[bar.label]) for bar in _by_side(sides)]
    totals, misses = Counter(classes.tolist()), Counter(classes[unmatched].tolist())
    worst = sorted(totals, key=lambda number: -misses[number] / totals[number])[: len(by_size)]
    by_class = [Bar(names.get(n, f"class {n}"), totals[n], misses[n]) for n in worst]
    return [
        Chart("By size", "pixels after resizing; the unmatched are in red", by_size),
        Chart("By class", "the worst first; the unmatched are in red", by_class),
    ]


def _by_side(sides: Floats) -> list[Bar]:
    between = [f"{low} to {high}" for low, high in itertools.pairwise(_SIDE_EDGES)]
    labels = [f"under {_SIDE_EDGES[0]}", *between, f"{_SIDE_EDGES[-1]} and over"]
    return _binned(sides, _SIDE_EDGES, labels)


def _binned(values: Floats, edges: Sequence[float], labels: Sequence[str]) -> list[Bar]:
    counts = np.bincount(np.searchsorted(edges, values, side="right"), minlength=len(labels))
    return [Bar(label, int(count)) for label, count in zip(labels, counts, strict=True)]
