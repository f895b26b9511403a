"""What can be made again: the cache folder, and what is remembered about files within one call."""

import atexit
import contextlib
import functools
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

import platformdirs

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

_CLEARS: list[Callable[[], None]] = []
_LOGGER = logging.getLogger(__name__)


def per_call(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Caches a function's results until `forget`, so that a notebook's next call asks again."""
    cached = functools.lru_cache(maxsize=1024)(function)
    _CLEARS.append(cached.cache_clear)
    return cast(Callable[Arguments, Answer], cached)


def forget() -> None:
    for clear in _CLEARS:
        clear()


def cache_folder() -> Path:
    return _usable(os.environ.get("HARNESS_CACHE_DIR"))


def scratch_folder(parent: Path | None = None) -> Path:
    """Makes a folder that is removed when the process ends."""
    folder = Path(tempfile.mkdtemp(prefix="detection-harness-", dir=parent))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def spare_folder() -> Path:
    """Returns a folder for what must be on some disk, when the cache cannot take it."""
    return scratch_folder()


@per_call
def _usable(chosen: str | None) -> Path:
    folder = Path(chosen or platformdirs.user_cache_dir("detection-harness")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        _LOGGER.warning(
            f"Cannot write to {folder} ({error.strerror}), so records are indexed afresh each "
            "time. Set HARNESS_CACHE_DIR to a folder that you can write to."
        )
        with contextlib.suppress(OSError):  # With no disk to write to, indexes stay in memory.
            return spare_folder()
    return folder
