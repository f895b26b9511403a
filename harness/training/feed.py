"""This worker's slice of each global batch: one batch for each of its replicas."""

import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from harness.findings.finding import Finding, ReportFindings
from harness.inputs.loading import Loaded, Loader
from harness.inputs.preprocess import Preprocessor
from harness.inputs.skips import Skips
from harness.inputs.streams import TrainingBatches
from harness.planning.job import Job, make_sampler
from harness.records.integrity import Integrity
from harness.runs.history import Progress
from harness.runtime.devices import Devices
from harness.sampling.batch_sizes import batch_size_at

_Value = TypeVar("_Value")


class Feed:
    """A step is named by the steps and the examples that came before it."""

    def __init__(
        self,
        job: Job,
        devices: Devices,
        start: Progress,
        skips: Skips,
        integrity: Integrity | None = None,
        places: Sequence[str] = (),
    ) -> None:
        """`places` are the devices to prefetch to."""
        self._job, self._devices, self._places = job, devices, places
        self._seed, self._skips, self._integrity = start.seed, skips, integrity
        self._sampler = make_sampler(job, start.seed, start.batch_sizes)
        self._by_size: dict[int, TrainingBatches] = {}

    def load(self, step: int, examples: int) -> list[Loaded]:
        """Afresh, and so without any record that has been ruled out since it was prefetched."""
        size = batch_size_at(self._job.config, step)
        return list(map(self._batches(size).at, self._firsts(examples, size)))

    def steps(
        self, step: int, examples: int, patience: float, report: ReportFindings
    ) -> Generator[list[Loaded], None, None]:
        """From that step on, prefetched. It says what it waits for after `patience` seconds."""
        size = batch_size_at(self._job.config, step)
        waiter, stream = Waiter(patience), self._stream(examples, size)

        def fetch() -> list[Loaded]:
            return list(itertools.islice(stream, self._devices.replicas))

        def on_stall(waited: float) -> None:
            report([self._stall(step + 1, examples, size, waited)])

        try:
            while True:
                yield waiter.result(fetch, on_stall)
                step, examples = step + 1, examples + size
                if batch_size_at(self._job.config, step) != size:
                    size = batch_size_at(self._job.config, step)
                    stream = self._stream(examples, size)
        finally:
            if waiter.close():
                stream.close()

    def _stream(self, examples: int, size: int) -> Generator[Loaded, None, None]:
        def firsts() -> Iterator[int]:
            for position in itertools.count(examples, size):
                yield from self._firsts(position, size)

        return self._batches(size).stream(firsts, self._places)

    def _firsts(self, position: int, batch_size: int) -> list[int]:
        """The position at which each replica's batch starts."""
        devices = self._devices
        each = batch_size // devices.all_replicas
        own = range(devices.replicas)
        return [position + (devices.cluster.rank * devices.replicas + n) * each for n in own]

    def _batches(self, size: int) -> TrainingBatches:
        if size not in self._by_size:
            loader = Loader(
                self._skips.dataset,
                Preprocessor.for_config(self._job.config, training=True),
                size // self._devices.all_replicas,
                self._job.config.train_config.data_augmentation_options,
                self._seed,
                self._job.buckets,
                self._job.is_reduced,
            )
            self._by_size[size] = TrainingBatches(
                loader, self._sampler, self._skips, self._integrity
            )
        return self._by_size[size]

    def _stall(self, step: int, examples: int, size: int, waited: float) -> Finding:
        batches, firsts = self._batches(size), self._firsts(examples, size)
        ids = dict.fromkeys(i for first in firsts for i in batches.record_ids(first))
        return Finding(
            code="input-stalled",
            severity="warning",
            message=f"step {step} has waited {waited:g} s for its input, and goes on waiting",
            details=(
                *(f"waiting for {self._skips.dataset.describe(record_id)}" for record_id in ids),
                "fix: check the disk or mount that holds these files; Ctrl-C saves and stops",
            ),
            step=step,
        )


class Waiter:
    """Waits for work that may never end, while staying open to signals and able to say so.

    An executor would do, but that the process could not exit while its thread is stuck.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._work: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._work = queue.SimpleQueue()
        self._last: Future[Any] | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    def result(self, work: Callable[[], _Value], on_stall: Callable[[float], None]) -> _Value:
        """`on_stall` is given the seconds waited, each time that they have doubled."""
        future: Future[_Value] = Future()
        self._last, waited = future, 0.0
        self._work.put((work, future))
        while not wait([future], waited or self._patience).done:
            waited += waited or self._patience
            on_stall(waited)
        return future.result()

    def close(self, grace: float = 2.0) -> bool:
        """Whether its last work has ended."""
        self._work.put(None)
        return not self._last or bool(wait([self._last], grace).done)

    def _serve(self) -> None:
        for work, future in iter(self._work.get, None):
            try:
                future.set_result(work())
            except BaseException as error:  # It is raised again in the thread that waits.
                future.set_exception(error)
