"""Whether the process is a command's own, or borrowed from a caller who will go on using it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_is_owned = False
_undoing: ContextVar[contextlib.ExitStack | None] = ContextVar("undoing", default=None)


def own() -> None:
    """For the command line. TensorFlow may then be set up in ways that cannot be undone."""
    global _is_owned
    _is_owned = True


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """Around one call of the Python API. It loads no TensorFlow.

    Inside, `use_devices` hides no GPU, and the options that it changes are put back at the end.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(_undoing.reset, _undoing.set(stack))
        yield


def is_borrowed() -> bool:
    return _undoing.get() is not None and not _is_owned


def undoing() -> contextlib.ExitStack:
    """Unwound at the end of `borrowed`. Outside it, changes stay."""
    return _undoing.get() or contextlib.ExitStack()
