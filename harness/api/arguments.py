"""Checks the arguments of a call or a command. None means "not given"."""

import numbers
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from harness.config.syntax import quote
from harness.findings.finding import WrongArgument, WrongCall
from harness.planning.shortcuts import InputSize
from harness.rules.context import ResizerFix
from harness.specs.tiles import LEAST_SIDE, MOST_OVERLAP, MOST_SIDE
from harness.storage.downloads import HUB_PATH
from harness.storage.files import is_url

PathLike = str | os.PathLike[str]
ImageSize = int | str | tuple[int, int] | None
Overrides = Mapping[str, Any] | Iterable[str] | None

MAX_UINT32 = 2**32 - 1
MAX_GPUS = 256
MAX_WORKERS = 256
MAX_EPOCHS = 100_000
MAX_RATE = 100
MAX_SIDE = 16_384
RESIZER_FIXES = get_args(ResizerFix)
ON_BAD_RECORD = "skip", "fail"


def whole_number(name: str, value: Any, lowest: int, highest: int = MAX_UINT32) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (is_whole and lowest <= value <= highest):
        raise WrongArgument(
            name, f"must be a whole number from {lowest} to {highest}, not {value!r}"
        )
    return int(value)


def optional_number(name: str, value: Any, lowest: int, highest: int = MAX_UINT32) -> int | None:
    return None if value is None else whole_number(name, value, lowest, highest)


def gpus(value: Any) -> int | None:
    return optional_number("gpus", value, 0, MAX_GPUS)


def workers(value: Any) -> int | None:
    return optional_number("workers", value, 1, MAX_WORKERS)


def resizer_fix(value: Any) -> Any:
    return choice("resizer_fix", value, (None, *RESIZER_FIXES))


def switch(name: str, value: Any) -> bool:
    """Returns a bool, and refuses text such as "false", which Python takes for True."""
    if value not in (True, False):
        raise WrongArgument(name, f"must be True or False, not {value!r}")
    return bool(value)


def fraction(name: str, value: Any, *, other: str = "") -> float:
    """Returns a number from 0 to 1. `other` names a word that the caller also takes."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and 0 <= value <= 1):
        also = f", or {other}" if other else ""
        raise WrongArgument(name, f"must be a number from 0 to 1{also}, not {value!r}")
    return float(value)


def positive(name: str, value: Any, highest: float) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and 0 < value <= highest):
        raise WrongArgument(name, f"must be a number above 0 and up to {highest}, not {value!r}")
    return float(value)


def epochs(name: str, value: Any) -> int | None:
    return optional_number(name, value, 1, MAX_EPOCHS)


def rate(name: str, value: Any) -> float | None:
    return None if value is None else positive(name, value, MAX_RATE)


def image_size(name: str, value: Any) -> InputSize | None:
    """Returns the size that a side, a pair of sides or "HEIGHTxWIDTH" means."""
    if value is None:
        return None
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    if match := re.fullmatch(r"\s*(\d{1,9})(?:\s*[xX\u00d7]\s*(\d{1,9}))?\s*", text):
        size = InputSize(int(match[1]), int(match[2] or match[1]))
        if min(size) >= 1 and max(size) <= MAX_SIDE:
            return size
    forms = "one side such as 512, or HEIGHTxWIDTH such as 480x640"
    raise WrongArgument(name, f"must be {forms}, from 1 to {MAX_SIDE} pixels, not {value!r}")


def tiles(tile: Any, overlap: Any) -> tuple[InputSize | None, float | None]:
    """Returns the size that `tile` means, as for `image_size`, and `tile_overlap`."""
    size = image_size("tile", tile)
    if size and not LEAST_SIDE <= min(size) <= max(size) <= MOST_SIDE:
        raise WrongArgument("tile", f"must be from {LEAST_SIDE} to {MOST_SIDE} pixels, not {size}")
    is_number = isinstance(overlap, numbers.Real) and not isinstance(overlap, bool)
    if overlap is not None and not (is_number and 0 <= overlap <= MOST_OVERLAP):
        raise WrongArgument("tile_overlap", f"must be from 0 to {MOST_OVERLAP}, not {overlap!r}")
    return size, None if overlap is None else float(overlap)


def functions(name: str, value: Any) -> list[Any]:
    """Returns a list that holds the function, or nothing for None."""
    if value is not None and not callable(value):
        raise WrongArgument(name, f"must be a function, not {value!r}")
    return [] if value is None else [value]


def choice(name: str, value: Any, choices: Collection[str | None]) -> Any:
    if not isinstance(value, str | None) or value not in choices:
        listed = ", ".join(repr(each) for each in choices if each is not None)
        raise WrongArgument(name, f"must be one of {listed}, not {value!r}")
    return value


def as_written(name: str, value: Any) -> str:
    """Returns a path as text, so that a finding can name it as it was given."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise WrongArgument(name, f"must be a path, not {value!r}")
    return os.path.expanduser(text)


def place(name: str, value: Any) -> Path | str:
    """Returns a local path, or an address in a bucket."""
    if not (text := as_written(name, value)):
        raise WrongArgument(name, "must be a path, and is empty; is a shell variable unset?")
    return text if is_url(text) else Path(text)


def path(name: str, value: Any) -> Path:
    if not isinstance(local := place(name, value), Path):
        raise WrongArgument(name, "must be a local path; copy to or from the bucket")
    return local


def optional_path(name: str, value: Any) -> Path | None:
    return None if value is None else path(name, value)


def several(value: Any) -> list[Any]:
    """Returns a list, from one value or several."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return list(value) if is_several else [value]


def paths(name: str, value: Any) -> list[Path]:
    return [path(name, each) for each in several(value)]


def model(name: str, value: Any) -> Path | str:
    """Returns the path of a model to run, or else its address on the hub."""
    return (
        value if isinstance(value, str) and HUB_PATH.fullmatch(value) else run_folder(name, value)
    )


def run_folder(name: str, value: Any) -> Path:
    """Returns a run folder to read from. A remote one is copied first."""
    if isinstance(given := place(name, value), Path):
        return given
    from harness.runs.remote import snapshot  # fsspec is slow to import.

    return snapshot(given)


def overrides(given: Any) -> list[str]:
    """Returns `set` as the texts of --set. It is a dict by field path, or those texts."""
    if isinstance(given, Mapping):
        return [f"{field}={_config_text(value)}" for field, value in given.items()]
    if given is None:
        return []
    texts = several(given)
    if not all(isinstance(text, str) for text in texts):
        example = '{"train_config.batch_size": 16}'
        raise WrongCall(f"set must be a dict such as {example}, not {given!r}")
    return texts


def _config_text(value: Any) -> str:
    """Returns a value as --set takes it. A string is bare text, or the config's own syntax."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | os.PathLike):
        return os.fspath(value) or '""'
    if isinstance(value, numbers.Real):
        return str(value)
    if isinstance(value, list | tuple):
        # Bare words may be an enum's names. Beside a quoted element, they too must be quoted.
        are_words = all(isinstance(each, str) and each.isidentifier() for each in value)
        return f"[{', '.join(value if are_words else map(_element_text, value))}]"
    raise WrongCall(
        f"a value in set must be a number, a bool, a string or a list of them, not {value!r}; "
        'write a block as text, such as "{ height: 320 width: 320 }"'
    )


def _element_text(value: Any) -> str:
    """Returns a list's element. Text is quoted, since it may hold a comma or a bracket."""
    text = _config_text(value)
    is_plain = not isinstance(value, str | os.PathLike) or text.startswith(("{", '"', "'"))
    return text if is_plain else quote(text)
