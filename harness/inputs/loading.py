"""The tf.data pipeline: it reads the records that a plan names, and marks those that fail."""

import os
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import loky
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from harness.config import messages
from harness.images import decoding
from harness.images.orientation import TURNS, UPRIGHT
from harness.inputs.augment import stages_of
from harness.inputs.augment.own import OwnStage
from harness.inputs.blanking import NO_STAGE, blanking_stages
from harness.inputs.decoding import (
    MaskReader,
    Origins,
    Window,
    decode_jpeg_window,
    decode_whole,
    image_in,
    read_record,
    sample_masks,
    turned,
    turned_size,
)
from harness.inputs.preprocess import INSTANCES_SPEC, Batch, Preprocessor
from harness.inputs.tiles import TILE_SLOTS_SPEC, TileLoader, TileSlots, example_of, window_of
from harness.inputs.transforms import Example, pad_instances, select
from harness.planning.own_augment import OwnAugment
from harness.records.dataset import Dataset
from harness.runtime.tf_logs import cause_of
from harness.sampling.buckets import Buckets
from harness.specs.augmentations import count_before_decoding, spec_of
from harness.structures import Instances

_NATIVE_FORMATS = [decoding.ImageFormat.JPEG, decoding.ImageFormat.PNG]

_STEPS_AHEAD = 2


class Slots(NamedTuple):
    """What to load into each place of one batch. The instances come from the index."""

    record_id: Any
    position: Any  # in the stream; it seeds the augmentation
    path: Any
    offset: Any
    size: Any  # upright
    turn: Any  # of the image, by its EXIF orientation
    label_turn: Any  # of its masks
    needs_pillow: Any
    is_jpeg: Any  # and not one that needs Pillow
    is_reduced: Any
    is_unchecked: Any  # This process has yet to decode all of it.
    canvas: Any  # under aspect buckets
    instances: Instances  # For masks, it has their numbers in the record.
    tile: TileSlots | tuple[()] = ()


_SLOTS_SPEC = Slots(
    record_id=tf.TensorSpec([None], tf.int64),
    position=tf.TensorSpec([None], tf.int64),
    path=tf.TensorSpec([None], tf.string),
    offset=tf.TensorSpec([None], tf.int64),
    size=tf.TensorSpec([None, 2], tf.int32),
    turn=tf.TensorSpec([None, 3], tf.bool),
    label_turn=tf.TensorSpec([None, 3], tf.bool),
    needs_pillow=tf.TensorSpec([None], tf.bool),
    is_jpeg=tf.TensorSpec([None], tf.bool),
    is_reduced=tf.TensorSpec([None], tf.bool),
    is_unchecked=tf.TensorSpec([None], tf.bool),
    canvas=tf.TensorSpec([None, 2], tf.int32),
    instances=INSTANCES_SPEC,
)


class Loaded(NamedTuple):
    batch: Batch
    record_ids: tf.Tensor
    failed: tf.Tensor  # A slot that failed holds an empty stand-in, so that no other slot moves.
    blanked_by: tf.Tensor  # [batch, 2]: the stage that flattened the image, and that took its boxes
    tile_ids: Any = ()  # only with tiles

    @property
    def example_ids(self) -> npt.NDArray[np.int64]:
        """Returns the ids that the batch was planned with: of its tiles, or else its records."""
        return np.asarray(self.tile_ids if tf.is_tensor(self.tile_ids) else self.record_ids)


class Loader:
    def __init__(
        self,
        dataset: Dataset,
        preprocessor: Preprocessor,
        batch_size: int,
        augmentations: Sequence[messages.PreprocessingStep] = (),
        seed: int = 0,
        buckets: Buckets | None = None,
        is_reduced: npt.NDArray[np.bool_] | None = None,
        augment: OwnAugment | None = None,
        tiles: TileLoader | None = None,
    ) -> None:
        self.dataset, self._tiles = dataset, tiles
        self.examples = tiles.tiles if tiles else dataset  # Plans are made with their ids.
        self.batch_size = batch_size
        self.needs_pillow = ~np.isin(dataset.records["format"], _NATIVE_FORMATS)
        self.needs_pillow |= dataset.details["is_16_bit"]  # TensorFlow assumes that all are used.
        self._has_turns = bool((dataset.details["orientation"] != UPRIGHT).any())
        self.is_unchecked = np.ones(len(dataset), bool)
        self._is_reduced = np.zeros(len(dataset), bool) if is_reduced is None else is_reduced
        self._preprocessor = preprocessor
        self._augmentations = augmentations
        self._seed = seed
        self._buckets = buckets
        self.own_stage = None
        if augment:
            takes_any_size = preprocessor.bucketed or preprocessor.resizer.canvas or batch_size == 1
            is_free = takes_any_size or any(spec_of(each).gives_one_size for each in augmentations)
            self.own_stage = OwnStage(augment, seed, keeps_size=not is_free)
        planned = preprocessor.instances
        if planned.masks is not None:
            planned = replace(planned, masks=tf.TensorSpec([None, None], tf.int32))
        self._spec = _SLOTS_SPEC._replace(instances=planned, tile=TILE_SLOTS_SPEC if tiles else ())
        slot_spec = tf.nest.map_structure(
            lambda spec: tf.TensorSpec(spec.shape[1:], spec.dtype), self._spec
        )
        self._load_slot = tf.function(self._load, input_signature=[slot_spec], autograph=False)
        self._load_batch = tf.function(
            lambda slots: self._batches(tf.data.Dataset.from_tensors(slots)).get_single_element(),
            input_signature=[self._spec],
            autograph=False,
        )

    def records_of(self, example_ids: Any) -> npt.NDArray[np.int64]:
        ids = np.array(example_ids, np.int64)
        return self._tiles.tiles.owners[ids] if self._tiles else ids

    def plan(self, example_ids: Sequence[int], first_position: int = 0) -> Slots:
        ids = self.records_of(example_ids)
        truth = _batched(list(map(self._planned, ids.tolist())), self._spec.instances)
        records, details = self.dataset.records[ids], self.dataset.details[ids]
        may_check = self._tiles.may_check(example_ids) if self._tiles else True
        canvas = self._buckets.canvas_for(example_ids) if self._buckets else (0, 0)
        return Slots(
            record_id=ids,
            position=first_position + np.arange(len(ids), dtype=np.int64),
            path=np.array([os.fsencode(self.dataset.locate(i)[0].plain_path) for i in ids], object),
            offset=records["offset"],
            size=np.stack([records["height"], records["width"]], 1),
            turn=np.array([TURNS[n] for n in details["orientation"].tolist()]),
            label_turn=np.array([TURNS[n] for n in details["label_orientation"].tolist()]),
            needs_pillow=self.needs_pillow[ids],
            is_jpeg=(records["format"] == decoding.ImageFormat.JPEG) & ~self.needs_pillow[ids],
            is_reduced=self._is_reduced[ids],
            is_unchecked=self.is_unchecked[ids] & may_check,
            canvas=np.tile(np.array(canvas, np.int32), (len(ids), 1)),
            instances=truth,
            tile=self._tiles.plan(example_ids, first_position, truth) if self._tiles else (),
        )

    def _planned(self, record_id: int) -> Instances:
        instances = self.dataset.instances(record_id)
        if self._spec.instances.masks is None:
            return instances
        return replace(instances, masks=self.dataset.stored_rows(record_id) + 1)

    def stream(
        self, plans: Iterator[Slots], count: int = -1, replicas: int = 1
    ) -> Iterator[Loaded | None]:
        """Loads `count` plans, or for ever, in the background. All but the last must fill a batch.

        One in which any slot fails comes as None, and is for `load` to go through.
        """
        cores = loky.cpu_count()  # It follows a container's limit.
        plans = (plan for plan in plans)  # Unlike a map, this can be held weakly.
        with tf.device("CPU:0"):
            planned = _as_dataset(plans, self._spec, count)
            # Fused, they use up a whole batch even when it fails, so the later ones stay aligned.
            fused = tf.data.experimental.map_and_batch(
                self._load_slot, self.batch_size, num_parallel_calls=cores
            )
            # The user's function may add objects, and only the guarded way pads to the most.
            loaded = self._batches(planned) if self.own_stage else planned.unbatch().apply(fused)
            batches = prefetched(loaded, _STEPS_AHEAD * replicas, cores)
        while True:
            try:
                batch = batches.get_next()
                yield None if self.own_stage and batch.failed.numpy().any() else batch
            except tf.errors.OutOfRangeError:
                return
            except tf.errors.OpError:
                yield None

    def load(self, slots: Slots) -> Loaded:
        """Loads one batch. It is slower than `stream`, as it guards each slot by itself."""
        with tf.device("CPU:0"):
            loaded: Loaded = self._load_batch(slots)
        return loaded

    def why_it_fails(self, example_id: int, position: int) -> str | None:
        """Returns TensorFlow's own reason, which the pipeline swallows."""
        try:
            with tf.device("CPU:0"):
                slots = self.plan([example_id], position)
                self._load_slot(tf.nest.map_structure(lambda values: values[0], slots))
        except tf.errors.OpError as error:
            return cause_of(error)
        return None

    def _batches(self, plans: tf.data.Dataset) -> tf.data.Dataset:
        def loaded_or_stand_in(slot: Slots) -> tf.data.Dataset:
            attempt = tf.data.Dataset.from_tensors(slot).map(self._load_slot).ignore_errors()
            stand_in = tf.data.Dataset.from_tensors(self._stand_in(slot))
            return attempt.concatenate(stand_in).take(1)

        examples = plans.unbatch().interleave(
            tf.autograph.experimental.do_not_convert(loaded_or_stand_in),
            num_parallel_calls=tf.data.AUTOTUNE,
            deterministic=True,
        )
        return _padded_batches(examples, self.batch_size)

    def _load(self, slot: Slots) -> Loaded:
        augmentations = self._augmentations
        is_read = not slot.tile or slot.instances.masks is not None
        record = read_record(slot.path, slot.offset) if is_read else None
        most, sample = self.examples.max_boxes, partial(self._masks, record, slot)
        if slot.tile:
            ignores = self._preprocessor.can_ignore_boxes
            example = example_of(slot.tile, slot.instances, slot.size, ignores_slivers=ignores)
            example = example._replace(image=self._decode_tile(slot, slot.tile))
            rows = tf.minimum(slot.tile.rows, most or slot.tile.rows)
            stored = partial(tf.identity, example.image)
        else:
            instances = select(slot.instances, slot.instances.classes > 0)
            origins = () if instances.masks is None else Origins.whole(slot.size)
            example, data = Example(Window.whole(slot.size), instances, origins), image_in(record)
            rows = tf.size(slot.instances.classes[:most])
            stored = partial(self._decode_whole, data, slot)
        early, size, stages, instances = 0, None, [], example.instances
        if self.own_stage:
            stages = [example._replace(image=stored())]
            if example.origins:
                instances = replace(instances, masks=sample(instances.masks, example.origins))
            example_id = slot.tile.tile_id if slot.tile else slot.record_id
            example, mask_of = self.own_stage(stages[0].image, instances, example_id, slot.position)
            sample = partial(sample_masks, mask_of)
            rows = tf.maximum(rows, tf.size(example.instances.classes[:most]))
        elif not slot.tile:
            early = count_before_decoding(augmentations)
            *stages, example = stages_of(example, augmentations[:early], self._seed, slot.position)
            pixels, size = self._decode(data, slot, example.image)
            example = example._replace(image=pixels)
        stages += stages_of(example, augmentations, self._seed, slot.position, early)

        example = stages[-1]
        image, true_size = self._preprocessor(example.image, slot.canvas, size)
        instances = pad_instances(example.instances, true_size, tf.shape(image)[:2])
        instances = instances[:most].map(lambda column: _with_rows(column, rows))
        if example.origins:
            align_corners = self._preprocessor.resizer.align_corners
            origins = example.origins.resized(true_size, align_corners=align_corners)
            origins = origins.window(tf.zeros([2], tf.int32), tf.shape(image)[:2])
            masks = sample(instances.masks, origins)
            instances = replace(instances, masks=tf.ensure_shape(masks, [None, *image.shape[:2]]))
        batch = Batch(image, true_size, instances)
        resized = Example(image[: true_size[0], : true_size[1]], instances)
        blanked_by = blanking_stages([*stages, resized], stored)
        if not slot.tile:
            return Loaded(batch, slot.record_id, tf.constant(False), blanked_by)
        blanked_by = tf.where(blanked_by > 0, blanked_by, NO_STAGE)  # A tile may well be flat.
        return Loaded(batch, slot.record_id, tf.constant(False), blanked_by, slot.tile.tile_id)

    def _decode_tile(self, slot: Slots, tile: TileSlots) -> tf.Tensor:
        assert self._tiles

        def alone() -> tf.Tensor:
            data = image_in(read_record(slot.path, slot.offset))
            window = window_of(tile).as_stored(slot.size, slot.turn)
            return self._upright(decode_jpeg_window(data, window, None, slot.is_unchecked), slot)

        with_others = partial(self._tiles.from_whole_image, slot.record_id, tile)
        pixels = tf.cond(tile.is_alone & slot.is_jpeg, alone, with_others)
        return tf.ensure_shape(pixels, [None, None, 3])

    def _decode(self, data: tf.Tensor, slot: Slots, window: Window) -> tuple[tf.Tensor, Any]:
        """Returns the window's pixels and, if their scale may be reduced, the size to resize to."""
        size = least_size = None
        if self._is_reduced.any():
            size = self._preprocessor.size_for(window.size, slot.canvas)
            least_size = tf.where(slot.is_reduced, size, window.size)
        elif not count_before_decoding(self._augmentations):
            return self._decode_whole(data, slot), None
        is_unchecked = slot.is_unchecked & tf.reduce_any(window.size < slot.size)
        stored = window
        if self._has_turns:
            stored = window.as_stored(slot.size, slot.turn)
            least_size = None if least_size is None else turned_size(least_size, slot.turn)
        pixels = tf.cond(
            slot.is_jpeg,
            lambda: decode_jpeg_window(data, stored, least_size, is_unchecked),
            lambda: stored.of(decode_whole(data, slot.needs_pillow)),
        )
        return tf.ensure_shape(window.mirror(self._upright(pixels, slot)), [None, None, 3]), size

    def _decode_whole(self, data: tf.Tensor, slot: Slots) -> tf.Tensor:
        return self._upright(decode_whole(data, slot.needs_pillow), slot)

    def _upright(self, pixels: tf.Tensor, slot: Slots) -> tf.Tensor:
        if not self._has_turns:
            return pixels
        return tf.ensure_shape(turned(pixels, slot.turn), [None, None, 3])

    def _masks(
        self, record: tf.Tensor, slot: Slots, numbers: tf.Tensor, origins: Origins
    ) -> tf.Tensor:
        """Samples the masks. The first visit checks all, so that no verdict depends on a crop."""
        turn = slot.label_turn if self._has_turns else None
        reader = MaskReader(record, self.dataset.mask_kind, slot.size, turn)
        unchecked = select(slot.instances, (slot.instances.classes > 0) & slot.is_unchecked)
        with tf.control_dependencies([reader.require_sound(unchecked.masks, unchecked.boxes)]):
            return reader.sample(numbers, origins)

    def _stand_in(self, slot: Slots) -> Loaded:
        empty = tf.nest.map_structure(
            lambda spec: tf.zeros([side or 1 for side in spec.shape[1:]], spec.dtype),
            self._preprocessor.batch_spec,
        )
        blanked_by, tile_id = tf.constant([NO_STAGE] * 2), slot.tile and slot.tile.tile_id
        return Loaded(empty, slot.record_id, tf.constant(True), blanked_by, tile_id)


def _padded_batches(examples: tf.data.Dataset, size: int) -> tf.data.Dataset:
    # `padded_batch` takes only tuples and dicts, so the examples go through it flat.
    plain = tf.autograph.experimental.do_not_convert
    flat = examples.map(plain(lambda *example: tuple(tf.nest.flatten(example))))
    return flat.padded_batch(size).map(
        plain(lambda *columns: tf.nest.pack_sequence_as(examples.element_spec, columns))
    )


def _batched(images: Sequence[Instances], spec: Instances) -> Instances:
    # At least one row, because unbatching an empty tensor crashes TensorFlow outright.
    shape = len(images), max(1, *map(len, images))
    columns = {}
    for name in spec.columns():
        first = getattr(images[0], name)
        columns[name] = np.zeros((*shape, *first.shape[1:]), first.dtype)
        for row, instances in enumerate(images):
            columns[name][row, : len(instances)] = getattr(instances, name)
    return Instances(**columns)


def _as_dataset(plans: Iterator[Slots], slots_spec: Slots, count: int) -> tf.data.Dataset:
    # `from_generator` would check each field in Python, which slows the whole input.
    specs, latest = tf.nest.flatten(slots_spec), list[Any]()
    # TensorFlow never lets go of a numpy_function, and the plans lead to the whole data set.
    weak_plans = weakref.ref(plans)

    def next_fields() -> list[Any]:
        if source := weak_plans():  # Else the stream has closed, and this batch is never used.
            latest[:] = tf.nest.flatten(next(source))
        return list(latest)

    def next_plan(_number: tf.Tensor) -> Any:
        kinds = [spec.dtype for spec in specs]
        fields = tf.numpy_function(next_fields, [], kinds)
        for field, spec in zip(fields, specs, strict=True):
            field.set_shape(spec.shape)
        return tf.nest.pack_sequence_as(slots_spec, fields)

    numbers = tf.data.Dataset.counter().take(count)
    return numbers.map(tf.autograph.experimental.do_not_convert(next_plan))


def _with_rows(values: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return tf.pad(values, [[0, count - tf.shape(values)[0]]] + [[0, 0]] * (values.shape.rank - 1))


def prefetched(batches: tf.data.Dataset, count: int, cores: int) -> tf.data.Iterator:
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1  # Sharing one image out only costs time.
    options.threading.private_threadpool_size = cores  # TensorFlow's own launch the step's kernels.
    # The tuner's thread can miss being cancelled, and closing then waits up to a minute for it.
    options.autotune.enabled = False
    return iter(batches.prefetch(count).with_options(options))
