"""Where a run starts: its own last checkpoint, a checkpoint to fine-tune, or random weights."""

from collections.abc import Iterator, Sized
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.config.run_length import has_steps_left
from harness.config.schema import Message
from harness.findings.finding import Finding, HarnessError
from harness.findings.render import short_path
from harness.findings.terminal import say
from harness.models.build import build_model
from harness.models.detector import Detector
from harness.models.weights.loading import load_for_fine_tuning
from harness.records.dataset import Dataset
from harness.records.fingerprints import pair_up
from harness.records.integrity import Integrity
from harness.runs.checkpoint_files import checkpoints_in
from harness.runs.progress import Progress
from harness.runtime.tf_devices import use_devices
from harness.sampling.batch_sizes import stretches
from harness.training.checkpoints import RunState, restore
from harness.training.freezing import trained_variables
from harness.training.record_losses import RecordLosses
from harness.training.run import Run
from harness.training.step import Learner


class Start(NamedTuple):
    progress: Progress
    visits: Integrity
    record_losses: RecordLosses
    damaged: list[Path]  # checkpoints that were passed over


def starting_point(run: Run, learner: Learner) -> Start:
    """Sets the learner's variables, and says where they came from."""
    config, dataset = run.job.config, run.train_records.dataset
    say_what_is_frozen(learner.model, learner.trained)
    progress = Progress(
        seed=run.seed,
        data_fingerprint=dataset.fingerprint,
        order_fingerprint=dataset.order_fingerprint,
    )
    start = Start(progress, Integrity(dataset), RecordLosses(len(dataset)), [])
    if run.folder.latest_checkpoint:
        _resume(run, start, _newest_whole(run, learner, start.damaged))
    elif config.train_config.fine_tune_checkpoint:
        say(f"The run is starting fresh, from {_fine_tune(learner.model, config.train_config)}.")
    else:
        say("The run is starting fresh, with random weights.")
    progress.batch_sizes = stretches(config, progress.step, progress.examples, progress.batch_sizes)
    return start


def _newest_whole(run: Run, learner: Learner, damaged: list[Path]) -> RunState:
    errors: list[HarnessError] = []
    for prefix in reversed(checkpoints_in(run.folder.path)):
        try:
            state = restore(prefix, learner)
        except HarnessError as error:
            if error.findings[0].code != "checkpoint-unreadable":
                raise
            errors.append(error)
            damaged.append(prefix)
            continue
        outcome = f"the run falls back to {prefix.name}, and renames this one damaged-*"
        run.log.tell(
            replace(finding, severity="warning", details=(*finding.details[:1], outcome))
            for error in errors
            for finding in error.findings
        )
        step, last = state.progress.step, run.job.config.train_config.num_steps
        left = (
            "" if has_steps_left(run.job.config, step) else f"; num_steps is {last}, so it is done"
        )
        say(f"The run is resuming at step {step}, from {short_path(str(prefix))}{left}.")
        return state
    raise errors[0]


def _resume(run: Run, start: Start, stored: RunState) -> None:
    old, progress, dataset = stored.progress, start.progress, run.train_records.dataset
    is_same_data = dataset.has_content(old.data_fingerprint)
    run.log.tell(_differences(old, progress, is_same_data))
    if is_same_data and not dataset.has_order(old.order_fingerprint or old.data_fingerprint):
        stored = _renumbered(stored, dataset)
        run.log.tell([_reordered(old.step)])
    progress.step, progress.examples = old.step, old.examples
    progress.batch_sizes = old.batch_sizes
    if old.micro_batch_size and not run.job.config.harness.HasField("micro_batch_size"):
        progress.micro_batch_size = old.micro_batch_size
        say(f"It keeps the micro-batch of {old.micro_batch_size} that fitted in memory.")
    used = ("the run goes on with it as it is now",)
    run.log.tell(
        replace(dataset.finding(*change, old.step), severity="warning", details=used)
        for change in start.visits.restore(stored.visits, old.examples)
    )
    if is_same_data:
        progress.skipped = stored.progress.skipped
        start.record_losses.state = stored.record_losses
        run.train_records.report(progress.skipped, old.step)


def _renumbered(stored: RunState, dataset: Dataset) -> RunState:
    """What the run knows of each record follows it to its new id."""
    old_ids = pair_up(stored.visits[:, :2], dataset.fingerprints)
    new_ids = old_ids.argsort()
    skipped = [(int(new_ids[old_id]), fault) for old_id, fault in stored.progress.skipped]
    progress = replace(stored.progress, skipped=skipped)
    return RunState(progress, stored.visits[old_ids], stored.record_losses[old_ids])


def _reordered(step: int) -> Finding:
    return Finding(
        code="run-data-differs",
        severity="note",
        message=f"the training records are those of step {step}, in another order",
        details=("the run goes on, with other batches than the old order would have given",),
        step=step,
    )


def rehearse(config: Message, *, fine_tunes: bool) -> None:
    """Only building the model shows whether a checkpoint and the freezing patterns fit it."""
    use_devices(gpus=0)
    model = build_model(config)
    if fine_tunes:
        say(f"The run would start from {_fine_tune(model, config.train_config)}.")
    say_what_is_frozen(model, trained_variables(model, config.train_config))


def say_what_is_frozen(model: Detector, trained: Sized) -> None:
    total = len(model.trainable_variables)
    if frozen := total - len(trained):
        say(f"{frozen} of the {total} trainable variables are frozen.")


def _fine_tune(model: Detector, train_config: Message) -> str:
    source = train_config.fine_tune_checkpoint
    return f"{short_path(source)}: {load_for_fine_tuning(model, train_config)}"


def _differences(stored: Progress, now: Progress, is_same_data: bool) -> Iterator[Finding]:
    if not is_same_data:
        yield Finding(
            code="run-data-differs",
            severity="warning",
            message=f"the training records or their labels have changed since step {stored.step}",
            step=stored.step,
            details=(
                "the run goes on with the records as they are now",
                "fix: if that is not meant, restore them, or pass another --model_dir",
            ),
        )
    if stored.seed != now.seed:
        yield Finding(
            code="run-config-differs",
            severity="note",
            message=f"the seed was {stored.seed} up to step {stored.step}, and is now {now.seed}",
            step=stored.step,
        )
