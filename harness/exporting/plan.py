"""What an export will be made from, settled before TensorFlow loads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from harness.config import messages
from harness.config.document import Field, parse
from harness.config.paths import record_files
from harness.config.source import Source
from harness.config.syntax import quote, remove_field
from harness.exporting import publishing
from harness.exporting.samples import Samples, for_calibration, for_scoring
from harness.findings.finding import Finding, HarnessError, errors_in, stop
from harness.findings.reporter import FindingLog
from harness.inference.class_names import label_map_of, read_names
from harness.inference.loading import check_model
from harness.inference.runtimes.base import InputType
from harness.planning.job import Job
from harness.rules.context import Context
from harness.runs.as_trained import with_model_of
from harness.runs.changes import Change, changes
from harness.specs.tiles import Tiling

TfliteKind = Literal["float", "int8"]
TfliteLayout = Literal["tf1", "tf2"]
OutputSet = Literal["all", "main"]  # The main ones are the detections and their count.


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


class PlannedFormat(Protocol):
    """The part of an `ExportFormat` that is needed before TensorFlow loads."""

    @property
    def files(self) -> tuple[str, ...]: ...

    @property
    def check(self) -> Callable[[Context, ExportOptions], list[Finding]]: ...


@dataclass(frozen=True, kw_only=True)
class ExportPlan:
    options: ExportOptions
    context: Context
    job: Job
    trained: messages.Pipeline  # the job's config, with the model block of its training
    checkpoint: Path
    label_map: Path | None
    class_names: dict[int, str]
    held_out: Samples  # to score on
    calibration: Samples | None  # for int8

    @property
    def averaged(self) -> bool:
        return self.job.config.eval_config.use_moving_averages

    @property
    def changes(self) -> list[Change]:
        """Lists how the exported model block and tiles differ from training's."""
        found = changes(self.trained, self.job.config)
        return [change for change in found if change.path.startswith("model.") or change.is_tiling]

    @property
    def tiling(self) -> Tiling | None:
        return Tiling.of(self.job.config)

    @property
    def portable_config(self) -> str:
        """Returns the config without our own block, except for what the detections depend on."""
        source = self.job.source
        blocks = (parse(source).root / "harness").nodes
        text = source.edited([remove_field(source, block) for block in blocks]).text
        kept = [f"tiles {tiling.block}"] if (tiling := Tiling.of(self.job.config)) else []
        if backbone := self.job.config.harness.model_garden_backbone:
            kept.append(f"model_garden_backbone: {quote(backbone)}")
        return f"{text.rstrip()}\n\nharness {{ {' '.join(kept)} }}\n" if kept else text


def plan_export(
    source: Source,
    trained: messages.Pipeline | None,
    checkpoint: Path,
    options: ExportOptions,
    formats: Sequence[PlannedFormat],
    log: FindingLog,
) -> ExportPlan:
    """Checks all that needs no TensorFlow. `trained` is the config that made the checkpoint."""
    context, findings = check_model(source)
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
    publishing.require_apart(options.out, inputs)
    publishing.require_replaceable(options.out, files, overwrite=options.overwrite)
    # Records may still have the names of training, or already those of --label_map.
    contexts = [context, *_with_label_map(context, options.label_map)]
    for_eval = max(contexts, key=lambda each: _usable_boxes(each, each.eval_reader))
    held_out, calibration = for_scoring(for_eval, checkpoint), None
    if not (options.accept_accuracy_loss or held_out.has_objects):
        _require_nothing_to_score(for_eval)
    if options.tflite == "int8":
        for_train = max(contexts, key=lambda each: _usable_boxes(each, each.train_reader))
        calibration = for_calibration(for_train, options.calibration_images, log.report)
    return ExportPlan(
        options=options,
        context=context,
        job=job,
        trained=with_model_of(trained, job.config) if trained else job.config,
        checkpoint=checkpoint,
        label_map=label_map,
        class_names=class_names,
        held_out=held_out,
        calibration=calibration,
    )


def _with_label_map(context: Context, label_map: Path | None) -> list[Context]:
    """Returns the context that reads the records through this label map, if one is given."""
    if not label_map:
        return []
    path = quote(str(label_map.absolute()))
    readers = filter(None, (context.train_reader, context.eval_reader))
    edits = [(reader / "label_map_path").assign(path) for reader in readers if reader.nodes]
    return [check_model(context.document.source.edited(edits))[0]]


def _usable_boxes(context: Context, reader: Field | None) -> int:
    return dataset.box_count if (dataset := context.open_dataset(reader)) else 0


def _require_nothing_to_score(context: Context) -> None:
    """Stops if there are evaluation records with boxes, given that none could be used."""
    paths = record_files(context.eval_reader) if context.eval_reader else []
    files = [
        file for p in paths if not isinstance(file := context.files.record_file(p), HarnessError)
    ]
    if not any(len(file.index.boxes) for file in files):
        return
    if dataset := context.open_dataset(context.eval_reader):
        errors = (fault.message for _, fault in dataset.faults if fault.severity == "error")
        cause = next(errors, "their images cannot be decoded")
    else:
        cause = "their label map, or one of their files, cannot be read"
    raise stop(
        "export-not-scored",
        "no box of the evaluation records can be used, so the export's accuracy cannot be checked",
        cause,
        "fix: correct that; if classes were renamed or the label map has moved, name it with "
        "--label_map",
        "or: add --accept_accuracy_loss, to export without a score",
        file=files[0].path,
    )


def _require_same_ids(label_map: Path, names: dict[int, str], trained: dict[int, str]) -> None:
    """Stops if a name has another id than in training. Renaming a class is allowed."""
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
