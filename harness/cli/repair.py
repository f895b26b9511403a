"""harness repair"""

import argparse
import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.cli import flags, record_flags
from harness.findings.finding import Finding, HarnessError, WrongCall, errors_in, stop
from harness.findings.render import GroupingRenderer, plural, short_path
from harness.records.cache import RecordFile, open_record_file
from harness.records.outputs import require_free
from harness.reporters.terminal import TERMINAL
from harness.tools.repair.copies import Repaired, Targets, repair_files
from harness.tools.repair.policy import choose_policies
from harness.tools.scan.plans import plan_files

_LISTED_CHANGES = 20  # of each code in each file


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("files", nargs="+", type=flags.path, metavar="FILE", help="or a pattern")
    parser.add_argument(
        "--out", type=flags.path, required=True, metavar="DIR", help="the folder for the copies"
    )
    record_flags.add_label_map(parser, "also check and mend the classes by this label map")
    record_flags.add_overwrite(parser)
    record_flags.add_workers(parser)
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    try:
        findings, results = _repair(args)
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


def _repair(args: argparse.Namespace) -> tuple[list[Finding], list[Repaired]]:
    plan = plan_files(args.files, args.label_map)
    if errors_in(plan.findings):
        raise HarnessError(*plan.findings)
    _require_room(plan.paths, plan.other_inputs, args.out, overwrite=args.overwrite)
    findings, files = list(plan.findings), list[RecordFile]()
    for path in plan.paths:
        try:
            files.append(open_record_file(path, TERMINAL))
        except HarnessError as error:  # The other files are still worth mending.
            findings += error.findings
    policies, doubts = choose_policies(files, plan.readers[0].label_map)
    results = repair_files(files, policies, args.out, args.workers, TERMINAL)
    for result in (result for result in results if not result.kept):
        message = "none of its records can be mended, so there is no copy of it"
        remedy = "fix: see the causes above, and write the records again"
        findings += stop("no-usable-boxes", message, remedy, file=result.path).findings
    return findings + doubts, results


def _require_room(paths: list[str], others: list[str], folder: Path, *, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise WrongCall(f"--out must be a folder, and {folder} is a file")
    [(name, count)] = Counter(map(os.path.basename, paths)).most_common(1)
    if count > 1:
        raise WrongCall(f"{count} files are named {name}; repair each into its own --out")
    targets = [target for path in paths for target in Targets.of(path, folder)]
    require_free(targets, [*paths, *others], overwrite=overwrite)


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
