"""The commands that the advice offers, ready to paste."""

import copy
import shlex
from collections.abc import Sequence
from pathlib import Path

from google.protobuf import text_format

from harness.config.schema import Message, active, chosen
from harness.findings.finding import Finding, HarnessError, errors_in
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runs.folder import fine_tuning_flags
from harness.specs.architectures import architecture_of
from harness.specs.resizers import round_up
from harness.storage.files import is_url, unused_name
from harness.tools.report.result import RunReport

_SIDES = {
    "fixed_shape_resizer": ("height", "width"),
    "keep_aspect_ratio_resizer": ("min_dimension", "max_dimension"),
}
_ENLARGEMENTS = 1.5, 1.25
_STEPS = "total_steps", "hold_base_rate_steps", "decay_steps"  # A warm-up keeps its length.


def export_command(run: RunReport) -> str:
    words = "--model_dir", run.model_dir, *_given(run), "--out", unused_name("exported")
    return shlex.join(["harness", "export", *words])


def suppression_command(run: RunReport, **values: float) -> str:
    """Returns the report on the same checkpoint, with other values in its suppression."""
    block = architecture_of(run.config.model).post_processing_field
    path = f"model.{chosen(run.config.model)}.{block}.batch_non_max_suppression"
    changes = _sets(*(f"{path}.{name}={value:g}" for name, value in values.items()))
    return shlex.join(["harness", "report", run.model_dir, *_given(run), *changes])


def larger_run_command(run: RunReport) -> str:
    """Returns a new run at the largest of a few sizes that the anchors suit, or nothing."""
    model = run.config.model
    resizer, stride = active(model).image_resizer, architecture_of(model).canvas_stride
    if not (sides := _SIDES.get(str(chosen(resizer)))):
        return ""
    for factor in _ENLARGEMENTS:
        block = active(larger := copy.deepcopy(resizer))
        for name in sides:
            setattr(block, name, round_up(int(getattr(block, name) * factor), stride))
        change = f"model.{chosen(model)}.image_resizer={_block(larger)}"
        if command := _new_run(run, "larger", change):
            return command
    return ""


def longer_run_command(run: RunReport, steps: int) -> str:
    """Returns a new run of that many steps, with its schedule stretched to match."""
    optimizer, extensions = run.config.train_config.optimizer, run.config.harness.extensions
    scheduled = extensions[0].step if extensions else run.last_step  # Later steps have their own.
    rate, factor = copy.deepcopy(active(optimizer).learning_rate), steps / scheduled
    schedule = active(rate)
    for name in _STEPS:
        if getattr(schedule, name, 0):
            setattr(schedule, name, round(getattr(schedule, name) * factor))
    for stage in getattr(schedule, "schedule", ()):
        stage.step = round(stage.step * factor)
    path = f"train_config.optimizer.{chosen(optimizer)}.learning_rate"
    changes = [f"train_config.num_steps={steps}", f"{path}={_block(rate)}"]
    return _new_run(run, "longer", *changes, *["harness.extensions=[]"] * bool(extensions))


def _new_run(run: RunReport, ending: str, *changes: str) -> str:
    """Returns a run from these weights, as a finished one takes no change, if lint passes it."""
    if is_url(run.model_dir) or not _passes_lint(run, changes):
        return ""
    folder = Path(run.model_dir)
    folder = folder.resolve() if folder.name in ("", "..") else folder
    words = "--pipeline", run.source.path, "--model_dir", unused_name(f"{folder}-{ending}")
    sets = _sets(*run.overrides, *changes)
    return shlex.join(["train", *words, *sets, *fine_tuning_flags(run.checkpoint)])


def _passes_lint(run: RunReport, changes: Sequence[str]) -> bool:
    """Returns whether train takes the changes, and they do not make the anchors miss the boxes."""
    try:
        before, after = _lint(run, ()), _lint(run, changes)
    except HarnessError:
        return False
    new_codes = {finding.code for finding in after} - {finding.code for finding in before}
    return not errors_in(after) and "anchors-miss-boxes" not in new_codes


def _lint(run: RunReport, changes: Sequence[str]) -> list[Finding]:
    no_weights = 'train_config.fine_tune_checkpoint=""'  # The run's first ones may be gone.
    source = engine.load(run.source.path, [*run.overrides, *changes, no_weights])
    options = LintOptions(read_data=True, resizer_fix="best")
    return engine.check(source, options, patch=True).findings


def _given(run: RunReport) -> list[str]:
    pipeline = ["--pipeline", str(run.pipeline)] if run.pipeline else []
    return [*pipeline, *_sets(*run.overrides)]


def _sets(*overrides: str) -> list[str]:
    return [word for override in overrides for word in ("--set", override)]


def _block(message: Message) -> str:
    return f"{{ {text_format.MessageToString(message, as_one_line=True)} }}"
