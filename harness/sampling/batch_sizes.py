"""The global batch size over a run, by step and by position in the stream."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.config import messages
from harness.config.schema import enum_name


class Stretch(NamedTuple):
    """From this position on, batches have this size."""

    position: int
    batch_size: int


def batch_size_at(config: messages.Pipeline, steps_done: int) -> int:
    stages = [stage for stage in config.harness.batch_schedule if stage.step <= steps_done]
    return stages[-1].batch_size if stages else config.train_config.batch_size


def stretches(
    config: messages.Pipeline, steps_done: int = 0, position: int = 0, past: Sequence[Stretch] = ()
) -> list[Stretch]:
    """Lists the batch sizes that a run has had, and those that its config gives from here on."""
    found = [stretch for stretch in past if stretch.position < position]
    later = [stage.step for stage in config.harness.batch_schedule if stage.step > steps_done]
    step = steps_done
    for next_step in [steps_done, *later]:
        position += (next_step - step) * batch_size_at(config, step)
        step, size = next_step, batch_size_at(config, next_step)
        if not found or found[-1].batch_size != size:
            found.append(Stretch(position, size))
    return found


def examples_in_run(config: messages.Pipeline) -> int:
    return examples_between(config, 0, config.train_config.num_steps)


def examples_between(config: messages.Pipeline, first: int, last: int) -> int:
    """Counts the examples from when `first` steps are done until `last` are."""
    stages = config.harness.batch_schedule
    starts = [first, *(stage.step for stage in stages if first < stage.step < last)]
    ends = [*starts[1:], last]
    return sum((b - a) * batch_size_at(config, a) for a, b in zip(starts, ends, strict=True))


def rate_factor(config: messages.Pipeline, batch_size: int) -> float:
    """Returns what the learning rate is multiplied by at this batch size."""
    power = {"NONE": 0, "LINEAR": 1, "SQUARE_ROOT": 0.5}[
        enum_name(config.harness, "learning_rate_scaling")
    ]
    return float(
        (batch_size / (config.harness.base_batch_size or config.train_config.batch_size)) ** power
    )
