"""A run's length in epochs, and a schedule that suits it: for a new run, or for more steps."""

import bisect
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from google.protobuf import text_format

from harness.config import messages
from harness.config.document import parse
from harness.config.schedules import learning_rate_of, peak_rate, rate_at, rate_in_run
from harness.config.schema import Message, active, chosen
from harness.config.source import Source
from harness.planning.shortcuts import learning_rate_path, with_values
from harness.runs.checkpoints import step_of
from harness.runs.folder import RunFolder
from harness.runs.journal import moment_before, set_sizes
from harness.sampling.batch_sizes import examples_between

_MOST_STEPS = 2**32 - 1
_USUAL_WARMUP = 0.05  # of a run
_USUAL_LAST_DROP = 0.9  # of a run
_JUMP = 2  # A rate that changes by more than this factor in one step has jumped.
_SPENT = 0.001  # of the peak rate
_LOWEST_PEAK, _HIGHEST_PEAK = 0.1, 0.5  # of an extension, over the schedule's own


class Past(NamedTuple):
    """What a resumed run has done."""

    config: messages.Pipeline  # as it was last trained
    step: int
    examples: int
    written: str  # the user's own config of that time
    set_sizes: Sequence[tuple[int, int]] = ()  # the examples before each start, and its records

    @classmethod
    def of(cls, folder: RunFolder) -> "Past | None":
        if not ((checkpoint := folder.latest_checkpoint) and (trained := folder.provenance)):
            return None
        step = step_of(checkpoint)
        moment = moment_before(folder.path, step + 1)
        examples = moment.progress.examples if moment else examples_between(trained.config, 0, step)
        sizes = set_sizes(folder.path, step)
        return cls(trained.config, step, examples, trained.unpatched_text, sizes)

    def epochs(self, records: int) -> Fraction:
        """Counts each stretch by the set of its time, or by today's `records` if not known."""
        starts = [(0, records), *self.set_sizes, (self.examples, 0)]
        parts = (Fraction(end - start, n) for (start, n), (end, _) in itertools.pairwise(starts))
        return sum(parts, Fraction())


def steps_for(config: messages.Pipeline, epochs: int, records: int, past: Past | None) -> int:
    """Returns the step at which a run has done that many epochs in all, going on with `records`."""
    done, epochs_done = (past.step, past.epochs(records)) if past else (0, Fraction())
    left = math.ceil((epochs - epochs_done) * records)
    if left <= 0:
        return done
    steps = range(done, _MOST_STEPS)
    return done + bisect.bisect_left(steps, left, key=lambda n: examples_between(config, done, n))


def with_length(source: Source, steps: int, flag: str) -> Source:
    """Sets `num_steps`, and stretches or shrinks the schedule to match."""
    config = parse(source).message
    values: dict[str, int | str] = {"train_config.num_steps": steps}
    if (rate := learning_rate_of(config)) is not None:
        old = config.train_config.num_steps
        if config.harness.extensions:  # The schedule itself was for the steps before those.
            old, values["harness.extensions"] = config.harness.extensions[0].step, "[]"
        path = f"{learning_rate_path(config)}.{chosen(rate)}"
        values |= {f"{path}.{name}": n for name, n in _fitted(rate, old, steps).items()}
    return with_values(source, values, flag)


def _fitted(rate: messages.LearningRate, old: int, new: int) -> dict[str, int]:
    """Returns the schedule's fields that count steps, for `new` steps in place of `old`."""
    block, usual = active(rate), int(new * _USUAL_WARMUP)

    def scaled(steps: int, length: float) -> int:
        return min(max(round(steps * new / length), min(steps, 1)), _MOST_STEPS)

    match chosen(rate):
        case "cosine_decay_learning_rate":
            if block.warmup_steps + block.hold_base_rate_steps >= (total := block.total_steps):
                return {"total_steps": new, "warmup_steps": usual, "hold_base_rate_steps": 0}
            warmup = min(scaled(block.warmup_steps, total), new - 1)
            fields = {"total_steps": new, "warmup_steps": warmup}
            if hold := block.hold_base_rate_steps:
                fields["hold_base_rate_steps"] = min(scaled(hold, total), new - 1 - warmup)
            return fields
        case "manual_step_learning_rate":
            length = old or max([1, *(entry.step for entry in block.schedule)]) / _USUAL_LAST_DROP
            fields, lowest = {}, 0
            for number, entry in enumerate(block.schedule):
                fields[f"schedule[{number}].step"] = step = max(scaled(entry.step, length), lowest)
                lowest = step + 1
            return fields
        case "exponential_decay_learning_rate":
            burnin = block.burnin_steps
            fields = {"decay_steps": scaled(block.decay_steps, old)} if old else {}
            if burnin:
                fields["burnin_steps"] = scaled(burnin, old) if old else min(burnin, usual)
            return fields
    return {}


def continued(source: Source, past: Past, flag: str | None) -> Source:
    """Gives a resumed run's further steps a schedule of their own, where they need one.

    `flag` is --epochs, if that has set the length. Otherwise the user's schedule stands, unless it
    has run out or would jump. The extension is kept in the config, so a resume finds it there.
    """
    config = parse(source).message
    rate, trained = learning_rate_of(config), learning_rate_of(past.config)
    steps, is_same_length = config.train_config.num_steps, _is_same_length(config, past)
    if rate is None or trained is None or chosen(rate) == "constant_learning_rate" or not steps:
        return source
    is_same_peak = math.isclose(peak_rate(rate), peak_rate(trained), rel_tol=1e-4)
    extensions = [_text(each) for each in past.config.harness.extensions if each.step < past.step]
    if not (_suits_no_more(config, past) if flag else _has_run_out(source, past)):
        return source
    values: dict[str, int | str] = {}
    if is_same_peak and rate != trained:  # It now describes only steps that are done.
        values[learning_rate_path(config)] = _text(trained)
    if steps > past.step and not (extensions and is_same_length and is_same_peak):
        start, peak = rate_in_run(past.config, past.step - 1), peak_rate(rate)
        if is_same_peak:  # A few more steps could not settle again after a high rate.
            fraction = _HIGHEST_PEAK * math.sqrt(min(1, (steps - past.step) / past.step))
            peak = max(start, peak * max(fraction, _LOWEST_PEAK))
        rates = f"start_rate: {start:.3g} peak_rate: {peak:.6g}"
        extensions.append(f"{{ step: {past.step} end_step: {steps} {rates} }}")
    if extensions:
        values["harness.extensions"] = f"[{', '.join(extensions)}]"
    return with_values(source, values, flag)


def _is_same_length(config: messages.Pipeline, past: Past) -> bool:
    return config.train_config.num_steps == past.config.train_config.num_steps


def _suits_no_more(config: messages.Pipeline, past: Past) -> bool:
    """Returns whether a schedule that was fitted to the whole length is wrong for what is left."""
    if past.config.harness.extensions:
        return True
    if _is_same_length(config, past):
        return False
    was, now = rate_in_run(past.config, past.step), rate_in_run(config, past.step)
    has_ended = 0 < past.config.train_config.num_steps <= past.step
    return has_ended or now > _JUMP * was or config.train_config.num_steps <= past.step


def _has_run_out(source: Source, past: Past) -> bool:
    """Returns whether the user's schedule has nothing to offer the steps after the first end."""
    config, trained = parse(source).message, past.config
    rate, steps = learning_rate_of(config), config.train_config.num_steps
    assert rate is not None
    extensions = trained.harness.extensions
    end = extensions[0].step if extensions else trained.train_config.num_steps
    if not 0 < end <= past.step or steps <= end:
        return bool(extensions)  # No step is left, and the run stays as it was.
    block, is_cosine = active(rate), chosen(rate) == "cosine_decay_learning_rate"
    if is_cosine and block.total_steps <= end:
        return True
    if max(rate_at(rate, end), rate_at(rate, steps - 1)) < _SPENT * peak_rate(rate):
        return True
    # --epochs had fitted the schedule to the first steps, and the file still has the long one.
    is_as_written = rate == learning_rate_of(parse(Source.of(past.written)).message)
    was_fitted = is_as_written and rate != learning_rate_of(trained)
    return was_fitted and rate_at(rate, end) > _JUMP * rate_in_run(trained, end - 1)


def _text(block: Message) -> str:
    return f"{{ {text_format.MessageToString(block, as_one_line=True)} }}"
