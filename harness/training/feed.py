"""This worker's slice of each global batch: one batch for each of its replicas."""

import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from harness.findings.finding import Finding
from harness.inputs.loading import Loaded, Loader
from harness.inputs.preprocess import Preprocessor
from harness.inputs.streams import Report, TrainingBatches
from harness.planning.job import Job, make_sampler
from harness.records.integrity import Integrity
from harness.runs.progress import Progress
from harness.runtime.devices import Devices
from harness.sampling.batch_sizes import batch_size_at

Result = TypeVar("Result")


class Feed:
    """It follows `progress`, and always gives the batches of the step that comes next."""

    def __init__(
        self,
        job: Job,
        devices: Devices,
        progress: Progress,
        report: Report,
        visits: Integrity | None = None,
    ) -> None:
        assert job.train_data is not None
        self._job, self._dataset, self._devices = job, job.train_data, devices
        self._progress, self._report, self._visits = progress, report, visits
        self._sampler = make_sampler(job, progress.seed, progress.batch_sizes)
        self._by_size: dict[int, TrainingBatches] = {}

    @property
    def batch_size(self) -> int:
        return batch_size_at(self._job.config, self._progress.step)

    def load(self) -> list[Loaded]:
        """Afresh, and so without any record that has been ruled out since it was prefetched."""
        return list(map(self._batches().at, self._firsts(self._progress.examples, self.batch_size)))

    def steps(
        self, patience: float, tell: Callable[[list[Finding]], None], places: Sequence[str] = ()
    ) -> Generator[list[Loaded], None, None]:
        """On the devices in `places`. It says what it waits for after `patience` seconds."""
        waiter, steps = Waiter(patience), self._prefetched(places)
        try:
            while True:
                yield waiter.result(lambda: next(steps), lambda waited: tell([self._stall(waited)]))
        finally:
            if waiter.close():
                steps.close()

    def _prefetched(self, places: Sequence[str]) -> Generator[list[Loaded], None, None]:
        replicas = self._devices.replicas
        while True:
            size = self.batch_size

            def firsts(start: int = self._progress.examples, size: int = size) -> Iterator[int]:
                for position in itertools.count(start, size):
                    yield from self._firsts(position, size)

            stream = self._batches().stream(firsts, places)
            while size == self.batch_size:
                yield list(itertools.islice(stream, replicas))

    def _firsts(self, position: int, batch_size: int) -> list[int]:
        devices = self._devices
        each = batch_size // devices.all_replicas
        own = range(devices.replicas)
        return [position + (devices.cluster.rank * devices.replicas + n) * each for n in own]

    def _batches(self) -> TrainingBatches:
        if (size := self.batch_size) not in self._by_size:
            loader = Loader(
                self._dataset,
                Preprocessor.for_config(self._job.config, training=True),
                size // self._devices.all_replicas,
                self._job.config.train_config.data_augmentation_options,
                self._progress.seed,
                self._job.buckets,
                self._job.is_reduced,
            )
            self._by_size[size] = TrainingBatches(loader, self._sampler, self._report, self._visits)
        return self._by_size[size]

    def _stall(self, waited: float) -> Finding:
        step, firsts = (
            self._progress.step + 1,
            self._firsts(self._progress.examples, self.batch_size),
        )
        ids = dict.fromkeys(i for first in firsts for i in self._batches().record_ids(first))
        return Finding(
            code="input-stalled",
            severity="warning",
            message=f"step {step} has waited {waited:g} s for its input, and goes on waiting",
            details=(
                *(f"waiting for {self._dataset.describe(record_id)}" for record_id in ids),
                "fix: check the disk or mount that holds these files; Ctrl-C saves and stops",
            ),
            step=step,
        )


class Waiter:
    """An executor would do, but that the process could not exit while its thread is stuck."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._work: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._work = queue.SimpleQueue()
        self._last: Future[Any] | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    def result(self, work: Callable[[], Result], on_stall: Callable[[float], None]) -> Result:
        """`on_stall` is given the seconds waited, each time that they have doubled."""
        future: Future[Result] = Future()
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
