"""Finding what a user's path means, an export or a checkpoint, before TensorFlow loads."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from google.protobuf import text_format

from harness.config import messages
from harness.config.label_map import spelling
from harness.config.schema import active
from harness.config.source import Source
from harness.evaluation.analysis.errors import Threshold
from harness.findings.finding import Finding, HarnessError, WrongCall, stop
from harness.findings.reporter import FindingLog
from harness.inference.choosing import fastest_in, resizer_beside
from harness.inference.class_names import (
    config_beside,
    keypoint_names,
    label_map_of,
    names_of_export,
    read_names_or_list,
)
from harness.inference.manifest import (
    CONFIG,
    SAVED_MODEL,
    KeypointNames,
    as_threshold,
    changes_in,
    export_holding,
    is_as_exported,
    recorded_keypoint_names,
    recorded_threshold,
)
from harness.inference.predictor import BEST, MIN_SCORE, MinScore, Predictor
from harness.inference.runtimes import RUNTIMES, Runtime
from harness.inference.runtimes.base import Detect, Loading
from harness.inference.runtimes.saved_model import on_devices
from harness.inference.tiles import in_tiles
from harness.planning.job import Job
from harness.rules import engine
from harness.rules.context import Context, LintOptions
from harness.runs import input_paths
from harness.runs.as_trained import config_for
from harness.runs.changes import changes
from harness.runs.checkpoints import (
    checkpoints_in,
    choose_checkpoint,
    find_checkpoint,
    run_folder_of,
)
from harness.runs.journal import read_entries
from harness.runs.provenance import read_provenance
from harness.specs.architectures import published_model
from harness.specs.published import (
    CONFIG_FILE,
    HUB_NAMES,
    PREPROCESSOR_FILE,
    open_published,
    published_source,
)
from harness.specs.resizers import Resizer, Size
from harness.specs.tiles import USUAL_OVERLAP, Tiling
from harness.storage.files import unused_name

_DATA_BLOCKS = ("train_config", "train_input_reader", "eval_input_reader")


@dataclass(frozen=True, kw_only=True)
class StoredModel:
    """What a user's path means, settled before TensorFlow loads."""

    path: Path
    class_names: dict[int, str]
    load_detect: Callable[[], Detect]
    keypoint_names: KeypointNames
    threshold: Threshold | None
    files: list[Path]  # that it is read from
    resizer: Resizer = field(default_factory=Resizer)
    tiling: Tiling | None = None
    built_in: Tiling | None = None  # the tiles into which `load_detect` cuts images by itself

    def load(self) -> Predictor:
        detect = in_tiles(self.load_detect(), self.tiling, self.built_in)
        resizer = Resizer() if self.tiling else self.resizer  # It never sees the whole image.
        return Predictor(detect, self.class_names, self.keypoint_names, resizer, self.tiling)

    def with_tiles(self, size: Size | None, overlap: float | None) -> "StoredModel":
        """Returns the model on the user's tiles. What they leave out stays as the model has it."""
        if size is None and overlap is None:
            return self
        if not (size := size or (self.tiling.size if self.tiling else None)):
            raise WrongCall("--tile_overlap needs --tile, as this model has no tiles of its own")
        own = self.tiling.overlap if self.tiling else USUAL_OVERLAP
        return replace(self, tiling=Tiling(*size, own if overlap is None else overlap))

    def min_score(self, given: MinScore | None) -> float:
        """Returns the number that `given` means. The default is the best, if that is known."""
        if given is not None and given != BEST:
            return float(given)
        if self.threshold:
            return self.threshold.score
        if given is None:
            return MIN_SCORE
        raise stop(
            "threshold-unknown",
            "no best threshold is recorded for this model",
            "fix: export it again, where the config's evaluation records can be read",
            "or: give --min_score the number that harness report shows",
            file=str(self.path),
        )

    def about_min_score(self) -> str:
        """Says what the default threshold is, and why."""
        why = "its best threshold" if self.threshold else "as its best threshold is not known"
        return f"keeping scores from {self.min_score(None):g}, {why}"


def find_stored(
    given: Path | str, label_map: Path | None, log: FindingLog, *, use_gpu: bool
) -> StoredModel:
    """Finds an export or a file of it, a checkpoint, a run's best or newest, or a published one."""
    if isinstance(given, str):
        return _from_published(given, label_map, log, use_gpu)
    for place in filter(None, (given, export_holding(given))):
        if found := find_model(place):
            runtime, path = found
            runs = fastest_in(place, use_gpu=use_gpu) if path.parent == place else None
            if runs and path.name != SAVED_MODEL:  # Someone has removed the SavedModel.
                runtime, path = find_model(runs) or found
            return _from_export(runtime, path, runs or path, label_map, log, use_gpu)
    if checkpoints_in(given) or checkpoints_in(given / "best"):
        return _from_checkpoint(choose_checkpoint(given)[0], label_map, log, use_gpu)
    if given.suffix == ".index" or os.path.isfile(f"{given}.index"):
        return _from_checkpoint(find_checkpoint(given), label_map, log, use_gpu)
    if source := published_source(str(given)):
        return _from_published(source, label_map, log, use_gpu)
    raise stop(
        "export-unreadable" if given.exists() else "path-not-found",
        "there is no exported model here, and no run with a checkpoint",
        "fix: name a run folder, an export's folder, or a .tflite, .onnx or .pb file",
        f"or: name a published detector: {', '.join(HUB_NAMES)}, hf://OWNER/NAME or its folder",
        file=str(given),
    )


def _from_export(
    runtime: Runtime, path: Path, runs: Path, label_map: Path | None, log: FindingLog, use_gpu: bool
) -> StoredModel:
    """Describes the model at `path`. The file that `runs` gives the same detections."""
    own = runtime.describe(path)
    is_exported = runs.is_file() and is_as_exported(runs)
    recorded = recorded_threshold(path)
    is_config_kept = is_exported and is_as_exported(runs.with_name(CONFIG))
    runner = next(each for each in RUNTIMES if each.find(runs))
    tiling = (own if runs == path else runner.describe(runs)).tiling

    def load() -> Detect:
        log.report([] if is_exported else changes_in(runs))
        config = document.message if (document := config_beside(runs)) else None
        return runner.load(runs, Loading(use_gpu=use_gpu, report=log.report, config=config))

    return StoredModel(
        path=runs,
        class_names=names_of_export(runtime, path, label_map, own.class_names, log.report),
        load_detect=load,
        keypoint_names=own.keypoint_names or recorded_keypoint_names(path),
        threshold=(recorded or own.threshold) if is_exported else (own.threshold or recorded),
        files=[runs, *input_paths.of_model(path)],
        resizer=(resizer_beside(runs) if is_config_kept else own.resizer) or Resizer(),
        tiling=tiling,
        built_in=tiling if runner.tiles_itself else None,
    )


def find_model(given: Path) -> tuple[Runtime, Path] | None:
    return next(((runtime, path) for runtime in RUNTIMES if (path := runtime.find(given))), None)


def not_an_export(given: Path) -> HarnessError:
    remedy = "fix: name the folder that harness export wrote, or a .tflite, .onnx or .pb file"
    if kept := checkpoints_in(given) or checkpoints_in(given.parent):
        run = run_folder_of(kept[-1])
        out = unused_name("exported")
        config = [] if (run / CONFIG).is_file() else ["--pipeline", "CONFIG"]
        command = shlex.join(["harness", "export", "--model_dir", str(run), *config, "--out", out])
        remedy = f"fix: checkpoints must be exported first, with {command}"
    code = "export-unreadable" if given.exists() else "path-not-found"
    return stop(code, "there is no exported model here", remedy, file=str(given))


def _from_checkpoint(
    checkpoint: Path, label_map: Path | None, log: FindingLog, use_gpu: bool
) -> StoredModel:
    """Describes a checkpoint, with the model block and class names that it was trained with."""
    if not (read_provenance(checkpoint) or (run_folder_of(checkpoint) / CONFIG).is_file()):
        raise not_an_export(checkpoint.parent)  # Only export takes a config.
    source = config_for(checkpoint, None, (), log, reads_records=False)
    context, errors = check_model(source)
    if errors:
        raise HarnessError(*errors)
    config = Job.of(context, checkpoint).config
    labels, count = label_map or label_map_of(context.root), active(config.model).num_classes
    names = read_names_or_list(labels, checkpoint, log.report, count, is_given=bool(label_map))

    def load() -> Detect:
        from harness.inference.serving import load_checkpoint

        return on_devices(lambda: load_checkpoint(config, checkpoint), use_gpu)

    return StoredModel(
        path=checkpoint,
        class_names=names,
        load_detect=load,
        keypoint_names=keypoint_names(config),
        threshold=logged_threshold(checkpoint, config),
        files=list(input_paths.of_checkpoint(checkpoint)),
        tiling=Tiling.of(config),
    )


def _from_published(
    source: str, label_map: Path | None, log: FindingLog, use_gpu: bool
) -> StoredModel:
    """Describes a detector that transformers saved, with its own classes and input size."""
    published, config = open_published(source), messages.Pipeline()
    config.model.CopyFrom(published_model(published, log.reporter))
    if errors := check_model(Source.of(text_format.MessageToString(config)))[1]:
        raise published.refusal(f"its settings cannot work: {errors[0].message}")
    names, weights = published.class_names, Path(published.weights)
    if label_map:
        names = read_names_or_list(label_map, weights, log.report, len(names), is_given=True)
        _require_same_ids(published.class_names, names, label_map)

    def load() -> Detect:
        from harness.inference.serving import load_checkpoint

        return on_devices(lambda: load_checkpoint(config, published), use_gpu)

    return StoredModel(
        path=weights,
        class_names=names,
        load_detect=load,
        keypoint_names={},
        threshold=None,
        files=[weights, weights.with_name(CONFIG_FILE), weights.with_name(PREPROCESSOR_FILE)],
    )


def _require_same_ids(own: dict[int, str], given: dict[int, str], label_map: Path) -> None:
    """Stops if a label map has one of the model's classes under another id. It may rename them."""
    ids = {spelling(name): number for number, name in own.items()}
    for number, name in given.items():
        if ids.get(spelling(name), number) != number and own.get(number) != name:
            raise stop(
                "label-map-invalid",
                f'"{name}" is class {number} here, and class {ids[spelling(name)]} in the model',
                "its detections would get the names of other classes",
                "fix: leave out --label_map, as the model has its own names",
                file=str(label_map),
            )


def check_model(source: Source) -> tuple[Context, list[Finding]]:
    """Returns the errors that affect the model. Running it needs no file that a config names."""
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


def logged_threshold(checkpoint: Path, config: messages.Pipeline) -> Threshold | None:
    """Returns the threshold that the run found for this checkpoint, if it suits this config."""
    folder = run_folder_of(checkpoint)
    if checkpoint.parent not in (folder, folder / "best"):  # An earlier best is another run's.
        return None
    if not (trained := read_provenance(checkpoint)):
        return None
    # A copy of a label map is read where the file is gone, and that changes nothing.
    paths = (c.path for c in changes(trained.config, config) if "label_map_path" not in c.path)
    if any(path.startswith(("model.", "eval_", "harness.tiles")) for path in paths):
        return None
    entries = reversed(read_entries(folder / "metrics.jsonl"))
    own = (e for e in entries if "threshold" in e and checkpoint.name == f"ckpt-{e.get('step')}")
    return as_threshold(next(own, {}).get("threshold"))
