"""harness scan"""

import argparse
import json

from harness.api.scan import scan_records
from harness.cli import flags
from harness.findings.finding import GroupingRenderer, WrongCall, errors_in, tally
from harness.reporters.terminal import TERMINAL
from harness.rules.anchor_fit import Coverage
from harness.text import plural
from harness.tools.scan.survey import Survey
from harness.tools.scan.tables import class_table, describe_coverage


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("files", nargs="*", type=flags.path, metavar="FILE", help="or a pattern")
    flags.add_label_map(parser, "also check the classes against this label map")
    flags.add_pipeline(parser, "scan this config's records, by its classes and anchors")
    parser.add_argument("--html", type=flags.path, metavar="OUT", help="also write a page")
    flags.add_overwrite(parser)
    flags.add_workers(parser)
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    flags.require_one_source_of_classes(args)
    if bool(args.files) == bool(args.pipeline):
        raise WrongCall("name the record files or give --pipeline, but not both")
    report = scan_records(
        args.files,
        label_map=args.label_map,
        pipeline=args.pipeline,
        overrides=args.overrides,
        html=args.html,
        overwrite=args.overwrite,
        workers=args.workers,
        on_survey=_print_json if args.format == "json" else _print_text,
        reporter=TERMINAL,
    )
    return int(bool(errors_in(report.findings)))


def _print_json(survey: Survey, _anchors: Coverage | None) -> None:
    report = survey.report()
    findings = [finding.to_json() for finding in report.findings]
    counts = {"records": report.records, "boxes": report.boxes}
    print(json.dumps({"findings": findings, **counts}, indent=2))


def _print_text(survey: Survey, anchors: Coverage | None) -> None:
    report, findings = survey.report(), survey.grouped()
    lines = GroupingRenderer("--format json").lines(findings)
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
