"""Where a run starts: its own last checkpoint, a checkpoint to fine-tune, or random weights."""

import shlex
from collections.abc import Sized
from dataclasses import replace
from pathlib import Path

from harness.config.checkpoint_kinds import PROGRESS_KEY, checkpoint_keys
from harness.config.paths import local_weights
from harness.config.schedules import has_steps_left
from harness.findings.finding import HarnessError
from harness.findings.reporter import FindingLog, Reporter
from harness.models.build import build_model
from harness.models.detector import Detector
from harness.models.weights.loading import load_for_fine_tuning
from harness.models.weights.readers import AVERAGE_SUFFIX, MODEL_PREFIX
from harness.planning.train_plan import TrainPlan
from harness.runs.checkpoints import checkpoints_in, files_of
from harness.runs.provenance import Provenance
from harness.runtime.tf_devices import use_devices
from harness.text import short_path
from harness.training.checkpoints import TrainState, read_checkpoint
from harness.training.optimizer import value_of
from harness.training.selection import paces, trained_variables
from harness.training.step import Learner


def start(state: TrainState, plan: TrainPlan, log: FindingLog) -> list[Path]:
    """Sets the state, and says from where. Returns the damaged checkpoints that it passed over."""
    model, train_config = state.learner.model, plan.job.config.train_config
    _report_frozen(model, state.learner.trained, log.reporter)
    if plan.folder.latest_checkpoint:
        return _resume(state, plan, log)
    if train_config.fine_tune_checkpoint:
        log.reporter.info(f"The run is starting fresh, from {_fine_tune(model, plan.provenance)}.")
        if PROGRESS_KEY in checkpoint_keys(local_weights(train_config.fine_tune_checkpoint)):
            _start_averages(state.learner)
    else:
        log.reporter.info("The run is starting fresh, with random weights.")
    return []


def rehearse(run: Provenance, reporter: Reporter, *, fine_tunes: bool) -> None:
    """Builds the model, to check that the checkpoint and the patterns fit it."""
    use_devices(gpus=0)
    model = build_model(run.config)
    if fine_tunes:
        reporter.info(f"The run would start from {_fine_tune(model, run)}.")
    paces(model, run.config.harness)
    _report_frozen(model, trained_variables(model, run.config.train_config), reporter)


def _resume(state: TrainState, plan: TrainPlan, log: FindingLog) -> list[Path]:
    """Resumes from the newest undamaged checkpoint, and returns the damaged ones after it."""
    damaged: dict[Path, HarnessError] = {}
    for prefix in reversed(checkpoints_in(plan.folder.path)):
        try:
            stored = read_checkpoint(prefix, state.learner)
            break
        except HarnessError as error:
            if error.findings[0].code != "checkpoint-unreadable":
                raise
            damaged[prefix] = error
    else:
        raise _none_is_whole(next(iter(damaged.values())), plan.folder.path)
    outcome = f"the run falls back to {prefix.name}, and renames this one damaged-*"
    log.report(
        replace(finding, severity="warning", details=(*finding.details[:1], outcome))
        for failure in damaged.values()
        for finding in failure.findings
    )
    config, step = plan.job.config, stored.progress.step
    where = f"The run is resuming at step {step}, from {short_path(str(prefix))}"
    if not has_steps_left(config, step):
        where += f"; num_steps is {config.train_config.num_steps}, so it is done"
    log.reporter.info(f"{where}.")
    state.restore(stored, log)
    if size := state.micro_batch_size:
        log.reporter.info(f"It keeps the micro-batch of {size} that fitted in memory.")
    return list(damaged)


def _none_is_whole(error: HarnessError, folder: Path) -> HarnessError:
    """Points to the copy in best/, since removing the damaged files would start the run afresh."""
    [finding], remedy = error.findings, "copy its files again, or use a new --model_dir"
    if kept := checkpoints_in(folder / "best"):
        copy = shlex.join(["cp", *(short_path(str(p)) for p in (*files_of(kept[-1]), folder))])
        remedy = f"to go on from best/{kept[-1].name}, run: {copy}"
    details = *finding.details[:1], "the run has no earlier one that is whole", f"fix: {remedy}"
    return HarnessError(replace(finding, details=details))


def _start_averages(learner: Learner) -> None:
    """Starts the moving averages at the weights. From 0, they would undo what was learned."""
    names = {MODEL_PREFIX + name + AVERAGE_SUFFIX: v for name, v in learner.trained.items()}
    learner.optimizer.restore(lambda key: value_of(names[key]) if key in names else None)


def _report_frozen(model: Detector, trained: Sized, reporter: Reporter) -> None:
    total = len(model.trainable_variables)
    if frozen := total - len(trained):
        reporter.info(f"{frozen} of the {total} trainable variables are frozen.")


def _fine_tune(model: Detector, run: Provenance) -> str:
    train_config = run.config.train_config
    loaded = load_for_fine_tuning(model, train_config, run)
    return f"{short_path(train_config.fine_tune_checkpoint)}: {loaded}"
