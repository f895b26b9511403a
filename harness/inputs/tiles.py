"""Loading one tile of a record, with the objects that it shows."""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from harness.boxes import Flags, to_pixels
from harness.images.drawing import Pixels
from harness.inputs.decoding import Origins, Window
from harness.inputs.transforms import Example, crop, select
from harness.records.dataset import Dataset
from harness.records.tiles import TiledDataset, View
from harness.sampling.tiles import placed, pool_size
from harness.structures import Instances


class TileSlots(NamedTuple):
    """Which part of its record each place of one batch takes."""

    tile_id: Any
    view: Any  # the fields of a View
    is_alone: Any  # It is decoded without the rest of its image.
    is_shown: Any  # for each of the record's objects
    is_sliver: Any
    rows: Any  # the most objects that a tile of the batch shows


TILE_SLOTS_SPEC = TileSlots(
    tile_id=tf.TensorSpec([None], tf.int64),
    view=tf.TensorSpec([None, 3, 2], tf.int32),
    is_alone=tf.TensorSpec([None], tf.bool),
    is_shown=tf.TensorSpec([None, None], tf.bool),
    is_sliver=tf.TensorSpec([None, None], tf.bool),
    rows=tf.TensorSpec([None], tf.int32),
)


class _DecodedImages:
    """Keeps the images that were used last. Threads that want the same one decode it once."""

    def __init__(self, dataset: Dataset, most: int) -> None:
        self._dataset, self._most, self._lock = dataset, most, threading.Lock()
        self._kept: dict[int, tuple[threading.Lock, list[Pixels]]] = {}

    def __call__(self, record_id: int) -> Pixels:
        with self._lock:
            entry = self._kept.pop(record_id, None) or (threading.Lock(), [])
            self._kept[record_id] = lock, pixels = entry
            if len(self._kept) > self._most:
                del self._kept[next(iter(self._kept))]
        with lock:
            if not pixels:
                pixels.append(self._dataset.sound_pixels(record_id))
        return pixels[0]


class TileLoader:
    def __init__(self, tiles: TiledDataset, seed: int | None = None) -> None:
        """With a `seed`, tiles come in any order and move a little. Without, they come in turn."""
        self.tiles, self._seed = tiles, seed
        is_pooled = seed is not None and tiles.needs_whole_images
        self._images = _DecodedImages(tiles.whole, (pool_size(tiles) if is_pooled else 1) + 1)

    def plan(self, tile_ids: Sequence[int], first_position: int, truth: Instances) -> TileSlots:
        """Plans a batch. `truth` has all objects of each tile's record, as [batch, rows]."""
        tiles, views, shown, slivers = self.tiles, [], [], []
        owners = tiles.owners[list(tile_ids)]
        for slot, tile_id in enumerate(tile_ids):
            view = tiles.view(tile_id)
            if self._seed is not None:
                view = placed(tiles, tile_id, self._seed, first_position + slot)
            boxes = to_pixels(truth.boxes[slot], tiles.whole.size(owners[slot]))
            views.append(view)
            shown.append(view.shows(boxes))
            slivers.append(view.are_slivers(boxes))
        is_tile = np.array([view.size == view.extent for view in views])
        return TileSlots(
            tile_id=np.array(tile_ids, np.int64),
            view=np.array(views, np.int32),
            is_alone=tiles.is_decoded_by_tile[owners] & is_tile & (self._seed is not None),
            is_shown=np.array(shown),
            is_sliver=np.array(slivers),
            rows=np.full(len(views), max(1, np.sum(shown, 1).max()), np.int32),
        )

    def may_check(self, tile_ids: Sequence[int]) -> Flags:
        """Marks the tiles that check an image's masks. Where they come in turn, its first does."""
        owners = self.tiles.owners
        is_first = np.searchsorted(owners, owners[list(tile_ids)]) == tile_ids
        return np.asarray(is_first | (self._seed is not None))

    def from_whole_image(self, record_id: tf.Tensor, slot: TileSlots) -> tf.Tensor:
        """Returns the view's pixels, from an image that is decoded once for several."""
        images = weakref.proxy(self._images)  # TensorFlow never lets go of a numpy_function.

        def pixels(record: Any, view: Any) -> Pixels:
            return View(*map(tuple, view.tolist())).of(images(int(record))).copy()

        return tf.numpy_function(pixels, [record_id, slot.view], tf.uint8)


def window_of(slot: TileSlots) -> Window:
    return Window.whole(slot.view[1])._replace(start=slot.view[0])


def example_of(
    slot: TileSlots, truth: Instances, image_size: tf.Tensor, *, ignores_slivers: bool
) -> Example:
    """Returns a view's objects, and where its masks' pixels come from. It is not decoded yet."""
    if ignores_slivers:
        truth = replace(truth, weights=tf.where(slot.is_sliver, 0.0, truth.weights))
    origins = () if truth.masks is None else Origins.whole(image_size)
    whole = Example(Window.whole(image_size), select(truth, slot.is_shown), origins)
    start, extent, size = tf.unstack(slot.view)
    example = crop(whole, start, extent)
    if not example.origins:
        return example
    # These are the places of `spread`. They leave a tile as it is.
    rows, columns = (
        tf.gather(places, (2 * tf.range(size[axis]) + 1) * extent[axis] // (2 * size[axis]))
        for axis, places in enumerate(example.origins[:2])
    )
    return example._replace(origins=example.origins._replace(rows=rows, columns=columns))
