"""Turning Ctrl-C, SIGTERM and a hang-up into an exception, raised only where a run can be saved."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_dropped: list[int] = []


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number
        self.exit_code = 128 + number


def _gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, FrameType | None], None] | int) -> Iterator[None]:
    if not _gets_signals():
        yield
        return
    # Under nohup, a hang-up is to stay ignored.
    wanted = (n for n in _SIGNALS if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN)
    previous = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, old_handler in previous.items():
            signal.signal(number, old_handler)


@contextlib.contextmanager
def raising() -> Iterator[None]:
    def interrupt(number: int, _frame: FrameType | None) -> None:
        raise Interrupted(number)

    def remember(unraisable: Any) -> None:
        """Keeps a signal that Python would drop inside one of TensorFlow's many `__del__`s."""
        if isinstance(unraisable.exc_value, Interrupted):
            _dropped.append(unraisable.exc_value.number)
        else:
            previous(unraisable)

    if not _gets_signals():
        yield
        return
    previous, sys.unraisablehook = sys.unraisablehook, remember
    try:
        with _handled_by(interrupt):
            yield
    finally:
        sys.unraisablehook = previous
        _dropped.clear()


@contextlib.contextmanager
def fatal() -> Iterator[None]:
    """Lets signals kill the process, for a long wait in TensorFlow with nothing yet to save."""
    with _handled_by(signal.SIG_DFL):
        if os.getpid() == 1 and _gets_signals():
            # A container's first process is spared a signal's default action. C's _exit serves as
            # a handler that needs no Python, and exits with the signal's number.
            import ctypes

            libc = ctypes.CDLL(None)
            for number in _SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    libc.signal(number, libc._exit)
        yield


@contextlib.contextmanager
def held_back(*, unless_repeated: bool = False) -> Iterator[None]:
    """Delays signals until the end of the block, so that a step or a save is never half done.

    `unless_repeated` lets a second Ctrl-C through. Schedulers repeat SIGTERM, so that still waits.
    """
    if not _gets_signals() or isinstance(signal.getsignal(signal.SIGTERM), _Received):
        yield  # The main thread, or an outer block, decides when.
        return
    with _handled_by(received := _Received(unless_repeated)):
        yield
    if received or _dropped:
        raise Interrupted((received or _dropped).pop(0))


class _Received(list[int]):
    def __init__(self, yields_to_repeat: bool) -> None:
        self._yields_to_repeat = yields_to_repeat

    def __call__(self, number: int, _frame: FrameType | None) -> None:
        if self._yields_to_repeat and number == signal.SIGINT and number in self:
            raise Interrupted(number)
        self.append(number)
