"""Output in Jupyter and Colab: coloured lines, and bars that redraw in place, with no widgets."""

import contextlib
import html
import sys
import time
from collections.abc import Callable, Iterator

from IPython.display import DisplayHandle, display
from rich.console import Console

from harness.findings.reporter import Reporter, StepStatus, step_label
from harness.reporters.terminal import styled
from harness.text import printable

_REDRAW_SECONDS = 0.5


class NotebookReporter(Reporter):
    def __init__(self) -> None:
        # A notebook cannot remove an output, so the bars that vanish take turns in one.
        self._passing = _Output()

    def info(self, *lines: str) -> None:
        """Prints to standard output, since a notebook shows standard error as an alarm."""
        console = Console(
            file=sys.stdout, force_terminal=True, force_jupyter=False, color_system="standard"
        )
        with console:  # One message, since Jupyter drops those that come too fast.
            for line in lines:
                console.print(styled(line), soft_wrap=True)

    result = info

    @contextlib.contextmanager
    def progress(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        bar, done = _Bar(total, self._passing), 0

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            bar.update(done, label)

        try:
            yield advance
        finally:
            self._passing.clear()

    @contextlib.contextmanager
    def steps(self, done: int, total: int | None) -> Iterator[Callable[[StepStatus], None]]:
        bar = _Bar(total, _Output())
        bar.update(done, f"{step_label(done, total)}  compiling the model")
        bar.draw()

        def update(status: StepStatus) -> None:
            text = status.bar_text or status.text
            bar.update(status.step, f"{step_label(status.step, total)}  {text}")

        try:
            yield update
        finally:
            bar.draw()


class _Output:
    """One place below the cell, made when it is first shown."""

    def __init__(self) -> None:
        self._handle: DisplayHandle | None = None

    def show(self, content: dict[str, str]) -> None:
        if self._handle:
            self._handle.update(content, raw=True)
        else:
            self._handle = display(content, raw=True, display_id=True)

    def clear(self) -> None:
        if self._handle:
            self.show({"text/plain": ""})


class _Bar:
    """It first shows once its work has taken a moment, so quick work leaves no gap."""

    def __init__(self, total: int | None, output: _Output) -> None:
        self._total, self._done, self._text = total, 0, ""
        self._drawn_at = time.monotonic()
        self._output = output

    def update(self, done: int, text: str) -> None:
        self._done, self._text = done, printable(text)
        if time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self.draw()

    def draw(self) -> None:
        bar = f'<progress value="{self._done}" max="{self._total}"></progress> '
        markup = f"{bar if self._total else ''}<code>{html.escape(self._text)}</code>"
        self._output.show({"text/html": markup, "text/plain": self._text})
        self._drawn_at = time.monotonic()
