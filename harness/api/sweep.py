"""harness.sweep"""

import os
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.api import arguments
from harness.api.arguments import ImageSize, Overrides, PathLike
from harness.api.scope import call_scope
from harness.api.train import check_options, require_one_of_each
from harness.config.overrides import OverrideError, apply_override
from harness.config.source import Source
from harness.findings.finding import Finding, HarnessError, WrongArgument, WrongCall, stop
from harness.findings.reporter import SILENT, FindingLog, Reporter
from harness.planning.train_plan import TrainOptions, TrainPlan, plan_training
from harness.rules import engine
from harness.rules.context import ResizerFix
from harness.runs.folder import RunFolder
from harness.runtime.cluster import find_cluster
from harness.runtime.devices import Devices, choose_devices, find_hardware
from harness.storage.files import unused_name
from harness.text import printable, table
from harness.tools.sweep import search, space
from harness.tools.sweep.folder import SweepFolder, Trial
from harness.tools.sweep.processes import places
from harness.tools.sweep.running import findings_of, run_trials, trials_to_run, varied_by
from harness.tools.sweep.space import Space, Values, as_text

DEFAULT_TRIALS = 20
# Each with the step of its ranges. Feature pyramids need sides that can be halved five times.
PLAIN_FLAGS = {
    "lr": 0,
    "batch_size": 1,
    "image_size": 32,
    "epochs": 1,
    "steps": 1,
    "seed": 1,
    "precision": 1,
}
_TRAIN_FLAGS = (
    *PLAIN_FLAGS, "eval_every", "resizer_fix", "no_patch", "max_bad_fraction",
    "checkpoint_every_n", "keep_checkpoints",
)  # fmt: skip
_MOST_TRIALS, _COMPARED = 10_000, 3


@dataclass(frozen=True, kw_only=True, repr=False)
class SweepResult:
    trials: list[Trial]
    findings: list[Finding]

    @property
    def ranked(self) -> list[Trial]:
        """Returns the trials that have a score, the best first."""
        scored = (trial for trial in self.trials if trial.score is not None)
        return sorted(scored, key=lambda trial: -(trial.score or 0))

    @property
    def best(self) -> Trial | None:
        return next(iter(self.ranked), None)

    def to_json(self) -> dict[str, Any]:
        return {
            "trials": [trial.to_json() for trial in self.trials],
            "best": self.best and self.best.to_json(),
            "findings": [finding.to_json() for finding in self.findings],
        }

    def __repr__(self) -> str:
        rows = [["trial", "state", "score", *self.trials[0].values]]
        for trial in [*self.ranked, *(trial for trial in self.trials if trial.score is None)]:
            score = "" if trial.score is None else f"{trial.score:.4f}"
            values = map(as_text, trial.values.values())
            rows.append([str(trial.model_dir), trial.state, score, *values])
        return "\n".join(table(rows, left=2))


def sweep(
    pipeline: PathLike,
    *,
    vary: Mapping[str, Any] | Iterable[str],
    out: PathLike,
    trials: int = DEFAULT_TRIALS,
    gpus: int | None = None,
    no_prune: bool = False,
    set: Overrides = None,
    steps: int | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    image_size: ImageSize = None,
    eval_every: int | None = None,
    seed: int | None = None,
    precision: str | None = None,
    resizer_fix: ResizerFix | None = None,
    no_patch: bool = False,
    max_bad_fraction: float | None = None,
    checkpoint_every_n: int | None = None,
    keep_checkpoints: int | None = None,
    reporter: Reporter | None = None,
) -> SweepResult:
    """Trains a config many times, to find the values that score best. The same call resumes.

    Keywords are the flags of `harness sweep`. In `vary`, a tuple is a range and a list holds
    choices, as in `{"lr": (0.001, 0.1), "batch_size": [8, 16]}`.
    """
    with call_scope("sweep", reporter) as reporter:
        given = locals()  # Each of _TRAIN_FLAGS is a keyword above.
        fixed = {name: given[name] for name in _TRAIN_FLAGS if given[name] is not None}
        path, out = arguments.path("pipeline", pipeline), arguments.path("out", out)
        count = arguments.whole_number("trials", trials, 1, _MOST_TRIALS)
        gpus, prunes = arguments.gpus(gpus), not arguments.switch("no_prune", no_prune)
        overrides = arguments.overrides(set)
        call = _TrainCall(path, Source.read(os.fspath(path)).text, overrides, fixed)
        shared = call.flags({})
        varied = _space(vary, call)
        search.require_optuna()
        if find_cluster(os.environ).workers > 1:
            raise WrongCall("a sweep runs on one machine; start it outside TF_CONFIG and srun")
        hardware, log = find_hardware(), FindingLog(reporter, "--format json")
        devices = choose_devices(hardware, gpus, require_gpus=False)
        plan = _checked_plan(call, varied)
        # Those about one of the varied values are not true of every trial.
        log.report(f for f in plan.findings if varied_by(f.set_by or "") not in varied)
        log.report([devices.warning] if devices.warning else [])
        assert plan.job.eval_data is not None
        settings = {
            "--vary values": {name: str(each) for name, each in varied.items()},
            "flags": shared,
            "records": [plan.train_data.fingerprint, plan.job.eval_data.whole.fingerprint],
            "config text": call.text,
        }
        folder = SweepFolder(out, settings)
        with folder.claimed():
            reporter.info(*(printable(f"{name}: {each}") for name, each in varied.items()))
            reporter.info(f"Watch it with: tensorboard --logdir {shlex.quote(str(out))}", "")
            waiting = trials_to_run(folder, varied, count, seed or 0, log)
            run_trials(folder, waiting, call.words, places(devices, hardware), log, prunes=prunes)
        log.report(finding for trial in folder.trials for finding in findings_of(trial))
        result = SweepResult(trials=folder.trials, findings=log.findings)
        reporter.result("", *repr(result).split("\n"), "", *_closing_lines(result, call))
        return result


@dataclass(frozen=True)
class _TrainCall:
    """What every trial passes to `train`, to which each adds its own values."""

    pipeline: Path
    text: str  # of the config, when the sweep began
    overrides: list[str]
    fixed: dict[str, Any]

    def flags(self, values: Values) -> list[str]:
        """Returns the flags of a trial with these values, which are checked as `train` does."""
        options, steps, overrides = self._parts(values)
        names = [name for name in self.fixed | values if name in _TRAIN_FLAGS]
        given = {name: steps if name == "steps" else getattr(options, name) for name in names}
        words = [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in given.items()
            if value is not False
        ]
        return words + [f"--set={override}" for override in overrides]

    def words(self, values: Values) -> list[str]:
        if Source.read(os.fspath(self.pipeline)).text != self.text:
            message = "this config has changed since the sweep began"
            remedy = "fix: undo the change, and run the same command to go on"
            raise stop("sweep-differs", message, remedy, file=str(self.pipeline))
        return [f"--pipeline={self.pipeline}", *self.flags(values)]

    def plan(self, values: Values) -> TrainPlan:
        options, steps, overrides = self._parts(values)
        source = engine.load(self.pipeline, overrides, steps)
        with tempfile.TemporaryDirectory() as empty:
            folder, devices = RunFolder(Path(empty)), Devices(1, on_gpu=False)
            return plan_training(source, options, devices, folder, SILENT)

    def all_overrides(self, values: Values) -> list[str]:
        paths = {name: value for name, value in values.items() if name not in PLAIN_FLAGS}
        return self.overrides + arguments.overrides(paths)

    def _parts(self, values: Values) -> tuple[TrainOptions, int | None, list[str]]:
        given = self.fixed | {name: values[name] for name in values if name in PLAIN_FLAGS}
        steps = arguments.optional_number("steps", given.pop("steps", None), 1)
        options, overrides = check_options(**given), self.all_overrides(values)
        require_one_of_each(options, steps, overrides)
        return options, steps, overrides


def _space(vary: Any, call: _TrainCall) -> Space:
    source, varied = engine.load(call.pipeline, call.overrides), Space()
    taken = {*call.fixed, *(override.partition("=")[0].strip() for override in call.overrides)}
    for typed, values in _pairs(vary):
        name = typed.strip().removeprefix("--").replace("-", "_")
        if name in taken or name in varied:
            raise space.wrong(name, "it is given twice, and one of them would have no effect")
        if name not in PLAIN_FLAGS and "." not in name:
            names = ", ".join(PLAIN_FLAGS)
            raise space.wrong(name, f"name one of {names}, or a path as --set takes it")
        if isinstance(values, list):
            varied[name] = space.choices(name, [_choice_text(value) for value in values])
        else:
            step = PLAIN_FLAGS[name] if name in PLAIN_FLAGS else _step_of(source, name)
            varied[name] = space.parse(name, values, step)
    if not varied:
        raise WrongArgument("vary", "must name at least one setting")
    return varied


def _pairs(vary: Any) -> Iterator[tuple[str, str | list[Any]]]:
    """Yields each name, with the text that follows it on a command line or with its choices."""
    for each in vary.items() if isinstance(vary, Mapping) else arguments.several(vary):
        match each:
            case str() if "=" in each:
                name, _, text = each.partition("=")
                yield name, text
            case (str(name), tuple(ends)):
                yield name, ":".join(map(str, ends))
            case (str(name), str(values) | list(values)):
                yield name, values
            case _:
                raise WrongArgument("vary", f"takes NAME=LOW:HIGH or NAME=A,B, not {each!r}")


def _choice_text(value: Any) -> str:
    return arguments.overrides({"": value})[0].removeprefix("=")


def _step_of(source: Source, path: str) -> int:
    """Returns 0 for a field that takes fractions. A wrong path is refused with its values."""
    try:
        apply_override(source, f"{path}=0.5")
    except OverrideError:
        return 1
    return 0


def _checked_plan(call: _TrainCall, varied: Space) -> TrainPlan:
    """Checks each value's form, and returns the first plan that lint lets train."""
    first = {name: each.samples[0] for name, each in varied.items()}
    for name, each in varied.items():
        for value in each.samples:
            try:
                engine.load(call.pipeline, call.all_overrides({name: value}))
                call.flags({name: value})
            except WrongCall as error:
                problem = str(error).removeprefix(f"--set {name}={as_text(value)}: ")
                raise space.wrong(name, problem.removeprefix(f"{name} ")) from None
    others = (first | {name: value} for name in varied for value in varied[name].samples[1:])
    values = next((each for each in [first, *others] if _effect(call, each)), first)
    plan = call.plan(values)  # If lint refuses them all, this raises its errors.
    _require_scores(plan, varied)
    effect = _effect(call, values)
    for name, each in varied.items():
        changed = (values | {name: value} for value in each.samples if value != values[name])
        if all(_effect(call, other) == effect for other in changed):
            raise space.wrong(name, "another flag or a patch replaces each of its values")
    return plan


def _effect(call: _TrainCall, values: Values) -> tuple[object, ...] | None:
    """Returns what a trial with these values would train, or None if lint refuses it."""
    try:
        plan = call.plan(values)
    except WrongCall:
        raise
    except HarnessError:
        return None
    return plan.job.config, plan.seed, plan.options.precision


def _require_scores(plan: TrainPlan, varied: Space) -> None:
    """Refuses a sweep whose trials would have no score, no end, or no difference."""
    if plan.job.eval_data is None:
        raise WrongCall("a sweep compares scores, so the config needs an eval_input_reader")
    if not plan.job.config.train_config.num_steps:
        raise WrongCall("the config has no num_steps, so no trial would end; pass --epochs")
    for finding in plan.findings:
        name = varied_by(finding.set_by or "")
        if finding.code == "field-without-effect" and name in varied:
            raise space.wrong(name, f"every trial would be the same, as {finding.message}")


def _closing_lines(result: SweepResult, call: _TrainCall) -> list[str]:
    if not result.best:
        return ["No trial has a score."]
    best = str(result.best.model_dir)
    compared = [str(trial.model_dir) for trial in result.ranked[:_COMPARED]]
    commands = [
        ["report", *compared],
        ["export", "--model_dir", best, "--out", unused_name("exported")],
    ]
    return [
        printable(f"Best: {best}, with {shlex.join(call.flags(result.best.values))}"),
        "",
        "Next:",
        *(printable(f"  harness {shlex.join(words)}") for words in commands),
    ]
