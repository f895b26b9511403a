"""All that a run will do, checked and settled before TensorFlow loads or anything is written."""

import itertools
import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness.config.paths import local_weights
from harness.config.schedules import has_steps_left
from harness.config.source import Source
from harness.findings.finding import Finding, HarnessError, WrongCall, errors_in, render, stop
from harness.findings.reporter import Reporter
from harness.planning.job import Job
from harness.planning.length import Past, continued, steps_for, with_length
from harness.planning.mask_depth import with_mask_depth
from harness.planning.shortcuts import InputSize, with_shortcuts
from harness.records.dataset import Dataset
from harness.records.overlap import ImageDigests, image_digests
from harness.rules import engine
from harness.rules.context import LintOptions, ResizerFix, Resumed
from harness.runs.changes import Change
from harness.runs.checkpoints import checkpoints_in, choose_checkpoint, step_of
from harness.runs.folder import RunFolder, fine_tuning_flags
from harness.runs.migrations import has_content
from harness.runs.provenance import Provenance, trained_images
from harness.runtime.devices import Devices

_NUM_STEPS = "train_config.num_steps"
_MOST_LISTED = 10


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The user's choices beyond the config, under their flags' names."""

    epochs: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    image_size: InputSize | None = None
    seed: int | None = None
    precision: str | None = None  # None follows use_bfloat16
    xla: bool = False
    tune: bool = False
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
    track: str | None = None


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
    command: Sequence[str]  # its own command line, less --model_dir, --steps and --epochs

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
    source = with_shortcuts(
        source, lr=options.lr, batch_size=options.batch_size, image_size=options.image_size
    )
    if not options.no_patch:
        source = with_mask_depth(source, trained.config if trained else None)
    source = _with_schedule(source, options, lint_options, Past.of(folder), reporter)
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


def _with_schedule(
    source: Source,
    options: TrainOptions,
    lint_options: LintOptions,
    past: Past | None,
    reporter: Reporter,
) -> Source:
    """Applies --epochs, and gives a run that goes on for longer a schedule for those steps."""
    if not options.epochs:
        return continued(source, past, None) if past and not options.no_patch else source
    # A patch may change the batch size, or a path of the records.
    patch = not options.no_patch
    context = engine.check(source, lint_options, patch=patch, reporter=reporter).context
    if not (data := context.examples(context.train_reader)):
        return source  # Lint refuses it.
    flag = f"--epochs {options.epochs}"
    steps = steps_for(context.document.message, options.epochs, len(data), past)
    source = with_length(source, steps, flag)
    return continued(source, past, flag) if past else source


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
    """Stops if the config or data of a finished run has changed, since no step would use that."""
    folder, trained = plan.folder, plan.folder.provenance
    details = [str(c) for c in differences if not c.has_no_effect and c.path != _NUM_STEPS]
    if (seed := folder.read_record().get("seed", plan.seed)) != plan.seed:
        details.append(f"the seed was {seed}, and is now {plan.seed}")
    code, what = "run-config-differs", "config"
    fingerprint = trained.data_fingerprint if trained else ""
    if fingerprint and not has_content(plan.train_data, fingerprint):
        code, what = (code, "config and data") if details else ("run-data-differs", "data")
        details.append("the training records or their labels have changed")
    if not details:
        return
    if folder.has_stopped_early(plan.job.config):
        steps = "" if has_steps_left(plan.job.config, step) else ", and --epochs"
        remedies = [f"fix: {_fine_tuning(plan)}", f"or: raise early_stopping's patience{steps}"]
    else:
        past = Past.of(folder)
        epochs = math.ceil(2 * past.epochs(len(plan.job.examples))) if past else 0
        length = ("--epochs", str(epochs)) if epochs else ("--steps", str(2 * step))
        longer = [*plan.command, "--model_dir", folder.name, *length]
        remedies = [f"fix: go on here with {shlex.join(longer)}", f"or: {_fine_tuning(plan)}"]
    message = f"this run has ended, so no step would follow the changed {what}"
    raise stop(code, message, *details, *remedies, file=folder.name)


def _fine_tuning(plan: TrainPlan) -> str:
    folder, steps = plan.folder, plan.job.config.train_config.num_steps
    epochs = plan.options.epochs
    weights = choose_checkpoint(folder.path)[0].relative_to(folder.path)
    words = [
        *plan.command,
        *("--model_dir", _free_name(folder)),
        *(("--epochs", str(epochs)) if epochs else ("--steps", str(steps)) if steps else ()),
        *fine_tuning_flags(f"{folder.name}/{weights.as_posix()}"),
    ]
    return f"start a new run from these weights, matching classes by name: {shlex.join(words)}"


def _free_name(folder: RunFolder) -> str:
    name = folder.name if Path(folder.name).name else os.path.abspath(folder.name)
    names = (f"{name.rstrip('/')}-{number}" for number in itertools.count(2))
    return next(name for name in names if not os.path.lexists(name))
