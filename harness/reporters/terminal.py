"""Writing to the terminal. Results go to standard output, everything else to standard error."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO

from harness.findings.reporter import Reporter, StepStatus, step_label
from harness.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_BESIDE_THE_BAR = 74  # columns
_STYLES = {
    r"error\[.*?\]": "bold red",
    r"warning\[.*?\]": "bold yellow",
    r"note\[.*?\]": "bold cyan",
    r"(patched|fixed)\[.*?\]": "bold green",
    r"\+.*": "green",
    r"-.*": "red",
}


class GuardedStream:
    """Stands for a standard stream. Once that fails, what is written to it is dropped."""

    def __init__(self, stream: TextIO, name: str) -> None:
        self._stream, self._name = stream, name
        self.error: OSError | None = None
        self.stops_command = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            if not self.error:
                action(*arguments)
        except OSError as error:
            self.error = OSError(error.errno, error.strerror, self._name)
            _discard(self._stream)
            if self.stops_command:
                raise self.error from None


@contextlib.contextmanager
def guarded_streams() -> Iterator[GuardedStream]:
    """Yields standard output. This covers what libraries and progress bars write, too."""
    _open_closed_streams()
    out, err = (
        GuardedStream(sys.stdout, "standard output"),
        GuardedStream(sys.stderr, "standard error"),
    )
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            yield out
        finally:
            out.stops_command = False
            out.flush()  # Left to the interpreter's exit, a failure would print a trace.
            err.flush()


def _open_closed_streams() -> None:
    """Opens streams closed by `>&-`, or the next file opened would get C++'s log lines."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", errors="backslashreplace"))  # noqa: SIM115


def _discard(stream: TextIO) -> None:
    with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class TerminalReporter(Reporter):
    """Colours and bars on a terminal, and plain lines in a pipe or a file."""

    def __init__(self, *, shows_results: bool = True) -> None:
        """Leaves results out unless `shows_results`, for a command that prints JSON."""
        self._shows_results = shows_results

    def info(self, *lines: str) -> None:
        _write(lines, sys.stderr)

    def result(self, *lines: str) -> None:
        if self._shows_results:
            _write(lines, sys.stdout)

    @contextlib.contextmanager
    def progress(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        if not _is_terminal(sys.stderr):
            yield lambda _amount: None
            return
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
        with Progress(*columns, console=console(sys.stderr), transient=True) as bar:
            task = bar.add_task(printable(label), total=total)
            yield lambda amount: bar.advance(task, amount)

    @contextlib.contextmanager
    def steps(self, done: int, total: int | None) -> Iterator[Callable[[StepStatus], None]]:
        if not (_is_terminal(sys.stderr) and console(sys.stderr).is_interactive):
            with super().steps(done, total) as update:
                yield update
            return
        from rich.progress import BarColumn, Progress, TextColumn

        with Progress(
            TextColumn(step_label("{task.completed}", total)),
            BarColumn(bar_width=min(24, max(6, console(sys.stderr).width - _BESIDE_THE_BAR))),
            TextColumn("{task.description}", markup=False),
            console=console(sys.stderr),
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bar:
            task = bar.add_task("compiling the model", total=total, completed=done)
            yield lambda status: bar.update(
                task, completed=status.step, description=status.bar_text or status.text
            )


TERMINAL = TerminalReporter()


@functools.cache
def console(stream: TextIO) -> "Console":
    from rich.console import Console  # Only a terminal needs it, and lint should start fast.

    return Console(file=stream, markup=False, highlight=False, emoji=False)


def styled(line: str) -> "Text":
    from rich.text import Text

    text = Text(printable(line))
    for pattern, style in _STYLES.items():
        if match := re.match(pattern, text.plain):
            text.stylize(style, 0, match.end())
    return text


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and not stream.closed and stream.isatty()


def _write(lines: Iterable[str], stream: TextIO | None) -> None:
    """Writes the lines if it can, since a run outlives its terminal or pipe."""
    if stream is None or stream.closed:
        return
    try:
        for line in lines:
            if stream.isatty():
                console(stream).print(styled(line), soft_wrap=True)
            else:
                print(printable(line), file=stream)
        stream.flush()
    except OSError:
        if isinstance(stream, GuardedStream):  # It raises only to end a command that just prints.
            raise
