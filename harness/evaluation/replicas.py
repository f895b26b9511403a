"""The evaluation records in batches, and running one model on them on several devices at once."""

import contextlib
import math
import queue
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from harness.config import messages
from harness.inputs.loading import Loader
from harness.inputs.preprocess import Batch, Preprocessor
from harness.inputs.skips import Skips
from harness.inputs.streams import evaluation_batches
from harness.inputs.tiles import TileLoader
from harness.models import shapes
from harness.records.tiles import TiledDataset
from harness.runtime.tf_devices import (
    MOST_TUNED_SIZES,
    copied_to,
    on_copies,
    untuned_convolutions,
    use_devices,
    visible_gpus,
)
from harness.runtime.tf_logs import is_out_of_memory
from harness.specs.resizers import Size
from harness.specs.tiles import Tiling
from harness.structures import Detections

# The most images and pixels in a batch of our choosing. A CPU gains little from a large one, and a
# process that exhausts the host's memory is killed before it can try a smaller.
_GPU_LIMITS = 32, 2**22
_CPU_LIMITS = 4, 2**18

_MOST_WAITING = 64  # images of free sizes, each for others of its own


class NamedBatch(NamedTuple):
    record_ids: list[int]  # in `Batches.examples`
    batch: Batch


def batch_size_for(config: messages.Pipeline, size: Sequence[int], *, on_gpu: bool) -> int:
    """Returns one replica's batch size, for images of this height and width."""
    if config.eval_config.batch_size > 1:
        return config.eval_config.batch_size
    images, pixels = _GPU_LIMITS if on_gpu else _CPU_LIMITS
    return max(
        1, min(images, pixels // (size[0] * size[1]), config.harness.micro_batch_size or images)
    )


class Batches:
    """Every usable record or its tiles, once. Images of free sizes may come out of order."""

    def __init__(self, config: messages.Pipeline, skips: Skips, *, on_gpu: bool) -> None:
        self._config, self._skips, self._on_gpu = config, skips, on_gpu
        preprocessor = Preprocessor.for_config(config)
        self._canvas = canvas = preprocessor.resizer.canvas
        tiling = Tiling.of(config)
        self.tiles = TiledDataset(skips.dataset, tiling, balanced=False) if tiling else None
        self.examples = self.tiles or skips.dataset
        sizes = shapes.canvases_of(self.examples, preprocessor) if on_gpu else set()
        self._has_many_sizes = len(sizes) > MOST_TUNED_SIZES
        self._most = self._within_limit(sizes)
        size = self._size_for(canvas) if canvas else 1
        tiles = TileLoader(self.tiles) if self.tiles else None
        self._loader = Loader(skips.dataset, preprocessor, size, tiles=tiles)

    def _within_limit(self, sizes: set[Size]) -> int | None:
        """Returns the most images that a GPU's kernels can count, or None if there is no limit."""
        if not sizes:
            return None
        images = max(batch_size_for(self._config, size, on_gpu=True) for size in sizes)
        if images == 1:
            return None
        boxes = shapes.most_boxes(self.examples)
        load = shapes.Load(images, max(sizes, key=math.prod), boxes)
        largest = shapes.largest_tensor(shapes.traced(self._config, load, training=False))
        return shapes.images_within_limit(images, largest)

    def _size_for(self, size: Sequence[int]) -> int:
        images = batch_size_for(self._config, size, on_gpu=self._on_gpu)
        return min(images, self._most or images)

    def __iter__(self) -> Iterator[NamedBatch]:
        batches = (
            NamedBatch(loaded.example_ids.tolist(), loaded.batch)
            for loaded in evaluation_batches(self._loader, self._skips)
        )
        with untuned_convolutions if self._has_many_sizes else contextlib.nullcontext():
            yield from batches if self._canvas else self._by_size(batches)

    def sample(self, record_ids: Sequence[int]) -> Batch:
        """Loads the first of these records, with those of the rest that have its size."""
        if self.tiles:
            record_ids = list(map(self.tiles.fullest, record_ids))
        singles = [self._loader.load(self._loader.plan([i])).batch for i in record_ids]
        alike = [one for one in singles if one.images.shape == singles[0].images.shape]
        return _joined(alike[: self._most])

    def _by_size(self, singles: Iterator[NamedBatch]) -> Iterator[NamedBatch]:
        waiting: dict[tuple[int, ...], list[NamedBatch]] = {}

        def take(size: tuple[int, ...]) -> NamedBatch:
            group = waiting.pop(size)
            ids = [record_id for one in group for record_id in one.record_ids]
            return NamedBatch(ids, _joined([one.batch for one in group]))

        for single in singles:
            size = tuple(single.batch.images.shape[1:3])
            waiting.setdefault(size, []).append(single)
            if len(waiting[size]) == self._size_for(size):
                yield take(size)
            elif sum(map(len, waiting.values())) > _MOST_WAITING:
                yield take(next(iter(waiting)))  # the one that has waited longest
        yield from map(take, list(waiting))


def _joined(batches: list[Batch]) -> Batch:
    """Joins batches, padding their objects to one length as the loader does."""

    def join(*columns: tf.Tensor) -> tf.Tensor:
        longest, rest = max(c.shape[1] for c in columns), [[0, 0]] * (columns[0].ndim - 2)
        return tf.concat(
            [tf.pad(c, [[0, 0], [0, longest - c.shape[1]], *rest]) for c in columns], 0
        )

    with tf.device("CPU:0"):
        joined: Batch = tf.nest.map_structure(join, *batches)
    return joined


def use_replicas(gpus: int | None) -> list[str]:
    """Sets up and names at most `gpus` GPUs, or all. With none, logical CPUs take their place."""
    visible = len(visible_gpus())
    count = visible if gpus is None else min(gpus, visible)
    cpus = 1 if count else gpus or 1
    use_devices(gpus=count, cpu_replicas=cpus)
    devices = tf.config.list_logical_devices("GPU" if count else "CPU")
    return [device.name for device in devices[: count or cpus]]


class Validated(NamedTuple):
    """Rows of NumPy arrays, one for each record."""

    record_ids: list[int]
    detections: Detections
    losses: dict[str, npt.NDArray[np.float32]]


class BatchFailed(Exception):
    def __init__(self, record_ids: list[int], error: tf.errors.OpError) -> None:
        self.record_ids, self.error = record_ids, error


class _Replica:
    """A traced function on one device. It reads that device's own copies of `variables`."""

    def __init__(self, function: Any, device: str, variables: Sequence[tf.Variable]) -> None:
        self._device = device
        with tf.device(device):
            self._copies = [(variable, tf.Variable(variable.value())) for variable in variables]
        self._function = on_copies(function, self._copies)

    def copy_weights(self) -> None:
        for variable, own in self._copies:
            own.assign(variable)

    def __call__(self, batch: Batch) -> Any:
        with tf.device(self._device):
            outputs = self._function(*copied_to([self._device], [batch]))
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs)


class Replicas:
    def __init__(
        self, validate: Any, variables: Sequence[tf.Variable], devices: Sequence[str]
    ) -> None:
        """Copies the concrete function `validate`, whose `variables` are on the first device."""
        self._replicas = [_Replica(validate, devices[0], ())]
        self._replicas += [_Replica(validate, device, variables) for device in devices[1:]]
        self.most_images: int | None = None  # at a time, once memory has run short

    def validate(self, batches: Iterable[NamedBatch]) -> Iterator[Validated]:
        """Runs each batch with the variables' present values. Raises BatchFailed."""
        idle: queue.SimpleQueue[_Replica] = queue.SimpleQueue()
        for replica in self._replicas:
            replica.copy_weights()
            idle.put(replica)

        def on_idle_replica(named: NamedBatch) -> list[Validated]:
            replica = idle.get()
            try:
                return list(self._in_pieces(replica, named))
            finally:
                idle.put(replica)

        # A call blocks until its device is done, so each device needs a thread.
        count, pending = len(self._replicas), deque[Future[list[Validated]]]()
        pool = ThreadPoolExecutor(count, "evaluation")
        try:
            for named in batches:
                pending.append(pool.submit(on_idle_replica, named))
                if len(pending) == 2 * count:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _in_pieces(self, replica: _Replica, named: NamedBatch) -> Iterator[Validated]:
        """Runs the batch whole, or in pieces if memory is short."""
        done, total = 0, len(named.record_ids)
        while done < total:
            rows = slice(done, done + (self.most_images or total))
            record_ids = named.record_ids[rows]
            with tf.device("CPU:0"):
                piece = named.batch if len(record_ids) == total else named.batch.rows(rows)
            try:
                detections, losses = replica(piece)
            except tf.errors.OpError as error:
                if len(record_ids) == 1 or not is_out_of_memory(error):
                    raise BatchFailed(record_ids, error) from None
                self.most_images = min(len(record_ids) // 2, self.most_images or total)
            else:
                done += len(record_ids)
                yield Validated(record_ids, detections, losses)
