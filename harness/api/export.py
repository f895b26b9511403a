"""harness.export"""

import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from harness.api import arguments
from harness.api.arguments import Overrides, PathLike
from harness.api.scope import call_scope
from harness.config import messages
from harness.config.document import parse
from harness.config.schema import active, chosen
from harness.config.source import Source
from harness.evaluation.analysis.errors import Threshold
from harness.exporting import publishing
from harness.exporting.formats import FORMATS, ExportFormat
from harness.exporting.formats.detect_tflite import MAX_DETECTIONS
from harness.exporting.plan import (
    ExportOptions,
    ExportPlan,
    OutputSet,
    TfliteKind,
    TfliteLayout,
    plan_export,
)
from harness.findings.finding import Finding, WrongCall
from harness.findings.reporter import SILENT, FindingLog, Reporter
from harness.inference.loading import check_model
from harness.inference.runtimes.base import InputType
from harness.runs.as_trained import config_for
from harness.runs.checkpoints import choose_checkpoint, find_checkpoint
from harness.runs.folder import RunFolder
from harness.runs.provenance import read_provenance
from harness.specs.resizers import build_resizer
from harness.storage.files import staging
from harness.text import short_path

TFLITE_KINDS = get_args(TfliteKind)
TFLITE_LAYOUTS = get_args(TfliteLayout)
INPUT_TYPES = get_args(InputType)
OUTPUT_SETS = get_args(OutputSet)
MOST_DETECTIONS = 10_000

# Overrides of these change what a model detects, and leave its weights as they are.
_AROUND_THE_NETWORK = re.compile(r"[^=]*\.(image_resizer|post_processing|base_anchor_|tiles)")


@dataclass(frozen=True, kw_only=True)
class ExportResult:
    out: Path
    checkpoint: Path  # the one that was exported
    files: list[str]  # the names that were written in `out`
    checks: dict[str, str] = field(repr=False)  # what the check of each model saw, by its name
    findings: list[Finding] = field(repr=False)
    threshold: Threshold | None = None  # the default `min_score`
    # The mAP of "checkpoint" and of each model, by its name. It is empty if nothing was scored.
    scores: dict[str, float] = field(default_factory=dict)


def export(
    model_dir: PathLike | None = None,
    *,
    out: PathLike,
    pipeline: PathLike | None = None,
    checkpoint: PathLike | None = None,
    set: Overrides = None,
    tflite: TfliteKind | bool | None = None,
    tflite_layout: TfliteLayout | None = None,
    max_detections: int | None = None,
    onnx: bool = False,
    calibration_images: PathLike | Iterable[PathLike] | None = None,
    label_map: PathLike | None = None,
    overwrite: bool = False,
    input_type: InputType | None = None,
    outputs: OutputSet = "all",
    accept_accuracy_loss: bool = False,
    reporter: Reporter | None = None,
) -> ExportResult:
    """Exports a run's best checkpoint, else its newest; or any `checkpoint` under a `pipeline`.

    Keywords are the flags of `harness export`, and `tflite=True` is "float". Nothing appears in
    `out` until each model has been run, compared with the checkpoint, and scored.
    """
    with call_scope("export", reporter) as reporter:
        config_path = arguments.optional_path("pipeline", pipeline)
        prefix = arguments.optional_path("checkpoint", checkpoint)
        if model_dir is None and not prefix:
            raise WrongCall("give --model_dir, or --checkpoint")
        if isinstance(tflite, bool):
            tflite = "float" if tflite else None
        if tflite_layout and tflite is None:
            tflite = "float"
        rows = arguments.optional_number("max_detections", max_detections, 1, MOST_DETECTIONS)
        images = [] if calibration_images is None else calibration_images
        options = ExportOptions(
            out=arguments.path("out", out),
            tflite=arguments.choice("tflite", tflite, (None, *TFLITE_KINDS)),
            tflite_layout=arguments.choice("tflite_layout", tflite_layout, (None, *TFLITE_LAYOUTS)),
            max_detections=rows or MAX_DETECTIONS,
            onnx=arguments.switch("onnx", onnx),
            input_type=arguments.choice("input_type", input_type, (None, *INPUT_TYPES))
            or "image_tensor",
            outputs=arguments.choice("outputs", outputs, OUTPUT_SETS),
            accept_accuracy_loss=arguments.switch("accept_accuracy_loss", accept_accuracy_loss),
            calibration_images=arguments.paths("calibration_images", images),
            label_map=arguments.optional_path("label_map", label_map),
            overwrite=arguments.switch("overwrite", overwrite),
        )
        overrides = arguments.overrides(set)
        if options.calibration_images and options.tflite != "int8":
            raise WrongCall("--calibration_images is for --tflite int8")
        if rows and not options.tflite_layout:
            raise WrongCall(
                "--max_detections is for --tflite_layout; "
                "the other formats follow the config's post-processing, which --set changes"
            )

        folder = None if model_dir is None else arguments.run_folder("model_dir", model_dir)
        if prefix:
            prefix, which = find_checkpoint(prefix), "the checkpoint named"
        else:
            assert folder
            prefix, which = choose_checkpoint(folder)
        if folder and not config_path:
            config_path = RunFolder(folder).config_path
        log = FindingLog(reporter)
        source = config_for(prefix, config_path, overrides, log)
        trained = _trained_config(prefix, config_path, overrides, source)
        formats = [format for format in FORMATS if format.is_wanted(options)]
        plan = plan_export(source, trained, prefix, options, formats, log)
        return _export(plan, formats, which, log)


def _trained_config(
    checkpoint: Path, pipeline: Path | None, overrides: list[str], exported: Source
) -> messages.Pipeline | None:
    """Finds the config under which the checkpoint has its own mAP. None means the export's."""
    if provenance := read_provenance(checkpoint):
        return provenance.config
    kept = [one for one in overrides if not _AROUND_THE_NETWORK.match(one)]
    if kept == overrides:
        return None
    context, errors = check_model(config_for(checkpoint, pipeline, kept, FindingLog(SILENT)))
    config = context.document.message
    if errors or _is_grayscale(config) != _is_grayscale(parse(exported).message):
        return None  # The overrides may be what fixes it, or what makes the weights fit.
    return config


def _is_grayscale(config: messages.Pipeline) -> bool:
    resizer = active(config.model).image_resizer if chosen(config.model) else None
    return bool(resizer and chosen(resizer) and build_resizer(resizer).grayscale)


def _export(
    plan: ExportPlan, formats: list[ExportFormat], which: str, log: FindingLog
) -> ExportResult:
    out = plan.options.out
    # TensorFlow cannot read from every path that a user may choose, so it writes elsewhere.
    with staging(out) as hidden, tempfile.TemporaryDirectory() as scratch:
        averaged = ", with its moving averages" if plan.averaged else ""
        log.reporter.info(f"Exporting {short_path(str(plan.checkpoint))} ({which}){averaged}")

        from harness.exporting.exporter import Exporter
        from harness.runtime.tf_devices import use_devices

        use_devices(gpus=0)  # It leaves the GPUs to a run that may still be going.
        exporter = Exporter(plan, log, Path(scratch))
        checks = exporter.write(format.write for format in formats)
        files = sorted(os.listdir(exporter.folder))
        publishing.publish(exporter.folder, hidden, out, overwrite=plan.options.overwrite)
    log.reporter.result(
        exporter.checks.heading,
        *(f"  {name}: {verdict}" for name, verdict in checks.items()),
        *exporter.accuracy.lines(),
        _threshold_line(exporter.threshold),
        f"Wrote {out}: {', '.join(files)}",
    )
    return ExportResult(
        out=out,
        checkpoint=plan.checkpoint,
        files=files,
        checks=checks,
        findings=log.findings,
        threshold=exporter.threshold,
        scores=exporter.accuracy.scores,
    )


def _threshold_line(threshold: Threshold | None) -> str:
    if not threshold:
        return "No threshold is recommended, as there are no evaluation records to choose it on."
    score, precision, recall, f1 = threshold
    best = f"For harness predict, the default --min_score is {score:g}"
    if not f1:
        return f"{best}, as no detection is right at any score."
    return f"{best}, for precision {precision:.2f} and recall {recall:.2f}."
