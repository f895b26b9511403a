"""harness repair"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from harness.api.repair import repair
from harness.cli import flags
from harness.findings.finding import GroupingRenderer, HarnessError, WrongCall, errors_in
from harness.reporters.terminal import TERMINAL
from harness.text import plural, short_path
from harness.tools.repair.copies import Repaired
from harness.tools.repair.policy import DrawnAs, DrawnSize, RepairChoices

_LISTED_CHANGES = 20  # of each code in each file


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("files", nargs="+", type=flags.path, metavar="FILE", help="or a pattern")
    parser.add_argument(
        "--out", type=flags.path, required=True, metavar="DIR", help="the folder for the copies"
    )
    flags.add_label_map(parser, "also check and mend the classes by this label map")
    parser.add_argument(
        "--shift_class_ids", type=int, metavar="N", help="add N to every class id; 0 adds nothing"
    )
    parser.add_argument(
        "--drawn_size",
        choices=get_args(DrawnSize),
        help="where an image's declared size is wrong: the size at which its boxes were drawn",
    )
    parser.add_argument(
        "--drawn_as",
        choices=get_args(DrawnAs),
        help="where an image has an EXIF turn: the picture on which its labels were drawn",
    )
    flags.add_overwrite(parser)
    flags.add_workers(parser)
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    try:
        findings, results = repair(
            args.files,
            out=args.out,
            label_map=args.label_map,
            choices=RepairChoices(args.shift_class_ids, args.drawn_size, args.drawn_as),
            overwrite=args.overwrite,
            workers=args.workers,
            reporter=TERMINAL,
        )
    except WrongCall:
        raise
    except HarnessError as error:
        if args.format == "text":
            raise
        findings, results = list(error.findings), []
    if args.format == "json":
        found = [*findings, *(change for result in results for change in result.changes)]
        files = [_as_json(result) for result in results]
        print(json.dumps({"findings": [f.to_json() for f in found], "files": files}, indent=2))
    else:
        TERMINAL.result(*(line for result in results for line in _lines(result)))
        TERMINAL.result(*GroupingRenderer("--format json").lines(findings)[:-1])
    return int(bool(errors_in(findings)))


def _lines(result: Repaired) -> Iterator[str]:
    listed: Counter[str] = Counter()
    for change in result.changes:
        listed[change.code] += 1
        if listed[change.code] <= _LISTED_CHANGES:
            verb, _, what = change.message.partition(": ")
            name = f', "{change.filename}"' if change.filename else ""
            yield f"{verb}[{change.code}]: record {change.record}{name}: {what}"
    for code, count in listed.items():
        if count > _LISTED_CHANGES:
            yield f"and {count - _LISTED_CHANGES:,} more for {code}"
    yield (
        f"{short_path(result.path)}: kept {plural(result.kept, 'record')}, "
        f"{result.mended:,} of them mended; quarantined {result.quarantined:,}"
    )
    yield from (f"  {kind:<11} {path}" for kind, path in _written(result).items() if path)
    if result.remaining:
        left = ", ".join(f"{count:,} {code}" for code, count in result.remaining.items())
        yield f"  left as they are, for you to judge: {left}"


def _written(result: Repaired) -> dict[str, str | None]:
    exists = result.kept, result.quarantined, result.changes
    return {
        kind: str(path) if is_there else None
        for (kind, path), is_there in zip(result.targets._asdict().items(), exists, strict=True)
    }


def _as_json(result: Repaired) -> dict[str, Any]:
    counts = {"kept": result.kept, "mended": result.mended, "quarantined": result.quarantined}
    return {"file": result.path, **counts, **_written(result)}
