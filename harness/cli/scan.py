"""harness scan"""

from typing import Any

from harness.api.scan import scan_records
from harness.cli import flags
from harness.findings.finding import errors_in, grouped_lines, tally
from harness.reporters.terminal import TERMINAL
from harness.rules.anchor_fit import Coverage
from harness.text import plural
from harness.tools.scan.survey import Survey
from harness.tools.scan.tables import class_table, describe_coverage


def add_flags(parser: flags.Parser) -> None:
    parser.text("files", "FILE", "a record file, or a pattern", nargs="*")
    parser.text("--label_map", "FILE", "also check the classes against this label map")
    flags.add_pipeline(parser, "scan this config's records, by its classes and anchors")
    parser.text("--html", "OUT", "also write a page")
    flags.add_overwrite(parser)
    flags.add_workers(parser)
    flags.add_format(parser)


def run(format: str, **options: Any) -> int:
    on_survey = _print_json if format == "json" else _print_text
    report = scan_records(**options, on_survey=on_survey, reporter=TERMINAL)
    return int(bool(errors_in(report.findings)))


def _print_json(survey: Survey, _anchors: Coverage | None) -> None:
    report = survey.report()
    findings = [finding.to_json() for finding in report.findings]
    counts = {"records": report.records, "boxes": report.boxes}
    flags.print_json({"findings": findings, **counts})


def _print_text(survey: Survey, anchors: Coverage | None) -> None:
    report, findings = survey.report(), survey.grouped()
    lines = grouped_lines(findings)
    if any(not split.reader.label_map for split in survey.splits):
        lines.append("There is no label map, so classes were not checked against one.")
    has_anchors = not survey.plan.model or survey.plan.model.anchor_field
    if anchors:
        lines.append(describe_coverage(anchors))
    elif survey.splits and survey.splits[0].reader.name == "train" and has_anchors:
        lines.append("Anchors were not checked: that needs boxes, and anchors that lint passes.")
    skipped = sum(int((~split.dataset.usable).sum()) for split in survey.splits)
    lines.append(
        f"Read {plural(report.records, 'record')} and {plural(report.boxes, 'box')} in "
        f"{plural(len(survey.files), 'file')}: {tally(findings)}."
        + (f" A run would skip {plural(skipped, 'record')}." if skipped else "")
    )
    if table := class_table(survey).lines():
        lines += ["", *table]
    TERMINAL.result(*lines)
