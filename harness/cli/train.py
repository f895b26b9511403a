"""train"""

import argparse
import contextlib
import datetime
import os
import shlex
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli import flags
from harness.cli.eval import evaluate
from harness.evaluation.metrics.names import metric_lines
from harness.findings.finding import Finding, HarnessError, errors_in
from harness.findings.render import GroupingRenderer, plural, render
from harness.findings.terminal import say, show, show_diff
from harness.planning.job import Job, Settings
from harness.planning.summary import describe_plan
from harness.rules import engine
from harness.rules.context import Options
from harness.runs.folder import RunFolder
from harness.runs.journal import FindingLog
from harness.runs.remote import opened_folder
from harness.runtime.cluster import find_cluster
from harness.runtime.devices import Devices, choose_devices, find_hardware
from harness.training.run import Run, open_run, watch_records

if TYPE_CHECKING:
    from harness.evaluation.evaluator import Evaluation


def add_flags(parser: flags.Parser) -> None:
    def count(name: str, help: str, *aliases: str, default: int | None = None) -> None:
        help += f" (default: {default})" if default else ""
        number = flags.whole_number(1)
        parser.add_argument(name, *aliases, type=number, default=default, metavar="N", help=help)

    flags.add_pipeline(parser, "the pipeline.config; it is never changed", required=True)
    parser.add_argument(
        "--model_dir",
        "--train_dir",
        type=flags.place,
        metavar="DIR",
        help="the run folder, local or gs://; running again resumes (default: runs/<config name>)",
    )
    flags.add_gpus(
        parser, "how many GPUs on this machine; 0 is the CPU (default: all)", "--num_clones"
    )
    parser.add_switch("--require_gpus", "refuse to train on the CPU")
    count("--steps", "train until this step, in place of num_steps", "--num_train_steps")
    flags.add_seed(parser)
    parser.add_argument(
        "--precision",
        choices=("float32", "bfloat16", "float16"),
        help="to compute in (default: float32, or the GPUs' best under use_bfloat16)",
    )
    flags.add_resizer_fix(parser)
    parser.add_switch("--no_patch", "refuse a config with errors, rather than patch it")
    parser.add_switch("--dry_run", "check, print the plan, and stop")
    parser.add_argument(
        "--on_bad_record", choices=("skip", "fail"), default="skip", help="default: skip"
    )
    parser.add_argument(
        "--max_bad_fraction",
        type=flags.fraction,
        default=Settings.max_bad_fraction,
        metavar="F",
        help="stop once more of the training records than this are bad (default: %(default)s)",
    )
    count("--log_every", "steps between log lines", default=Settings.log_every)
    parser.add_argument(
        "--eval_every",
        type=flags.whole_number(0),
        metavar="N",
        help="steps between evaluations; 0 is only at the end (default: about 20 in a run)",
    )
    count("--profile_at", "capture a profile of five steps, from this one")
    count(
        "--stall_warning",
        "seconds to wait for input before saying so",
        default=Settings.stall_warning,
    )
    count("--checkpoint_every_n", "steps between checkpoints", default=Settings.checkpoint_every)
    count("--keep_checkpoints", "how many to keep", default=Settings.keep_checkpoints)
    parser.add_argument(
        "--checkpoint_dir",
        type=flags.run_folder,
        metavar="DIR",
        help="evaluate this folder's newest checkpoint, and train nothing",
    )
    for name in ("--num_workers", "--ps_tasks"):
        parser.add_argument(name, type=flags.whole_number(0), help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    if args.checkpoint_dir:
        if args.dry_run or args.require_gpus or args.on_bad_record == "fail":
            names = "--dry_run, --require_gpus and --on_bad_record"
            raise flags.WrongCall(f"--checkpoint_dir only evaluates, and {names} are for training")
        return evaluate(args.pipeline, args.checkpoint_dir, args.overrides, use_gpu=args.gpus != 0)
    train(args)
    return 0


def train(args: argparse.Namespace) -> "Evaluation | None":
    devices = choose_devices(find_hardware(), args.gpus, require_gpus=args.require_gpus)
    devices = replace(devices, cluster=find_cluster(os.environ))
    _check_flags(args, devices)
    model_dir = args.model_dir or Path("runs", args.pipeline.stem)
    with opened_folder(model_dir, writes=devices.cluster.is_chief and not args.dry_run) as folder:
        return _train_in(folder, devices, args)


def _train_in(folder: RunFolder, devices: Devices, args: argparse.Namespace) -> "Evaluation | None":
    resuming = folder.latest_checkpoint is not None
    options = Options(devices.all_replicas, True, args.resizer_fix or "best", resuming=resuming)
    job, findings = _checked_job(args, options, folder.latest_checkpoint)
    if args.eval_every and job.eval_data is None:
        raise flags.WrongCall("--eval_every needs an eval_input_reader in the config")
    if args.eval_every == 0 and job.config.harness.HasField("early_stopping"):
        raise flags.WrongCall("early_stopping needs evaluations, which --eval_every 0 turns off")
    if args.eval_every == 0 and job.eval_data and not job.config.train_config.num_steps:
        reason = "--eval_every 0 evaluates only at the end, and with no num_steps there is none"
        say(f"note: {reason}; score the run with harness eval", "")
    if devices.warning:
        say(*render(devices.warning), "")
        findings.append(devices.warning)
    settings = Settings(
        seed=args.seed,
        precision=args.precision,
        log_every=args.log_every,
        eval_every=args.eval_every,
        profile_at=args.profile_at,
        stall_warning=args.stall_warning,
        checkpoint_every=args.checkpoint_every_n,
        keep_checkpoints=args.keep_checkpoints,
        fail_on_bad_record=args.on_bad_record == "fail",
        max_bad_fraction=args.max_bad_fraction,
    )
    differences = folder.check(job.config) if devices.cluster.is_chief else []
    if args.dry_run:
        log = FindingLog()
        log.tell(differences)
        watch_records(job, settings, log)
        _rehearse(job, resuming)
        _show_plan(job, devices, folder)
        return None
    with open_run(job, devices, settings, folder, findings) as opened:
        return _train(opened)


def _show_plan(job: Job, devices: Devices, folder: RunFolder) -> None:
    """After every finding, so that it is what the screen holds when the user looks."""
    show(*describe_plan(job, devices, folder), "")


def _rehearse(job: Job, resuming: bool) -> None:
    """The checks that need the model, and so TensorFlow."""
    config = job.config.train_config
    fine_tunes = bool(config.fine_tune_checkpoint) and not resuming
    if fine_tunes or config.freeze_variables or config.update_trainable_variables:
        from harness.training.start import rehearse

        rehearse(job.config, fine_tunes=fine_tunes)


def _check_flags(args: argparse.Namespace, devices: Devices) -> None:
    if args.gpus == 0 and args.require_gpus:
        raise flags.WrongCall("--gpus 0 asks for the CPU, which --require_gpus refuses")
    workers = devices.cluster.workers
    if args.num_workers not in (None, workers):
        found = f"TF_CONFIG or Slurm gives {plural(workers, 'worker')}"
        raise flags.WrongCall(f"--num_workers is {args.num_workers}, but {found}")
    if workers > 1 and not devices.on_gpu and devices.replicas > 1:
        raise flags.WrongCall("with several workers and no GPU, each is one replica; pass --gpus 0")
    if args.ps_tasks is not None:
        say("note: --ps_tasks has no effect; mirrored replicas need no parameter server", "")


def _checked_job(
    args: argparse.Namespace, options: Options, checkpoint: Path | None
) -> tuple[Job, list[Finding]]:
    """Shows the config's findings and patches, and returns them for the run's log."""
    source = engine.load(args.pipeline, args.overrides, args.steps)
    if checkpoint:
        source = RunFolder(checkpoint.parent).with_label_maps(source)
    checked = engine.check(source, options, patch=not args.no_patch)
    findings = [f for f in checked.findings if f.code != "run-length"]  # The plan says that.
    if errors_in(findings):
        raise HarnessError(*checked.patched, *findings)
    for finding in checked.patched:
        head, *rest = render(finding)
        say(head.replace("error", "patched", 1), *rest, "")
    say(*GroupingRenderer("findings.jsonl").lines(findings))
    show_diff(checked.context.document.source.diff("as run"))
    patches = [
        replace(f, severity="note", message=f"patched: {f.message}") for f in checked.patched
    ]
    return Job.of(checked.context, checkpoint), patches + findings


def _train(opened: Run) -> "Evaluation | None":
    folder, started = shlex.quote(opened.folder.name), time.monotonic()
    say(f"Watch it with: tensorboard --logdir {folder}")
    from harness.training.trainer import Trainer

    skipped = [records for records in (opened.train_records, opened.eval_records) if records]
    try:
        result = Trainer(opened).train(
            lambda: _show_plan(opened.job, opened.devices, opened.folder)
        )
    except BaseException:
        with contextlib.suppress(OSError):  # A closed pipe must not hide why the run ended.
            show(*(records.summary() for records in skipped))
        raise
    if not result:
        return None
    if result.evaluation:
        show("", result.evaluation.heading, *metric_lines(result.evaluation.metrics))
    taken = datetime.timedelta(seconds=round(time.monotonic() - started))
    show("", f"Trained to step {result.step:,}; this took {taken}.")
    if result.stopped_early:
        patience = plural(opened.job.config.harness.early_stopping.patience, "evaluation")
        show(f"Stopped early, after {patience} with no gain; raise the patience to go on.")
    if best := result.best:
        show(f"Best: {best.metric} {best.value:.4f} at step {best.step:,}, kept in best/.")
    show(
        *(records.summary() for records in skipped),
        "",
        "Next:",
        f"  tensorboard --logdir {folder}",
        f"  harness export --model_dir {folder} --out exported",
        "  harness predict --model exported IMAGE... --out detections",
    )
    return result.evaluation
