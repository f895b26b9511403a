"""harness init"""

import argparse
import shlex

from harness.api.init import DEFAULT_OUT, init
from harness.cli import flags
from harness.reporters.terminal import TERMINAL
from harness.tools.init.first_config import DEFAULT_MODEL, MODELS
from harness.tools.pack.classes import LABEL_MAP_NAME


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("files", nargs="+", type=flags.path, metavar="FILE", help="to train on")
    parser.add_argument(
        "--eval",
        nargs="+",
        action="extend",
        type=flags.path,
        metavar="FILE",
        help="to evaluate on (default: those that pack held out)",
    )
    flags.add_label_map(parser, f"default: {LABEL_MAP_NAME} beside the records")
    parser.add_argument(
        "--model", choices=MODELS, default=DEFAULT_MODEL, help="default: %(default)s"
    )
    parser.add_argument("--checkpoint", type=flags.path, metavar="PREFIX", help="to fine-tune")
    parser.add_argument(
        "--out",
        type=flags.path,
        default=DEFAULT_OUT,
        metavar="CONFIG",
        help="default: %(default)s",
    )
    flags.add_gpus(parser, "the replicas that the run will have (default: 1)")
    flags.add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    result = init(
        args.files,
        out=args.out,
        eval=args.eval,
        label_map=args.label_map,
        model=args.model,
        checkpoint=args.checkpoint,
        gpus=args.gpus,
        overwrite=args.overwrite,
        reporter=TERMINAL,
    )
    gpus = [] if args.gpus is None else [f"--gpus={args.gpus}"]
    TERMINAL.result(f"Next: {shlex.join(['train', f'--pipeline={result.pipeline}', *gpus])}")
    return 0
