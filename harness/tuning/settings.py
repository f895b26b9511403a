"""The settings that a step can be computed with, and what a trial of one is given and finds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from harness.config.source import Source
from harness.planning.train_plan import TrainOptions, TrainPlan
from harness.runtime.devices import Devices
from harness.text import table
from harness.tuning.agreement import ROUNDING


class Setting(NamedTuple):
    precision: str = "float32"
    xla: bool = False

    def __str__(self) -> str:
        return f"{self.precision} {'with' if self.xla else 'without'} XLA"

    def applied_to(self, plan: TrainPlan) -> TrainPlan:
        return replace(plan, options=replace(plan.options, precision=self.precision, xla=self.xla))


PLAIN = Setting()


def open_settings(options: TrainOptions) -> list[Setting]:
    """Returns the settings that the user's own --precision and --xla leave open."""
    precisions = [options.precision] if options.precision else list(ROUNDING)
    choices = [True] if options.xla else [False, True]
    return [Setting(precision, xla) for xla in choices for precision in precisions]


@dataclass(frozen=True)
class Timing:
    """One setting's result."""

    precision: str
    xla: bool
    images_per_second: float | None  # None if it did not run
    agrees: bool  # with the plain step
    problem: str | None = None  # why it is passed over

    @property
    def setting(self) -> Setting:
        return Setting(self.precision, self.xla)


def fastest(timings: Iterable[Timing]) -> Timing | None:
    """Returns the fastest of those that agree with the plain step."""
    agreeing = (timing for timing in timings if timing.agrees)
    return max(agreeing, key=lambda timing: timing.images_per_second or 0, default=None)


def timing_lines(timings: Iterable[Timing]) -> list[str]:
    rows = [
        (
            str(timing.setting),
            f"{timing.images_per_second:,.1f} images/s" if timing.images_per_second else "",
            "agrees" if timing.agrees else f"passed over: {timing.problem}",
        )
        for timing in timings
    ]
    return table(rows, left=(0, 2), indent="  ")


@dataclass(frozen=True)
class Trial:
    """What another process needs to build a run's step."""

    source: Source
    options: TrainOptions
    devices: Devices
    folder: Path  # only read, for the weights of a run that resumes
    micro_batch_size: int = 0  # that the plain step fitted in

    @classmethod
    def of(cls, plan: TrainPlan, setting: Setting, micro_batch_size: int = 0) -> "Trial":
        options = TrainOptions(
            seed=plan.seed,
            precision=setting.precision,
            xla=setting.xla,
            resizer_fix=plan.options.resizer_fix,
            max_bad_fraction=plan.options.max_bad_fraction,
        )
        devices = replace(plan.devices, warning=None)
        return cls(plan.job.source, options, devices, plan.folder.path, micro_batch_size)
