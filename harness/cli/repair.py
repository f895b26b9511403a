"""harness repair"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from harness.api.repair import DRAWN_AS, DRAWN_SIZES, repair
from harness.cli import flags
from harness.findings.finding import HarnessError, WrongCall, errors_in, grouped_lines
from harness.reporters.terminal import TERMINAL
from harness.text import plural, short_path, table
from harness.tools.repair.copies import Repaired

_LISTED_CHANGES = 20  # of each code in each file


def add_flags(parser: flags.Parser) -> None:
    parser.text("files", "FILE", "a record file, or a pattern", nargs="+")
    parser.text("--out", "DIR", "the folder for the copies", required=True)
    parser.text("--label_map", "FILE", "also check and fix the classes by this label map")
    parser.number("--shift_class_ids", "add N to every class id; 0 adds nothing")
    parser.choice(
        "--drawn_size",
        DRAWN_SIZES,
        "if an image's declared size is wrong: the size at which its boxes were drawn",
    )
    parser.choice(
        "--drawn_as",
        DRAWN_AS,
        "if an image has an EXIF rotation: the picture on which its labels were drawn",
    )
    flags.add_overwrite(parser)
    flags.add_workers(parser)
    flags.add_format(parser)


def run(format: str, **options: Any) -> int:
    try:
        findings, results = repair(**options, reporter=TERMINAL)
    except WrongCall:
        raise
    except HarnessError as error:
        if format == "text":
            raise
        findings, results = list(error.findings), []
    if format == "json":
        found = [*findings, *(change for result in results for change in result.changes)]
        files = [_as_json(result) for result in results]
        flags.print_json({"findings": [f.to_json() for f in found], "files": files})
    else:
        TERMINAL.result(*(line for result in results for line in _lines(result)))
        TERMINAL.result(*grouped_lines(findings)[:-1])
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
        f"{result.fixed:,} of them fixed; quarantined {result.quarantined:,}"
    )
    yield from table(
        ((k, path) for k, path in _written(result).items() if path), left=2, indent="  "
    )
    if result.remaining:
        left = ", ".join(f"{count:,} {code}" for code, count in result.remaining.items())
        yield f"  left as they are, for you to check: {left}"


def _written(result: Repaired) -> dict[str, str | None]:
    exists = result.kept, result.quarantined, result.changes
    return {
        kind: str(path) if is_there else None
        for (kind, path), is_there in zip(result.targets._asdict().items(), exists, strict=True)
    }


def _as_json(result: Repaired) -> dict[str, Any]:
    counts = {"kept": result.kept, "mended": result.fixed, "quarantined": result.quarantined}
    return {"file": result.path, **counts, **_written(result)}
