"""harness.report"""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from harness.annotations.formats import WRITERS
from harness.annotations.writing.folder import require_room
from harness.api import arguments
from harness.api.arguments import Overrides, PathLike
from harness.api.scope import call_scope
from harness.config.schema import active
from harness.evaluation.result import tag_names
from harness.findings.finding import Finding, HarnessError, WrongCall, errors_in, stop
from harness.findings.reporter import SILENT, FindingLog, Reporter
from harness.inputs.skips import Skips
from harness.planning.job import Job
from harness.records.dataset import Dataset
from harness.rules import engine
from harness.rules.context import Context, LintOptions
from harness.runs import input_paths
from harness.runs.as_trained import config_for
from harness.runs.changes import side_by_side
from harness.runs.checkpoints import choose_checkpoint, step_of
from harness.runs.folder import RunFolder
from harness.runs.journal import read_entries
from harness.storage.files import require_free, write_text
from harness.tools.report.advice import next_steps
from harness.tools.report.analysis import Analysis, Split
from harness.tools.report.result import Curves, RunReport
from harness.tools.report.review import ReviewPlan, write_review
from harness.tools.report.text import Report, report_lines

TRAINING_SAMPLE = 500  # images


def report(
    runs: PathLike | Iterable[PathLike],
    *,
    html: PathLike | None = None,
    to: str | None = None,
    out: PathLike | None = None,
    pipeline: PathLike | None = None,
    set: Overrides = None,
    gpus: int | None = None,
    overwrite: bool = False,
    on_report: Callable[[Report], None] | None = None,
    reporter: Reporter | None = None,
) -> Report:
    """Explains a run's best checkpoint, or compares several runs.

    Keywords are the flags of `harness report`. `on_report` is given the result before the page is
    written.
    """
    with call_scope("report", reporter) as reporter:
        given = [arguments.place("runs", each) for each in arguments.several(runs)]
        if not given:
            raise WrongCall("runs must name at least one run folder")
        page = arguments.optional_path("html", html)
        config = arguments.optional_path("pipeline", pipeline)
        overrides, gpus = arguments.overrides(set), arguments.gpus(gpus)
        overwrite = arguments.switch("overwrite", overwrite)
        to, out = arguments.choice("to", to, (None, *WRITERS)), arguments.optional_path("out", out)
        if bool(to) != bool(out):
            raise WrongCall("--to and --out go together: the format to write, and its folder")
        if to and given[1:]:
            raise WrongCall("--to writes the labels that one run doubts, so name only one")
        log = FindingLog(reporter, "--format json")
        # Every run is checked before the first is scored, which takes a while.
        opened = [_open(each, config, overrides, log) for each in given]
        inputs = [path for run, _ in opened for path in _inputs(run)] if page or out else []
        if out:
            require_room(out, inputs, overwrite=overwrite)
        if page:
            require_free([page], inputs, overwrite=overwrite)
        most = None if to else TRAINING_SAMPLE
        reports = [_examine(run, context, most, gpus, log) for run, context in opened]
        log.report(_incomparable(reports))
        differences = side_by_side([run.config for run in reports])
        result = Report(runs=reports, differences=differences, findings=log.findings)
        reporter.result(*report_lines(result))
        if to and out:
            context, plan = opened[0][1], ReviewPlan(to, out, inputs, overwrite)
            label_map = context.label_map(context.train_reader) if context else None
            review = write_review(reports[0].analysis, label_map, plan, log)
            result = replace(result, review=review, findings=log.findings)
        if on_report:
            on_report(result)
        if page:
            from harness.tools.report.page import render_page  # Jinja2 is slow to import.

            page.parent.mkdir(parents=True, exist_ok=True)
            write_text(page, render_page(result))
            reporter.info(f"Wrote {page}")
        return result


def _open(
    given: PathLike, pipeline: Path | None, overrides: list[str], log: FindingLog
) -> tuple[RunReport, Context | None]:
    """Returns what the folder holds, and the checked config if it has evaluation records."""
    name, path = str(given), arguments.run_folder("runs", given)
    if not path.is_dir():
        remedy = "fix: name a run's folder, the --model_dir of train"
        raise stop("path-not-found", "there is no folder here", remedy, file=name)
    folder, checkpoint = RunFolder(path), choose_checkpoint(path)[0]
    source = config_for(checkpoint, pipeline, overrides, log)
    options = LintOptions(read_data=True, training=False)
    checked = engine.check(source, options, reporter=log.reporter)
    context, errors = checked.context, errors_in(checked.findings)
    step, entries = _step(checkpoint), read_entries(path / "metrics.jsonl")
    logged = next((e for e in reversed(entries) if e.get("step") == step and "metrics" in e), {})
    run = RunReport(
        model_dir=name,
        checkpoint=checkpoint,
        is_best=checkpoint.parent == path / "best",
        step=step,
        last_step=_step(folder.latest_checkpoint or checkpoint),
        config=context.document.message,
        source=source,
        pipeline=pipeline,
        overrides=overrides,
        on_training_images=bool(logged.get("on_training_images")),
        metrics=logged.get("metrics", {}),
        curves=Curves.of(entries),
        analysis=None,
    )
    if not errors:
        return run, context
    are_gone = all(error.code == "path-not-found" and not error.set_by for error in errors)
    if not entries or (context.eval_reader and not are_gone):
        raise HarnessError(*errors)
    warning = Finding(
        code="no-evaluation",
        severity="warning",
        message="there are no records to evaluate on, so the report has only what the run logged",
        file=name,
        details=tuple(error.message for error in errors),
    )
    log.report([warning])
    return run, None


def _inputs(run: RunReport) -> list[Path]:
    return [*input_paths.of_config(run.source), *input_paths.of_checkpoint(run.checkpoint)]


def _step(checkpoint: Path) -> int:
    """Returns a checkpoint's step, or 0 for a name such as model.ckpt."""
    return step_of(checkpoint) if checkpoint.name.rpartition("-")[2].isdecimal() else 0


def _examine(
    run: RunReport, context: Context | None, most: int | None, gpus: int | None, log: FindingLog
) -> RunReport:
    if context:
        job = Job.of(context, run.checkpoint)
        assert job.eval_data is not None
        skips = Skips(job.eval_data, log, "evaluation")

        from harness.evaluation.evaluator import Evaluator
        from harness.evaluation.replicas import use_replicas

        evaluator = Evaluator(job, skips, log.reporter, use_replicas(gpus))
        evaluation, training = evaluator.evaluate(run.checkpoint), None
        records = context.open_dataset(context.train_reader)
        if records and most and context.tiling:
            most = context.tiling.sample_size(records.sizes, most)
        if sample := _training_sample(records, most):
            training = Split("training", sample.dataset, evaluator.detect_records(sample))
        names = tag_names(job.class_names, active(job.config.model).num_classes)
        analysis = Analysis(Split("evaluation", job.eval_data, evaluation.scored), training, names)
        log.report(evaluation.diagnosis)
        run = replace(
            run,
            metrics=evaluation.metrics,
            analysis=analysis,
            diagnosis=evaluation.diagnosis,
            on_training_images=evaluation.on_training_images,
            left_out=evaluation.left_out,
        )
    return replace(run, next_steps=next_steps(run))


def _training_sample(dataset: Dataset | None, most: int | None) -> Skips | None:
    """Returns up to `most` training records, evenly spread. The run has named their faults."""
    if dataset is None or not dataset.usable.any():
        return None
    skips = Skips(dataset, FindingLog(SILENT))
    usable = skips.usable.nonzero()[0]
    skips.usable[:] = False
    skips.usable[usable[:: math.ceil(len(usable) / (most or len(usable)))]] = True
    return skips


def _incomparable(runs: list[RunReport]) -> list[Finding]:
    scored = {r.analysis.evaluation.dataset.fingerprint: r.model_dir for r in runs if r.analysis}
    path = "eval_input_reader.tf_record_input_reader.input_path"
    warning = Finding(
        code="run-data-differs",
        severity="warning",
        message=f"{' and '.join(scored.values())} are scored on different records or labels",
        details=(
            "their scores cannot be compared",
            f"fix: score them all on the same, with --set {path}=FILE",
        ),
    )
    found = [run.analysis for run in runs if run.analysis]
    datasets = (each.evaluation.dataset for each in found)
    files = {
        (data.keep_every, *(os.path.realpath(f.path) for f in data.files)) for data in datasets
    }
    if len(files) == 1 and any(each.names != found[0].names for each in found):
        warning = replace(
            warning,
            message=f"{' and '.join(scored.values())} know different classes",
            details=(
                "each is scored on the same records, but only on its own classes",
                "fix: compare the AP of each class that they share, and not their mAP",
            ),
        )
    return [warning] if len(scored) > 1 else []
