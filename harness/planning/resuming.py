"""Whether a run may go on in its folder, and the command to use where it may not."""

import itertools
import os
import shlex
from pathlib import Path

from harness.config.schedules import has_steps_left
from harness.findings.finding import Finding, stop
from harness.planning.train_plan import TrainPlan
from harness.runs.best import choose_checkpoint
from harness.runs.changes import Change
from harness.runs.checkpoint_files import step_of
from harness.runs.folder import RunFolder, fine_tuning_flags

_NUM_STEPS = "train_config.num_steps"
_MOST_LISTED = 10


def check_resume(plan: TrainPlan) -> list[Finding]:
    """Returns what differs for a resumed run. Stops, touching nothing, if it cannot go on."""
    folder, config = plan.folder, plan.job.config
    folder.require_ours()
    if not (checkpoint := folder.latest_checkpoint):
        return []
    differences = folder.changes_to(config)
    _require_same_model(plan, differences)
    if folder.is_finished(config):
        _require_nothing_new(plan, differences, step_of(checkpoint))
        return []
    note = Finding(
        code="run-config-differs",
        severity="note",
        message=f"from {checkpoint.name} on, the run follows a changed config",
        file=folder.name,
        details=tuple(map(str, differences)),
    )
    return [note] if differences else []


def _require_same_model(plan: TrainPlan, differences: list[Change]) -> None:
    trained, today = plan.folder.provenance, plan.provenance.classes
    classes = trained.classes.changes_to(today) if trained and trained.classes and today else []
    breaking = [change for change in differences if change.breaks_checkpoints]
    if not (classes or breaking):
        return
    details = [*map(str, breaking), *classes[:_MOST_LISTED]]
    if any(
        c.path.startswith(("model.", "harness.")) and c.block != "num_classes" for c in breaking
    ):
        remedies = ["fix: pass another --model_dir, or undo the change"]
    else:
        remedies = [f"fix: {_fine_tuning(plan)}", "or: undo the change"]
    kind = "another model or optimizer" if breaking else "other classes"
    message = f"the checkpoints in this folder belong to {kind}"
    raise stop("run-config-differs", message, *details, *remedies, file=plan.folder.name)


def _require_nothing_new(plan: TrainPlan, differences: list[Change], step: int) -> None:
    """A finished run takes no step, so nothing would be learned from what has changed."""
    folder, trained = plan.folder, plan.folder.provenance
    details = [str(c) for c in differences if not c.is_idle and c.path != _NUM_STEPS]
    if (seed := folder.read_record().get("seed", plan.seed)) != plan.seed:
        details.append(f"the seed was {seed}, and is now {plan.seed}")
    code, what = "run-config-differs", "config"
    fingerprint = trained.data_fingerprint if trained else ""
    if fingerprint and not plan.train_data.has_content(fingerprint):
        code, what = (code, "config and data") if details else ("run-data-differs", "data")
        details.append("the training records or their labels have changed")
    if not details:
        return
    if has_steps_left(plan.job.config, step):  # It stopped early.
        remedies = [f"fix: {_fine_tuning(plan)}", "or: raise early_stopping's patience"]
    else:
        longer = [*plan.command, "--model_dir", folder.name, "--steps", str(2 * step)]
        remedies = [f"fix: go on here with {shlex.join(longer)}", f"or: {_fine_tuning(plan)}"]
    message = f"this run has ended, so no step would follow the changed {what}"
    raise stop(code, message, *details, *remedies, file=folder.name)


def _fine_tuning(plan: TrainPlan) -> str:
    folder, steps = plan.folder, plan.job.config.train_config.num_steps
    weights = choose_checkpoint(folder.path)[0].relative_to(folder.path)
    words = [
        *plan.command,
        *("--model_dir", _free_name(folder)),
        *(("--steps", str(steps)) if steps else ()),
        *fine_tuning_flags(f"{folder.name}/{weights.as_posix()}"),
    ]
    return f"start a new run from these weights, matching classes by name: {shlex.join(words)}"


def _free_name(folder: RunFolder) -> str:
    name = folder.name if Path(folder.name).name else os.path.abspath(folder.name)
    names = (f"{name.rstrip('/')}-{number}" for number in itertools.count(2))
    return next(name for name in names if not os.path.lexists(name))
