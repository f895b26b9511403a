"""harness demo"""

import argparse
import shlex
from pathlib import Path

from PIL import Image

from harness.api.train import train
from harness.cli import flags
from harness.cli.train import show_next_commands
from harness.drawing.pictures import tile
from harness.reporters.terminal import TERMINAL
from harness.storage.files import replacing
from harness.tools.demo.data import write_data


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


def run(args: argparse.Namespace) -> int:
    config = write_data(args.model_dir / "data")
    words = [f"--pipeline={config}", f"--model_dir={args.model_dir}"]
    words += [] if args.gpus is None else [f"--gpus={args.gpus}"]
    words += [f"--set={override}" for override in args.overrides]
    TERMINAL.info(
        "The demo draws shapes, spoils a few of the records, and leaves a mistake in the config.",
        f"Then it runs: {shlex.join(['train', *words])}",
        "",
    )
    result = train(
        config, model_dir=args.model_dir, gpus=args.gpus, set=args.overrides, reporter=TERMINAL
    )
    show_next_commands(result)
    evaluation = result.evaluation
    if evaluation and evaluation.pictures:
        sheet = args.model_dir / "detections.png"
        with replacing(sheet) as file:
            Image.fromarray(tile(evaluation.pictures, columns=2)).save(file, "PNG")
        TERMINAL.result("", f"Detections, each beside its ground truth: {sheet}")
    return 0
