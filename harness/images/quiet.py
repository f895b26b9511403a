"""Hiding Pillow's warnings about damaged metadata, which does no harm to the pixels."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

# The filters are the whole process's. Two threads at once could leave all warnings off for good.
_lock = threading.RLock()


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
