"""A run's length and its learning rate, in plain Python so that lint can read them too."""

import bisect
import math
from collections.abc import Callable
from typing import Any

from harness.config import messages
from harness.config.schema import active, chosen

_SAMPLES = 1000
_RISE, _LONGEST_RISE = 0.1, 1000  # of an extension, and in steps
# The first of each is the peak in a usual schedule.
_RATE_FIELDS = {
    "constant_learning_rate": ("learning_rate",),
    "exponential_decay_learning_rate": (
        "initial_learning_rate",
        "burnin_learning_rate",
        "min_learning_rate",
    ),
    "manual_step_learning_rate": ("initial_learning_rate",),
    "cosine_decay_learning_rate": ("learning_rate_base", "warmup_learning_rate"),
}


def last_step(config: messages.Pipeline) -> int | None:
    """Returns `num_steps`, or None if it is unset or 0: the run goes on until it is stopped."""
    return config.train_config.num_steps or None


def has_steps_left(config: messages.Pipeline, steps_done: int) -> bool:
    last = last_step(config)
    return last is None or steps_done < last


def rate_at(learning_rate: messages.LearningRate, steps_done: int) -> float:
    """Returns the learning rate of the step that follows `steps_done` steps."""
    kind = chosen(learning_rate)
    assert kind, "lint requires a schedule"
    return float(_SCHEDULES[kind](getattr(learning_rate, kind), steps_done))


def learning_rate_of(config: messages.Pipeline) -> messages.LearningRate | None:
    """Returns the optimizer's `learning_rate`, or None if it has no schedule."""
    optimizer = config.train_config.optimizer
    rate = active(optimizer).learning_rate if chosen(optimizer) else None
    return rate if rate is not None and chosen(rate) else None


def rate_in_run(config: messages.Pipeline, steps_done: int) -> float:
    """Returns the rate of the step that follows: the schedule's, or that of an extension."""
    if not (begun := [each for each in config.harness.extensions if each.step <= steps_done]):
        return rate_at(active(config.train_config.optimizer).learning_rate, steps_done)
    last = begun[-1]
    done, length = steps_done - last.step, last.end_step - last.step
    if done >= length:
        return 0.0
    rise = min(math.ceil(length * _RISE), _LONGEST_RISE)
    if done < rise:
        return float(last.start_rate + (last.peak_rate - last.start_rate) * (done + 1) / rise)
    progress = (done + 1 - rise) / (length + 1 - rise)
    return float(0.5 * last.peak_rate * (1 + math.cos(math.pi * progress)))


def describe_extension(config: messages.Pipeline) -> str:
    """Returns what to add to `describe_rates`, for a run that was given more steps."""
    if not config.harness.extensions:
        return ""
    last = config.harness.extensions[-1]
    rise = f"from {last.start_rate:.3g} to {last.peak_rate:.3g}"
    return f"; after step {last.step:,} it goes {rise}, and then down to 0"


def rate_fields(learning_rate: messages.LearningRate) -> dict[str, float]:
    """Returns every rate that the schedule names, by its path in the schedule's block."""
    block = active(learning_rate)
    rates = {name: getattr(block, name) for name in _RATE_FIELDS[str(chosen(learning_rate))]}
    stages = enumerate(getattr(block, "schedule", ()))
    return rates | {f"schedule[{n}].learning_rate": stage.learning_rate for n, stage in stages}


def peak_rate(learning_rate: messages.LearningRate) -> float:
    rates = rate_fields(learning_rate)
    rates.pop("warmup_learning_rate", None)  # Lint lowers one that is above the base rate.
    return max(rates.values())


def sampled_rates(learning_rate: messages.LearningRate, steps: int) -> list[float]:
    """Samples rates from all over a run of this many steps, its first and last among them.

    For a run with no end, `steps` is 0, and they go as far as the schedule's last stage.
    """
    steps = steps or _last_stage(learning_rate) + 1
    samples = [*range(0, steps, max(1, steps // _SAMPLES)), steps - 1]
    return [rate_at(learning_rate, step) for step in samples]


def describe_rates(learning_rate: messages.LearningRate, steps: int) -> str:
    rates = sampled_rates(learning_rate, steps)
    start = f"{rates[0]:.3g} at the start, {max(rates):.3g} at its peak"
    if steps:
        return f"{start}, {rates[-1]:.3g} at the end"
    if chosen(learning_rate) == "exponential_decay_learning_rate":
        config = learning_rate.exponential_decay_learning_rate
        return f"{start}, times {config.decay_factor:.3g} every {config.decay_steps:,} steps"
    if last_stage := _last_stage(learning_rate):
        return f"{start}, {rates[-1]:.3g} after step {last_stage:,}"
    return f"{rates[0]:.3g} throughout"


def _last_stage(learning_rate: messages.LearningRate) -> int:
    """Returns the step after which the rate stays as it is, or only decays."""
    match chosen(learning_rate):
        case "exponential_decay_learning_rate":
            return int(learning_rate.exponential_decay_learning_rate.burnin_steps)
        case "manual_step_learning_rate":
            entries = learning_rate.manual_step_learning_rate.schedule
            return int(max((entry.step for entry in entries), default=0))
        case "cosine_decay_learning_rate":
            return int(learning_rate.cosine_decay_learning_rate.total_steps)
    return 0


def _constant(config: messages.ConstantLearningRate, _step: int) -> float:
    return float(config.learning_rate)


def _exponential(config: messages.ExponentialDecayLearningRate, step: int) -> float:
    if step < config.burnin_steps:
        rate = config.burnin_learning_rate or config.initial_learning_rate
    else:
        periods = (step - config.burnin_steps) / config.decay_steps
        exponent = math.floor(periods) if config.staircase else periods
        rate = config.initial_learning_rate * config.decay_factor**exponent
    return float(max(rate, config.min_learning_rate))


def _manual(config: messages.ManualStepLearningRate, step: int) -> float:
    boundaries = [entry.step for entry in config.schedule]
    rates = [config.initial_learning_rate, *(entry.learning_rate for entry in config.schedule)]
    stage = bisect.bisect_right(boundaries, step)
    if stage == 0 and config.warmup and boundaries:
        return float(rates[0] + (rates[1] - rates[0]) * step / boundaries[0])
    return float(rates[stage])


def _cosine(config: messages.CosineDecayLearningRate, step: int) -> float:
    base, start = config.learning_rate_base, config.warmup_learning_rate
    decay_start = config.warmup_steps + config.hold_base_rate_steps
    if step > config.total_steps:
        return 0.0
    if step < config.warmup_steps:
        return float(start + (base - start) * step / config.warmup_steps)
    if step <= decay_start:
        return float(base)
    progress = (step - decay_start) / (config.total_steps - decay_start)
    return float(0.5 * base * (1 + math.cos(math.pi * progress)))


_SCHEDULES: dict[str, Callable[[Any, int], float]] = {
    "constant_learning_rate": _constant,
    "exponential_decay_learning_rate": _exponential,
    "manual_step_learning_rate": _manual,
    "cosine_decay_learning_rate": _cosine,
}
