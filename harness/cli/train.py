"""train"""

import argparse
import dataclasses
import os
import shlex

from harness.api.evaluate import evaluate
from harness.api.train import PRECISIONS, TrainResult, train
from harness.cli import flags
from harness.findings.finding import WrongCall
from harness.planning.train_plan import TrainOptions
from harness.reporters.terminal import TERMINAL
from harness.runtime.cluster import find_cluster
from harness.storage.files import unused_name
from harness.text import plural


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
        choices=PRECISIONS,
        help="to compute in (default: float32, or the GPUs' best under use_bfloat16)",
    )
    parser.add_switch("--xla", "compile the step with XLA; for GPUs, and not yet measured on one")
    flags.add_resizer_fix(parser)
    parser.add_switch("--no_patch", "refuse a config with errors, rather than patch it")
    parser.add_switch("--dry_run", "check, print the plan, and stop")
    parser.add_argument(
        "--on_bad_record", choices=("skip", "fail"), default="skip", help="default: skip"
    )
    parser.add_argument(
        "--max_bad_fraction",
        type=flags.fraction,
        default=TrainOptions.max_bad_fraction,
        metavar="F",
        help="stop once more of the training records than this are bad (default: %(default)s)",
    )
    count("--log_every", "steps between log lines", default=TrainOptions.log_every)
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
        default=TrainOptions.stall_warning,
    )
    count(
        "--checkpoint_every_n", "steps between checkpoints", default=TrainOptions.checkpoint_every_n
    )
    count("--keep_checkpoints", "how many to keep", default=TrainOptions.keep_checkpoints)
    parser.add_argument(
        "--checkpoint_dir",
        type=flags.place,
        metavar="DIR",
        help="evaluate this folder's newest checkpoint, and train nothing",
    )
    for name in ("--num_workers", "--ps_tasks"):
        parser.add_argument(name, type=flags.whole_number(0), help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    if args.checkpoint_dir:
        if args.dry_run or args.require_gpus or args.on_bad_record == "fail":
            names = "--dry_run, --require_gpus and --on_bad_record"
            raise WrongCall(f"--checkpoint_dir only evaluates, and {names} are for training")
        evaluate(
            args.checkpoint_dir,
            pipeline=args.pipeline,
            set=args.overrides,
            gpus=args.gpus,
            reporter=TERMINAL,
        )
        return 0
    _check_old_flags(args)
    options = {field.name: getattr(args, field.name) for field in dataclasses.fields(TrainOptions)}
    result = train(
        args.pipeline,
        model_dir=args.model_dir,
        gpus=args.gpus,
        steps=args.steps,
        set=args.overrides,
        require_gpus=args.require_gpus,
        dry_run=args.dry_run,
        reporter=TERMINAL,
        **options,
    )
    if not args.dry_run:
        show_next_commands(result)
    return 0


def show_next_commands(result: TrainResult) -> None:
    if find_cluster(os.environ).is_chief:
        folder = shlex.quote(str(result.model_dir))
        page, exported, found = map(unused_name, ("report.html", "exported", "detections"))
        TERMINAL.result(
            "",
            "Next:",
            f"  tensorboard --logdir {folder}",
            f"  harness report {folder} --html {page}",
            f"  harness export --model_dir {folder} --out {exported}",
            f"  harness predict --model {exported} IMAGE... --out {found}",
        )


def _check_old_flags(args: argparse.Namespace) -> None:
    workers = find_cluster(os.environ).workers
    if args.num_workers not in (None, workers):
        found = f"TF_CONFIG or Slurm gives {plural(workers, 'worker')}"
        raise WrongCall(f"--num_workers is {args.num_workers}, but {found}")
    if args.ps_tasks is not None:
        note = "note: --ps_tasks has no effect; mirrored replicas need no parameter server"
        TERMINAL.info(note, "")
