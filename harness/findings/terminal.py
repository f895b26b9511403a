"""Writing to the terminal. Results go to standard output, everything else to standard error."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO

from harness.findings.render import printable

if TYPE_CHECKING:
    from rich.console import Console

_STYLES = {
    r"error\[.*?\]": "bold red",
    r"warning\[.*?\]": "bold yellow",
    r"note\[.*?\]": "bold cyan",
    r"(patched|fixed)\[.*?\]": "bold green",
    r"\+.*": "green",
    r"-.*": "red",
}


class Outlet:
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
def guarded_streams() -> Iterator[Outlet]:
    """Yields standard output. This covers what libraries and progress bars write, too."""
    _open_closed_streams()
    out, err = Outlet(sys.stdout, "standard output"), Outlet(sys.stderr, "standard error")
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            yield out
        finally:
            out.stops_command = False
            out.flush()  # Left to the interpreter's exit, a failure would print a trace.
            err.flush()


def _open_closed_streams() -> None:
    """As after `>&-`. The next file opened would take the number, and with it C++'s log lines."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", errors="backslashreplace"))  # noqa: SIM115


def _discard(stream: TextIO) -> None:
    with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@functools.cache
def console(stream: TextIO) -> "Console":
    from rich.console import Console  # Only a terminal needs it, and lint should start fast.

    return Console(file=stream, markup=False, highlight=False, emoji=False)


def say(*lines: str) -> None:
    """Progress and logs. A run outlives the terminal or pipe that they go to."""
    try:
        _write(lines, sys.stderr)
    except OSError:
        _discard(sys.stderr)


def show(*lines: str) -> None:
    """Results."""
    _write(lines, sys.stdout)


def show_diff(diff: str, *, exact: bool = False) -> None:
    """`exact` is for a program to read: tabs and line ends stay as they are."""
    if exact:
        sys.stdout.write(diff)
    elif diff:
        show(*(line.rstrip("\r").expandtabs() for line in diff.split("\n")))


def _write(lines: Iterable[str], stream: TextIO) -> None:
    for line in map(printable, lines):
        if not stream.isatty():
            print(line, file=stream)
            continue
        text = console(stream).render_str(line)
        for pattern, style in _STYLES.items():
            if match := re.match(pattern, line):
                text.stylize(style, 0, match.end())
        console(stream).print(text, soft_wrap=True)
    stream.flush()


@contextlib.contextmanager
def passing_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar that vanishes when done, on a terminal only. Yields a function that advances it."""
    if not sys.stderr.isatty():
        yield lambda _amount: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console(sys.stderr), transient=True) as progress:
        task = progress.add_task(printable(label), total=total)
        yield lambda amount: progress.advance(task, amount)
