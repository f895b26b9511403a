"""A checked config together with its data: all that training or evaluation needs to start."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import numpy.typing as npt

from harness.config import messages
from harness.config.checkpoint_kinds import has_timm_backbone
from harness.config.document import parse
from harness.config.overrides import apply_override
from harness.config.paths import (
    is_safetensors,
    local_weights,
    reader_paths,
    record_files,
    resolve,
    with_absolute_paths,
)
from harness.config.schema import active
from harness.config.source import Source
from harness.images.decoding import ImageFormat
from harness.planning.own_augment import OwnAugment
from harness.records.cache import RecordFile
from harness.records.dataset import Dataset
from harness.records.overlap import NO_IMAGES, EvalDataset, ImageDigests, image_digests
from harness.records.tiles import TiledDataset
from harness.rules.context import Context
from harness.runs.checkpoints import checkpoints_in
from harness.runs.migrations import with_old_bifpn
from harness.runs.provenance import trained_images
from harness.sampling.batch_sizes import Stretch, stretches
from harness.sampling.buckets import Buckets, BucketSampler
from harness.sampling.class_balanced import BalancedStream
from harness.sampling.shuffle import Ids, Sampler, ShuffleSampler, WeightedSampler, repeat_factors
from harness.sampling.tiles import PooledSampler
from harness.specs.architectures import architecture_of, may_take_timm
from harness.specs.augmentations import reducible_sizes
from harness.specs.resizers import build_resizer
from harness.storage.downloads import is_download


@dataclass(frozen=True)
class Job:
    source: Source  # patched, and with paths that work from any directory
    config: messages.Pipeline
    train_data: Dataset | None
    eval_data: EvalDataset | None  # less the training images, so that no score has to ask
    class_names: dict[int, str]
    files_by_path: list[int]  # how many of the training files each input_path matched
    buckets: Buckets | None
    box_classes: tuple[Ids, Ids]  # each box's record and class, before any is found bad
    augment: OwnAugment | None = None
    tiles: TiledDataset | None = None  # of `train_data`

    @property
    def examples(self) -> Dataset:
        """Returns what a sampler draws from: the training records, or their tiles."""
        examples = self.tiles or self.train_data
        assert examples is not None
        return examples

    @cached_property
    def is_reduced(self) -> npt.NDArray[np.bool_]:
        """Marks the training records that may be decoded at a reduced scale."""
        assert self.train_data is not None
        stored, places = self.train_data.size_groups()
        large = () if self.tiles else reducible_sizes(self.config, filter(all, stored))
        is_reduced: npt.NDArray[np.bool_] = np.array([size in large for size in stored])[places]
        is_reduced &= self.train_data.records["format"] == ImageFormat.JPEG
        return is_reduced

    def also_trained_on(self, images: ImageDigests) -> "Job":
        """Returns a job whose scores also leave out these, such as a run's earlier images."""
        if self.eval_data is None:
            return self
        trained_on = np.union1d(self.eval_data.trained_on, images)
        return replace(self, eval_data=EvalDataset(self.eval_data.whole, trained_on))

    @classmethod
    def of(cls, context: Context, checkpoint: Path | None = None) -> "Job":
        """Makes the job of a context in which the rules, reading the data, found no error.

        `checkpoint` is the one to resume from or to score.
        """
        source = _with_variant(
            with_absolute_paths(context.document), checkpoint, resuming=context.options.resuming
        )
        config = parse(source).message
        names = {
            number: f"class {number}" for number in range(1, active(config.model).num_classes + 1)
        }
        for reader in context.readers:
            if label_map := context.read_label_map(reader)[0]:
                names.update(label_map.names)
        train_data = context.dataset(context.train_reader) if context.options.training else None
        files_by_path = [len(resolve(path).files) for path in reader_paths(context.train_reader)]
        eval_data = open_eval_data(context, checkpoint) if context.options.read_data else None
        settings, buckets, box_classes = config.harness, None, (np.zeros(0, int),) * 2
        tiles = context.tiles(context.train_reader) if train_data else None
        examples = tiles or train_data
        if examples and settings.aspect_buckets:
            resizer = build_resizer(active(config.model).image_resizer)
            buckets = Buckets(
                examples,
                resizer,
                settings.aspect_buckets,
                architecture_of(config.model).canvas_stride,
            )
        if examples and (settings.HasField("class_balanced") or settings.repeat_factor_threshold):
            usable = examples.usable_boxes()
            box_classes = usable.record_ids, usable.classes
        data = train_data, eval_data
        return cls(source, config, *data, names, files_by_path, buckets, box_classes, tiles=tiles)


def open_eval_data(context: Context, checkpoint: Path | None = None) -> EvalDataset | None:
    """Opens the records that a score may use. None if there are none that can be read."""
    if not (whole := context.open_dataset(context.eval_reader)):
        return None
    listed = trained_images(checkpoint) if checkpoint else NO_IMAGES
    return EvalDataset(whole, np.concatenate([listed, _training_images(context)]))


def _training_images(context: Context) -> ImageDigests:
    if dataset := context.open_dataset(context.train_reader):
        return image_digests(dataset)
    # Scoring needs no training file, so some may be gone. The others still tell what they hold.
    files = map(context.files.record_file, record_files(context.train_reader))
    parts = [file.index.records["image_digest"] for file in files if isinstance(file, RecordFile)]
    return np.concatenate([NO_IMAGES, *parts])


def _with_variant(source: Source, checkpoint: Path | None, *, resuming: bool) -> Source:
    """Makes the config name the network that the weights need: timm's, or an earlier BiFPN."""
    config = parse(source).message
    first_weights = str(checkpoint or config.train_config.fine_tune_checkpoint)
    if not is_download(first_weights):  # Its address tells enough, and many jobs never load it.
        first_weights = local_weights(first_weights)
    # A run's newest checkpoint may be damaged, and it would then go on from an earlier one.
    others = checkpoints_in(checkpoint.parent) if checkpoint and resuming else []
    stored = [first_weights, *map(str, others)]
    source = with_old_bifpn(source, stored)
    is_timm = is_safetensors(first_weights) or any(map(has_timm_backbone, stored))
    if not (is_timm and may_take_timm(config.model)) or config.harness.HasField("backbone_variant"):
        return source
    return apply_override(source, "harness.backbone_variant=TIMM")


def make_sampler(job: Job, seed: int, sizes: Sequence[Stretch] = ()) -> Sampler:
    """Makes the sampler. `sizes` are a resumed run's batch sizes, and by default the config's."""
    settings, reader, count = job.config.harness, job.config.train_input_reader, len(job.examples)
    sizes = sizes or stretches(job.config)
    if reader.sample_from_datasets_weights:
        weights = reader.sample_from_datasets_weights
        return WeightedSampler(_ids_by_path(job), weights, seed, shuffle=reader.shuffle)
    if settings.HasField("class_balanced"):
        shape = (
            settings.class_balanced.classes_per_batch,
            settings.class_balanced.examples_per_class,
        )
        return BalancedStream(count, *job.box_classes, shape, seed, sizes)
    repeats = None
    if threshold := settings.repeat_factor_threshold:
        repeats = repeat_factors(count, *job.box_classes, threshold)
    epochs = ShuffleSampler(count, seed, shuffle=reader.shuffle, repeats=repeats)
    tiles = job.tiles
    if tiles and reader.shuffle and tiles.needs_whole_images:
        epochs = PooledSampler(tiles, seed, repeats)
    return BucketSampler(epochs, job.buckets.of_record, sizes) if job.buckets else epochs


def _ids_by_path(job: Job) -> list[range]:
    assert job.train_data is not None
    counts = [len(file.index.records) for file in job.train_data.files]
    starts = [
        math.ceil(sum(counts[:files]) / job.config.train_input_reader.sample_1_of_n_examples)
        for files in itertools.accumulate(job.files_by_path, initial=0)
    ]
    if job.tiles:
        starts = np.searchsorted(job.tiles.owners, starts).tolist()
    return list(itertools.starmap(range, itertools.pairwise(starts)))
