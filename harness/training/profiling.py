"""Capturing a few steps for TensorBoard's profiler."""

from pathlib import Path

import tensorflow as tf

from harness.findings.terminal import say
from harness.runtime.tf_compat import step_trace

_STEPS = 5


class Profiler:
    def __init__(self, folder: Path, first_step: int | None) -> None:
        self._folder = folder / "train"
        self._steps = range(first_step, first_step + _STEPS) if first_step else range(0)
        self._is_on = False

    def around(self, step: int) -> tf.profiler.experimental.Trace:
        if step not in self._steps:
            self.close()
        elif not self._is_on:
            tf.profiler.experimental.start(str(self._folder))
            self._is_on = True
        return step_trace(step)

    def close(self) -> None:
        if self._is_on:
            self._is_on = False
            tf.profiler.experimental.stop()
            say("Captured a profile. After pip install xprof, TensorBoard has a tab for it.")
