"""A data set's tiles, as a data set of their own. It is made from the index alone."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from harness.boxes import Flags, Floats, areas, to_pixels
from harness.findings.fault import Fault
from harness.images.decoding import ImageFormat
from harness.records.cache import RecordFile
from harness.records.dataset import Dataset, UsableBoxes
from harness.records.masks import Mask
from harness.specs.resizers import Size
from harness.specs.tiles import Tiling
from harness.structures import Instances
from harness.tiling.grid import LARGE, Grid, overview_size, spread

Ints = npt.NDArray[np.int64]

# A part of an object that is thinner than both of these is too little to learn it from.
_SLIVER_FRACTION, _SLIVER_PIXELS = 0.25, 16
_TILES_AN_OVERVIEW = 8  # in an epoch, for an image with large objects
_VISIBLE_PIXELS, _MOST_IN_OVERVIEW = 8, 100
_ROUNDING = 0.01  # of a pixel
# A JPEG's tile is decoded by itself, but libjpeg still reads all that lies above it.
_MOST_PIXELS_BY_TILE = 25_000_000


class View(NamedTuple):
    """What the model is shown of an image: a tile, or all of it scaled down as the overview."""

    start: Size
    extent: Size  # in the image
    size: Size  # of the view, which is its extent unless it is the overview

    def __str__(self) -> str:
        (top, left), (height, width) = self.start, self.extent
        place = f"the tile at x {left} to {left + width}, y {top} to {top + height}"
        return place if self.size == self.extent else "the overview"

    def of(self, pixels: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """Takes the view from an upright image or mask."""
        (top, left), (height, width) = self.start, self.extent
        if self.size == self.extent:
            return pixels[top : top + height, left : left + width]
        rows, columns = spread(self.size[0], height), spread(self.size[1], width)
        return np.asarray(pixels[np.ix_(rows, columns)])

    def shows(self, boxes: Floats) -> Flags:
        """Marks the objects that it teaches. Their boxes are [objects, 4], in pixels."""
        if self.size == self.extent:
            return np.asarray((self._sides_inside(boxes) > _ROUNDING).all(1))
        # With room to spare, so that no large one is near the limit.
        are_large = _are_large(2 * boxes, max(self.size))
        return are_large if self.is_crowded(boxes) else are_large | self._are_visible(boxes)

    def is_crowded(self, boxes: Floats) -> bool:
        """Tells whether an overview has more visible objects than a model detects at a time."""
        return bool(self._are_visible(boxes).sum() > _MOST_IN_OVERVIEW)

    def _are_visible(self, boxes: Floats) -> Flags:
        scale = max(self.size) / max(self.extent)
        return np.asarray(areas(boxes) * scale**2 >= _VISIBLE_PIXELS**2)

    def are_slivers(self, boxes: Floats) -> Flags:
        """Marks the objects of which it has too little to teach them, or to call it background."""
        least = np.minimum(_SLIVER_FRACTION * (boxes[:, 2:] - boxes[:, :2]), _SLIVER_PIXELS)
        return np.asarray((self._sides_inside(boxes) < least).any(1))

    def fractions(self, points: npt.NDArray[Any]) -> npt.NDArray[np.float32]:
        """Turns the image's pixels, [..., 2], into fractions of the view."""
        return np.asarray((points - self.start) / self.extent, np.float32)

    def objects(self, truth: Instances, image: Size) -> Instances:
        """Returns an image's objects as the view shows them. Masks are left to the caller."""
        boxes = to_pixels(truth.boxes, image)
        points = truth.keypoints
        if points is not None:
            points = self.fractions(points * image)
            points[((points < 0) | (points > 1)).any(-1)] = np.nan
        return replace(
            truth,
            boxes=self.fractions(boxes.reshape(-1, 2, 2)).reshape(-1, 4).clip(0, 1),
            weights=truth.weights * ~self.are_slivers(boxes),
            keypoints=points,
        )[self.shows(boxes)]

    def _sides_inside(self, boxes: Floats) -> Floats:
        end = np.add(self.start, self.extent)
        return np.asarray(np.minimum(boxes[:, 2:], end) - np.maximum(boxes[:, :2], self.start))


def _are_large(boxes: Floats, tile: Any) -> Flags:
    return np.asarray((boxes[:, 2:] - boxes[:, :2] > LARGE * np.asarray(tile)).any(1))


class _Layout(NamedTuple):
    """One image's tiles, row by row, and then its overview if it has several."""

    views: Ints  # [views, 3, 2], each with the fields of a View
    most_objects: Ints  # [views], wherever training moves it
    homes: Ints  # [objects]: the view that has each one nearest to its middle
    boxes: npt.NDArray[np.float32]  # [objects, 4], as fractions of that view
    is_crowded: bool  # Its overview leaves visible objects without labels.


def _layout_of(tiling: Tiling, size: Size, boxes: Floats) -> _Layout:
    """Lays out an image with these boxes, which are [objects, 4] in pixels."""
    grid = Grid.of(tiling, size)
    tile, axes = np.array(grid.tile), (grid.tops, grid.lefts)
    starts = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
    views = np.stack(np.broadcast_arrays(starts, tile, tile), 1)
    nearest, firsts, ends = [], [], []
    for axis, places in enumerate(axes):
        near, far, shift = boxes[:, axis], boxes[:, axis + 2], tiling.shared[axis] // 2
        borders = (places[:-1] + places[1:] + tile[axis]) / 2
        nearest.append(np.searchsorted(borders, (near + far) / 2))
        firsts.append(np.searchsorted(places + tile[axis] + shift, near))
        ends.append(np.searchsorted(places - shift, far, "right"))
    # Each box touches a rectangle of tiles. Its corners are marked, and sums fill it in.
    marks = np.zeros((len(grid.tops) + 1, len(grid.lefts) + 1), np.int64)
    for rows, down in ((firsts[0], 1), (ends[0], -1)):
        for columns, across in ((firsts[1], 1), (ends[1], -1)):
            np.add.at(marks, (rows, columns), down * across)
    most = marks.cumsum(0).cumsum(1)[:-1, :-1].ravel()
    homes = nearest[0] * len(grid.lefts) + nearest[1]
    is_crowded = False
    if len(views) > 1:
        whole = View((0, 0), size, overview_size(tiling, size))
        is_crowded = whole.is_crowded(boxes)
        homes[_are_large(boxes, tiling.size)] = len(views)
        views, most = np.concatenate([views, [whole]]), np.append(most, whole.shows(boxes).sum())
    corners = (boxes.reshape(-1, 2, 2) - views[homes, :1]) / views[homes, 1:2]
    placed = corners.reshape(-1, 4).clip(0, 1).astype(np.float32)
    return _Layout(views, most, homes, placed, is_crowded)


def _repeats(layouts: list[_Layout]) -> list[Ints]:
    """Counts each view's turns in an epoch: once, and more to give objects half of all turns."""
    have = [np.bincount(each.homes, minlength=len(each.views)) > 0 for each in layouts]
    full, total = sum(int(flags.sum()) for flags in have), sum(map(len, have))
    times = max(1, round((total - full) / max(full, 1)))
    repeats = [np.where(flags, times, 1) for flags in have]
    for layout, flags, turns in zip(layouts, have, repeats, strict=True):
        if len(flags) > 1 and flags[-1]:
            turns[-1] = max(times, len(flags) // _TILES_AN_OVERVIEW)
        elif layout.is_crowded:  # It would teach nothing but that those objects are background.
            turns[-1] = 0
    return repeats


class TiledDataset(Dataset):
    """Its records are the tiles and overviews of `whole`, in order, and `owners` says whose.

    A tile's `box_count` is the most objects that it can show. `usable_boxes` has each object once.
    """

    def __init__(
        self, whole: Dataset, tiling: Tiling, *, balanced: bool, max_boxes: int | None = None
    ) -> None:
        """Lays out the tiles. If they are `balanced`, as for training, some come several times."""
        self.whole, self.tiling, self.max_boxes = whole, tiling, max_boxes
        self.files, self.mask_kind = whole.files, whole.mask_kind
        self.num_keypoints = whole.num_keypoints
        layouts = [self._layout(record_id) for record_id in range(len(whole))]
        counts = [len(each.views) for each in layouts]
        turns = np.concatenate(_repeats(layouts)) if balanced else np.ones(sum(counts), np.int64)
        self.owners = np.repeat(np.repeat(np.arange(len(whole)), counts), turns)
        self._views = np.concatenate([each.views for each in layouts], dtype=np.int32)
        self._views = np.repeat(self._views, turns, 0)
        self.records, self.usable = whole.records[self.owners], whole.usable[self.owners]
        self.records["height"], self.records["width"] = self._views[:, 2].T
        most = np.concatenate([each.most_objects for each in layouts])
        self.records["box_count"] = np.repeat(most, turns)
        firsts = np.cumsum([0, *counts])
        homes = np.concatenate([n + each.homes for n, each in zip(firsts, layouts, strict=False)])
        self._objects = UsableBoxes(
            (np.cumsum(turns) - turns)[homes].astype(np.int32),
            np.concatenate([each.boxes for each in layouts]),
            whole.usable_boxes().classes,
        )
        self.faults = []  # They are `whole`'s.

    def _layout(self, record_id: int) -> _Layout:
        size, boxes = self.whole.size(record_id), self.whole.boxes(record_id)
        if not self.whole.usable[record_id]:  # It keeps its place, which another will take.
            size, boxes = (1, 1), boxes[:0]
        return _layout_of(self.tiling, size, to_pixels(boxes, size))

    @cached_property
    def is_decoded_by_tile(self) -> Flags:
        """Marks the records of `whole` of which one tile is much quicker to decode than all."""
        records = self.whole.records
        pixels = records["height"].astype(np.int64) * records["width"]
        is_jpeg = records["format"] == ImageFormat.JPEG
        return np.asarray(is_jpeg & (pixels <= _MOST_PIXELS_BY_TILE))

    @property
    def needs_whole_images(self) -> bool:
        return not self.is_decoded_by_tile[self.whole.usable].all()

    def view(self, tile_id: int) -> View:
        return View(*map(tuple, self._views[tile_id].tolist()))

    def moved(self, tile_id: int, fractions: Floats) -> View:
        """Moves a tile by up to half of the overlap, for two fractions from -1 to 1.

        Neighbours then still touch. A tile on the image's edge stays on it.
        """
        view, image = self.view(tile_id), self.whole.size(self.owners[tile_id])
        room = np.minimum(view.start, np.subtract(image, view.start) - view.extent)
        shifts = np.rint(fractions * np.minimum(room, np.array(self.tiling.shared) // 2))
        top, left = (shifts.astype(int) + view.start).tolist()
        return view._replace(start=(top, left))

    def usable_boxes(self, ids: slice = slice(None)) -> UsableBoxes:
        first, end, _ = ids.indices(len(self))
        homes, boxes, classes = self._objects
        rows = (homes >= first) & (homes < end)
        return UsableBoxes(homes[rows], boxes[rows], classes[rows])

    @cached_property
    def box_count(self) -> int:
        return self.whole.box_count

    def locate(self, record_id: int) -> tuple[RecordFile, int]:
        return self.whole.locate(self.owners[record_id])

    def instances(self, record_id: int) -> Instances:
        owner = self.owners[record_id]
        return self.view(record_id).objects(self.whole.instances(owner), self.whole.size(owner))

    def masks(self, record_id: int, rows: Any = slice(None)) -> Iterator[Mask]:
        owner, view = self.owners[record_id], self.view(record_id)
        shown = view.shows(to_pixels(self.whole.boxes(owner), self.whole.size(owner)))
        return (view.of(mask).copy() for mask in self.whole.masks(owner, shown.nonzero()[0][rows]))

    def pixels(self, record_id: int) -> npt.NDArray[np.uint8]:
        return self.view(record_id).of(self.whole.pixels(self.owners[record_id])).copy()

    def diagnose(self, record_id: int) -> list[Fault]:
        return self.whole.diagnose(self.owners[record_id])

    def fullest(self, owner: int) -> int:
        """Returns the view of an image that has the most objects."""
        first, end = np.searchsorted(self.owners, [owner, owner + 1])
        return int(first + self.records["box_count"][first:end].argmax())
