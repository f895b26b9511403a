"""harness report"""

from typing import Any

from harness.annotations.formats import WRITERS
from harness.api.report import report
from harness.cli import flags


def add_flags(parser: flags.Parser) -> None:
    parser.text("runs", "RUN", "a run folder", nargs="+")
    parser.text("--html", "OUT", "also write a page")
    parser.choice("--to", WRITERS, "write the images with doubted labels in this format")
    parser.text("--out", "DIR", "a new or empty folder, for --to")
    flags.add_pipeline(parser, "default: each run's own")
    parser.number("--gpus", "use up to this many, or 0 for the CPU; default: all")
    flags.add_overwrite(parser)
    flags.add_format(parser)


def run(format: str, **options: Any) -> int:
    on_report = (lambda result: flags.print_json(result.to_json())) if format == "json" else None
    report(**options, on_report=on_report, reporter=flags.reporter_for(format))
    return 0
