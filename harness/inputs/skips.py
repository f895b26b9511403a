"""What a run does about the bad records of one data set: name, count, and stop if it must."""

from collections import Counter
from dataclasses import dataclass, field

from harness.findings.finding import stop
from harness.findings.render import plural
from harness.records.dataset import Dataset
from harness.records.fault import Fault
from harness.runs.journal import FindingLog


@dataclass
class BadRecords:
    dataset: Dataset
    purpose: str  # "training" or "evaluation"
    log: FindingLog
    fail_on_any: bool = False
    max_fraction: float = 1.0
    skipped: dict[int, Fault] = field(default_factory=dict)

    def report_known(self) -> None:
        """The faults that the index shows, which need not wait for their step."""
        self.report(self.dataset.faults, step=0)

    def report(self, faults: list[tuple[int, Fault]], step: int) -> None:
        self.log.tell(self.dataset.finding(record_id, fault, step) for record_id, fault in faults)
        for record_id, fault in faults:
            if fault.severity == "error":
                self.dataset.usable[record_id] = False
                self.skipped.setdefault(record_id, fault)
        self._enforce_limits(step)

    def summary(self) -> str:
        total = plural(len(self.dataset), f"{self.purpose} record")
        if not self.skipped:
            return f"Skipped 0 of {total}."
        causes = Counter(fault.code for fault in self.skipped.values()).most_common()
        counts = ", ".join(f"{count:,} {code}" for code, count in causes)
        return f"Skipped {len(self.skipped):,} of {total} ({counts}), named in {self.log.place}."

    def _enforce_limits(self, step: int) -> None:
        if self.fail_on_any and self.skipped:
            record_id, fault = next(iter(self.skipped.items()))
            raise stop(
                "bad-record",
                f"one of the {self.purpose} records is bad, and --on_bad_record fail was given",
                f"{self.dataset.describe(record_id)}: {fault.message}",
                f"fix: {fault.remedy}",
                "or: leave the flag out, to skip it",
                step=step,
            )
        if (share := len(self.skipped) / len(self.dataset)) > self.max_fraction:
            raise stop(
                "too-many-bad-records",
                f"{len(self.skipped):,} of the {len(self.dataset):,} {self.purpose} records "
                f"({share:.1%}) are bad, which is over --max_bad_fraction {self.max_fraction:g}",
                "so many usually share one cause, and a model would miss much of the data",
                f"fix: mend the records named in {self.log.place}",
                "or: raise --max_bad_fraction, and run the same command to go on without them",
                step=step,
            )
