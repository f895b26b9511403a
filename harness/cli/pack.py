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
    each = "; once, or for each SOURCE"
    parser.text(
        "source", "SOURCE", "a folder or a file; a later one corrects the earlier", nargs="+"
    )
    parser.text("--out", "FILE", "the record file to write", required=True)
    parser.text(
        "--images", "DIR", f"where the images are (default: around SOURCE){each}", action="append"
    )
    parser.text(
        "--label_map",
        "FILE",
        f"followed and added to, or else written (default: {LABEL_MAP_NAME} beside --out)",
    )
    parser.text("--split", "NAME", "pack one split that the source defines")
    parser.text("--classes", "A,B", "pack only these classes' boxes", action="append")
    parser.text("--rename", "OLD=NEW", "rename or merge classes; repeatable", action="append")
    parser.text("--new_classes", "A,B", "add these even if they look wrong", action="append")
    parser.number("--eval_fraction", "hold this fraction of images out", "F")
    parser.text("--fold", "I/K", "hold out fold I of K, counted from 1")
    parser.text("--group_by", "REGEX", "keep images whose names share its match on one side")
    parser.text("--eval_out", "FILE", "where they go (default: --out, with eval for train)")
    parser.number("--seed", "decides which images are held out (default: 0)")
    parser.number("--shards", "split the records into this many files (default: 1)")
    parser.choice("--source_format", FORMATS, f"default: detect it{each}", action="append")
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
        "replaced": result.replaced if result else 0,
        "added_classes": result.added_classes if result else [],
        "keypoints": result.keypoints if result else 0,
        "num_keypoints": result.num_keypoints if result else 0,
        "classes": result.classes if result else {},
        "omitted": result.omitted if result else {},
    }
