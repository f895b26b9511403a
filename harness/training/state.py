"""All that changes as a run trains. It saves itself as a checkpoint, and restores itself."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.findings.finding import Finding
from harness.findings.log import FindingLog
from harness.inputs.skips import Skips
from harness.planning.train_plan import TrainPlan
from harness.records.fingerprints import pair_up
from harness.records.integrity import Integrity
from harness.runs.checkpoint_files import keep_newest
from harness.runs.history import Progress
from harness.sampling.batch_sizes import stretches
from harness.training.checkpoints import (
    StoredState,
    provenance_tensors,
    weight_tensors,
    write_checkpoint,
)
from harness.training.hardest import RecordLosses
from harness.training.result import StepResult
from harness.training.step import Learner


class TrainState:
    def __init__(self, plan: TrainPlan, learner: Learner, skips: Skips) -> None:
        """As it is before the first step."""
        self._config, self._dataset, self.seed = plan.job.config, plan.train_data, plan.seed
        self._provenance = provenance_tensors(plan)
        self.learner = learner
        self.skips = skips
        self.integrity = Integrity(self._dataset)
        self.record_losses = RecordLosses(len(self._dataset))
        self.batch_sizes = stretches(self._config)
        self.micro_batch_size = 0  # if running out of memory has lowered it
        self._move_to(step=0, examples=0)

    def advance(self, result: StepResult) -> None:
        self.integrity.note(result.record_ids, self.examples)
        self.record_losses.add(result.record_ids, result.record_losses)
        self._move_to(self.step + 1, self.examples + len(result.record_ids))

    def progress(self) -> Progress:
        return Progress(
            seed=self.seed,
            data_fingerprint=self._dataset.fingerprint,
            order_fingerprint=self._dataset.order_fingerprint,
            step=self.step,
            examples=self.examples,
            skipped=self.skips.state(),
            batch_sizes=self.batch_sizes,
            micro_batch_size=self.micro_batch_size,
        )

    def save(self, folder: Path, keep: int) -> Path:
        stored = StoredState(self.progress(), self.integrity.state(), self.record_losses.state)
        tensors = weight_tensors(self.learner, self.step) | stored.tensors() | self._provenance
        prefix = folder / f"ckpt-{self.step}"
        write_checkpoint(prefix, tensors, self.step)
        keep_newest(folder, keep)
        return prefix

    def restore(self, stored: StoredState, log: FindingLog) -> None:
        """After `read_checkpoint` has set the learner's variables."""
        old = stored.progress
        self._move_to(old.step, old.examples)
        self.batch_sizes = stretches(self._config, old.step, old.examples, old.batch_sizes)
        if old.micro_batch_size and not self._config.harness.HasField("micro_batch_size"):
            self.micro_batch_size = old.micro_batch_size
        self._restore_records(stored, log)

    def _move_to(self, step: int, examples: int) -> None:
        self.step = step  # steps done
        self.examples = examples  # seen so far, which is also the position in the stream
        self.skips.step = step + 1

    def _restore_records(self, stored: StoredState, log: FindingLog) -> None:
        """What the run knows of each record follows it to its id of today."""
        old, checks, losses = stored.progress, stored.integrity, stored.record_losses
        dataset, skipped = self._dataset, old.skipped
        is_same_data = dataset.has_content(old.data_fingerprint)
        log.report(_differences(old, self.seed, is_same_data))
        if is_same_data and not dataset.has_order(old.order_fingerprint or old.data_fingerprint):
            old_ids = pair_up(checks[:, :2], dataset.fingerprints)
            new_ids = old_ids.argsort()
            skipped = [(int(new_ids[old_id]), fault) for old_id, fault in skipped]
            checks, losses = checks[old_ids], losses[old_ids]
            log.report([_reordered(old.step)])
        used = ("the run goes on with it as it is now",)
        log.report(
            replace(dataset.finding(*change, old.step), severity="warning", details=used)
            for change in self.integrity.restore(checks, old.examples)
        )
        if is_same_data:
            self.record_losses.state = losses
            self.skips.restore(skipped, old.step)


def _differences(old: Progress, seed: int, is_same_data: bool) -> Iterator[Finding]:
    if not is_same_data:
        yield Finding(
            code="run-data-differs",
            severity="warning",
            message=f"the training records or their labels have changed since step {old.step}",
            step=old.step,
            details=(
                "the run goes on with the records as they are now",
                "fix: if that is not meant, restore them, or pass another --model_dir",
            ),
        )
    if old.seed != seed:
        yield Finding(
            code="run-config-differs",
            severity="note",
            message=f"the seed was {old.seed} up to step {old.step}, and is now {seed}",
            step=old.step,
        )


def _reordered(step: int) -> Finding:
    return Finding(
        code="run-data-differs",
        severity="note",
        message=f"the training records are those of step {step}, in another order",
        details=("the run goes on, with other batches than the old order would have given",),
        step=step,
    )
