"""What a user means by `--model`, settled before TensorFlow loads."""

import contextlib
import shlex
from pathlib import Path

from harness.config.document import parse
from harness.config.source import Source
from harness.deploy import layout
from harness.deploy.class_names import label_map_of
from harness.findings.finding import HarnessError, stop
from harness.runs.checkpoint_files import checkpoints_in


def find_model(given: Path) -> Path:
    """A SavedModel's folder, or a TFLite file."""
    if given.is_file() and given.suffix.lower() == ".tflite":
        return given
    folder = given.parent if given.name == "saved_model.pb" else given
    for candidate in (folder / layout.SAVED_MODEL, folder):
        if (candidate / "saved_model.pb").is_file():
            return candidate
    if (folder / layout.TFLITE).is_file():
        return folder / layout.TFLITE
    remedy = "fix: name the folder that harness export wrote, or a .tflite file in it"
    if run := next((path for path in (given, given.parent) if checkpoints_in(path)), None):
        command = shlex.join(["harness", "export", "--model_dir", str(run), "--out", "exported"])
        remedy = f"fix: checkpoints must be exported first, with {command}"
    code = "export-unreadable" if given.exists() else "path-not-found"
    raise stop(code, "there is no exported model here", remedy, file=str(given))


def find_label_map(model: Path) -> Path | None:
    """Ours lies in the export. One from the OD API has only the path in its config."""
    export = model.resolve().parent
    for path in (model / layout.LABEL_MAP, export / layout.LABEL_MAP):
        if path.is_file():
            return path
    with contextlib.suppress(HarnessError):
        return label_map_of(parse(Source.read(export / layout.CONFIG)).root)
    return None
