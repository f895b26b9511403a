"""harness sweep"""

from typing import Any

from harness.api.sweep import DEFAULT_TRIALS, PLAIN_FLAGS, sweep
from harness.api.train import PRECISIONS
from harness.cli import flags
from harness.findings.finding import HarnessError, WrongCall


def add_flags(parser: flags.Parser) -> None:
    flags.add_pipeline(parser, "the pipeline.config; it is never changed", required=True)
    parser.text(
        "--vary",
        "NAME=VALUES",
        f"LOW:HIGH or A,B for a --set path or one of {', '.join(PLAIN_FLAGS)}; repeatable",
        action="append",
        required=True,
    )
    parser.number("--trials", f"how many runs, in all (default: {DEFAULT_TRIALS})")
    parser.text("--out", "DIR", "the sweep's folder; running again resumes", required=True)
    parser.number("--gpus", "how many GPUs, each with one trial; 0 is the CPU (default: all)")
    parser.switch("--no_prune", "train every trial to its end")
    flags.add_shortcuts(parser)
    parser.number("--steps", "train each trial until this step, in place of num_steps")
    parser.number("--eval_every", "steps between evaluations, at which a trial can be pruned")
    flags.add_seed(parser)
    parser.choice("--precision", PRECISIONS, "as for train")
    flags.add_resizer_fix(parser)
    parser.switch("--no_patch", "refuse a config with errors, rather than patch it")
    parser.number("--max_bad_fraction", "as for train", "F")
    parser.number("--checkpoint_every_n", "as for train")
    parser.number("--keep_checkpoints", "as for train")
    flags.add_format(parser)


def run(format: str, **options: Any) -> int:
    try:
        result = sweep(**options, reporter=flags.reporter_for(format))
    except HarnessError as error:
        if format == "json" and not isinstance(error, WrongCall):
            findings = [finding.to_json() for finding in error.findings]
            flags.print_json({"trials": [], "best": None, "findings": findings})
        raise
    if format == "json":
        flags.print_json(result.to_json())
    return 0 if result.best else 1
