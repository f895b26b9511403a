"""Large drawn images with small objects, and a perfect detector of such objects."""

from dataclasses import replace

import numpy as np

from harness.boxes import iou, to_pixels
from harness.records.example import CORNER_KEYS, TEXT_KEY
from harness.specs.tiles import Tiling
from harness.structures import Detections
from harness.tiling.grid import Grid
from harness.tools.demo.data import CLASSES
from tests.support import encode, with_image

TILING = Tiling(64, 64, 0.25)
TILES = f"harness.tiles={TILING.block}"
GREY = 100


def scattered(size, count, side=12, seed=0):
    """Boxes in whole pixels, no two of which touch."""
    rows, columns = (length // (side + 6) for length in size)
    rng = np.random.RandomState(seed)
    cells = np.column_stack(np.divmod(rng.permutation(rows * columns)[:count], columns))
    corners = cells * (side + 6) + rng.randint(0, 5, cells.shape)
    return np.hstack([corners, corners + side])


def painted(size, boxes):
    """Each object is its box, in the red, green or blue of its class."""
    pixels = np.full((*size, 3), GREY, np.uint8)
    for number, (top, left, bottom, right) in enumerate(boxes):
        pixels[top:bottom, left:right] = np.eye(3)[number % 3] * 255
    return pixels


def large_record(size, boxes, number=0, format="PNG", **options):
    data = encode(painted(size, boxes), format, **options) + bytes([number]) * (format == "JPEG")
    fractions = np.reshape(boxes, (-1, 4)) / np.tile(size, 2)
    labels = dict(zip(CORNER_KEYS, fractions.T.tolist(), strict=True))
    texts = [CLASSES[n % 3] for n in range(len(boxes))]
    return with_image(data, number) | labels | {TEXT_KEY: texts}


def use_large(project, size=(160, 220), objects=30, count=3, format="PNG", **options):
    """Gives a project large records. Returns the boxes of each training record."""
    boxes = [scattered(size, objects, seed=n) for n in range(count + 2)]
    records = [large_record(size, own, n, format, **options) for n, own in enumerate(boxes)]
    project.write_train(dict(enumerate(records)), count)
    project.write_eval(dict(enumerate(records[count:])), 2)
    return boxes[:count]


def find_colours(pixels):
    """Detects each patch of red, green or blue, with its mask."""
    from scipy import ndimage

    rows, size = [], np.array(pixels.shape[:2])
    for channel in range(3):
        labels = ndimage.label(pixels[..., channel] > 200)[0]
        for number, (down, across) in enumerate(ndimage.find_objects(labels), 1):
            patch = labels[down, across] == number
            cells = (np.linspace(0, side - 1, 33).round().astype(int) for side in patch.shape)
            box = np.array([down.start, across.start, down.stop, across.stop]) / np.tile(size, 2)
            rows.append((box, channel + 1, patch[np.ix_(*cells)]))
    return Detections(
        boxes=np.reshape([box for box, *_ in rows], (-1, 4)).astype(np.float32),
        classes=np.array([row[1] for row in rows], np.int32),
        scores=np.full(len(rows), 0.9, np.float32),
        masks=np.reshape([mask for *_, mask in rows], (-1, 33, 33)).astype(np.float32),
    )


def seen_by_views(grid: Grid, boxes, classes, rng, noise=0.0):
    """What a good model gives for each view: each object's part, with a score of its own."""
    windows = [(y, x, y + grid.tile[0], x + grid.tile[1]) for y in grid.tops for x in grid.lefts]
    views = []
    for window in np.array(windows + [(0, 0, *grid.image)] * (len(windows) > 1), float):
        start, size = np.tile(window[:2], 2), np.tile(window[2:] - window[:2], 2)
        parts = (boxes - start).clip(0, size)
        is_seen = (parts[:, 2:] - parts[:, :2] >= 2).all(1)
        parts = (parts + rng.uniform(-noise, noise, parts.shape)).clip(0, size)
        scores = rng.uniform(0.26, 1, len(boxes)).astype(np.float32)
        found = Detections(boxes=parts / size, classes=classes, scores=scores)[is_seen]
        views.append(found[np.argsort(-found.scores)])
    return views


def best_overlaps(found, boxes, size):
    """Each true box's highest IoU with a detection."""
    found = replace(found, boxes=to_pixels(found.boxes, size))
    return iou(np.asarray(boxes)[:, None], found.boxes).max(1, initial=0)
