"""Opening a run: what can be written, or refused, before TensorFlow loads."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from harness.findings.finding import HarnessError
from harness.findings.reporter import FindingLog, Reporter
from harness.inputs.skips import Skips
from harness.planning.train_plan import TrainPlan, check_resume
from harness.runs.console import ConsoleLog
from harness.runs.journal import RunFindingLog
from harness.runs.migrations import upgrade_best


@contextlib.contextmanager
def opened_log(plan: TrainPlan, reporter: Reporter, *, writes: bool) -> Iterator[FindingLog]:
    """Opens the run's log. With `writes`, it first claims the folder and records the plan there."""
    job, folder = plan.job, plan.folder
    differences = check_resume(plan) if plan.devices.cluster.is_chief else []
    if not writes:
        log = FindingLog(reporter)
        log.keep(plan.findings)
        log.report(differences)
        yield log
        return
    with folder.claimed():
        differences = check_resume(plan)  # Another run may have just left it.
        facts = {"seed": plan.seed, **plan.devices.to_json()}
        folder.record(job.source, plan.train_data, facts)
        if job.eval_data:
            upgrade_best(folder.path, job.eval_data)
        log = RunFindingLog(reporter, folder.path, resuming=folder.latest_checkpoint is not None)
        log.keep(plan.findings)
        log.report(differences)
        try:
            with _keeping_console(reporter, folder.path):
                yield log
        except HarnessError as error:
            with contextlib.suppress(OSError):  # A full disk must not hide the error itself.
                log.keep(error.findings)
            raise


def _keeping_console(reporter: Reporter, folder: Path) -> contextlib.AbstractContextManager[None]:
    if isinstance(reporter, ConsoleLog):
        return reporter.kept_in(folder)
    return contextlib.nullcontext()


def open_skips(plan: TrainPlan, log: FindingLog) -> tuple[Skips, Skips | None]:
    fail = plan.options.on_bad_record == "fail"
    skips = Skips(
        plan.train_data, log, fail_on_any=fail, max_fraction=plan.options.max_bad_fraction
    )
    if plan.job.eval_data is None:
        return skips, None
    return skips, Skips(plan.job.eval_data, log, "evaluation", fail_on_any=fail)
