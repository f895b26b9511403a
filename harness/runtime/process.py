"""Whether the process is a command's own, or borrowed from a caller who will go on using it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_is_owned = False
_undoing: ContextVar[contextlib.ExitStack | None] = ContextVar("undoing", default=None)


class SharedChange:
    """A change to the whole process, for `with` blocks that may overlap in threads.

    The first to enter makes it, and the last to leave undoes it. It decorates a function that makes
    the change, and puts its undoing on the given stack.
    """

    def __init__(self, make: Callable[[contextlib.ExitStack], None]) -> None:
        self.make = make
        self._lock, self._blocks, self._undo = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._blocks:
                with contextlib.ExitStack() as undo:
                    self.make(undo)
                    self._undo = undo.pop_all()
            self._blocks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._blocks -= 1
            if not self._blocks:
                self._undo.close()


def own() -> None:
    """Marks the process as the command line's. TensorFlow may then be set up for good."""
    global _is_owned
    _is_owned = True


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """Lends the process to one call of the Python API. It loads no TensorFlow.

    Inside, `use_devices` hides no GPU, and the options that it changes are put back at the end.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(_undoing.reset, _undoing.set(stack))
        yield


def is_borrowed() -> bool:
    return _undoing.get() is not None and not _is_owned


def apply(change: SharedChange) -> None:
    """Makes the change until the end of `borrowed`. Outside that, the change stays."""
    if stack := _undoing.get():
        stack.enter_context(change)
    else:
        change.make(contextlib.ExitStack())


def undoing() -> contextlib.ExitStack:
    """Returns the stack that is unwound at the end of `borrowed`."""
    stack = _undoing.get()
    assert stack, "only a borrowed process is put back"
    return stack
