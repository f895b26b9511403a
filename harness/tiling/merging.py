"""From the detections of each tile, and of the overview, to those of the image.

Suppression would keep a cut object's parts, or lose one of two objects that overlap. Instead:

1. A box that ends at a seam is cut. It is dropped if the next tile sees all of it, and more.
2. Boxes in neighbouring tiles are linked if they agree on what both tiles see, one to one.
3. Linked boxes are one object. It has the box of a tile that saw it whole, or else their union.
4. The overview adds large objects, in place of any parts of them that are left.

Two detections of one tile are never compared, so a model's own suppression, or lack of it, stands.
Time and memory grow in step with the tiles. Boxes here are in pixels, with their top and left
negated, so that on each of the four sides a higher number is farther out.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harness.structures import Array, Detections
from harness.tiling.arrays import NUMPY, Ops
from harness.tiling.grid import LARGE, Grid

_OUTWARD = np.array([-1, -1, 1, 1], np.float32)
_OPPOSITE = np.array([2, 3, 0, 1], np.int64)
# A side this near to a seam counts as cut, since no model draws it just on the seam.
_NEAR_PIXELS, _NEAR_FRACTION = 4.0, 0.03
_SAME_IOU = 0.5
_INSIDE = 0.8  # of a part's area, for it to belong to a large object
_LEAST_RATIO = 0.25  # of a cut box's score. A fainter box could stretch it wrongly.
_CUT_WEIGHT = 0.5  # A cut box needs twice the score of a whole one to be preferred.
_NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0))  # in rows and columns
_MATCHING_ROUNDS = 2
_JOINING_ROUNDS = 8  # Each at least halves the number of an object's parts.
_TINY, _FAR = 1e-6, 1e9


class _Parts(NamedTuple):
    """The tiles' detections, tile after tile, with their padding."""

    boxes: Array  # [parts, 4]
    classes: Array  # 0 for padding, and for one that is dropped
    weights: Array  # its score, but above 0
    tiles: Array
    is_cut: Array  # [parts, 4]
    windows: Array  # [tiles, 4], a little too large, so that tiles which only touch still overlap


def merge(grid: Grid, found: Detections, xp: Ops = NUMPY) -> Detections:
    """Merges [views, rows] detections: each tile's and, if there are several, the overview's.

    Their boxes are fractions of the view, and those returned are fractions of the image.
    """
    count, rows = xp.length(grid.tops) * xp.length(grid.lefts), xp.length(found.classes[0])
    found = replace(found, classes=xp.ints(found.classes))
    own = found.map(lambda column: xp.reshape(column[:count], [-1, *column.shape[2:]]))
    parts = _parts(xp, grid, own, xp.arange(count * rows) // rows)
    size = _pair(xp, *grid.image)
    scale = xp.concat([size, size]) * _OUTWARD
    own = replace(own, boxes=parts.boxes, classes=parts.classes)
    if own.keypoints is not None:
        own = replace(own, keypoints=_placed_points(xp, grid, own, parts) / size)
    objects, is_open = _joined(xp, own, parts, _links(xp, grid, parts, rows))

    whole = found.map(lambda column: column[-1])
    whole = replace(whole, boxes=whole.boxes * scale)
    least = LARGE * xp.floats(grid.tiling.size)
    is_large = _any(_sides(whole.boxes) > least) & (count > 1)
    whole = replace(whole, classes=whole.classes * xp.ints(is_large))
    both = _with_overview(xp, objects, is_open, whole, least)

    kept = xp.nonzero(both.classes > 0)
    kept = xp.take(kept, xp.falling(xp.take(both.scores, kept)))
    both = both.map(lambda column: xp.take(column, kept))
    return replace(both, boxes=xp.minimum(xp.maximum(both.boxes / scale, 0.0), 1.0))


def _pair(xp: Ops, first: Array, second: Array) -> Array:
    return xp.floats(xp.concat([xp.reshape(first, [1]), xp.reshape(second, [1])]))


def _any(flags: Array) -> Array:
    """Reduces the last axis, which is short. ONNX has no such op for booleans."""
    result = flags[:, 0]
    for column in range(1, flags.shape[1]):
        result = result | flags[:, column]
    return result


def _sides(boxes: Array) -> Array:
    return boxes[:, :2] + boxes[:, 2:]


def _areas(xp: Ops, boxes: Array) -> Array:
    sides = xp.maximum(_sides(boxes), 0.0)
    return sides[:, 0] * sides[:, 1]


def _iou(xp: Ops, first: Array, second: Array) -> Array:
    shared = _areas(xp, xp.minimum(first, second))
    return shared / (_areas(xp, first) + _areas(xp, second) - shared + _TINY)


def _beside(xp: Ops, grid: Grid, down: int, across: int) -> tuple[Array, Array]:
    """Returns each tile's neighbour that way, and whether it has one. If not, it is itself."""
    rows, columns = xp.length(grid.tops), xp.length(grid.lefts)
    tiles = xp.arange(rows * columns)
    row = tiles // columns
    row, column = row + down, tiles - row * columns + across
    exists = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    return xp.where(exists, row * columns + column, tiles), exists


def _parts(xp: Ops, grid: Grid, found: Detections, tiles: Array) -> _Parts:
    """Places the boxes in the image, marks their cut sides, and drops those that add nothing."""
    tops, lefts = grid.tops[:, None] + 0 * grid.lefts, 0 * grid.tops[:, None] + grid.lefts
    starts = xp.floats(xp.concat([xp.reshape(tops, [-1, 1]), xp.reshape(lefts, [-1, 1])], 1))
    size = _pair(xp, *grid.tile)
    windows = xp.concat([-starts, starts + size], 1)
    offsets = xp.take(xp.concat([starts, starts], 1), tiles)
    boxes = (found.boxes * xp.concat([size, size]) + offsets) * _OUTWARD

    # For each side of a tile: whether it is a seam, and how far the next tile reaches back in.
    seams, reaches = [], []
    for side, way in enumerate([(-1, 0), (0, -1), (1, 0), (0, 1)]):
        others, exists = _beside(xp, grid, *way)
        seams.append(exists[:, None])
        reaches.append(xp.take(windows[:, int(_OPPOSITE[side])], others)[:, None])
    near = _NEAR_PIXELS + _NEAR_FRACTION * _sides(boxes)
    near = xp.concat([near, near], 1)
    is_cut = xp.take(xp.concat(seams, 1), tiles) & (boxes + near > xp.take(windows, tiles))
    # Twice as far in, so that the next tile's box is not cut, and is not dropped for this one.
    is_inside = xp.take(boxes, _OPPOSITE, 1) + 2 * near <= xp.take(xp.concat(reaches, 1), tiles)
    classes = found.classes * xp.ints(~_any(is_cut & is_inside))
    weights = xp.maximum(found.scores, _TINY)
    return _Parts(boxes, classes, weights, tiles, is_cut, windows + _NEAR_PIXELS)


def _links(xp: Ops, grid: Grid, parts: _Parts, rows: Array) -> tuple[Array, Array]:
    """Returns the pairs of parts that show the same object."""
    windows = xp.take(parts.windows, parts.tiles)
    boxes, is_cut = xp.where(parts.is_cut, windows, parts.boxes), _any(parts.is_cut)

    def facing(down: int, across: int) -> tuple[Array, Array]:
        """Returns each part's neighbouring tile, and its class if it reaches into that, else 0."""
        others, exists = (xp.take(each, parts.tiles) for each in _beside(xp, grid, down, across))
        reaches = _areas(xp, xp.minimum(boxes, xp.take(parts.windows, others))) > 0
        return others, parts.classes * xp.ints(exists & reaches)

    def as_seen(own: Array, other: Array) -> Array:
        """Cuts boxes where the others are cut."""
        limits = xp.where(xp.take(parts.is_cut, other), xp.take(windows, other), xp.floats(_FAR))
        return xp.minimum(xp.take(boxes, own), limits)

    def by_tile(values: Array, tiles: Array) -> Array:
        return xp.take(xp.reshape(values, [-1, rows]), tiles)

    links = []
    for down, across in _NEIGHBOURS:
        (others, classes), (_, theirs) = facing(down, across), facing(-down, -across)
        first = xp.nonzero(classes > 0)
        others = xp.take(others, first)
        meet = xp.equal(by_tile(theirs, others), xp.take(classes, first)[:, None])
        for side in (1, 3) if down else (0, 2):  # They must also meet along the seam.
            opposite = by_tile(-boxes[:, int(_OPPOSITE[side])], others)
            meet &= xp.take(boxes[:, side], first)[:, None] > opposite
        which, place = _marked(xp, meet, rows)
        first, second = xp.take(first, which), xp.take(others, which) * rows + place
        overlaps = _iou(xp, as_seen(first, second), as_seen(second, first))
        one, other = xp.take(parts.weights, first), xp.take(parts.weights, second)
        cuts = xp.take(is_cut, first), xp.take(is_cut, second)
        is_faint = (cuts[0] & (other < _LEAST_RATIO * one)) | (
            cuts[1] & (one < _LEAST_RATIO * other)
        )
        is_alike = ~is_faint
        if down + abs(across) > 1:  # Such tiles share so little that any two cut boxes agree on it.
            is_alike &= ~(cuts[0] & cuts[1])
        pairs = xp.nonzero(is_alike & (overlaps >= _SAME_IOU))
        merits = overlaps * overlaps * overlaps * overlaps * one * other
        pairs = xp.take(pairs, xp.falling(xp.take(merits, pairs)))
        links += _one_to_one(xp, xp.take(first, pairs), xp.take(second, pairs), 0 * parts.tiles)
    return xp.concat([each[0] for each in links]), xp.concat([each[1] for each in links])


def _marked(xp: Ops, flags: Array, columns: Array) -> tuple[Array, Array]:
    """Returns the row and the column of each true one."""
    places = xp.nonzero(xp.reshape(flags, [-1]))
    rows = places // columns
    return rows, places - rows * columns


def _one_to_one(xp: Ops, first: Array, second: Array, zeros: Array) -> list[tuple[Array, Array]]:
    """Keeps the pairs that are the best for both of their parts. They are given best first."""
    links = []
    for _ in range(_MATCHING_ROUNDS):
        ranks = xp.length(first) - xp.arange(xp.length(first))
        best = [xp.take(xp.raised(zeros, side, ranks), side) for side in (first, second)]
        is_best = xp.equal(best[0], ranks) & xp.equal(best[1], ranks)
        links.append((xp.take(first, xp.nonzero(is_best)), xp.take(second, xp.nonzero(is_best))))
        used = [xp.take(xp.raised(zeros, side, xp.ints(is_best)), side) for side in (first, second)]
        left = xp.nonzero(xp.equal(used[0] + used[1], 0))
        first, second = xp.take(first, left), xp.take(second, left)
    return links


def _leaders(xp: Ops, merits: Array, links: tuple[Array, Array]) -> Array:
    """Returns, for each part, the best of those that it is linked to, however indirectly."""
    order = xp.falling(-merits)
    heads = xp.arange(xp.length(order))  # by rank, of which the highest is the best
    ranks = xp.raised(0 * heads, order, heads)
    first, second = (xp.take(ranks, side) for side in links)
    ends, others = xp.concat([first, second]), xp.concat([second, first])
    for _ in range(_JOINING_ROUNDS):
        heads = xp.raised(heads, xp.take(heads, ends), xp.take(heads, others))
        for _ in range(3):
            heads = xp.take(heads, heads)
    return xp.take(order, xp.take(heads, ranks))


def _raised_rows(xp: Ops, base: Array, rows: Array, values: Array) -> Array:
    """Does `Ops.raised` on the first axis of an array with several."""
    width = math.prod(inner := list(base.shape[1:]))
    places = xp.reshape(rows[:, None] * width + xp.arange(width), [-1])
    flat = xp.raised(xp.reshape(base, [-1]), places, xp.reshape(values, [-1]))
    return xp.reshape(flat, [-1, *inner])


def _joined(
    xp: Ops, found: Detections, parts: _Parts, links: tuple[Array, Array]
) -> tuple[Detections, Array]:
    """Returns the objects in their leaders' rows, and marks those that still end at a seam."""
    is_cut = _any(parts.is_cut)
    leaders = _leaders(xp, xp.where(is_cut, _CUT_WEIGHT * parts.weights, parts.weights), links)
    is_leader = xp.equal(leaders, xp.arange(xp.length(leaders)))
    # Only an object that no tile saw whole is put together. Another keeps its leader's box.
    members = xp.nonzero(xp.take(is_cut, leaders) & (parts.classes > 0))
    into, pieces = xp.take(leaders, members), found.map(lambda column: xp.take(column, members))
    boxes = _raised_rows(xp, found.boxes, into, pieces.boxes)
    cut_sides = xp.where(xp.take(parts.is_cut, members), pieces.boxes, xp.floats(-_FAR))
    is_open = _any(_raised_rows(xp, 0 * boxes - _FAR, into, cut_sides) >= boxes)
    objects = replace(
        found,
        boxes=boxes,
        classes=found.classes * xp.ints(is_leader),
        scores=xp.raised(found.scores, leaders, found.scores),
    )
    if found.masks is not None:
        masks = _moved_masks(xp, pieces, xp.take(boxes, into))
        base = found.masks * xp.floats(~is_cut)[:, None, None]
        objects = replace(objects, masks=_raised_rows(xp, base, into, masks))
    if found.keypoints is not None and found.keypoint_scores is not None:
        objects = _with_best_points(xp, objects, members, into)
    return objects, is_open


def _moved_masks(xp: Ops, pieces: Detections, boxes: Array) -> Array:
    """Resamples masks, which are relative to their own boxes, for larger boxes."""

    def weights(axis: int, new: Array, old: Array) -> Array:
        """Returns bilinear weights. The two lists of cells are broadcast against each other."""
        last = pieces.masks.shape[axis + 1] - 1
        own = xp.maximum(_sides(pieces.boxes)[:, axis], _TINY)
        start = (pieces.boxes[:, axis] - boxes[:, axis]) / own * last
        places = start[:, None, None] + (_sides(boxes)[:, axis] / own)[:, None, None] * new
        return xp.maximum(1 - abs(places - old), 0.0)

    rows, columns = (np.arange(side, dtype=np.float32) for side in pieces.masks.shape[1:])
    return weights(0, rows[:, None], rows) @ pieces.masks @ weights(1, columns, columns[:, None])


def _placed_points(xp: Ops, grid: Grid, found: Detections, parts: _Parts) -> Array:
    """Returns keypoints in the image's pixels. Those of another class stay at 0."""
    starts = _NEAR_PIXELS - xp.take(parts.windows[:, :2], parts.tiles)
    points = found.keypoints
    is_own = abs(points[:, :, 0]) + abs(points[:, :, 1]) > 0
    if found.keypoint_scores is not None:
        is_own |= found.keypoint_scores > 0
    return (points * _pair(xp, *grid.tile) + starts[:, None]) * xp.floats(is_own)[:, :, None]


def _with_best_points(xp: Ops, objects: Detections, members: Array, into: Array) -> Detections:
    """Takes each keypoint from the part that is surest of it, and at a tie from the leader."""
    scores, count = objects.keypoint_scores, objects.keypoint_scores.shape[1]
    theirs = xp.take(scores, members)
    best = _raised_rows(xp, scores, into, theirs)
    wins = (theirs >= xp.take(best, into)) & (theirs > xp.take(scores, into))
    offers = (members[:, None] + 1) * xp.ints(wins)
    winners = _raised_rows(xp, xp.ints(0 * scores), into, offers) - 1
    winners = xp.where(winners >= 0, winners, xp.arange(xp.length(scores))[:, None])
    points = xp.take(xp.reshape(objects.keypoints, [-1, 2]), winners * count + xp.arange(count))
    return replace(objects, keypoints=points, keypoint_scores=best)


def _with_overview(
    xp: Ops, objects: Detections, is_open: Array, whole: Detections, least: Array
) -> Detections:
    """Appends the overview's objects. Where it and the tiles have the same, one gets class 0."""
    wanted = xp.nonzero(whole.classes > 0)
    # Only an open or a long box can match a large one, and only if the two meet.
    is_long = _any(_sides(objects.boxes) > _SAME_IOU * least)
    rivals = xp.nonzero((is_open | is_long) & (objects.classes > 0))
    meet = xp.equal(xp.take(objects.classes, rivals)[:, None], xp.take(whole.classes, wanted))
    ours, theirs = xp.take(objects.boxes, rivals), xp.take(whole.boxes, wanted)
    for side, opposite in enumerate(_OPPOSITE.tolist()):
        meet &= ours[:, side][:, None] > -theirs[:, opposite]
    own, other = _marked(xp, meet, xp.maximum(xp.length(wanted), 1))
    own, other = xp.take(rivals, own), xp.take(wanted, other)
    box, large = xp.take(objects.boxes, own), xp.take(whole.boxes, other)
    is_open, score = xp.take(is_open, own), xp.take(objects.scores, own)
    is_same = _iou(xp, box, large) >= _SAME_IOU
    is_part = is_open & (_areas(xp, xp.minimum(box, large)) >= _INSIDE * _areas(xp, box))
    is_beaten = xp.take(whole.scores, other) > xp.where(is_open, _CUT_WEIGHT * score, score)

    def without(found: Detections, rows: Array, is_dropped: Array) -> dict[str, Array]:
        marks = xp.raised(0 * found.classes, rows, xp.ints(is_dropped))
        return replace(found, classes=found.classes * (1 - marks)).columns()

    first = without(objects, own, is_beaten & (is_same | is_part))
    second = without(whole, other, is_same & ~is_beaten)
    return Detections(**{name: xp.concat([first[name], second[name]]) for name in first})


def merge_views(grid: Grid, views: list[Detections]) -> Detections:
    """Does `merge` in NumPy, on each view's own detections."""
    rows = max(1, *map(len, views))
    columns = {}
    for name, first in views[0].columns().items():
        columns[name] = np.zeros((len(views), rows, *first.shape[1:]), np.float32)
        for padded, view in zip(columns[name], views, strict=True):
            padded[: len(view)] = getattr(view, name)
    merged = merge(grid, Detections(**columns))
    return replace(merged, classes=merged.classes.astype(np.int32))
