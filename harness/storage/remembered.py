"""What is remembered about files within one call, and forgotten before the next."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

_CLEARS: list[Callable[[], None]] = []


def per_call(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Like `functools.lru_cache`, but a notebook's next call asks again."""
    cached = functools.lru_cache(maxsize=1024)(function)
    _CLEARS.append(cached.cache_clear)
    return cast(Callable[Arguments, Answer], cached)


def forget() -> None:
    for clear in _CLEARS:
        clear()
