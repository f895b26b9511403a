"""The one owner of a data set's bad records: it names them, skips them, and stops if it must."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from harness.findings.fault import Fault
from harness.findings.finding import stop
from harness.findings.reporter import FindingLog
from harness.records.dataset import Dataset
from harness.text import plural


class Sighting(NamedTuple):
    step: int
    record_id: int
    fault: Fault


class Skips:
    """Tracks bad records. Code that finds a fault calls `add`, and others read `sightings`."""

    def __init__(
        self,
        dataset: Dataset,
        log: FindingLog,
        purpose: str = "training",
        *,
        fail_on_any: bool = False,
        max_fraction: float = 1.0,
    ) -> None:
        """Names the faults that the index shows, and stops if they are already too many."""
        self.dataset = dataset
        self.usable = dataset.usable.copy()
        self.skipped: dict[int, Fault] = {}
        self.sightings: list[Sighting] = []  # since this process began to read the records
        self.step = 0  # the one under way, which findings are given
        self._log, self._purpose = log, purpose
        self._fail_on_any, self._max_fraction = fail_on_any, max_fraction
        self._sighted: set[tuple[int, str]] = set()
        self._take_in(dataset.faults, step=0)

    def add(self, record_id: int, fault: Fault) -> None:
        """Reports a fault that only reading the record shows. An error skips it from now on."""
        if (record_id, fault.code) not in self._sighted:
            self._sighted.add((record_id, fault.code))
            self.sightings.append(Sighting(self.step, record_id, fault))
            self._take_in([(record_id, fault)], self.step)

    @contextlib.contextmanager
    def on_trial(self) -> Iterator[Callable[[Iterable[int]], None]]:
        """Yields a function that leaves suspects out. Those not added by the end come back."""
        suspects: set[int] = set()

        def leave_out(record_ids: Iterable[int]) -> None:
            suspects.update(record_ids)
            self.usable[list(suspects)] = False

        try:
            yield leave_out
        finally:
            self.usable[list(suspects - self.skipped.keys())] = True

    def state(self) -> list[tuple[int, Fault]]:
        """Returns the skips that the index cannot show again."""
        return [(i, fault) for i, fault in self.skipped.items() if self.dataset.usable[i]]

    def restore(self, skipped: Sequence[tuple[int, Fault]], step: int) -> None:
        self._take_in(skipped, step)

    def require_usable(self) -> None:
        if not self.usable.any():
            message = f"none of the {len(self.dataset):,} records can be used"
            remedy = "fix: correct the faults named above, and write the records again"
            raise stop("no-usable-boxes", message, remedy, file=self.dataset.files[0].path)

    def summary(self) -> str:
        total = plural(len(self.dataset), f"{self._purpose} record")
        if not self.skipped:
            return f"Skipped 0 of {total}."
        causes = Counter(fault.code for fault in self.skipped.values()).most_common()
        counts = ", ".join(f"{count:,} {code}" for code, count in causes)
        return f"Skipped {len(self.skipped):,} of {total} ({counts}), named in {self._log.place}."

    def _take_in(self, faults: Sequence[tuple[int, Fault]], step: int) -> None:
        for record_id, fault in faults:
            if fault.severity == "error":
                self.usable[record_id] = False
                self.skipped.setdefault(record_id, fault)
        self._log.report(self.dataset.finding(i, fault, step) for i, fault in faults)
        self._enforce_limits(step)

    def _enforce_limits(self, step: int) -> None:
        if self._fail_on_any and self.skipped:
            record_id, fault = next(iter(self.skipped.items()))
            raise stop(
                "bad-record",
                f"one of the {self._purpose} records is bad, and --on_bad_record fail was given",
                f"{self.dataset.describe(record_id)}: {fault.message}",
                f"fix: {fault.remedy}",
                "or: leave the flag out, to skip it",
                step=step,
            )
        if (fraction := len(self.skipped) / len(self.dataset)) > self._max_fraction:
            raise stop(
                "too-many-bad-records",
                f"{len(self.skipped):,} of the {len(self.dataset):,} {self._purpose} records "
                f"({fraction:.1%}) are bad, which is over --max_bad_fraction "
                f"{self._max_fraction:g}",
                "this many usually share one cause, and a model would miss much of the data",
                f"fix: correct the records named in {self._log.place}",
                "or: write a mended copy of them with harness repair",
                "or: raise --max_bad_fraction, and run the same command to go on without them",
                step=step,
            )
