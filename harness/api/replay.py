"""Drawing the inputs of a past step, from what its run folder remembers."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness.api import arguments
from harness.api.arguments import PathLike
from harness.findings.finding import HarnessError, errors_in, stop
from harness.findings.reporter import Reporter
from harness.planning.job import Job
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runs import input_paths
from harness.runs.checkpoints import step_of
from harness.runs.folder import RunFolder
from harness.runs.journal import Moment, moment_before, read_entries
from harness.runs.migrations import has_order
from harness.runs.remote import opened_folder
from harness.storage.files import is_url, require_free

SHEET = "batch.png"


class DrawnInput(NamedTuple):
    file: str
    record: int
    description: str  # of the record, for a person
    picture: Path


def replay_step(
    model_dir: PathLike,
    step: int,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    reporter: Reporter,
) -> tuple[Path, list[DrawnInput]]:
    """Draws a step's batch, and returns the pictures' folder and each input."""
    model_dir, step = (
        arguments.place("model_dir", model_dir),
        arguments.whole_number("step", step, 1),
    )
    out = arguments.optional_path("out", out)
    with opened_folder(model_dir, reporter, writes=False) as folder:
        moment = _moment(folder, step)
        job = _job(moment, folder, reporter)
    out = out or Path("" if is_url(folder.name) else folder.path, "replay", f"step-{step}")
    read = list(input_paths.of_config(job.source))
    require_room = partial(require_free, inputs=read, overwrite=overwrite)
    require_room([out / SHEET])  # before the wait for TensorFlow

    from harness.training.feed import replay

    dataset, inputs = job.train_data, []
    assert dataset is not None
    for record_id, picture in replay(job, moment, out / SHEET, require_room):
        file, number = dataset.locate(record_id)
        inputs.append(DrawnInput(file.path, number, dataset.describe(record_id), picture))
    return out, inputs


def _moment(folder: RunFolder, step: int) -> Moment:
    folder.read_record()  # It refuses a later format.
    if not (moment := moment_before(folder.path, step)):
        message = f"there is no history.jsonl here that goes back to step {step}"
        raise stop("path-not-found", message, "fix: name a run's --model_dir", file=folder.name)
    logs = (read_entries(folder.path / name) for name in ("metrics.jsonl", "findings.jsonl"))
    saved = step_of(folder.latest_checkpoint) if folder.latest_checkpoint else 0
    reached = max([saved, *(entry.get("step", 0) for log in logs for entry in log)])
    if step > reached:
        remedy = "fix: choose an earlier step; harness batches lists those to come"
        message = f"this run is known to have reached step {reached}, not step {step}"
        raise stop("step-not-reached", message, remedy, file=folder.name)
    return moment


def _job(moment: Moment, folder: RunFolder, reporter: Reporter) -> Job:
    source = folder.with_label_maps(moment.source, reporter)
    checked = engine.check(
        source, LintOptions(moment.replicas, read_data=True, resuming=True), reporter=reporter
    )
    if errors := errors_in(checked.findings):
        raise HarnessError(*errors)
    job = Job.of(checked.context, folder.latest_checkpoint)
    assert job.train_data is not None
    then, details = moment.progress, []
    if len(job.train_data) != moment.records:
        details = [f"there were {moment.records:,}, and there are now {len(job.train_data):,}"]
    if details or not has_order(job.train_data, then.order_fingerprint or then.data_fingerprint):
        raise stop(
            "run-data-differs",
            "the training records have changed since that step, so its batch cannot be rebuilt",
            *details,
            "fix: restore them to see the batch as it was",
            "or: look at a record as it is now, with harness show",
            file=folder.name,
        )
    return job
