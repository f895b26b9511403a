"""harness replay"""

import argparse
import json
from pathlib import Path

from harness.cli import flags
from harness.findings.finding import Finding, HarnessError, errors_in, stop
from harness.planning.job import Job
from harness.reporters.terminal import TERMINAL
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runs.checkpoint_files import step_of
from harness.runs.folder import RunFolder
from harness.runs.history import Moment, moment_before
from harness.runs.journal import FindingLog, read_entries
from harness.runs.remote import opened_folder
from harness.storage.urls import is_url


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("--model_dir", type=flags.place, required=True, metavar="DIR")
    parser.add_argument("--step", type=flags.whole_number(1), required=True, metavar="N")
    parser.add_argument(
        "--out", type=flags.path, metavar="DIR", help="default: <model_dir>/replay/step-N"
    )
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    with opened_folder(args.model_dir, TERMINAL, writes=False) as folder:
        moment = _moment(folder, args.step)
        job = _job(moment, folder)
    out = args.out or Path(
        "" if is_url(folder.name) else folder.path, "replay", f"step-{args.step}"
    )

    from harness.training.replay import replay

    drawn, dataset = replay(job, moment, out), job.train_data
    assert dataset is not None
    if args.format == "json":
        records = [[file.path, n] for file, n in (dataset.locate(i) for i, _ in drawn)]
        print(json.dumps({"records": records, "pictures": [str(path) for _, path in drawn]}))
    else:
        TERMINAL.result(
            *(f"{path.name}  {dataset.describe(record_id)}" for record_id, path in drawn)
        )
    TERMINAL.info(
        f"Drew the {len(drawn)} inputs of step {args.step} in {out}, and all together as batch.png."
    )
    return 0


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


def _job(moment: Moment, folder: RunFolder) -> Job:
    source = folder.with_label_maps(moment.source, TERMINAL)
    checked = engine.check(
        source, LintOptions(moment.replicas, read_data=True, resuming=True), reporter=TERMINAL
    )
    if errors := errors_in(checked.findings):
        raise HarnessError(*errors)
    job = Job.of(checked.context, folder.latest_checkpoint)
    assert job.train_data is not None
    message = "the training records have changed since that step"
    remedy = "fix: restore them to see the batch as it was"
    if len(job.train_data) != moment.records:
        counts = f"there were {moment.records:,}, and there are now {len(job.train_data):,}"
        raise stop("run-data-differs", message, counts, remedy)
    then = moment.progress
    if not job.train_data.has_order(then.order_fingerprint or then.data_fingerprint):
        details = "the pictures show them as they are now", remedy
        warning = Finding(
            code="run-data-differs", severity="warning", message=message, details=details
        )
        FindingLog(TERMINAL).report([warning])
    return job
