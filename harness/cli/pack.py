"""harness pack"""

import shlex
from typing import Any

from harness.annotations.classes import LABEL_MAP_NAME
from harness.annotations.folders import split_kind
from harness.annotations.formats import FORMATS
from harness.api.arguments import ON_BAD_RECORD
from harness.api.pack import pack
from harness.cli import flags
from harness.tools.pack.packing import NothingPacked, PackResult


def add_flags(parser: flags.Parser) -> None:
    parser.text("source", "SOURCE", "a folder or a file")
    parser.text("--out", "FILE", "the record file to write", required=True)
    parser.text("--images", "DIR", "where the images are (default: around SOURCE)")
    parser.text(
        "--label_map",
        "FILE",
        f"followed if it exists, else written (default: {LABEL_MAP_NAME} beside --out)",
    )
    parser.text("--split", "NAME", "pack one split that the source defines")
    parser.text("--classes", "A,B", "pack only these classes' boxes", action="append")
    parser.number("--eval_fraction", "hold this fraction of images out", "F")
    parser.text("--eval_out", "FILE", "where they go (default: --out, with eval for train)")
    parser.number("--seed", "decides which images are held out (default: 0)")
    parser.number("--shards", "split the records into this many files (default: 1)")
    parser.choice("--source_format", FORMATS, "default: detect it")
    parser.switch("--masks", "pack outlines, as PNG_MASKS")
    parser.switch("--keypoints", "pack keypoints")
    parser.choice(
        "--on_bad_record",
        ON_BAD_RECORD,
        "if an image has an error, leave it out, or write nothing (the default)",
    )
    flags.add_overwrite(parser)
    flags.add_workers(parser)
    flags.add_format(parser)


def run(format: str, **options: Any) -> int:
    reporter = flags.reporter_for(format)
    outcome: PackResult | NothingPacked
    try:
        outcome = pack(**options, reporter=reporter)
        reporter.result(_next_step(outcome, options.get("split")))
    except NothingPacked as error:
        outcome = error
        reporter.result(*error.lines())
    if format == "json":
        flags.print_json(_json(outcome))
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
