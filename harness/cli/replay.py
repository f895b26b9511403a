"""harness replay"""

import argparse
import json

from harness.api.replay import SHEET, replay_step
from harness.cli import flags
from harness.reporters.terminal import TERMINAL


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("--model_dir", type=flags.place, required=True, metavar="DIR")
    parser.add_argument("--step", type=flags.whole_number(1), required=True, metavar="N")
    parser.add_argument(
        "--out", type=flags.path, metavar="DIR", help="default: <model_dir>/replay/step-N"
    )
    flags.add_overwrite(parser)
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    out, drawn = replay_step(
        args.model_dir, args.step, out=args.out, overwrite=args.overwrite, reporter=TERMINAL
    )
    if args.format == "json":
        records = [[each.file, each.record] for each in drawn]
        print(json.dumps({"records": records, "pictures": [str(each.picture) for each in drawn]}))
    else:
        TERMINAL.result(*(f"{each.picture.name}  {each.description}" for each in drawn))
    TERMINAL.info(
        f"Drew the {len(drawn)} inputs of step {args.step} in {out}, and all together as {SHEET}."
    )
    return 0
