"""The grid, and merging: each object is found once and whole, wherever the seams fall."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.boxes import iou, to_pixels
from harness.images.masks import pasted
from harness.inference.tiles import in_tiles
from harness.specs.tiles import Tiling
from harness.structures import Detections
from harness.tiling.grid import Grid
from harness.tiling.merging import merge_views
from tests.tiles import GREY, best_overlaps, find_colours, painted, scattered, seen_by_views

pytestmark = pytest.mark.quick

TILING = Tiling(200, 200, 0.25)
TWO = Grid.of(TILING, (200, 350))  # They share x from 150 to 200.
SIDES = st.integers(32, 300)


def views_of(grid, *by_view):
    """Each view's rows are a box in the image's pixels, a score and a class."""
    starts = [(y, x) for y in grid.tops for x in grid.lefts]
    places = [*((start, grid.tile) for start in starts), ((0, 0), grid.image)]
    views = []
    for number, (start, size) in enumerate(places):
        rows = np.reshape(by_view[number] if number < len(by_view) else [], (-1, 6))
        boxes = (rows[:, :4] - np.tile(start, 2)) / np.tile(size, 2)
        views.append(Detections(boxes=boxes, scores=rows[:, 4], classes=rows[:, 5]))
    return views


def merged(grid, *by_view):
    found = merge_views(grid, views_of(grid, *by_view))
    return to_pixels(found.boxes, grid.image).round().tolist()


@given(SIDES, SIDES, st.floats(0, 0.75), st.integers(1, 900), st.integers(1, 900))
def test_tiles_cover_the_image_with_their_overlap(height, width, overlap, down, across):
    tiling = Tiling(height, width, overlap)
    grid = Grid.of(tiling, (down, across))
    assert len(grid.tops) * len(grid.lefts) == tiling.count((down, across))
    for axis, starts in enumerate((grid.tops, grid.lefts)):
        assert (starts[0], starts[-1] + grid.tile[axis]) == (0, grid.image[axis])
        assert (grid.tile[axis] - np.diff(starts) >= tiling.shared[axis]).all()
    views = grid.views(np.zeros((down, across, 3), np.uint8))
    assert all(0 < view.shape[0] <= height and 0 < view.shape[1] <= width for view in views)


def on_seams(grid, rng, sides, most_overlap):
    """Boxes around the tiles' edges and corners. They overlap each other by up to that IoU."""
    edges = [np.concatenate([s, s + n]) for s, n in zip(grid[3:], grid.tile, strict=True)]
    boxes = np.zeros((0, 4))
    for _ in range(60):
        size = rng.uniform(*sides, 2)
        middle = np.array([rng.choice(each) for each in edges], float)
        middle += rng.choice([0, 0.5, -0.5, rng.uniform(-0.6, 0.6)], 2) * size
        if rng.rand() < 0.5:  # on a seam, and not at a corner
            axis = rng.randint(2)
            middle[axis] = rng.uniform(0, grid.image[axis])
        box = np.concatenate([middle - size / 2, middle + size / 2]).clip(0, grid.image * 2)
        shares = iou(box, boxes, True), iou(boxes, box, True)
        if (box[2:] - box[:2]).min() >= 8 and np.max(shares, initial=0) <= most_overlap:
            boxes = np.vstack([boxes, box])
    return boxes


@pytest.mark.parametrize(
    ("sides", "most_overlap", "tile_overlap"),
    [
        pytest.param((12, 45), 0.4, 0.25, id="within the overlap, and overlapping each other"),
        pytest.param((50, 150), 0.1, 0.25, id="between the overlap and the tile"),
        pytest.param((20, 500), 0.0, 0.25, id="up to several tiles"),
        pytest.param((20, 120), 0.0, 0.6, id="in three tiles each way"),
    ],
)
def test_each_object_on_a_seam_or_corner_is_found_exactly_once(sides, most_overlap, tile_overlap):
    for seed in range(40):
        rng = np.random.RandomState(seed)
        grid = Grid.of(Tiling(200, 240, tile_overlap), rng.randint(150, 900, 2))
        boxes = on_seams(grid, rng, sides, most_overlap)
        views = seen_by_views(grid, boxes, np.ones(len(boxes)), rng, noise=0.5)
        found = merge_views(grid, views)
        assert len(found) == len(boxes), seed
        assert (best_overlaps(found, boxes, grid.image) > 0.78).all(), seed
        assert (np.diff(found.scores) <= 0).all()


@pytest.mark.parametrize("left", [160, 130])
def test_a_faint_copy_or_part_of_a_whole_box_is_not_a_second_object(left):
    whole, other = (50, left, 80, 190), (50, max(left, 150), 80, 190)
    assert merged(TWO, [(*whole, 0.9, 1)], [(*other, 0.05, 1)]) == [[*whole]]


def test_tiles_that_overlap_are_compared_even_with_one_between_them():
    grid, box = Grid.of(Tiling(200, 200, 0.6), (200, 360)), (50, 170, 70, 190)
    assert merged(grid, [(*box, 0.9, 1)], [], [(*box, 0.8, 1)]) == [[*box]]


def test_a_box_that_leaves_the_image_is_clipped():
    assert merged(TWO, [(-10, -12, 40, 40, 0.9, 1)]) == [[0, 0, 40, 40]]


def test_memory_is_in_step_with_the_tiles_when_every_row_is_full():
    grid, rng = Grid.of(TILING, (2000, 2000)), np.random.RandomState(0)
    corners = rng.uniform(0, 0.85, (TILING.count(grid.image) + 1, 300, 2))
    boxes = np.concatenate([corners, corners + 0.15], -1)
    views = [Detections(boxes=own, classes=np.ones(300), scores=rng.rand(300)) for own in boxes]
    tracemalloc.start()
    merge_views(grid, views)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6e6 * len(views)


def test_parts_are_joined_where_tiles_only_touch():
    grid = Grid.of(Tiling(200, 200, 0), (200, 400))
    left, right = [(50, 180, 90, 200, 0.9, 1)], [(50, 200, 90, 230, 0.8, 1)]
    assert merged(grid, left, right) == [[50, 180, 90, 230]]


def test_a_long_object_is_joined_across_many_tiles_without_the_overview():
    grid = Grid.of(TILING, (200, 15000))
    box = np.array([[90.0, 20, 110, 14950]])
    views = seen_by_views(grid, box, np.ones(1), np.random.RandomState(0))
    found = merge_views(grid, [*views[:-1], views[-1][:0]])
    assert to_pixels(found.boxes, grid.image).round().tolist() == box.tolist()


def test_two_detections_of_one_tile_both_stay():
    twins = [(50, 160, 80, 190, 0.9, 1), (51, 161, 81, 191, 0.8, 1)]
    assert merged(TWO, twins, twins) == [[50, 160, 80, 190], [51, 161, 81, 191]]


def test_objects_that_are_alike_only_where_the_tiles_overlap_stay_apart():
    first, second = (50, 60, 90, 190), (50, 160, 90, 290)
    left, right = [(*first, 0.9, 1), (50, 160, 90, 200, 0.9, 1)], [(*second, 0.8, 1)]
    assert merged(TWO, left, right) == [[*first], [*second]]


def test_a_sliver_of_another_class_is_dropped():
    left, right = [(50, 185, 90, 200, 0.95, 2)], [(50, 185, 90, 260, 0.6, 1)]
    assert merged(TWO, left, right) == [[50, 185, 90, 260]]


def test_a_faint_box_does_not_stretch_a_good_one():
    left, right = [(50, 100, 90, 198, 0.9, 1)], [(50, 150, 90, 300, 0.02, 1)]
    assert merged(TWO, left, right)[0] == [50, 100, 90, 198]


def test_the_overview_adds_only_large_objects_and_takes_the_place_of_their_parts():
    part, whole_object = (20, 30, 180, 200, 0.9, 1), (60, 60, 80, 80, 0.5, 1)
    large, small = (20, 30, 180, 340, 0.8, 1), (10, 300, 40, 330, 0.99, 1)
    assert merged(TWO, [part, whole_object], [], [large, small]) == [[*large[:4]], [60, 60, 80, 80]]


def test_a_faint_box_of_the_overview_removes_nothing():
    part = (20, 30, 180, 200, 0.9, 1)
    assert merged(TWO, [part], [], [(20, 30, 180, 340, 0.05, 1)])[0] == [*part[:4]]


def test_an_image_within_one_tile_keeps_its_detections():
    pixels = painted((90, 120), [(0, 0, 90, 100), (5, 105, 20, 120)])
    found, own = in_tiles(find_colours, TILING)(pixels), find_colours(pixels)
    for name, column in own.columns().items():
        np.testing.assert_allclose(getattr(found, name), column, atol=1e-6)


def test_an_empty_image_gives_no_detection():
    assert len(in_tiles(find_colours, TILING)(np.zeros((500, 500, 3), np.uint8))) == 0


def test_thousands_of_objects_are_all_found_in_the_pixels():
    boxes = scattered((1000, 1200), 3000)
    found = in_tiles(find_colours, TILING)(painted((1000, 1200), boxes))
    assert sorted(to_pixels(found.boxes, (1000, 1200)).round().tolist()) == sorted(boxes.tolist())


def test_a_mask_is_put_together_from_its_parts():
    down, across = np.indices((350, 350))
    disc = np.hypot(down - 170, across - 180) < 60
    pixels = np.where(disc[..., None], np.uint8([255, 0, 0]), np.uint8(GREY))
    [mask] = pasted(in_tiles(find_colours, TILING)(pixels), (350, 350))
    assert (mask & disc).sum() / (mask | disc).sum() > 0.95


def test_each_keypoint_comes_from_the_tile_that_is_surest_of_it():
    views = views_of(TWO, [(50, 100, 90, 200, 0.9, 1)], [(50, 150, 90, 260, 0.8, 1)])
    points = (
        [[[0.3, 0.55], [0.3, 1], [0, 0]]],
        [[[0.3, 0], [0.4, 0.5], [0, 0]]],
        np.zeros((0, 3, 2)),
    )
    scores = [[0.9, 0.1, 0]], [[0.1, 0.7, 0]], np.zeros((0, 3))
    views = [
        replace(view, keypoints=np.array(own), keypoint_scores=np.array(sure))
        for view, own, sure in zip(views, points, scores, strict=True)
    ]
    found = merge_views(TWO, views)
    assert (found.keypoints * TWO.image).round().tolist() == [[[60, 110], [80, 250], [0, 0]]]
    np.testing.assert_allclose(found.keypoint_scores, [[0.9, 0.7, 0]])


def test_a_model_with_built_in_tiles_is_never_given_more_than_one_of_them():
    sizes = []

    def detect(pixels):
        sizes.append(pixels.shape[:2])
        return find_colours(pixels)

    boxes = scattered((500, 700), 20, side=30)
    found = in_tiles(detect, Tiling(400, 400), built_in=TILING)(painted((500, 700), boxes))
    assert np.max(sizes) == 200
    assert len(found) == 20 and (best_overlaps(found, boxes, (500, 700)) > 0.8).all()
