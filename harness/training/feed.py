"""This worker's slice of each global batch: loading it, fetching it ahead, and making it again."""

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf
from PIL import Image

from harness.findings.finding import Finding, ReportFindings
from harness.findings.reporter import FindingLog
from harness.images.drawing import Pixels, captioned, tile
from harness.inputs.loading import Loaded, Loader
from harness.inputs.preprocess import Batch, Preprocessor
from harness.inputs.skips import Skips
from harness.inputs.streams import TrainingBatches
from harness.inputs.tiles import TileLoader
from harness.planning.job import Job, make_sampler
from harness.records.integrity import Integrity
from harness.runs.journal import Moment, Progress
from harness.runtime.devices import Devices
from harness.runtime.tf_devices import use_devices
from harness.sampling.batch_sizes import batch_size_at
from harness.storage.files import replacing
from harness.training.background import Background
from harness.training.summaries import input_picture

_STEPS_AHEAD = 2
_CHECKERS, _RECORDS_A_CHECK = 8, 16  # On a network mount, each record's check is a round trip.
_CLOSING_SECONDS = 2


class StepInput(NamedTuple):
    batches: list[Batch]  # each on its replica's device
    record_ids: npt.NDArray[np.int64]
    blanked_by: npt.NDArray[np.int32]


class Fetched(NamedTuple):
    loaded: list[Loaded | None]  # on the host; None for a batch that failed to load
    inputs: StepInput | None  # if none failed, and the devices had room


class Feed:
    """Loads the input of any step, which is named by the steps and examples before it."""

    def __init__(
        self,
        job: Job,
        devices: Devices,
        start: Progress,
        skips: Skips,
        integrity: Integrity | None = None,
        place: Callable[[Sequence[Batch]], list[Batch]] = list,
    ) -> None:
        self._job, self._devices, self._place, self._seed = job, devices, place, start.seed
        self.skips, self.integrity = skips, integrity or Integrity(skips.dataset)
        self._sampler = make_sampler(job, start.seed, start.batch_sizes)
        self._by_size: dict[int, TrainingBatches] = {}

    def load(self, step: int, examples: int, prefetched: Sequence[Loaded | None] = ()) -> StepInput:
        """Checks what was prefetched, names what is wrong, and loads the rest afresh."""
        size = batch_size_at(self._job.config, step)
        pairs = itertools.zip_longest(prefetched, self._firsts(examples, size))
        return self.joined(list(itertools.starmap(self._batches(size).passed, pairs)))

    def joined(self, loaded: Sequence[Loaded]) -> StepInput:
        with tf.device("CPU:0"):
            ids = tf.concat([each.record_ids for each in loaded], 0).numpy()
            blanked_by = tf.concat([each.blanked_by for each in loaded], 0).numpy()
            return StepInput(self._place([each.batch for each in loaded]), ids, blanked_by)

    def fetches(self, step: int, examples: int) -> Generator[Fetched, None, None]:
        """Yields each step's input from that step on. It runs ahead, so it reports no fault."""
        replicas = self._devices.replicas
        while True:
            size = batch_size_at(self._job.config, step)
            batches, positions = self._batches(size), itertools.count(examples, size)
            firsts = itertools.chain.from_iterable(map(partial(self._firsts, size=size), positions))
            stream = batches.stream(firsts, replicas)
            while batch_size_at(self._job.config, step) == size:
                loaded = list(itertools.islice(stream, replicas))
                inputs = None
                if all(loaded):
                    with contextlib.suppress(tf.errors.OpError):  # A step may have filled a GPU.
                        inputs = self.joined(list(filter(None, loaded)))
                        batches.mark_checked(inputs.record_ids)
                yield Fetched(loaded, inputs)
                step, examples = step + 1, examples + size

    def stall(self, step: int, examples: int, waited: float) -> Finding:
        size = batch_size_at(self._job.config, step)
        batches, firsts = self._batches(size), self._firsts(examples, size)
        ids = dict.fromkeys(i for first in firsts for i in batches.record_ids(first))
        return Finding(
            code="input-stalled",
            severity="warning",
            message=f"step {step + 1} has waited {waited:g} s for its input, and goes on waiting",
            details=(
                *(f"waiting for {self.skips.dataset.describe(record_id)}" for record_id in ids),
                "fix: check the disk or mount that holds these files; Ctrl-C saves and stops",
            ),
            step=step + 1,
        )

    def _firsts(self, position: int, size: int) -> list[int]:
        """Returns the position at which each replica's batch starts."""
        devices = self._devices
        each = size // devices.all_replicas
        own = range(devices.replicas)
        return [position + (devices.cluster.rank * devices.replicas + n) * each for n in own]

    def _batches(self, size: int) -> TrainingBatches:
        if size not in self._by_size:
            loader = Loader(
                self.skips.dataset,
                Preprocessor.for_config(self._job.config, training=True),
                size // self._devices.all_replicas,
                self._job.config.train_config.data_augmentation_options,
                self._seed,
                self._job.buckets,
                self._job.is_reduced,
                self._job.augment,
                TileLoader(self._job.tiles, self._seed) if self._job.tiles else None,
            )
            self._by_size[size] = TrainingBatches(loader, self._sampler, self.skips, self.integrity)
        return self._by_size[size]


class Prefetch:
    """Fetches and checks input ahead, and reports nothing. A doubtful batch is examined when its
    step comes, so that a fault is named at that step and affects no earlier one.
    """

    def __init__(
        self, feed: Feed, step: int, examples: int, patience: float, report: ReportFindings
    ) -> None:
        """Reports a stall after `patience` seconds, and each time that the wait doubles."""
        self._feed, self._patience, self._report = feed, patience, report
        self._fetches = feed.fetches(step, examples)
        self._fetcher, self._checkers = Background("fetch"), Background("check", _CHECKERS)
        self._coming = deque(self._fetcher.submit(self._fetch) for _ in range(_STEPS_AHEAD))

    def take(self, step: int, examples: int) -> StepInput:
        """Waits for the next step's input and returns it. Call it for each step in turn."""
        self._wait([self._coming[0]], step, examples)
        fetched, checks = self._coming[0].result()
        self._wait(checks, step, examples)
        if not (inputs := self.peek()):
            loading = self._checkers.submit(lambda: self._feed.load(step, examples, fetched.loaded))
            self._wait([loading], step, examples)
            inputs = loading.result()
        self._coming.popleft()
        self._coming.append(self._fetcher.submit(self._fetch))
        return inputs

    def peek(self) -> StepInput | None:
        """Returns what `take` will give next, if it is ready and nothing about it is in doubt."""
        if not self._coming[0].done() or self._coming[0].exception():
            return None
        (_, inputs), checks = self._coming[0].result()
        is_intact = all(
            check.done() and not check.exception() and check.result() for check in checks
        )
        if inputs and is_intact and self._feed.skips.usable[inputs.record_ids].all():
            return inputs
        return None

    def close(self) -> None:
        for future in self._coming:
            future.cancel()
        wait([self._fetcher.submit(self._fetches.close)], _CLOSING_SECONDS)
        self._fetcher.close()
        self._checkers.close()

    def _fetch(self) -> tuple[Fetched, list[Future[bool]]]:
        fetched = next(self._fetches)
        ids = sorted(fetched.inputs.record_ids.tolist()) if fetched.inputs else []
        size = max(_RECORDS_A_CHECK, math.ceil(len(ids) / _CHECKERS))
        parts = (ids[start : start + size] for start in range(0, len(ids), size))
        are_intact = self._feed.integrity.are_intact
        return fetched, [self._checkers.submit(partial(are_intact, part)) for part in parts]

    def _wait(self, futures: list[Future[Any]], step: int, examples: int) -> None:
        waited = 0.0
        while wait(futures, waited or self._patience).not_done:
            waited += waited or self._patience
            self._report([self._feed.stall(step, examples, waited)])


def batches_at(job: Job, moment: Moment) -> StepInput:
    assert job.train_data is not None
    skips, then = Skips(job.train_data, FindingLog()), moment.progress  # The run has named them.
    feed = Feed(job, Devices(moment.replicas, on_gpu=False), then, skips)
    with skips.on_trial() as leave_out:
        leave_out(moment.skipped)
        return feed.load(then.step, then.examples)


def replay(
    job: Job, moment: Moment, sheet: Path, require_room: Callable[[list[Path]], None]
) -> list[tuple[int, Path]]:
    """Draws each slot beside `sheet`, and all of them in it. Returns their records and pictures."""
    assert job.train_data is not None
    use_devices(gpus=0)
    inputs, tiles = batches_at(job, moment), []
    drawn = [(n, sheet.with_name(f"{k:03}.png")) for k, n in enumerate(inputs.record_ids.tolist())]
    require_room([path for _, path in drawn])
    sheet.parent.mkdir(parents=True, exist_ok=True)
    rows = ((batch, row) for batch in inputs.batches for row in range(len(batch.images)))
    for (record_id, path), row in zip(drawn, rows, strict=True):
        _save(picture := input_picture(job, *row), path)
        file, number = job.train_data.locate(record_id)
        tiles.append(captioned(picture, f"{path.stem}: {file.index.filename(number)}"))
    _save(tile(tiles, math.ceil(math.sqrt(len(tiles)))), sheet)
    return drawn


def _save(picture: Pixels, path: Path) -> None:
    with replacing(path) as file:
        Image.fromarray(picture).save(file, "PNG")
