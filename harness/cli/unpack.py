"""harness unpack"""

from typing import Any

from harness.annotations.formats import WRITERS
from harness.api.unpack import unpack
from harness.cli import flags
from harness.findings.finding import HarnessError, WrongCall, errors_in

_COUNTS = ("images", "boxes", "masks", "keypoints", "left_out")


def add_flags(parser: flags.Parser) -> None:
    parser.text("records", "RECORD", "a record file, or a pattern", nargs="+")
    parser.choice("--to", WRITERS, "the format to write", required=True)
    parser.text("--out", "DIR", "a new or empty folder", required=True)
    parser.text("--label_map", "FILE", "default: the ids and names in the records")
    flags.add_overwrite(parser)
    flags.add_workers(parser)
    flags.add_format(parser)


def run(format: str, **options: Any) -> int:
    try:
        result = unpack(**options, reporter=flags.reporter_for(format))
        findings, out = result.findings, str(result.out)
        counts = {name: getattr(result, name) for name in _COUNTS}
    except HarnessError as error:
        if format != "json" or isinstance(error, WrongCall):
            raise
        findings, out, counts = list(error.findings), "", dict.fromkeys(_COUNTS, 0)
    if format == "json":
        listed = [finding.to_json() for finding in findings]
        flags.print_json({"findings": listed, "out": out or None, **counts})
    return int(bool(errors_in(findings)))
