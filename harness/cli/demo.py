"""harness demo"""

import argparse
from pathlib import Path

from harness.api.demo import demo
from harness.cli import flags
from harness.cli.train import show_next_commands
from harness.reporters.terminal import TERMINAL


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument(
        "--model_dir",
        type=flags.path,
        default=Path("runs", "demo"),
        metavar="DIR",
        help="the run folder, which gets the data too (default: %(default)s)",
    )
    flags.add_gpus(parser, "how many GPUs; 0 is the CPU (default: all)")
    flags.add_set(parser)
    parser.add_switch("--overwrite", "replace detections.png, if it is already there")


def run(args: argparse.Namespace) -> int:
    result, sheet = demo(
        args.model_dir,
        gpus=args.gpus,
        overrides=args.overrides,
        overwrite=args.overwrite,
        reporter=TERMINAL,
    )
    show_next_commands(result)
    if sheet:
        TERMINAL.result("", f"Detections, each beside its ground truth: {sheet}")
    return 0
