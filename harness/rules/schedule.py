"""The length of the run, and its learning-rate schedule."""

import itertools
from collections.abc import Iterator

from harness.config.document import Field
from harness.config.schedules import describe_rates, rate_at, sampled_rates
from harness.config.schema import message_class
from harness.config.syntax import remove_field
from harness.findings.finding import Finding, Fix, Severity
from harness.rules.context import Context, Patch, rule
from harness.rules.values import is_sound
from harness.sampling.batch_sizes import rate_factor

_COSINE, _MANUAL = "cosine_decay_learning_rate", "manual_step_learning_rate"
# The stock momentum configs mostly use this rate per image of the batch, such as 0.04 at 64.
_USUAL_RATE_PER_IMAGE = 0.04 / 64
_HIGH_RATE_PER_IMAGE = 10 * _USUAL_RATE_PER_IMAGE
_HIGH_ADAM_RATE = 0.01
_VANISHED = 1e-6  # of the peak rate
_WASTED = 0.1  # of a run's steps, at a vanished rate


def _schedule(context: Context, kind: str | None = None) -> Field | None:
    """Returns the chosen schedule, if it is valid, and is of `kind` where that is given."""
    optimizer = (context.train_config / "optimizer").choice()
    schedule = (optimizer / "learning_rate").choice() if optimizer else None
    return schedule if schedule and kind in (None, schedule.name) and is_sound(schedule) else None


def _rates(context: Context, schedule: Field) -> str:
    assert schedule.parent
    return (
        f"the rate is {describe_rates(schedule.parent.value, context.train_config.value.num_steps)}"
    )


def _has_decay(cosine: Field) -> bool:
    config = cosine.value
    return bool(config.warmup_steps + config.hold_base_rate_steps < config.total_steps)


@rule("warmup-too-long", training_only=True)
def warmup_fits_the_cosine(context: Context) -> Iterator[Finding]:
    """A cosine schedule's warm-up and hold take all of its `total_steps`.

    No step is left for the decay. `warmup_steps` is 10,000 unless it is set, so this often happens
    when a run is shortened. About 5% of `total_steps` is usual.
    """
    if (cosine := _schedule(context, _COSINE)) and not _has_decay(cosine):
        config = cosine.value
        hold = config.hold_base_rate_steps
        held = f" and a hold of {hold}" if hold else ""
        yield (cosine / "warmup_steps").finding(
            "error",
            "warmup-too-long",
            f"a warm-up of {config.warmup_steps} steps{held} leaves none of the "
            f"{config.total_steps} total_steps for the decay",
            f"fix: lower warmup_steps to about {max(1, config.total_steps // 20)}, "
            "or raise total_steps",
        )


@rule("warmup-above-base", training_only=True)
def warmup_rises(context: Context) -> Iterator[Finding]:
    """The warm-up starts above the base rate.

    The first steps, which are the likeliest to diverge, then get the highest rate. It happens when
    `learning_rate_base` is lowered and `warmup_learning_rate` is not. `--fix` and `train` start the
    warm-up at a third of the base rate.
    """
    if not (cosine := _schedule(context, _COSINE)):
        return
    config = cosine.value
    if config.warmup_steps and config.warmup_learning_rate > config.learning_rate_base:
        field, start = cosine / "warmup_learning_rate", f"{config.learning_rate_base / 3:.3g}"
        yield field.finding(
            "warning",
            "warmup-above-base",
            f"the warm-up starts at {config.warmup_learning_rate:g}, "
            f"above the base rate of {config.learning_rate_base:g}, so the rate falls instead",
            fix=context.patch(f"set warmup_learning_rate to {start}", (field, start)),
        )


def _warmup_steps(schedule: Field) -> int:
    config = schedule.value
    if schedule.name == _COSINE:
        return int(config.warmup_steps) if _has_decay(schedule) else 0
    if schedule.name == _MANUAL:
        return int(config.schedule[0].step) if config.warmup and config.schedule else 0
    return int(getattr(config, "burnin_steps", 0))


@rule("warmup-unfinished", training_only=True)
def warmup_ends(context: Context) -> Iterator[Finding]:
    """The run ends during its warm-up, so the rate never reaches its peak.

    That is fine for a quick trial. For a real run, shorten the warm-up along with `num_steps`.
    """
    steps, schedule = context.train_config / "num_steps", _schedule(context)
    if schedule and 0 < steps.value <= (warmup := _warmup_steps(schedule)):
        yield steps.finding(
            "warning",
            "warmup-unfinished",
            f"the run ends at step {steps.value}, within its warm-up of {warmup} steps",
            _rates(context, schedule),
            "fix: shorten the warm-up to about 5% of the run, or train for longer",
        )


@rule("learning-rate-zero", training_only=True, may_be_meant=True)
def rate_stays_alive(context: Context) -> Iterator[Finding]:
    """The learning rate is 0, or nearly 0, for the end of the run.

    Those steps take time and learn nothing. A cosine schedule is 0 after `total_steps`, so
    `--fix` and `train` stretch it to `num_steps`, or end a run that has no `num_steps` with it. In
    any other schedule it is an error, once it takes a tenth of the run.
    """
    steps, schedule = context.train_config / "num_steps", _schedule(context)
    if not (schedule and schedule.parent):
        return
    if extensions := (context.root / "harness" / "extensions").items():
        yield from _past_the_extension(context, extensions[-1] / "end_step")
        return
    rates = sampled_rates(schedule.parent.value, steps.value)
    if schedule.name == _COSINE and schedule.value.learning_rate_base:
        if _has_decay(schedule) and not 0 < steps.value <= schedule.value.total_steps:
            yield _past_the_cosine(context, schedule)
        return
    vanished = _VANISHED * max(rates)
    if rates[-1] > vanished or (vanished and 0 < steps.value <= _warmup_steps(schedule)):
        return
    wasted = len([*itertools.takewhile(lambda rate: rate <= vanished, reversed(rates))])
    is_costly = not steps.value or wasted >= _WASTED * len(rates)
    severity: Severity = "error" if is_costly and context.takes_steps else "warning"
    yield schedule.finding(
        severity,
        "learning-rate-zero",
        f"{'the end of ' if vanished else ''}the run learns nothing at this rate",
        _rates(context, schedule),
        "fix: raise the rate, let it decay more slowly, or end the run sooner",
    )


def _past_the_extension(context: Context, end: Field) -> Iterator[Finding]:
    steps = context.train_config / "num_steps"
    if not 0 < steps.value <= end.value:
        field, value = (end, steps.value) if steps.value else (steps, end.value)
        fix = Patch(
            f"set {field.name} to {value}", (field.assign(str(value)),), changes_learning=True
        )
        message = f"the learning rate is 0 after step {end.value}, and the run goes on"
        yield end.finding("warning", "learning-rate-zero", message, fix=fix)


def _past_the_cosine(context: Context, cosine: Field) -> Finding:
    steps, total = context.train_config / "num_steps", cosine / "total_steps"
    message = f"the learning rate is 0 after step {total.value}"
    if not steps.value:
        return total.finding(
            "warning",
            "learning-rate-zero",
            f"{message}, and with no num_steps the run goes on",
            _rates(context, cosine),
            fix=context.patch(f"set num_steps to {total.value}", (steps, str(total.value))),
        )
    summary = f"set total_steps to {steps.value}, so that the rate reaches 0 at the last step"
    details = [_rates(context, cosine)]
    if (resumed := context.options.resumed) and context.takes_steps:
        stretched = message_class("LearningRate")()
        stretched.cosine_decay_learning_rate.CopyFrom(cosine.value)
        stretched.cosine_decay_learning_rate.total_steps = steps.value
        rate = rate_at(stretched, resumed.step)
        details.append(f"on the longer cosine, step {resumed.step + 1} has a rate of {rate:.3g}")
    return steps.finding(
        "warning",
        "learning-rate-zero",
        f"{message}, so the last {steps.value - total.value} steps learn nothing",
        *details,
        f"or: set num_steps to {total.value}",
        fix=context.patch(summary, (total, str(steps.value))),
    )


@rule("schedule-unfinished", training_only=True)
def rate_decays(context: Context) -> Iterator[Finding]:
    """The run ends before its learning rate has come down.

    A model usually gains its last points of mAP as the rate falls. Unless you mean to go on with
    the run later, fit the schedule to `num_steps`.
    """
    steps, schedule = context.train_config / "num_steps", _schedule(context)
    if not schedule or steps.value <= _warmup_steps(schedule):
        return
    config = schedule.value
    if schedule.name == _COSINE and _has_decay(schedule):
        needed = int(0.9 * config.total_steps)
        what = f"its cosine runs to step {config.total_steps}"
    elif schedule.name == _MANUAL and len(config.schedule) > config.warmup:
        first_drop = config.schedule[config.warmup].step
        needed, what = first_drop + 1, f"the rate first changes at step {first_drop}"
    elif schedule.name == "exponential_decay_learning_rate" and config.decay_factor < 1:
        needed, what = config.decay_steps + 1, f"decay_steps is {config.decay_steps}"
    else:
        return
    if steps.value < needed:
        message = f"the run ends at step {steps.value}, but {what}"
        remedy = "fix: unless you will continue the run later, fit the schedule to num_steps"
        yield steps.finding(
            "note", "schedule-unfinished", message, _rates(context, schedule), remedy
        )


@rule("learning-rate-high", training_only=True)
def rate_suits_the_batch(context: Context) -> Iterator[Finding]:
    """The learning rate looks high for the batch size.

    Stock configs were tuned for batches of 64 to 512. Reducing the batch for one GPU and keeping
    the rate is a common cause of NaN losses. With momentum, this is noted above ten times the usual
    0.04 per 64 images; with Adam, above 0.01.
    """
    config, schedule = context.train_config.value, _schedule(context)
    if not (schedule and schedule.parent and config.batch_size):
        return
    peak = max(sampled_rates(schedule.parent.value, config.num_steps))
    peak *= rate_factor(context.root.value, config.batch_size)
    if config.optimizer.HasField("adam_optimizer"):
        is_high, what, usual = peak > _HIGH_ADAM_RATE, "Adam", 0.001
    else:
        is_high = peak > _HIGH_RATE_PER_IMAGE * config.batch_size
        what, usual = f"a batch of {config.batch_size}", _USUAL_RATE_PER_IMAGE * config.batch_size
    if is_high:
        message = f"a peak rate of {peak:.3g} is high for {what}, and may diverge"
        remedy = f"fix: try about {usual:.2g}, and lower any warm-up rate with it"
        yield schedule.finding("note", "learning-rate-high", message, remedy)


@rule("schedule-step-zero", training_only=True)
def no_entry_at_zero(context: Context) -> Iterator[Finding]:
    """A manual schedule has an entry at step 0.

    `initial_learning_rate` applies there. Old stock configs have such an entry, which later
    releases of the OD API reject. `--fix` and `train` make its rate the initial one.
    """
    manual = _schedule(context, _MANUAL)
    entries = (manual / "schedule").items() if manual else []
    if not (manual and entries and entries[0].value.step == 0):
        return
    first, fix = entries[0], None
    if first.nodes[0].list_end is None:
        rate = f"{first.value.learning_rate:.7g}"
        edits = (
            (manual / "initial_learning_rate").assign(rate),
            remove_field(first.source, first.nodes[0]),
        )
        fix = Fix(f"make its rate, {rate}, the initial_learning_rate instead", edits)
    yield first.finding(
        "error",
        "schedule-step-zero",
        "a schedule entry cannot be at step 0, where initial_learning_rate applies",
        *([] if fix else ["fix: make its rate the initial_learning_rate instead"]),
        fix=fix,
    )


@rule("schedule-out-of-order", training_only=True)
def entries_rise(context: Context) -> Iterator[Finding]:
    """The steps of a manual learning-rate schedule, or of `batch_schedule`, do not increase.

    Which rate applies when would be unclear. List the entries by rising step, each step once.
    """
    manual = _schedule(context, _MANUAL)
    lists = [context.root / "harness" / "batch_schedule"]
    lists += [manual / "schedule"] if manual else []
    for earlier, later in (pair for each in lists for pair in itertools.pairwise(each.items())):
        if later.value.step <= earlier.value.step:
            message = f"step {later.value.step} comes after step {earlier.value.step}"
            remedy = "fix: list the entries by rising step, each step once"
            yield later.finding("error", "schedule-out-of-order", message, remedy)
