"""harness doctor"""

from typing import Any

from harness.api.doctor import doctor
from harness.api.train import PRECISIONS
from harness.cli import flags
from harness.findings.finding import errors_in


def add_flags(parser: flags.Parser) -> None:
    parser.number("--gpus", "how many GPUs the run would use; 0 is the CPU (default: all)")
    flags.add_pipeline(parser, "also say whether this config fits, and how long it would take")
    parser.number(
        "--gpu_memory", "check the fit on cards of this size (default: this machine's)", "GB"
    )
    parser.choice("--precision", PRECISIONS, "as for train")
    parser.switch("--xla", "time the step as train --xla compiles it")
    flags.add_shortcuts(parser)
    parser.switch("--self_test", "hold a tiny model of each architecture to the CPU's results")
    parser.switch("--tune", "time the config's step in each precision, with and without XLA")
    flags.add_format(parser)


def run(format: str, **options: Any) -> int:
    checkup = doctor(**options, reporter=flags.reporter_for(format))
    if format == "json":
        flags.print_json(checkup.to_json())
    return int(bool(errors_in(checkup.findings)))
