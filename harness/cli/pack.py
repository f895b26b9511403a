"""harness pack"""

import argparse
import json
import shlex

from harness.annotations.classes import LABEL_MAP_NAME
from harness.annotations.folders import split_kind
from harness.annotations.formats import FORMATS
from harness.api.pack import MAX_SHARDS, pack
from harness.cli import flags
from harness.reporters.terminal import TerminalReporter
from harness.tools.pack.packing import NothingPacked, PackResult


def add_flags(parser: flags.Parser) -> None:
    def add_path(name: str, metavar: str, help: str, *, required: bool = False) -> None:
        parser.add_argument(name, type=flags.path, metavar=metavar, help=help, required=required)

    parser.add_argument("source", type=flags.path, metavar="SOURCE", help="a folder or a file")
    add_path("--out", "FILE", "the record file to write", required=True)
    add_path("--images", "DIR", "where the images are (default: around SOURCE)")
    flags.add_label_map(
        parser, f"followed if it exists, else written (default: {LABEL_MAP_NAME} beside --out)"
    )
    parser.add_argument("--split", metavar="NAME", help="pack one split that the source defines")
    parser.add_argument(
        "--classes", action="append", metavar="A,B", help="pack only these classes' boxes"
    )
    parser.add_argument(
        "--eval_fraction", type=flags.fraction, metavar="F", help="hold this fraction of images out"
    )
    add_path("--eval_out", "FILE", "where they go (default: --out, with eval for train)")
    parser.add_argument(
        "--seed", type=flags.whole_number(0), metavar="N", help="decides which (default: 0)"
    )
    parser.add_argument(
        "--shards", type=flags.whole_number(1, MAX_SHARDS), default=1, metavar="N", help="files"
    )
    parser.add_argument("--source_format", choices=list(FORMATS), help="default: find out")
    parser.add_argument("--masks", action="store_true", help="pack outlines, as PNG_MASKS")
    parser.add_argument("--keypoints", action="store_true", help="pack keypoints")
    parser.add_argument(
        "--on_bad_record",
        choices=("fail", "skip"),
        default="fail",
        help="on an image with an error, write nothing (the default), or leave it out",
    )
    flags.add_overwrite(parser)
    flags.add_workers(parser)
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    is_json = args.format == "json"
    reporter = TerminalReporter(shows_results=not is_json)
    outcome: PackResult | NothingPacked
    try:
        outcome = pack(
            args.source,
            out=args.out,
            images=args.images,
            label_map=args.label_map,
            split=args.split,
            classes=args.classes,
            eval_fraction=args.eval_fraction,
            eval_out=args.eval_out,
            seed=args.seed,
            shards=args.shards,
            source_format=args.source_format,
            masks=args.masks,
            keypoints=args.keypoints,
            on_bad_record=args.on_bad_record,
            overwrite=args.overwrite,
            workers=args.workers,
            reporter=reporter,
        )
        reporter.result(_next_step(outcome, args.split))
    except NothingPacked as error:
        outcome = error
        reporter.result(*error.lines())
    if is_json:
        print(json.dumps(_json(outcome), indent=2))
    return int(isinstance(outcome, NothingPacked))


def _next_step(result: PackResult, split: str | None) -> str:
    if split and split_kind(split) in ("val", "test", "dev") and not result.eval_out:
        return f"To evaluate on it, give harness init {shlex.join(['--eval', result.out])}"
    held_out = ["--eval", result.eval_out] if result.eval_out else []
    label_map = ["--label_map", str(result.label_map)]
    return "For a config: " + shlex.join(["harness", "init", result.out, *held_out, *label_map])


def _json(outcome: PackResult | NothingPacked) -> dict[str, object]:
    result = outcome if isinstance(outcome, PackResult) else None
    return {
        "findings": [finding.to_json() for finding in outcome.findings],
        "files": [str(path) for path in result.files] if result else [],
        "label_map": str(result.label_map) if result else None,
        "records": result.records if result else 0,
        "boxes": result.boxes if result else 0,
        "left_out": outcome.left_out,
        "keypoints": result.keypoints if result else 0,
        "num_keypoints": result.num_keypoints if result else 0,
        "classes": result.classes if result else {},
        "omitted": result.omitted if result else {},
    }
