"""How well a config's anchors fit the boxes, worked out without building the model."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from harness.boxes import Floats, areas, iou, to_pixels
from harness.config import messages
from harness.records.dataset import Dataset
from harness.specs.anchors import MapAnchors, anchor_layout, multiscale_layout
from harness.specs.architectures.base import Architecture
from harness.specs.resizers import Resizer, build_resizer, round_up

_SAMPLED_BOXES = 200_000
_JUDGED_BOXES, _JUDGED_OF_A_CLASS = 10_000, 50
_FEWEST_BOXES = 5  # of a class that is judged; fewer may be stray clicks
MATCHED = 0.5  # the IoU at which an anchor fits a box, unless the matcher asks for less
_FIRST_LEVEL = 4  # of the maps that an ssd_anchor_generator's layers lie on


class PlacedBoxes(NamedTuple):
    """Boxes as the model gets them, before augmentation. Sizes are in pixels."""

    corners: Floats
    canvases: Floats  # height and width, for each box
    classes: npt.NDArray[np.int32]

    @property
    def sides(self) -> Floats:
        """Returns [boxes]: the side of a square of each box's area."""
        return np.sqrt(areas(self.corners))

    def thinned(self) -> "PlacedBoxes":
        """Samples each class evenly, so that judging is quick and misses no rare class."""
        groups = _rows_by_class(self.classes).values()
        most = max(_JUDGED_OF_A_CLASS, _JUDGED_BOXES // len(groups))
        rows = np.concatenate([group[:: math.ceil(len(group) / most)] for group in groups])
        return PlacedBoxes(self.corners[rows], self.canvases[rows], self.classes[rows])


def _rows_by_class(classes: npt.NDArray[np.int32]) -> dict[int, npt.NDArray[np.intp]]:
    order = np.argsort(classes, kind="stable")
    numbers, starts = np.unique(classes[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=True))


class ClassFit(NamedTuple):
    number: int
    boxes: int
    missed: float  # the fraction of its boxes that no anchor fits
    overlap: float  # the median of its boxes' best IoU
    height: float  # of its median box, in pixels
    width: float

    @property
    def is_poor(self) -> bool:
        return self.boxes >= _FEWEST_BOXES and self.missed > 0.5


class Grid(NamedTuple):
    """One map's anchors, in pixels. The last four are [2], or [boxes, 2] for each box's canvas."""

    sizes: list[tuple[float, float]]  # as multiples of `base`
    base: Any
    stride: Any
    offset: Any
    cells: Any


class Multiscale(NamedTuple):
    """The settings of a multiscale_anchor_generator, which `init` searches among."""

    levels: range
    scale: float
    aspect_ratios: tuple[float, ...]
    scales_per_octave: int

    @classmethod
    def of(cls, block: messages.MultiscaleAnchorGenerator) -> "Multiscale":
        levels = range(block.min_level, block.max_level + 1)
        return cls(levels, block.anchor_scale, tuple(block.aspect_ratios), block.scales_per_octave)

    def write_to(self, block: messages.MultiscaleAnchorGenerator) -> None:
        block.min_level, block.max_level = self.levels[0], self.levels[-1]
        block.anchor_scale, block.scales_per_octave = self.scale, self.scales_per_octave
        block.aspect_ratios[:] = self.aspect_ratios

    def grids(self, canvases: Floats) -> Iterator[Grid]:
        return _on_canvases(multiscale_layout(*self), canvases)


class Coverage(NamedTuple):
    placed: PlacedBoxes
    overlaps: Floats  # each box's best IoU with any anchor
    threshold: float
    is_forced: bool  # whether a box below it still gets its nearest anchor

    @property
    def unmatched(self) -> npt.NDArray[np.bool_]:
        return self.overlaps < self.threshold

    def by_class(self) -> list[ClassFit]:
        sizes = self.placed.corners[:, 2:] - self.placed.corners[:, :2]
        return [
            ClassFit(
                number,
                len(rows),
                float((self.overlaps[rows] < min(self.threshold, MATCHED)).mean()),
                float(np.median(self.overlaps[rows])),
                *np.median(sizes[rows], axis=0).tolist(),
            )
            for number, rows in _rows_by_class(self.placed.classes).items()
        ]


def place_boxes(dataset: Dataset, resizer: Resizer, pad_to_multiple: int = 1) -> PlacedBoxes:
    """Resizes the usable boxes as their images are. Of very many, it takes an even sample."""
    every = max(1, math.ceil(dataset.box_count / _SAMPLED_BOXES))
    owners, boxes, classes = dataset.usable_boxes()
    stored, places = dataset.size_groups()
    used, which = np.unique(places[owners[::every]], return_inverse=True)
    sizes = [stored[place] for place in used.tolist()]
    resized = np.array([resizer.resized(size) for size in sizes], float)
    padded = np.array(
        [[round_up(n, pad_to_multiple) for n in resizer.padded(s)] for s in sizes], float
    )
    return PlacedBoxes(to_pixels(boxes[::every], resized[which]), padded[which], classes[::every])


def best_overlaps(corners: Floats, grids: Iterable[Grid]) -> Floats:
    """Returns [boxes], the best IoU with any anchor, for `corners` of [boxes, 4] in pixels."""
    corners = np.asfortranarray(corners)  # so that each column is contiguous
    middles, best = (corners[:, :2] + corners[:, 2:]) / 2, np.zeros(len(corners))
    for sizes, base, stride, offset, cells in grids:
        # Among anchors of one shape, the one with the nearest centre overlaps a box the most.
        centres = np.clip(np.round((middles - offset) / stride), 0, cells - 1) * stride + offset
        for half in (base * np.array(size) / 2 for size in sizes):
            best = np.maximum(best, iou(corners, np.hstack([centres - half, centres + half])))
    return best


def grids_of(
    generator: messages.AnchorGenerator, canvases: Floats, *, always_centred: bool
) -> Iterator[Grid]:
    """Lays a generator's anchors out on `canvases` of [boxes, 2]."""
    return _on_canvases(anchor_layout(generator, always_centred=always_centred), canvases)


def _on_canvases(layout: Iterable[MapAnchors], canvases: Floats) -> Iterator[Grid]:
    for layer, anchors in enumerate(layout):
        base, cell = np.array(anchors.base), np.array(anchors.stride)
        if anchors.is_relative:
            base, cell = canvases.min(1, keepdims=True) * base, np.exp2(_FIRST_LEVEL + layer)
        cells = np.ceil(canvases / cell)
        stride = np.array(anchors.stride) if anchors.stride else canvases / cells
        offset = np.array(anchors.offset) if anchors.offset else stride / 2
        if anchors.offset_needs_whole_cells:
            offset = np.where(canvases % stride, 0, offset)
        yield Grid(anchors.sizes, base, stride, offset, cells)


def coverage(
    dataset: Dataset, model: Architecture | None, *, thinned: bool = False
) -> Coverage | None:
    """Measures how the anchors fit the boxes, or returns None if the model has no valid ones."""
    if not (model and model.anchor_field and model.matching and dataset.box_count):
        return None
    generator = getattr(model.config, model.anchor_field)
    try:
        with np.errstate(divide="raise", invalid="raise", over="raise"):
            resizer = build_resizer(model.config.image_resizer)
            placed = place_boxes(dataset, resizer, model.pad_to_multiple)
            placed = placed.thinned() if thinned else placed
            grids = grids_of(
                generator, placed.canvases, always_centred=model.anchors_always_centred
            )
            overlaps = best_overlaps(placed.corners, grids)
    except (ArithmeticError, LookupError, ValueError):  # Lint says what is wrong with the config.
        return None
    threshold, is_forced = model.matching
    return Coverage(placed, overlaps, threshold, is_forced) if overlaps.any() else None
