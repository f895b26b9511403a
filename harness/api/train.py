"""harness.train"""

import datetime
import gc
import os
import shlex
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.api import arguments
from harness.api.arguments import ImageSize, Overrides, PathLike
from harness.api.evaluate import evaluate
from harness.api.scope import call_scope, forwarding_logs
from harness.config.schedules import has_steps_left
from harness.evaluation.metrics.names import Metrics, metric_lines
from harness.findings.finding import Finding, WrongCall, tally
from harness.findings.reporter import FindingLog, Reporter
from harness.planning.augment_trial import with_augment
from harness.planning.own_augment import Augment
from harness.planning.summary import describe_plan
from harness.planning.train_plan import TrainOptions, TrainPlan, plan_training
from harness.rules import engine
from harness.rules.context import ResizerFix
from harness.runs.checkpoints import Best, step_of
from harness.runs.console import ConsoleLog
from harness.runs.remote import opened_folder
from harness.runtime.cluster import find_cluster
from harness.runtime.devices import Devices, choose_devices, find_hardware, in_cluster
from harness.text import plural
from harness.training.hooks import Hooks, OnEvaluation, OnStep
from harness.training.opening import open_skips, opened_log
from harness.training.tracking.tracker import TRACKERS, require_tracker, tracking

if TYPE_CHECKING:
    from harness.evaluation.result import Evaluation

PRECISIONS = ("float32", "bfloat16", "float16")
# One for each field of TrainOptions.
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "epochs": arguments.epochs,
    "lr": arguments.rate,
    "batch_size": partial(arguments.optional_number, lowest=1),
    "image_size": arguments.image_size,
    "seed": partial(arguments.optional_number, lowest=0),
    "precision": partial(arguments.choice, choices=(None, *PRECISIONS)),
    "xla": arguments.switch,
    "tune": arguments.switch,
    "resizer_fix": partial(arguments.choice, choices=(None, *arguments.RESIZER_FIXES)),
    "no_patch": arguments.switch,
    "on_bad_record": partial(arguments.choice, choices=arguments.ON_BAD_RECORD),
    "max_bad_fraction": arguments.fraction,
    "log_every": partial(arguments.whole_number, lowest=1),
    "eval_every": partial(arguments.optional_number, lowest=0),
    "profile_at": partial(arguments.optional_number, lowest=1),
    "stall_warning": partial(arguments.whole_number, lowest=1),
    "checkpoint_every_n": partial(arguments.whole_number, lowest=1),
    "keep_checkpoints": partial(arguments.whole_number, lowest=1),
    "track": partial(arguments.choice, choices=(None, *TRACKERS)),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class TrainResult:
    model_dir: Path | str  # an address, for a run in a bucket
    step: int
    findings: list[Finding]
    evaluation: "Evaluation | None" = None  # of the last step
    best: Best | None = None
    stopped_early: bool = False

    @property
    def metrics(self) -> Metrics:
        """Returns the last step's metrics. Only a chief with evaluation records has any."""
        return self.evaluation.metrics if self.evaluation else {}

    def __repr__(self) -> str:
        heading = f"{self.model_dir} at step {self.step:,}, with {tally(self.findings)}"
        return "\n".join([heading, *(metric_lines(self.metrics) if self.metrics else [])])


def train(
    pipeline: PathLike,
    *,
    model_dir: PathLike | None = None,
    gpus: int | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    image_size: ImageSize = None,
    set: Overrides = None,
    require_gpus: bool = False,
    dry_run: bool = False,
    seed: int | None = None,
    precision: str | None = None,
    xla: bool = False,
    tune: bool = False,
    resizer_fix: ResizerFix | None = None,
    no_patch: bool = False,
    on_bad_record: str = TrainOptions.on_bad_record,
    max_bad_fraction: float = TrainOptions.max_bad_fraction,
    log_every: int = TrainOptions.log_every,
    eval_every: int | None = None,
    profile_at: int | None = None,
    stall_warning: int = TrainOptions.stall_warning,
    checkpoint_every_n: int = TrainOptions.checkpoint_every_n,
    keep_checkpoints: int = TrainOptions.keep_checkpoints,
    track: str | None = None,
    on_step: OnStep | None = None,
    on_evaluation: OnEvaluation | None = None,
    augment: Augment | None = None,
    reporter: Reporter | None = None,
) -> TrainResult:
    """Checks a config, patches it, trains and evaluates. The same call again resumes.

    Keywords are the flags of `harness train`. `set` is a dict such as
    `{"train_config.batch_size": 16}`. An interrupt saves a checkpoint, and is then raised.
    `on_step` gets each logged step's line of metrics.jsonl, and `on_evaluation` each evaluation.
    """
    with call_scope("train", reporter) as reporter:
        given = locals()  # Each field of TrainOptions is a keyword above.
        options = check_options(**{field.name: given[field.name] for field in fields(TrainOptions)})
        config_path, overrides = arguments.path("pipeline", pipeline), arguments.overrides(set)
        steps = arguments.optional_number("steps", steps, 1)
        require_one_of_each(options, steps, overrides)
        if options.track:
            require_tracker(options.track)
        hooks = Hooks(
            arguments.functions("on_step", on_step),
            arguments.functions("on_evaluation", on_evaluation),
        )
        if model_dir is None:
            model_dir = Path("runs", config_path.stem)
        place = arguments.place("model_dir", model_dir)
        require_gpus = arguments.switch("require_gpus", require_gpus)
        dry_run = arguments.switch("dry_run", dry_run)
        devices = _choose_devices(arguments.gpus(gpus), require_gpus)
        writes = devices.cluster.is_chief and not dry_run
        reporter = ConsoleLog(reporter)
        with forwarding_logs(reporter), opened_folder(place, reporter, writes=writes) as folder:
            source = engine.load(config_path, overrides, steps)
            command = _command(config_path, overrides, gpus, options)
            plan = plan_training(source, options, devices, folder, reporter, command)
            plan = with_augment(plan, augment, reporter)
            with opened_log(plan, reporter, writes=writes) as log:
                if dry_run:
                    return _dry_run(plan, log, place)
                with tracking(plan, log) as tracker:
                    result = _train(plan, log, place, hooks.after(tracker) if tracker else hooks)
                return replace(result, findings=log.findings)


def evaluate_only(
    checkpoint_dir: PathLike,
    pipeline: PathLike,
    *,
    model_dir: PathLike | None = None,
    gpus: int | None = None,
    steps: int | None = None,
    set: Overrides = None,
    require_gpus: bool = False,
    dry_run: bool = False,
    reporter: Reporter,
    **options: Any,
) -> None:
    """Does the work of `train --checkpoint_dir`. The flags for training are only checked."""
    arguments.optional_number("steps", steps, 1)
    if model_dir is not None:
        arguments.place("model_dir", model_dir)
    if check_options(**options).on_bad_record == "fail" or dry_run or require_gpus:
        names = "--dry_run, --require_gpus and --on_bad_record"
        raise WrongCall(f"--checkpoint_dir only evaluates, and {names} are for training")
    folder = arguments.place("checkpoint_dir", checkpoint_dir)
    evaluate(folder, pipeline=pipeline, set=set, gpus=gpus, reporter=reporter)


def check_options(**given: Any) -> TrainOptions:
    """Returns the options, with defaults for those that are not given."""
    return TrainOptions(**{name: _CHECKS[name](name, value) for name, value in given.items()})


def require_one_of_each(options: TrainOptions, steps: int | None, overrides: list[str]) -> None:
    """Refuses two flags for one field, since one of them would have no effect."""
    if options.epochs and steps:
        raise WrongCall("--epochs and --steps each give the run's length; give one")
    paths = {override.partition("=")[0].strip() for override in overrides}
    if options.batch_size and "train_config.batch_size" in paths:
        raise WrongCall("--batch_size and --set each give train_config.batch_size; give one")


def _command(
    pipeline: Path, overrides: list[str], gpus: int | None, options: TrainOptions
) -> list[str]:
    """Returns the words of this call, for a message that suggests another like it."""
    words = ["harness", "train", "--pipeline", str(pipeline)]
    usual = asdict(TrainOptions())
    for name, value in {"gpus": gpus, **asdict(options)}.items():
        if value != usual.get(name) and name != "epochs":
            words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    return words + [word for override in overrides for word in ("--set", override)]


def _choose_devices(gpus: int | None, require_gpus: bool) -> Devices:
    if gpus == 0 and require_gpus:
        raise WrongCall("--gpus 0 asks for the CPU, which --require_gpus refuses")
    hardware = find_hardware()
    devices = choose_devices(hardware, gpus, require_gpus=require_gpus)
    cluster = find_cluster(os.environ)
    if cluster.workers > 1 and not devices.on_gpu and devices.replicas > 1:
        raise WrongCall("with several workers and no GPU, each is one replica; pass --gpus 0")
    return in_cluster(devices, cluster, hardware, gpus)


def _dry_run(plan: TrainPlan, log: FindingLog, model_dir: Path | str) -> TrainResult:
    """Does a dry run, which loads TensorFlow only for the checks that need the model."""
    open_skips(plan, log)
    config, checkpoint = plan.job.config.train_config, plan.folder.latest_checkpoint
    fine_tunes = bool(config.fine_tune_checkpoint) and not checkpoint
    groups = plan.job.config.harness.parameter_groups
    if fine_tunes or config.freeze_variables or config.update_trainable_variables or groups:
        from harness.training.start import rehearse

        rehearse(plan.provenance, log.reporter, fine_tunes=fine_tunes)
    log.reporter.result(*describe_plan(plan), "")
    step = step_of(checkpoint) if checkpoint else 0
    return TrainResult(model_dir=model_dir, step=step, findings=log.findings)


def _train(plan: TrainPlan, log: FindingLog, model_dir: Path | str, hooks: Hooks) -> TrainResult:
    reporter, started = log.reporter, time.monotonic()
    skips, eval_skips = open_skips(plan, log)
    all_skips = [skips, eval_skips] if eval_skips else [skips]
    reporter.info(f"Watch it with: tensorboard --logdir {shlex.quote(plan.folder.name)}")
    gc.collect()  # An earlier call's model may still be holding the GPUs' memory.
    try:
        from harness.training.trainer import Trainer
        from harness.tuning.choice import prepare_choice

        choose = prepare_choice(plan, log, asked=plan.options.tune)
        trainer = Trainer(plan, log, skips, eval_skips, hooks, choose=choose)
        first_step = trainer.state.step
        trainer.train()
    except BaseException:
        reporter.result(*(each.summary() for each in all_skips))
        raise
    result = TrainResult(model_dir=model_dir, step=trainer.state.step, findings=log.findings)
    if not (evaluations := trainer.evaluations):
        return result
    result = replace(
        result,
        evaluation=evaluations.latest,
        best=evaluations.best,
        stopped_early=has_steps_left(plan.job.config, result.step),
    )
    reporter.result(*_closing_lines(result, plan, first_step, time.monotonic() - started))
    reporter.result(*(each.summary() for each in all_skips))
    return result


def _closing_lines(
    result: TrainResult, plan: TrainPlan, first_step: int, seconds: float
) -> Iterator[str]:
    if result.evaluation:
        yield from ["", result.evaluation.heading, *metric_lines(result.metrics)]
    yield ""
    taken = datetime.timedelta(seconds=round(seconds))
    if result.step > first_step:
        yield f"Trained to step {result.step:,}; this took {taken}."
    else:
        yield f"No step was left to take: this run had ended at step {result.step:,}."
    if result.stopped_early:
        patience = plural(plan.job.config.harness.early_stopping.patience, "evaluation")
        yield f"Stopped early, after {patience} with no gain; raise the patience to go on."
    if best := result.best:
        seen = ", on training images" if best.on_training_images else ""
        yield f"Best: {best.metric} {best.value:.4f} at step {best.step:,}{seen}, kept in best/."
