"""How well a config's anchors fit the boxes, worked out without building the model."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from harness.boxes import Floats
from harness.config import messages
from harness.config.schema import chosen
from harness.records.dataset import Dataset
from harness.specs.anchors import ssd_anchor_shapes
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
        """The side of a square of each box's area."""
        sides: Floats = np.sqrt(np.prod(self.corners[:, 2:] - self.corners[:, :2], axis=1))
        return sides

    def thinned(self) -> "PlacedBoxes":
        """An even sample of each class, so that judging is quick and misses no rare class."""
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


def fit_by_class(placed: PlacedBoxes, overlaps: Floats, threshold: float) -> list[ClassFit]:
    sizes = placed.corners[:, 2:] - placed.corners[:, :2]
    return [
        ClassFit(
            number,
            len(rows),
            float((overlaps[rows] < min(threshold, MATCHED)).mean()),
            float(np.median(overlaps[rows])),
            *np.median(sizes[rows], axis=0).tolist(),
        )
        for number, rows in _rows_by_class(placed.classes).items()
    ]


class Grid(NamedTuple):
    """The anchors on one map. The last four are a height and a width, for all boxes or for each."""

    shapes: list[tuple[float, float]]  # pairs of scale and aspect ratio
    base: Any
    stride: Any
    offset: Any
    cells: Any


class Multiscale(NamedTuple):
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

    def grids(self, canvases: Floats, *, always_centred: bool = False) -> Iterator[Grid]:
        scales = [2 ** (step / self.scales_per_octave) for step in range(self.scales_per_octave)]
        shapes = [(scale, ratio) for ratio in self.aspect_ratios for scale in scales]
        for stride in (2.0**level for level in self.levels):
            offset = np.where(always_centred | (canvases % stride == 0), stride / 2, 0)
            yield Grid(shapes, self.scale * stride, stride, offset, np.ceil(canvases / stride))


class Coverage(NamedTuple):
    placed: PlacedBoxes
    overlaps: Floats  # each box's best IoU with any anchor
    threshold: float
    is_forced: bool  # whether a box below it still gets its nearest anchor

    @property
    def unmatched(self) -> npt.NDArray[np.bool_]:
        return self.overlaps < self.threshold

    def by_class(self) -> list[ClassFit]:
        return fit_by_class(self.placed, self.overlaps, self.threshold)


def place_boxes(dataset: Dataset, resizer: Resizer, pad_to_multiple: int = 1) -> PlacedBoxes:
    """Of a very large data set, an even sample."""
    every = max(1, math.ceil(dataset.box_count / _SAMPLED_BOXES))
    usable = dataset.usable_boxes()
    owners, boxes, classes = usable.record_ids, usable.boxes, usable.classes
    stored, places = dataset.size_groups()
    used, which = np.unique(places[owners[::every]], return_inverse=True)
    sizes = [stored[place] for place in used.tolist()]
    resized = np.array([resizer.resized(size) for size in sizes], float)
    padded = np.array(
        [[round_up(n, pad_to_multiple) for n in resizer.padded(s)] for s in sizes], float
    )
    corners = boxes[::every] * np.tile(resized[which], 2)
    return PlacedBoxes(corners, padded[which], classes[::every])


def best_overlaps(corners: Floats, grids: Iterable[Grid]) -> Floats:
    """Among anchors of one shape, the one with the nearest centre overlaps a box the most."""
    low, high = corners[:, :2], corners[:, 2:]
    areas, best = np.prod(high - low, axis=1), np.zeros(len(low))
    for shapes, base, stride, offset, cells in grids:
        nearest = np.clip(np.round(((low + high) / 2 - offset) / stride), 0, cells - 1)
        centres = nearest * stride + offset
        for scale, ratio in shapes:
            size = base * np.array([scale / math.sqrt(ratio), scale * math.sqrt(ratio)])
            spans = np.minimum(high, centres + size / 2) - np.maximum(low, centres - size / 2)
            shared = np.prod(np.maximum(spans, 0), axis=1)
            best = np.maximum(best, shared / (areas + size.prod(axis=-1) - shared))
    return best


def grids_of(
    generator: messages.AnchorGenerator, canvases: Floats, *, always_centred: bool
) -> Iterator[Grid]:
    """As models/ops/anchors.py lays them out. Nothing, for another kind of generator."""
    kind = chosen(generator)
    if kind == "multiscale_anchor_generator":
        anchors = Multiscale.of(generator.multiscale_anchor_generator)
        yield from anchors.grids(canvases, always_centred=always_centred)
    elif kind == "grid_anchor_generator":
        grid = generator.grid_anchor_generator
        base, stride, offset = (
            np.array([getattr(grid, f"{side}{ending}") for side in ("height", "width")], float)
            for ending in ("", "_stride", "_offset")
        )
        shapes = [(scale, ratio) for ratio in grid.aspect_ratios for scale in grid.scales]
        yield Grid(shapes, base, stride, offset, np.ceil(canvases / stride))
    elif kind == "ssd_anchor_generator":
        config = generator.ssd_anchor_generator
        base = canvases.min(1, keepdims=True) * [
            config.base_anchor_height,
            config.base_anchor_width,
        ]
        strides = np.transpose([config.height_stride, config.width_stride])
        offsets = np.transpose([config.height_offset, config.width_offset])
        for layer, shapes in enumerate(ssd_anchor_shapes(config)):
            cells = np.ceil(canvases / 2.0 ** (_FIRST_LEVEL + layer))
            stride = strides[layer] if len(strides) else canvases / cells
            yield Grid(shapes, base, stride, offsets[layer] if len(offsets) else stride / 2, cells)


def coverage(
    dataset: Dataset, model: Architecture | None, *, thinned: bool = False
) -> Coverage | None:
    """None if the model has no anchors that make sense."""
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
