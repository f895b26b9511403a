"""Timing a run's step in each setting, and holding each to the plain step."""

import time

from harness.config.schema import active
from harness.findings.reporter import Reporter
from harness.planning.train_plan import TrainPlan
from harness.specs.resizers import build_resizer
from harness.tuning.isolation import TrialLost, run_isolated
from harness.tuning.settings import PLAIN, Setting, Timing, Trial, open_settings

_PLAIN_SECONDS = 1800
# Any other trial gets these, or a few times the plain one's. Only a GPU is worth a long wait.
_GPU_SECONDS, _CPU_SECONDS, _TIMES_PLAIN = 600, 60, 4


def time_settings(plan: TrainPlan, reporter: Reporter) -> list[Timing]:
    """Tries each setting that the user has left open. One that fails is passed over."""
    from harness.tuning.trial import measure

    settings = open_settings(plan.options)
    reporter.info(f"Tuning: timing the step in {PLAIN}.")
    started = time.monotonic()
    try:
        plain = run_isolated(measure, Trial.of(plan, PLAIN), seconds=_PLAIN_SECONDS)
    except TrialLost as error:
        return [_passed_over(setting, f"the plain step failed: {error}") for setting in settings]
    least = _GPU_SECONDS if plan.devices.on_gpu else _CPU_SECONDS
    seconds = max(least, _TIMES_PLAIN * (time.monotonic() - started))

    def timed(setting: Setting) -> Timing:
        if problem := obstacle_to(setting, plan):
            return _passed_over(setting, problem)
        measured = plain
        if setting != PLAIN:
            reporter.info(f"Tuning: timing the step in {setting}, for up to {seconds:,.0f} s.")
            trial = Trial.of(plan, setting, plain.micro_batch_size)
            try:
                measured = run_isolated(measure, trial, seconds=seconds)
            except TrialLost as error:
                return _passed_over(setting, str(error))
        assert plain.reference
        problem = plain.reference.disagreement(measured.reading, setting.precision)
        return Timing(*setting, measured.images_per_second, not problem, problem)

    return list(map(timed, settings))


def obstacle_to(setting: Setting, plan: TrainPlan) -> str | None:
    """Returns why a setting would not suit the run, where timing one batch could not show it."""
    resizer = build_resizer(active(plan.job.config.model).image_resizer)
    if setting.xla and not (plan.options.xla or resizer.canvas or plan.job.buckets):
        return "XLA would compile the step again for each size of image"
    return None


def _passed_over(setting: Setting, problem: str) -> Timing:
    return Timing(*setting, images_per_second=None, agrees=False, problem=problem)
