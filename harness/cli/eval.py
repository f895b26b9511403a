"""harness eval"""

import argparse
import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.cli import flags
from harness.evaluation.metrics.names import metric_lines
from harness.evaluation.watch import Follower
from harness.findings.finding import errors_in, stop
from harness.findings.render import plural
from harness.findings.terminal import say, show
from harness.inputs.skips import BadRecords
from harness.planning.job import Job
from harness.rules import engine
from harness.rules.context import Options
from harness.runs.checkpoint_files import find_checkpoint, step_of
from harness.runs.folder import RunFolder
from harness.runs.journal import FindingLog
from harness.runs.provenance import unlike_training, with_trained_names

if TYPE_CHECKING:
    from harness.evaluation.evaluator import Evaluation, Evaluator


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument(
        "--model_dir",
        "--checkpoint_dir",
        type=flags.place,
        metavar="DIR",
        help="a run folder: its config and its newest checkpoint",
    )
    flags.add_pipeline(parser, "a config")
    parser.add_argument(
        "--checkpoint",
        type=flags.path,
        metavar="PREFIX",
        help="a checkpoint: one of ours, or one from the OD API",
    )
    parser.add_switch("--watch", "score each new checkpoint in --model_dir, until its run ends")
    flags.add_gpus(parser, "0 evaluates on the CPU; otherwise one GPU is used if there is one")
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    if args.watch:
        if args.checkpoint or not args.model_dir:
            raise flags.WrongCall("--watch follows a run: give --model_dir, and no --checkpoint")
        if not isinstance(args.model_dir, Path):
            raise flags.WrongCall("--watch needs a local or mounted --model_dir")
        return _watch(args)
    args.model_dir = args.model_dir and flags.run_folder(str(args.model_dir))
    if not (args.model_dir or (args.pipeline and args.checkpoint)):
        raise flags.WrongCall("give --model_dir, or both --pipeline and --checkpoint")
    pipeline = args.pipeline or RunFolder(args.model_dir).config_path
    return evaluate(
        pipeline,
        args.checkpoint or args.model_dir,
        args.overrides,
        args.format,
        use_gpu=args.gpus != 0,
    )


def evaluate(
    pipeline: Path, checkpoint: Path, overrides: list[str], format: str = "text", *, use_gpu: bool
) -> int:
    prefix, log = find_checkpoint(checkpoint), FindingLog()
    if not (job := _checked_job(pipeline, prefix, overrides, log)):
        return 1
    evaluation = _evaluator(job, log, use_gpu=use_gpu).evaluate(prefix)
    if format == "json":
        say(evaluation.heading)
        print(json.dumps(_as_json(evaluation), indent=2))
    else:
        show(evaluation.heading, *metric_lines(evaluation.metrics))
    log.tell(evaluation.findings)
    return 0


def _watch(args: argparse.Namespace) -> int:
    folder, log = RunFolder(args.model_dir), FindingLog()
    follower = Follower(folder)
    follower.wait_for_run()
    if not (first := folder.latest_checkpoint):
        # A mistake in the flags should not wait for a checkpoint.
        if not _checked_job(args.pipeline or folder.config_path, None, args.overrides, log):
            return 1
        say("Waiting for the first checkpoint.")
        first = next(filter(None, follower.polls()), None)
    if not first:
        message = "the run ended before it saved a checkpoint"
        remedy = "fix: see that run's output for why, start it again, then repeat this command"
        raise stop("path-not-found", message, remedy, file=str(folder.path))
    if not (job := _checked_job(args.pipeline or folder.config_path, first, args.overrides, log)):
        return 1
    evaluator = _evaluator(job, log, use_gpu=args.gpus != 0)

    from harness.evaluation.watch import watch

    scored = 0
    with contextlib.closing(watch(folder, follower, evaluator, log)) as evaluations:
        for evaluation in evaluations:
            if args.format == "json":
                say(evaluation.heading)
                show(json.dumps({"step": step_of(evaluation.checkpoint), **_as_json(evaluation)}))
            else:
                show(evaluation.heading, *metric_lines(evaluation.metrics), "")
            log.tell(evaluation.findings)
            scored += 1
    say(f"The run has ended. Scored {plural(scored, 'checkpoint')}.")
    return 0


def _checked_job(
    pipeline: Path, checkpoint: Path | None, overrides: list[str], log: FindingLog
) -> Job | None:
    source = with_trained_names(engine.load(pipeline, overrides), checkpoint or pipeline)
    checked = engine.check(source, Options(read_data=True, training=False))
    log.tell(checked.findings)
    if errors_in(checked.findings):
        return None
    job = Job.of(checked.context, checkpoint)
    log.tell(unlike_training(checkpoint, job.config, "harness eval") if checkpoint else [])
    return job


def _evaluator(job: Job, log: FindingLog, *, use_gpu: bool) -> "Evaluator":
    assert job.eval_data is not None
    bad_records = BadRecords(job.eval_data, "evaluation", log)
    bad_records.report_known()

    from harness.evaluation.evaluator import Evaluator
    from harness.runtime.tf_devices import use_devices

    use_devices(gpus=int(use_gpu))
    return Evaluator(job, bad_records)


def _as_json(evaluation: "Evaluation") -> dict[str, Any]:
    return {
        "metrics": evaluation.metrics,
        "images": evaluation.images,
        "skipped": evaluation.skipped,
        "findings": [finding.to_json() for finding in evaluation.findings],
    }
