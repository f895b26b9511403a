"""The commands that a report suggests, each ready to run from where the report was made."""

import copy
import shlex
from pathlib import Path

from google.protobuf import text_format

from harness.config.schema import Message, active, chosen
from harness.runs.folder import fine_tuning_flags
from harness.specs.architectures import architecture_of
from harness.specs.resizers import round_up
from harness.storage.files import unused_name
from harness.storage.urls import is_url
from harness.tools.report.result import RunReport

_SIDES = {
    "fixed_shape_resizer": ("height", "width"),
    "keep_aspect_ratio_resizer": ("min_dimension", "max_dimension"),
}
_STEPS = "total_steps", "hold_base_rate_steps", "decay_steps"  # A warm-up keeps its length.


def export(run: RunReport) -> str:
    words = "--model_dir", run.model_dir, *_given(run), "--out", unused_name("exported")
    return shlex.join(["harness", "export", *words])


def with_suppression(run: RunReport, **values: float) -> str:
    """Returns the report on the same checkpoint, with other values in its suppression."""
    block = architecture_of(run.config.model).post_processing_field
    path = f"model.{chosen(run.config.model)}.{block}.batch_non_max_suppression"
    changes = _sets(*(f"{path}.{name}={value:g}" for name, value in values.items()))
    return shlex.join(["harness", "report", run.model_dir, *_given(run), *changes])


def train_larger(run: RunReport) -> str:
    """Returns a new run on sides half as long again, or nothing if the resizer sets no size."""
    resizer = copy.deepcopy(active(run.config.model).image_resizer)
    if not (sides := _SIDES.get(str(chosen(resizer)))):
        return ""
    stride = architecture_of(run.config.model).canvas_stride
    for name in sides:
        setattr(active(resizer), name, round_up(getattr(active(resizer), name) * 3 // 2, stride))
    path = f"model.{chosen(run.config.model)}.image_resizer"
    return _new_run(run, "larger", f"{path}={_block(resizer)}")


def train_longer(run: RunReport, steps: int) -> str:
    """Returns a new run of that many steps, with its schedule stretched to match."""
    optimizer = run.config.train_config.optimizer
    rate, factor = copy.deepcopy(active(optimizer).learning_rate), steps / run.last_step
    schedule = active(rate)
    for name in _STEPS:
        if getattr(schedule, name, 0):
            setattr(schedule, name, round(getattr(schedule, name) * factor))
    for stage in getattr(schedule, "schedule", ()):
        stage.step = round(stage.step * factor)
    path = f"train_config.optimizer.{chosen(optimizer)}.learning_rate"
    return _new_run(run, "longer", f"train_config.num_steps={steps}", f"{path}={_block(rate)}")


def _new_run(run: RunReport, ending: str, *changes: str) -> str:
    """A finished run takes no change, so this starts another from its weights."""
    if is_url(run.model_dir) or not Path(run.source.path).is_file():  # train needs a local config.
        return ""
    folder = Path(run.model_dir)
    folder = folder.resolve() if folder.name in ("", "..") else folder
    words = "--pipeline", run.source.path, "--model_dir", unused_name(f"{folder}-{ending}")
    sets = _sets(*run.overrides, *changes)
    return shlex.join(["train", *words, *sets, *fine_tuning_flags(run.checkpoint)])


def _given(run: RunReport) -> list[str]:
    pipeline = ["--pipeline", str(run.pipeline)] if run.pipeline else []
    return [*pipeline, *_sets(*run.overrides)]


def _sets(*overrides: str) -> list[str]:
    return [word for override in overrides for word in ("--set", override)]


def _block(message: Message) -> str:
    return f"{{ {text_format.MessageToString(message, as_one_line=True)} }}"
