"""Scoring an exported model on the evaluation records, in its own runtime."""

from pathlib import Path

from harness.config.label_map import read_label_map
from harness.config.schema import active
from harness.evaluation.metrics.scored_image import ScoredImage
from harness.evaluation.result import Evaluation, summarise
from harness.findings.fault import errors_among
from harness.findings.finding import Finding, stop
from harness.findings.reporter import FindingLog
from harness.inference.class_names import names_by_line
from harness.inference.manifest import LABEL_MAP, changes_in
from harness.inference.runtimes import Runtime
from harness.inference.runtimes.base import Detect, DetectionFailed, Loading
from harness.inference.tiles import in_tiles
from harness.inputs.skips import Skips
from harness.planning.job import Job
from harness.records.dataset import Dataset
from harness.specs.architectures import architecture_of
from harness.specs.tiles import Tiling
from harness.structures import Detections
from harness.text import printable


def score_model(
    runtime: Runtime, path: Path, job: Job, log: FindingLog, use_gpu: bool
) -> Evaluation:
    """Scores the model at `path`. The result has no losses, as an export has no training code."""
    assert job.eval_data is not None
    dataset, by_id = job.eval_data, {}
    skips, num_classes = Skips(dataset, log, "evaluation"), active(job.config.model).num_classes
    log.report(changes_in(path) + _other_classes(runtime, path, job))
    detect = runtime.load(path, Loading(use_gpu=use_gpu, report=log.report, config=job.config))
    own = runtime.describe(path).tiling
    log.report(_other_tiles(path, own, Tiling.of(job.config)))
    if tiling := own or Tiling.of(job.config):
        detect = in_tiles(detect, tiling, own if runtime.tiles_itself else None)
    with log.reporter.progress("Evaluating", len(dataset)) as advance:
        for record_id in range(len(dataset)):
            advance(1)
            if not skips.usable[record_id]:
                continue
            if errors := errors_among(dataset.diagnose(record_id)):
                skips.add(record_id, errors[0])
                continue
            found = _detected(detect, path, dataset, record_id)
            if unknown := {n for n in found.classes.tolist() if not 1 <= n <= num_classes}:
                raise stop(
                    "model-classes-differ",
                    f"this model gives class {max(unknown)}, and num_classes is {num_classes}",
                    "fix: give --pipeline the config that the model was trained with",
                    file=str(path),
                )
            size, truth = dataset.size(record_id), dataset.instances(record_id)
            by_id[record_id] = ScoredImage(size, truth, found)
    skips.require_usable()
    log.report(_unscored(path, job, next(iter(by_id.values())).detections))
    return summarise(job, path, by_id, losses={})


def _detected(detect: Detect, path: Path, dataset: Dataset, record_id: int) -> Detections:
    try:
        return detect(dataset.pixels(record_id))
    except DetectionFailed as error:
        message = f"the model failed on {dataset.describe(record_id)}: {error}"
        remedy = "fix: if the image is large, scale it down; otherwise export again"
        raise stop("prediction-failed", message, remedy, file=str(path)) from None


def _other_tiles(path: Path, own: Tiling | None, given: Tiling | None) -> list[Finding]:
    if not given or given == own:
        return []
    if own:
        message = f"this model is scored on its own {own}, and the config has {given}"
        remedy = "fix: to score other tiles, export with them, or evaluate the checkpoint"
    else:
        message = f"this model has no tiles of its own, and is scored on the config's {given}"
        remedy = "fix: to get these detections from it, give harness predict the same --tile"
    finding = Finding(
        code="run-config-differs",
        severity="warning",
        message=message,
        file=str(path),
        details=(remedy,),
    )
    return [finding]


def _unscored(path: Path, job: Job, found: Detections) -> list[Finding]:
    is_wanted = {
        "masks": job.eval_data and job.eval_data.mask_kind,
        "keypoints": architecture_of(job.config.model).keypoint_sets,
    }
    return [
        Finding(
            code="model-output-missing",
            severity="warning",
            message=f"the config has {name}, and this model gives none, so they are not scored",
            file=str(path),
            details=("fix: export the checkpoint with harness export, which includes them",),
        )
        for name, wanted in is_wanted.items()
        if wanted and name not in found.columns()
    ]


def _other_classes(runtime: Runtime, path: Path, job: Job) -> list[Finding]:
    """Checks class names, since a model with another label map would silently score low."""
    label_map = read_label_map(path.resolve().parent / LABEL_MAP)[0]
    own = runtime.describe(path).class_names or names_by_line(runtime.labels(path), is_packed=True)
    names = own or (label_map.names if label_map else {})
    ids = {name: number for number, name in job.class_names.items()}
    for number, name in names.items():
        if name in ids and job.class_names.get(number) != name:
            message = f'"{name}" is class {number} in this model, and {ids[name]} in the config'
            remedy = "fix: set eval_input_reader.label_map_path to the label map of the export"
            raise stop("model-classes-differ", message, remedy, file=str(path))
    for number, wanted in job.class_names.items():
        name, nameless = names.get(number, wanted), f"class {number}"
        if printable(name).strip() != printable(wanted).strip() and nameless not in (name, wanted):
            warning = Finding(
                code="model-classes-differ",
                severity="warning",
                message=f'class {number} is "{name}" in this model, and "{wanted}" in the config',
                file=str(path),
                details=("fix: unless that is a renaming, use the label map that it trained with",),
            )
            return [warning]
    return []
