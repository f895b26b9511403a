"""Standard streams that may be closed, or fail, without ending the work."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO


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
