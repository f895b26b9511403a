"""harness batches"""

import argparse
import json

from harness.api.batches import list_batches
from harness.cli import flags
from harness.reporters.terminal import TERMINAL


def add_flags(parser: flags.Parser) -> None:
    flags.add_pipeline(parser, "the config", required=True)
    parser.add_argument(
        "--steps",
        type=flags.whole_number(1),
        metavar="N",
        help="default: the config's num_steps, else one epoch",
    )
    flags.add_gpus(parser, "the replicas that the run will have (default: as train)")
    flags.add_seed(parser)
    flags.add_resizer_fix(parser)


def run(args: argparse.Namespace) -> int:
    batches = list_batches(
        args.pipeline,
        overrides=args.overrides,
        steps=args.steps,
        gpus=args.gpus,
        seed=args.seed,
        resizer_fix=args.resizer_fix,
        reporter=TERMINAL,
    )
    for batch in batches:
        print(json.dumps(batch))
    return 0
