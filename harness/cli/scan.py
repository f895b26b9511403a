"""harness scan"""

import argparse
import json
from pathlib import Path

from harness.cli import flags, record_flags
from harness.findings.finding import HarnessError, WrongCall, errors_in
from harness.findings.render import GroupingRenderer, plural, tally
from harness.records.outputs import is_ours, require_free
from harness.reporters.terminal import TERMINAL
from harness.storage.files import write_text
from harness.tools.scan.anchors import Coverage, coverage, describe_coverage
from harness.tools.scan.plans import Plan, plan_files, plan_pipeline
from harness.tools.scan.survey import Survey, take_survey
from harness.tools.scan.tables import class_table

_MARK = "harness scan"


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("files", nargs="*", type=flags.path, metavar="FILE", help="or a pattern")
    record_flags.add_label_map(parser, "also check the classes against this label map")
    flags.add_pipeline(parser, "scan this config's records, by its classes and anchors")
    parser.add_argument("--html", type=flags.path, metavar="OUT", help="also write a page")
    record_flags.add_overwrite(parser)
    record_flags.add_workers(parser)
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    record_flags.require_one_source_of_classes(args)
    if bool(args.files) == bool(args.pipeline):
        raise WrongCall("name the record files or give --pipeline, but not both")
    plan = _plan(args)
    if args.html:
        overwrite = args.overwrite or is_ours(args.html, f'"generator" content="{_MARK}"')
        require_free([args.html], [*plan.paths, *plan.other_inputs], overwrite=overwrite)
    survey = take_survey(plan, args.workers, TERMINAL)
    trained = [split.dataset for split in survey.splits if split.reader.name == "train"]
    anchors = coverage(trained[0], plan.model) if trained else None
    report = survey.report()
    if args.format == "json":
        findings = [finding.to_json() for finding in report.findings]
        counts = {"records": report.records, "boxes": report.boxes}
        print(json.dumps({"findings": findings, **counts}, indent=2))
    else:
        TERMINAL.result(*_lines(survey, anchors))
    if args.html:
        _write_page(args.html, survey, anchors)
    return int(bool(errors_in(report.findings)))


def _plan(args: argparse.Namespace) -> Plan:
    try:
        if args.pipeline:
            return plan_pipeline(args.pipeline, args.overrides)
        return plan_files(args.files, args.label_map)
    except WrongCall:
        raise
    except HarnessError as error:  # These are results too, and a script expects its JSON.
        inputs = [str(path) for path in (*args.files, args.pipeline, args.label_map) if path]
        return Plan([], list(error.findings), other_inputs=inputs)


def _lines(survey: Survey, anchors: Coverage | None) -> list[str]:
    report, findings = survey.report(), survey.grouped()
    lines = GroupingRenderer("--format json").lines(findings)
    if any(not split.reader.label_map for split in survey.splits):
        lines.append("There is no label map, so classes were not checked against one.")
    if anchors:
        lines.append(describe_coverage(anchors))
    elif survey.splits and survey.splits[0].reader.name == "train":
        lines.append("Anchors were not checked: that needs boxes, and anchors that lint passes.")
    skipped = sum(int((~split.dataset.usable).sum()) for split in survey.splits)
    lines.append(
        f"Read {plural(report.records, 'record')} and {plural(report.boxes, 'box')} in "
        f"{plural(len(survey.files), 'file')}: {tally(findings)}."
        + (f" A run would skip {plural(skipped, 'record')}." if skipped else "")
    )
    table = class_table(survey).lines()
    return [*lines, "", *table] if table else lines


def _write_page(path: Path, survey: Survey, anchors: Coverage | None) -> None:
    from harness.tools.scan.page import render_page  # Jinja2 is a quarter of the start-up time.

    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, render_page(survey, anchors, _MARK))
    TERMINAL.info(f"Wrote {path}")
