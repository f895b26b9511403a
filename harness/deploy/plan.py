"""What an export will be made from, settled before TensorFlow loads."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.config import messages
from harness.config.document import parse
from harness.config.paths import KEYPOINT_MAP
from harness.config.schema import active
from harness.config.source import Source
from harness.config.syntax import quote, remove_field
from harness.deploy import layout
from harness.deploy.class_names import label_map_of, read_names
from harness.deploy.formats import FORMATS, ExportFormat
from harness.deploy.samples import Samples, for_calibration
from harness.deploy.signature import InputType, OutputSet
from harness.findings.finding import Finding, HarnessError, errors_in, stop
from harness.findings.reporter import FindingLog
from harness.planning.job import Job
from harness.rules import engine
from harness.rules.context import Context, LintOptions
from harness.runs.changes import Change, changes

TfliteKind = Literal["float", "int8"]
TfliteLayout = Literal["tf1", "tf2"]

_DATA_BLOCKS = ("train_config", "train_input_reader", "eval_input_reader")


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    out: Path
    input_type: InputType
    outputs: OutputSet
    onnx: bool
    tflite: TfliteKind | None
    tflite_layout: TfliteLayout | None
    max_detections: int  # of a layout
    calibration_images: list[Path]
    label_map: Path | None
    accept_accuracy_loss: bool
    overwrite: bool


@dataclass(frozen=True, kw_only=True)
class ExportPlan:
    options: ExportOptions
    context: Context
    job: Job
    trained: messages.Pipeline  # the job's config, with the model block of its training
    checkpoint: Path
    label_map: Path | None
    class_names: dict[int, str]
    formats: list[ExportFormat]
    calibration: Samples | None  # for int8

    @property
    def averaged(self) -> bool:
        return self.job.config.eval_config.use_moving_averages

    @property
    def changes(self) -> list[Change]:
        """How the exported model block differs from training's."""
        return list(changes(self.trained.model, self.job.config.model, "model"))

    @property
    def portable_config(self) -> str:
        """Without the block that other tools cannot parse, unless the network depends on it."""
        source = self.job.source
        blocks = (parse(source).root / "harness").nodes
        text = source.edited([remove_field(source, block) for block in blocks]).text
        if backbone := self.job.config.harness.model_garden_backbone:
            return f"{text.rstrip()}\n\nharness {{ model_garden_backbone: {quote(backbone)} }}\n"
        return text


def plan_export(
    source: Source,
    trained: messages.Pipeline | None,
    checkpoint: Path,
    options: ExportOptions,
    log: FindingLog,
) -> ExportPlan:
    """`source` is the config to export under, and `trained` the one that made the checkpoint."""
    context, findings = check_model(source)
    formats = [format for format in FORMATS if format.is_wanted(options)]
    findings = findings or [each for format in formats for each in format.check(context, options)]
    if errors_in(findings):
        raise HarnessError(*findings)
    log.report(findings)
    job = Job.of(context, checkpoint)
    label_map = options.label_map or label_map_of(context.root)
    class_names = read_names(label_map, Path(job.source.path), log.report)
    if options.label_map:
        _require_same_ids(options.label_map, class_names, job.class_names)
    files = [name for format in formats for name in format.files]
    inputs = [Path(source.path), checkpoint, *filter(None, [label_map])]
    layout.require_apart(options.out, inputs)
    layout.require_replaceable(options.out, files, overwrite=options.overwrite)
    calibration = None
    if options.tflite == "int8":
        calibration = for_calibration(context, options.calibration_images, log.report)
    return ExportPlan(
        options=options,
        context=context,
        job=job,
        trained=_with_model_of(trained, job.config) if trained else job.config,
        checkpoint=checkpoint,
        label_map=label_map,
        class_names=class_names,
        formats=formats,
        calibration=calibration,
    )


def _with_model_of(trained: messages.Pipeline, config: messages.Pipeline) -> messages.Pipeline:
    result = copy.deepcopy(config)
    result.model.CopyFrom(trained.model)
    if path := getattr(active(config.model), KEYPOINT_MAP, ""):  # Training's file may be gone.
        setattr(active(result.model), KEYPOINT_MAP, path)
    return result


def _require_same_ids(label_map: Path, names: dict[int, str], trained: dict[int, str]) -> None:
    """Another label map may rename classes, but a name at another id would mislabel them."""
    ids = {name: number for number, name in trained.items()}
    for number, name in names.items():
        if trained.get(number) != name and name in ids:
            raise stop(
                "model-classes-differ",
                f'"{name}" is class {number} here, and class {ids[name]} in the config',
                "the export would give its detections the wrong names",
                "fix: export without --label_map, or keep each class at its id",
                file=str(label_map),
            )


def check_model(source: Source) -> tuple[Context, list[Finding]]:
    """The errors that bear on the model. An export needs none of the files that a config names."""
    checked = engine.check(source, LintOptions(training=False))
    document = checked.context.document
    spans = [
        (_position(source, node.start), _position(source, node.end))
        for name in _DATA_BLOCKS
        for node in (document.root / name).nodes
    ]

    def is_about_data(finding: Finding) -> bool:
        if finding in document.findings or finding.file != source.path:
            return False
        if not checked.context.eval_reader and "eval_input_reader" in finding.message:
            return True
        return any(start <= (finding.line or 0, finding.column or 0) < end for start, end in spans)

    errors = [f for f in checked.findings if f.severity == "error" and not is_about_data(f)]
    return checked.context, errors


def _position(source: Source, offset: int) -> tuple[int, int]:
    return source.line_number(offset), offset - source.line_start(offset) + 1
