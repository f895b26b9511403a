"""Where a run ends. With no `num_steps`, or 0, it goes on until it is stopped."""

from harness.config import messages


def last_step(config: messages.Pipeline) -> int | None:
    return config.train_config.num_steps or None


def has_steps_left(config: messages.Pipeline, steps_done: int) -> bool:
    last = last_step(config)
    return last is None or steps_done < last
