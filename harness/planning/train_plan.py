"""All that a run will do, checked and settled before TensorFlow loads or anything is written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness.config.paths import local_weights
from harness.config.source import Source
from harness.findings.finding import Finding, HarnessError, WrongCall, errors_in
from harness.findings.render import render
from harness.findings.reporter import Reporter
from harness.planning.job import Job
from harness.records.dataset import Dataset
from harness.records.overlap import ImageDigests, image_digests
from harness.rules import engine
from harness.rules.context import LintOptions, ResizerFix, Resumed
from harness.runs.checkpoint_files import checkpoints_in, step_of
from harness.runs.folder import RunFolder
from harness.runs.provenance import Provenance, trained_images
from harness.runtime.devices import Devices


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The user's choices beyond the config, under their flags' names."""

    seed: int | None = None
    precision: str | None = None  # None follows use_bfloat16
    xla: bool = False
    resizer_fix: ResizerFix | None = None
    no_patch: bool = False
    on_bad_record: str = "skip"
    max_bad_fraction: float = 0.05
    log_every: int = 20
    eval_every: int | None = None  # 0 is only at the end, and None suits the run's length
    profile_at: int | None = None
    stall_warning: int = 60
    checkpoint_every_n: int = 1000
    keep_checkpoints: int = 7


@dataclass(frozen=True, kw_only=True)
class TrainPlan:
    job: Job
    options: TrainOptions
    devices: Devices
    folder: RunFolder
    seed: int
    findings: list[Finding]  # shown already, and for the run's log
    provenance: Provenance  # for its checkpoints
    trained_images: ImageDigests  # today's, and those that its first weights were trained on
    command: Sequence[str]  # its own command line, less --model_dir and --steps

    @property
    def train_data(self) -> Dataset:
        assert self.job.train_data is not None, "lint refuses to train without records"
        return self.job.train_data


def plan_training(
    source: Source,
    options: TrainOptions,
    devices: Devices,
    folder: RunFolder,
    reporter: Reporter,
    command: Sequence[str] = (),
) -> TrainPlan:
    """Patches the config, and shows its findings. Raises if an error is left."""
    checkpoint = folder.latest_checkpoint
    if checkpoint:
        source = folder.with_label_maps(source, reporter)
    trained = folder.provenance
    lint_options = LintOptions(
        replicas=devices.all_replicas,
        read_data=True,
        resizer_fix=options.resizer_fix or "best",
        resuming=checkpoint is not None,
        resumed=Resumed(trained.config, step_of(checkpoint)) if checkpoint and trained else None,
    )
    checked = engine.check(source, lint_options, patch=not options.no_patch, reporter=reporter)
    findings = _report(checked, reporter)
    job = Job.of(checked.context, checkpoint)
    _check_eval_every(job, options.eval_every, reporter)
    starts: Sequence[Path | str] = checkpoints_in(folder.path)[-2:]  # The newest may be damaged.
    if not checkpoint:  # A download that fails should do so now, and one that is slow should show.
        starts = [local_weights(job.config.train_config.fine_tune_checkpoint, reporter)]
    assert job.train_data is not None
    images = np.unique(
        np.concatenate([image_digests(job.train_data), *map(trained_images, starts)])
    )
    if devices.warning:
        reporter.findings([devices.warning])
        findings.append(devices.warning)
    seed = _seed(job, options, folder)
    return TrainPlan(
        trained_images=images,
        job=job.also_trained_on(images),
        options=options,
        devices=devices,
        folder=folder,
        seed=seed,
        findings=findings,
        provenance=Provenance.of(job.source, job.train_data.fingerprint),
        command=command or ("harness", "train", "--pipeline", source.path),
    )


def _report(checked: engine.Checked, reporter: Reporter) -> list[Finding]:
    findings = [f for f in checked.findings if f.code != "run-length"]  # The summary says that.
    if errors_in(findings):
        raise HarnessError(*checked.patched, *findings)
    for finding in checked.patched:
        head, *rest = render(finding)
        reporter.info(head.replace(finding.severity, "patched", 1), *rest, "")
    reporter.findings(findings, "findings.jsonl")
    reporter.diff(checked.context.document.source.diff("as run"))
    patches = [
        replace(f, severity="note", message=f"patched: {f.message}") for f in checked.patched
    ]
    return patches + findings


def _check_eval_every(job: Job, eval_every: int | None, reporter: Reporter) -> None:
    if eval_every and job.eval_data is None:
        raise WrongCall("--eval_every needs an eval_input_reader in the config")
    if eval_every == 0 and job.config.harness.HasField("early_stopping"):
        raise WrongCall("early_stopping needs evaluations, which --eval_every 0 turns off")
    if eval_every == 0 and job.eval_data and not job.config.train_config.num_steps:
        reason = "--eval_every 0 evaluates only at the end, and with no num_steps there is none"
        reporter.info(f"note: {reason}; score the run with harness eval", "")


def _seed(job: Job, options: TrainOptions, folder: RunFolder) -> int:
    if options.seed is not None:
        return options.seed
    if job.config.harness.HasField("seed"):
        return int(job.config.harness.seed)
    return int(folder.read_record().get("seed", 0)) if folder.latest_checkpoint else 0
