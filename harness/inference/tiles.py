"""Detecting in a large image a tile at a time, with any runtime."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from harness.images.drawing import Pixels
from harness.inference.runtimes.base import Detect, Parallel, network_input
from harness.specs.tiles import Tiling
from harness.structures import Detections
from harness.tiling.grid import Grid, overview_size
from harness.tiling.merging import merge_views

_MOST_THREADS = 8


def in_tiles(detect: Detect, tiling: Tiling | None, built_in: Tiling | None = None) -> Detect:
    """Returns `detect` on these tiles. `built_in` are those into which it cuts images by itself.

    Such a model is given tiles too. It would run them one by one, and copy a very large image.
    """
    return _Tiled(detect, tiling, built_in) if tiling else detect


@dataclass(frozen=True)
class _Tiled:
    detect: Detect
    tiling: Tiling
    built_in: Tiling | None

    def __call__(self, pixels: Pixels) -> Detections:
        import loky  # Its count follows a container's limit.

        grid = Grid.of(self.tiling, (pixels.shape[0], pixels.shape[1]))
        views, cores = grid.views(pixels), int(loky.cpu_count())
        threads = min(cores, _MOST_THREADS)
        if not (isinstance(self.detect, Parallel) and min(threads, len(views)) > 1):
            return merge_views(grid, [self.detect(self._fitted(view)) for view in views])
        detect, pool = self.detect.for_threads(threads, cores), ThreadPoolExecutor(threads)
        try:
            return merge_views(grid, list(pool.map(lambda one: detect(self._fitted(one)), views)))
        finally:
            pool.shutdown(cancel_futures=True)

    def _fitted(self, view: Pixels) -> Pixels:
        """Shrinks a tile, as the resizer would, if the model would otherwise cut it up again."""
        size = view.shape[0], view.shape[1]
        if self.built_in and self.built_in.count(size) > 1:
            view = network_input(view, overview_size(self.built_in, size), 3)[0].round()
        return np.ascontiguousarray(view, np.uint8)
