"""harness.scan, and the fuller scan of the command, which can follow a config and write a page."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from harness.api import arguments
from harness.api.arguments import PathLike, WrongValue
from harness.api.scope import call_scope
from harness.findings.finding import HarnessError, WrongCall
from harness.findings.reporter import Reporter
from harness.rules.anchor_fit import Coverage, coverage
from harness.storage.files import require_free, write_text
from harness.tools.scan.reading import ScanPlan, plan_files, plan_pipeline
from harness.tools.scan.survey import ScanReport, Survey, take_survey

_MARK = "harness scan"


def scan(
    files: PathLike | Iterable[PathLike],
    label_map: PathLike | None = None,
    *,
    workers: int | None = None,
    reporter: Reporter | None = None,
) -> ScanReport:
    """Check every record, pixels included. The report has `findings`, `records` and `boxes`.

    A file that is missing or holds no records is a finding, as is a faulty label map.
    """
    with call_scope("scan", reporter) as reporter:
        given = files if isinstance(files, Iterable) and not isinstance(files, str) else [files]
        if not (names := [arguments.as_written("files", name) for name in given]):
            raise WrongValue("there are no files to scan")
        if workers is not None:
            workers = arguments.at_least_one("workers", workers)
        map_path = arguments.as_written("label_map", label_map) if label_map else None
        try:
            return take_survey(plan_files(names, map_path), workers, reporter).report()
        except HarnessError as error:
            return ScanReport(list(error.findings), records=0, boxes=0)


def scan_records(
    files: Sequence[Path],
    *,
    label_map: Path | None,
    pipeline: Path | None,
    overrides: Sequence[str],
    html: Path | None,
    overwrite: bool,
    workers: int | None,
    on_survey: Callable[[Survey, Coverage | None], None],
    reporter: Reporter,
) -> ScanReport:
    """`on_survey` comes before the page, so a page that cannot be written loses no results."""
    try:
        plan = plan_pipeline(pipeline, overrides) if pipeline else plan_files(files, label_map)
    except WrongCall:
        raise
    except HarnessError as error:  # These are results too, and a script expects its JSON.
        inputs = [str(path) for path in (*files, pipeline, label_map) if path]
        plan = ScanPlan([], list(error.findings), other_inputs=inputs)
    if html:
        require_free([html], [*plan.paths, *plan.other_inputs], overwrite=overwrite)
    survey = take_survey(plan, workers, reporter)
    trained = [split.dataset for split in survey.splits if split.reader.name == "train"]
    anchors = coverage(trained[0], plan.model) if trained else None
    on_survey(survey, anchors)
    if html:
        # Jinja2 is a quarter of the start-up time.
        from harness.tools.scan.page import render_page

        html.parent.mkdir(parents=True, exist_ok=True)
        write_text(html, render_page(survey, anchors, _MARK))
        reporter.info(f"Wrote {html}")
    return survey.report()
