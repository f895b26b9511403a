"""The flags that scan, show, repair, pack and init share."""

import argparse

from harness.api.arguments import MAX_WORKERS
from harness.cli import flags
from harness.findings.finding import WrongCall


def add_label_map(parser: flags.Parser, help: str) -> None:
    parser.add_argument("--label_map", type=flags.path, metavar="FILE", help=help)


def require_one_source_of_classes(args: argparse.Namespace) -> None:
    if args.pipeline and args.label_map:
        raise WrongCall("--pipeline names its own label map; change it with --set")
    if args.overrides and not args.pipeline:
        raise WrongCall("--set changes a config, so it needs --pipeline")


def add_overwrite(parser: flags.Parser) -> None:
    parser.add_switch("--overwrite", "replace files that are already there")


def add_workers(parser: flags.Parser) -> None:
    parser.add_argument(
        "--workers",
        type=flags.whole_number(1, MAX_WORKERS),
        metavar="N",
        help="processes that check images (default: one per core)",
    )
