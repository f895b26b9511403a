"""harness predict"""

import argparse
import sys

from harness.api.predict import predict
from harness.cli import flags
from harness.findings.finding import errors_in
from harness.inference.predictor import BEST, MIN_SCORE, MinScore
from harness.inference.results import RESULTS
from harness.reporters.terminal import TerminalReporter


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument(
        "images",
        nargs="+",
        type=flags.path,
        metavar="IMAGE",
        help="images, videos, or folders of images",
    )
    parser.add_argument(
        "--model",
        required=True,
        type=flags.path,
        metavar="DIR",
        help="an export or a .tflite file, ours or the OD API's, or an .onnx file of ours",
    )
    parser.add_argument(
        "--out", type=flags.path, metavar="DIR", help=f"write pictures, videos and {RESULTS} here"
    )
    parser.add_argument(
        "--min_score",
        "--threshold",
        type=_min_score,
        default=MIN_SCORE,
        metavar="S",
        help="the lowest score to keep, or best for the export's own (default: %(default)s)",
    )
    flags.add_label_map(parser, "default: the export's")
    flags.add_overwrite(parser)
    flags.add_gpus(parser, "0 runs on the CPU; otherwise one GPU is used if there is one")
    flags.add_format(parser)


def _min_score(text: str) -> MinScore:
    try:
        return BEST if text.lower() == BEST else flags.fraction(text)
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}, nor {BEST}") from None


def run(args: argparse.Namespace) -> int:
    is_json = args.format == "json"
    findings = predict(
        args.images,
        model=args.model,
        out=args.out,
        min_score=args.min_score,
        label_map=args.label_map,
        overwrite=args.overwrite,
        gpus=args.gpus,
        on_json=sys.stdout.write if is_json else None,
        reporter=TerminalReporter(shows_results=not is_json),
    )
    return 1 if errors_in(findings) else 0
