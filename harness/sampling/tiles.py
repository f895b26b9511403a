"""Where each training tile lies, and an order that takes several tiles from each decoding."""

import numpy as np

from harness.boxes import Floats
from harness.records.tiles import TiledDataset, View
from harness.sampling.shuffle import Ids, ShuffleSampler, random_state

_POOL_PIXELS = 250_000_000  # of the decoded images that are held at once
_SMALLEST_POOL, _LARGEST_POOL = 2, 16  # images
_FEWEST_TILES, _MOST_VISITS = 16, 8  # of one visit to an image; of one image in an epoch
_MOVES = 2  # tells these draws from others with the same seed


def placed(tiles: TiledDataset, tile_id: int, seed: int, position: int) -> View:
    """Returns a tile as training takes it at this position: moved, so that the seams vary."""
    return tiles.moved(tile_id, random_state(seed, position, _MOVES).uniform(-1, 1, 2))


def pool_size(tiles: TiledDataset) -> int:
    """Returns the number of images whose tiles are mixed at a time."""
    largest = max(height * width for height, width in tiles.whole.sizes)
    return min(max(_POOL_PIXELS // largest, _SMALLEST_POOL), _LARGEST_POOL)


class PooledSampler(ShuffleSampler):
    """Splits each image's tiles into a few visits, and mixes a few visits at a time."""

    def __init__(self, tiles: TiledDataset, seed: int, repeats: Floats | None = None) -> None:
        super().__init__(len(tiles), seed, repeats=repeats)
        self._tiles = tiles

    def _make_order(self, epoch: int) -> Ids:
        order = super()._make_order(epoch)
        owners = self._tiles.owners[order]
        by_owner, counts = np.argsort(owners, kind="stable"), np.bincount(owners)
        ranks = np.empty_like(order)
        ranks[by_owner] = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        visits = ranks % np.clip(counts // _FEWEST_TILES, 1, _MOST_VISITS)[owners]
        names, visit_of = np.unique(owners * _MOST_VISITS + visits, return_inverse=True)
        pools = random_state(self.seed, epoch, 1).permutation(len(names)) // pool_size(self._tiles)
        pooled: Ids = order[np.argsort(pools[visit_of], kind="stable")]
        return pooled
