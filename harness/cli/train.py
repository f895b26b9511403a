"""train"""

import argparse
import os
import shlex
from typing import Any

from harness.api import arguments
from harness.api.arguments import ON_BAD_RECORD
from harness.api.train import PRECISIONS, TrainResult, evaluate_only, train
from harness.cli import flags
from harness.findings.finding import WrongCall
from harness.planning.train_plan import TrainOptions
from harness.reporters.terminal import TERMINAL
from harness.runtime.cluster import find_cluster
from harness.storage.files import unused_name
from harness.text import plural
from harness.training.tracking.tracker import TRACKERS


def add_flags(parser: flags.Parser) -> None:
    def number(name: str, help: str, metavar: str = "N") -> None:
        parser.number(f"--{name}", f"{help} (default: {getattr(TrainOptions, name)})", metavar)

    flags.add_pipeline(parser, "the pipeline.config; it is never changed", required=True)
    parser.text(
        "--model_dir --train_dir",
        "DIR",
        "the run folder, local or gs://; running again resumes (default: runs/<config name>)",
    )
    parser.number(
        "--gpus --num_clones", "how many GPUs on this machine; 0 is the CPU (default: all)"
    )
    parser.switch("--require_gpus", "refuse to train on the CPU")
    parser.number("--steps --num_train_steps", "train until this step, in place of num_steps")
    flags.add_shortcuts(parser)
    flags.add_seed(parser)
    parser.choice(
        "--precision", PRECISIONS, "default: float32, or the GPUs' best under use_bfloat16"
    )
    parser.switch("--xla", "compile the step with XLA; for GPUs, and not yet measured on one")
    parser.switch("--tune", "time each precision, with and without XLA, and take the fastest")
    flags.add_resizer_fix(parser)
    parser.switch("--no_patch", "refuse a config with errors, rather than patch it")
    parser.switch("--dry_run", "check, print the plan, and stop")
    parser.choice("--on_bad_record", ON_BAD_RECORD, f"default: {TrainOptions.on_bad_record}")
    number("max_bad_fraction", "stop once more than this fraction of the records are bad", "F")
    number("log_every", "steps between log lines")
    parser.number(
        "--eval_every",
        "steps between evaluations; 0 is only at the end (default: about 20 in a run)",
    )
    parser.number("--profile_at", "capture a profile of five steps, from this one")
    number("stall_warning", "seconds to wait for input before a warning")
    number("checkpoint_every_n", "steps between checkpoints")
    number("keep_checkpoints", "how many to keep")
    parser.choice("--track", TRACKERS, "send the settings, metrics and best checkpoint there")
    parser.text("--checkpoint_dir", "DIR", "evaluate its newest checkpoint, and train nothing")
    parser.number("--num_workers", argparse.SUPPRESS)
    parser.number("--ps_tasks", argparse.SUPPRESS)


def run(num_workers: int | None = None, ps_tasks: int | None = None, **options: Any) -> int:
    """Trains. Three flags from the OD API's scripts are not keywords of `harness.train`."""
    num_workers = arguments.optional_number("num_workers", num_workers, 0)
    ps_tasks = arguments.optional_number("ps_tasks", ps_tasks, 0)
    if "checkpoint_dir" in options:
        evaluate_only(**options, reporter=TERMINAL)
        return 0
    if num_workers not in (None, workers := find_cluster(os.environ).workers):
        found = f"TF_CONFIG or Slurm gives {plural(workers, 'worker')}"
        raise WrongCall(f"--num_workers is {num_workers}, but {found}")
    if ps_tasks is not None:
        note = "note: --ps_tasks has no effect; mirrored replicas need no parameter server"
        TERMINAL.info(note, "")
    result = train(**options, reporter=TERMINAL)
    if "dry_run" not in options:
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
