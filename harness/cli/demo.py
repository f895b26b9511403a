"""harness demo"""

from typing import Any

from harness.api.demo import DEFAULT_FOLDER, demo
from harness.cli import flags
from harness.cli.train import show_next_commands
from harness.reporters.terminal import TERMINAL


def add_flags(parser: flags.Parser) -> None:
    parser.text("--model_dir", "DIR", f"for the run and its data (default: {DEFAULT_FOLDER})")
    parser.number("--gpus", "how many GPUs; 0 is the CPU (default: all)")
    flags.add_set(parser)
    parser.switch("--overwrite", "replace detections.png, if it is already there")


def run(**options: Any) -> int:
    result, sheet = demo(**options, reporter=TERMINAL)
    show_next_commands(result)
    if sheet:
        TERMINAL.result("", f"Detections, each beside its ground truth: {sheet}")
    return 0
