"""Opening a run: everything that can be done, or refused, before TensorFlow loads."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.findings.finding import Finding, HarnessError
from harness.inputs.skips import BadRecords
from harness.planning.job import Job, Settings
from harness.runs.best import upgrade_best
from harness.runs.folder import RunFolder
from harness.runs.journal import FindingLog
from harness.runtime.devices import Devices


@dataclass(frozen=True)
class Run:
    job: Job
    devices: Devices
    settings: Settings
    folder: RunFolder
    seed: int
    log: FindingLog
    train_records: BadRecords
    eval_records: BadRecords | None


@contextlib.contextmanager
def open_run(
    job: Job, devices: Devices, settings: Settings, folder: RunFolder, shown: Sequence[Finding] = ()
) -> Iterator[Run]:
    """`shown` are the findings that the user has seen already, to be logged with the rest."""
    if not devices.cluster.is_chief:
        log = FindingLog()
        log.keep(shown)
        seed = _seed(job, settings, folder)
        yield Run(job, devices, settings, folder, seed, log, *watch_records(job, settings, log))
        return
    with folder.claimed():
        differences = folder.check(job.config)
        seed = _seed(job, settings, folder)
        assert job.train_data is not None
        folder.record(job.source, job.train_data, {"seed": seed, **devices.to_json()})
        if job.eval_data:
            upgrade_best(folder.path, job.eval_data)
        log = FindingLog(folder.path, resuming=folder.latest_checkpoint is not None)
        log.keep(shown)
        log.tell(differences)
        try:
            yield Run(job, devices, settings, folder, seed, log, *watch_records(job, settings, log))
        except HarnessError as error:
            with contextlib.suppress(OSError):  # A full disk must not hide the error itself.
                log.keep(error.findings)
            raise


def watch_records(
    job: Job, settings: Settings, log: FindingLog
) -> tuple[BadRecords, BadRecords | None]:
    """Names the faults that the index shows, and stops if they are already too many."""
    assert job.train_data is not None
    fail = settings.fail_on_bad_record
    training = BadRecords(job.train_data, "training", log, fail, settings.max_bad_fraction)
    training.report_known()
    if job.eval_data is None:
        return training, None
    evaluation = BadRecords(job.eval_data, "evaluation", log, fail)
    evaluation.report_known()
    return training, evaluation


def _seed(job: Job, settings: Settings, folder: RunFolder) -> int:
    if settings.seed is not None:
        return settings.seed
    if job.config.harness.HasField("seed"):
        return int(job.config.harness.seed)
    return int(folder.read_record().get("seed", 0)) if folder.latest_checkpoint else 0
