"""harness.scan, and the fuller scan of the command, which can follow a config and write a page."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from harness.api import arguments
from harness.api.arguments import Overrides, PathLike
from harness.api.scope import call_scope
from harness.findings.finding import HarnessError, WrongCall
from harness.findings.reporter import Reporter
from harness.rules.anchor_fit import Coverage, coverage
from harness.storage.files import require_free, write_text
from harness.tools.scan.reading import ScanPlan, plan_files, plan_pipeline
from harness.tools.scan.survey import ScanReport, Survey, take_survey


def scan(
    files: PathLike | Iterable[PathLike],
    label_map: PathLike | None = None,
    *,
    workers: int | None = None,
    reporter: Reporter | None = None,
) -> ScanReport:
    """Checks every record, pixels included. The report has `findings`, `records` and `boxes`.

    A file that is missing or holds no records is a finding, as is a faulty label map.
    """
    with call_scope("scan", reporter) as reporter:
        if not (names := [arguments.as_written("files", n) for n in arguments.several(files)]):
            raise WrongCall("there are no files to scan")
        workers = arguments.workers(workers)
        map_path = arguments.as_written("label_map", label_map) if label_map else None
        try:
            return take_survey(plan_files(names, map_path), workers, reporter).report()
        except HarnessError as error:
            return ScanReport(list(error.findings), records=0, boxes=0)


def scan_records(
    files: Sequence[PathLike] = (),
    *,
    label_map: PathLike | None = None,
    pipeline: PathLike | None = None,
    set: Overrides = None,
    html: PathLike | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    on_survey: Callable[[Survey, Coverage | None], None],
    reporter: Reporter,
) -> ScanReport:
    """Does the work of `harness scan`. It calls `on_survey` first, in case the page fails."""
    names, workers = arguments.paths("files", files), arguments.workers(workers)
    label_map, pipeline, overrides = source_of_classes(label_map, pipeline, set)
    html = arguments.optional_path("html", html)
    if bool(names) == bool(pipeline):
        raise WrongCall("name the record files or give --pipeline, but not both")
    try:
        plan = plan_pipeline(pipeline, overrides) if pipeline else plan_files(names, label_map)
    except WrongCall:
        raise
    except HarnessError as error:  # These are results too, and a script expects its JSON.
        inputs = [str(path) for path in (*names, pipeline, label_map) if path]
        plan = ScanPlan([], list(error.findings), other_inputs=inputs)
    if html:
        require_free([html], [*plan.paths, *plan.other_inputs], overwrite=overwrite)
    survey = take_survey(plan, workers, reporter)
    trained = [split for split in survey.splits if split.reader.name == "train"]
    anchors = coverage(trained[0].examples(plan.tiling), plan.model) if trained else None
    on_survey(survey, anchors)
    if html:
        # Jinja2 is a quarter of the start-up time.
        from harness.tools.scan.page import render_page

        html.parent.mkdir(parents=True, exist_ok=True)
        write_text(html, render_page(survey, anchors))
        reporter.info(f"Wrote {html}")
    return survey.report()


def source_of_classes(
    label_map: PathLike | None, pipeline: PathLike | None, set: Overrides
) -> tuple[Path | None, Path | None, list[str]]:
    """Returns the three arguments, checked. A label map or a config may name the classes."""
    label_map = arguments.optional_path("label_map", label_map)
    pipeline, overrides = arguments.optional_path("pipeline", pipeline), arguments.overrides(set)
    if pipeline and label_map:
        raise WrongCall("--pipeline names its own label map; change it with --set")
    if overrides and not pipeline:
        raise WrongCall("--set changes a config, so it needs --pipeline")
    return label_map, pipeline, overrides
