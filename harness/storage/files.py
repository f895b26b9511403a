"""Writing files so that no reader ever sees half of one."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an error."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode("utf-8", "surrogateescape"))


def name_aside(path: Path) -> Path:
    """The first free name of the form NAME.earlier-N."""
    names = (path.with_name(f"{path.name}.earlier-{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def rename_aside(path: Path) -> Path:
    return path.rename(name_aside(path))
