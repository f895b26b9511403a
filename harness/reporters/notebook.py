"""Output in Jupyter and Colab: coloured lines, and bars that redraw in place, with no widgets."""

import contextlib
import html
import sys
import time
from collections.abc import Callable, Iterator

from IPython.display import display
from rich.console import Console

from harness.findings.render import printable
from harness.findings.reporter import Reporter, StepStatus, step_label
from harness.reporters.terminal import styled

_REDRAW_SECONDS = 0.5


class NotebookReporter(Reporter):
    def info(self, *lines: str) -> None:
        """On standard output, since a notebook shows standard error as an alarm."""
        console = Console(
            file=sys.stdout, force_terminal=True, force_jupyter=False, color_system="standard"
        )
        for line in lines:
            console.print(styled(line), soft_wrap=True)

    result = info

    @contextlib.contextmanager
    def progress(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        bar, done = _Bar(total), 0

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            bar.update(done, label)

        try:
            yield advance
        finally:
            bar.clear()

    @contextlib.contextmanager
    def steps(self, done: int, total: int | None) -> Iterator[Callable[[StepStatus], None]]:
        bar = _Bar(total)
        bar.update(done, f"{step_label(done, total)}  compiling the model")
        bar.draw()

        def update(status: StepStatus) -> None:
            bar.update(status.step, f"{step_label(status.step, total)}  {status.text}")

        try:
            yield update
        finally:
            bar.draw()


class _Bar:
    """It first shows once its work has taken a moment, so quick work leaves no gap."""

    def __init__(self, total: int | None) -> None:
        self._total, self._done, self._text = total, 0, ""
        self._drawn_at = time.monotonic()
        self._handle = None

    def update(self, done: int, text: str) -> None:
        self._done, self._text = done, printable(text)
        if time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self.draw()

    def draw(self) -> None:
        bar = f'<progress value="{self._done}" max="{self._total}"></progress> '
        markup = f"{bar if self._total else ''}<code>{html.escape(self._text)}</code>"
        self._show({"text/html": markup, "text/plain": self._text})
        self._drawn_at = time.monotonic()

    def clear(self) -> None:
        if self._handle:
            self._show({"text/plain": ""})

    def _show(self, content: dict[str, str]) -> None:
        if self._handle:
            self._handle.update(content, raw=True)
        else:
            self._handle = display(content, raw=True, display_id=True)
