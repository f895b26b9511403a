"""Telling local paths from remote ones, and writing files whole, with none replaced unasked."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from harness.findings.finding import stop

# A config must not make lint contact any host that it likes, so only object stores are listed.
SCHEMES = ("gs", "s3", "az", "file", "memory")


def is_url(path: str) -> bool:
    return bool(re.match(r"\w\w+://", path))


def is_remote(path: str) -> bool:
    """The model hub and the zoo are no buckets: see downloads.py."""
    return is_url(path) and not path.startswith(("hf://", "zoo://"))


def is_archive(path: str) -> bool:
    return path.lower().endswith((".tar.gz", ".tgz"))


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


def unused_name(wanted: str | Path) -> str:
    """Returns `wanted`, or NAME-2 and so on if it is taken, as a suggested command's output."""
    path = Path(wanted)
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return str(next(p for p in itertools.chain([path], numbered) if not os.path.lexists(p)))


def require_free(outputs: Iterable[Path], inputs: Iterable[str | Path], *, overwrite: bool) -> None:
    """The rule for every output: it replaces a file only with `overwrite`, and never an input."""
    read = {_identity(path) for path in inputs if os.path.exists(path)}
    for path in filter(os.path.lexists, outputs):
        if path.exists() and _identity(path) in read:
            message, remedy = "this is also an input, which is never replaced", ""
        elif path.exists() and not path.is_file():
            message, remedy = "this is a folder or a device, and a file's name is needed", ""
        elif not overwrite:
            message, remedy = "this file is already there", ", or pass --overwrite"
        else:
            continue
        raise stop("output-exists", message, f"fix: write somewhere else{remedy}", file=str(path))


def _identity(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
