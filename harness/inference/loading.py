"""Finding what a user's path means, an export or a checkpoint, before TensorFlow loads."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.config import messages
from harness.config.schema import active
from harness.config.source import Source
from harness.evaluation.analysis.errors import Threshold
from harness.findings.finding import Finding, HarnessError, stop
from harness.findings.reporter import FindingLog
from harness.inference.class_names import (
    config_beside,
    keypoint_names,
    label_map_of,
    names_of_export,
    read_names_or_list,
)
from harness.inference.manifest import (
    CONFIG,
    KeypointNames,
    as_threshold,
    changes_in,
    recorded_keypoint_names,
    recorded_threshold,
)
from harness.inference.predictor import BEST, MinScore, Predictor
from harness.inference.runtimes import RUNTIMES, Runtime
from harness.inference.runtimes.base import Detect, Loading
from harness.inference.runtimes.saved_model import on_devices
from harness.planning.job import Job
from harness.rules import engine
from harness.rules.context import Context, LintOptions
from harness.runs.as_trained import config_for
from harness.runs.changes import changes
from harness.runs.checkpoints import checkpoints_in, run_folder_of
from harness.runs.journal import read_entries
from harness.runs.provenance import read_provenance
from harness.storage.files import unused_name

_DATA_BLOCKS = ("train_config", "train_input_reader", "eval_input_reader")


@dataclass(frozen=True)
class StoredModel:
    """What a user's path means, settled before TensorFlow loads."""

    path: Path
    class_names: dict[int, str]
    load_detect: Callable[[bool], Detect]  # given whether it may use a GPU
    keypoint_names: KeypointNames
    threshold: Threshold | None

    def load(self, *, use_gpu: bool) -> Predictor:
        return Predictor(self.load_detect(use_gpu), self.class_names, self.keypoint_names)


def find_export(given: Path, label_map: Path | None, log: FindingLog) -> StoredModel | None:
    if not (found := find_model(given)):
        return None
    runtime, path = found
    names = names_of_export(runtime, path, label_map, log.report)

    def load(use_gpu: bool) -> Detect:
        log.report(changes_in(path))
        config = document.message if (document := config_beside(path)) else None
        return runtime.load(path, Loading(use_gpu=use_gpu, report=log.report, config=config))

    return StoredModel(path, names, load, recorded_keypoint_names(path), recorded_threshold(path))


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


def from_checkpoint(checkpoint: Path, label_map: Path | None, log: FindingLog) -> StoredModel:
    """Describes a checkpoint, with the model block and class names that it was trained with."""
    source = config_for(checkpoint, None, (), log, reads_records=False)
    context, errors = check_model(source)
    if errors:
        raise HarnessError(*errors)
    config = Job.of(context, checkpoint).config
    labels, count = label_map or label_map_of(context.root), active(config.model).num_classes
    names = read_names_or_list(labels, checkpoint, log.report, count, is_given=bool(label_map))

    def load(use_gpu: bool) -> Detect:
        from harness.inference.serving import load_checkpoint

        return on_devices(lambda: load_checkpoint(config, checkpoint), use_gpu)

    best = logged_threshold(checkpoint, config)
    return StoredModel(checkpoint, names, load, keypoint_names(config), best)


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
    if any(path.startswith(("model.", "eval_")) for path in paths):
        return None
    entries = reversed(read_entries(folder / "metrics.jsonl"))
    own = (e for e in entries if "threshold" in e and checkpoint.name == f"ckpt-{e.get('step')}")
    return as_threshold(next(own, {}).get("threshold"))


def as_number(min_score: MinScore, threshold: Threshold | None, model: Path) -> float:
    if min_score != BEST:
        return float(min_score)
    if threshold:
        return threshold.score
    raise stop(
        "threshold-unknown",
        "no best threshold is recorded for this model",
        "fix: export it again, where the config's evaluation records can be read",
        "or: give --min_score the number that harness report shows",
        file=str(model),
    )
