"""What an export will be made from, settled before TensorFlow loads."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

from harness.config.document import parse
from harness.config.edits import remove_field
from harness.config.source import Source
from harness.findings.finding import Finding
from harness.planning.job import Job
from harness.rules import engine
from harness.rules.context import Context, LintOptions
from harness.runs.best import read_best
from harness.runs.checkpoint_files import checkpoints_in, find_checkpoint, step_of
from harness.specs.resizers import build_resizer

TFLITE_RESIZE_METHODS = ("BILINEAR", "NEAREST_NEIGHBOR")
_DATA_BLOCKS = ("train_config", "train_input_reader", "eval_input_reader")


@dataclass(frozen=True, kw_only=True)
class Plan:
    job: Job
    checkpoint: Path
    label_map: Path | None
    tflite: bool

    @property
    def averaged(self) -> bool:
        return bool(self.job.config.eval_config.use_moving_averages)

    @property
    def portable_config(self) -> str:
        """Without the block that other tools cannot parse."""
        source = self.job.source
        blocks = (parse(source).root / "harness").nodes
        return source.edited([remove_field(source, block) for block in blocks]).text


def choose_checkpoint(model_dir: Path) -> tuple[Path, str]:
    """A run's best checkpoint, else its newest, and which of the two it is."""
    if kept := checkpoints_in(model_dir / "best"):
        best = read_best(model_dir)  # A kill may have left another beside it.
        named = [prefix for prefix in kept if best and step_of(prefix) == best.step]
        return (named or kept)[-1], "the run's best checkpoint"
    return find_checkpoint(model_dir), "the newest checkpoint; there is no best/"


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


def check_tflite(context: Context) -> list[Finding]:
    model = context.model
    assert model, "check_model refuses a config without one"
    without = "export without --tflite; the SavedModel runs in TensorFlow and TF Serving"
    if model.name != "ssd":
        message = "--tflite writes SSD models only, and this is a Faster R-CNN"
        return [model.finding("error", "tflite-not-supported", message, f"fix: {without}")]
    field = model / "image_resizer"
    resizer = build_resizer(field.value)
    if not resizer.canvas:
        fixed = "model.ssd.image_resizer={ fixed_shape_resizer { height: 320 width: 320 } }"
        message = "a TFLite network has one input size, and this resizer leaves the size free"
        remedy = f"fix: choose a size near those it trained on, as in --set '{fixed}'"
        return [field.finding("error", "tflite-not-supported", message, remedy, f"or: {without}")]
    if not importlib.util.find_spec("ai_edge_litert"):
        message = "LiteRT is not installed, so a TFLite model could not be checked"
        remedy = "fix: pip install ai-edge-litert, or export on Linux or macOS"
        return [model.finding("error", "tflite-not-supported", message, remedy)]
    if resizer.method not in TFLITE_RESIZE_METHODS:
        message = f"TFLite has no {resizer.method} resizing, so its model resizes bilinearly"
        remedy = "fix: where that costs accuracy, resize images to the input's size yourself"
        return [field.finding("warning", "tflite-resize-differs", message, remedy)]
    return []


def _position(source: Source, offset: int) -> tuple[int, int]:
    return source.line_number(offset), offset - source.line_start(offset) + 1
