"""harness.replay: drawing the inputs of a past step, from what its run folder remembers."""

import shlex
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness.api import arguments
from harness.api.arguments import PathLike
from harness.api.scope import call_scope
from harness.findings.finding import HarnessError, WrongCall, errors_in, stop
from harness.findings.reporter import Reporter
from harness.planning.augment_trial import is_same, tried
from harness.planning.job import Job
from harness.planning.own_augment import Augment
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


def replay(
    model_dir: PathLike,
    step: int,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    augment: Augment | None = None,
    without_augment: bool = False,
    reporter: Reporter | None = None,
) -> list[DrawnInput]:
    """Draws the batch of a past step, and returns each input.

    Keywords are the flags of `harness replay`. `augment` is the function that the run trained with.
    """
    with call_scope("replay", reporter) as reporter:
        return replay_step(
            model_dir,
            step,
            out=out,
            overwrite=arguments.switch("overwrite", overwrite),
            augment=augment,
            without_augment=arguments.switch("without_augment", without_augment),
            reporter=reporter,
        )[1]


def replay_step(
    model_dir: PathLike,
    step: int,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    augment: Augment | None = None,
    without_augment: bool = False,
    reporter: Reporter,
) -> tuple[Path, list[DrawnInput]]:
    """Draws a step's batch, and returns the pictures' folder and each input."""
    model_dir, step = (
        arguments.place("model_dir", model_dir),
        arguments.whole_number("step", step, 1),
    )
    out = arguments.optional_path("out", out)
    if augment is not None and without_augment:
        raise WrongCall("augment and without_augment contradict each other; give one")
    with opened_folder(model_dir, reporter, writes=False) as folder:
        moment = _moment(folder, step)
        job = tried(_job(moment, folder, reporter), augment)
    if not without_augment:
        _require_same_augment(moment, job, folder.name)
    out = out or Path("" if is_url(folder.name) else folder.path, "replay", f"step-{step}")
    read = list(input_paths.of_config(job.source))
    require_room = partial(require_free, inputs=read, overwrite=overwrite)
    require_room([out / SHEET])  # before the wait for TensorFlow

    from harness.training import feed

    dataset, inputs = job.train_data, []
    assert dataset is not None
    for record_id, picture in feed.replay(job, moment, out / SHEET, require_room):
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


def _require_same_augment(moment: Moment, job: Job, run: str) -> None:
    """Stops unless the pictures would be those that the model saw."""
    old, new = moment.progress.augment, job.augment.identity if job.augment else {}
    if is_same(old, new) and (not old or old["results"]):
        return
    step = moment.progress.step + 1
    if not old:
        message = f"step {step} was trained with no augment function"
        raise stop("augment-differs", message, "fix: leave augment out", file=run)
    words = ["harness", "replay", "--model_dir", run, "--step", str(step), "--without_augment"]
    plain = f"see its records without that function, with {shlex.join(words)}"
    remedies = [f"fix: call harness.replay({run!r}, {step}, augment=) with it", f"or: {plain}"]
    problem = "and this one gives other results" if new else "which only Python can pass"
    if not old["results"]:
        problem, remedies = "which does not follow its seed", [f"fix: {plain}"]
    message = f"step {step} was trained with the augment function {old['name']}, {problem}"
    raise stop("augment-differs", message, *remedies, file=run)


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
