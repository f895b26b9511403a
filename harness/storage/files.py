"""Paths, checksums, and writing files and folders completely, with none replaced unasked."""

import contextlib
import glob
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import google_crc32c

from harness.findings.finding import stop

# A config must not make lint contact any host that it likes, so only object stores are listed.
SCHEMES = ("gs", "s3", "az", "file", "memory")


def is_url(path: str) -> bool:
    return bool(re.match(r"\w\w+://", path))


def is_remote(path: str) -> bool:
    """Tells whether the path is in a bucket. For the model hub and the zoo, see downloads.py."""
    return is_url(path) and not path.startswith(("hf://", "zoo://"))


def is_archive(path: str) -> bool:
    return path.lower().endswith((".tar.gz", ".tgz"))


def masked_crc(data: bytes) -> int:
    """Returns the CRC-32C in the masked form that TFRecord files and checkpoints store."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@contextlib.contextmanager
def without_wildcards(path: str) -> Iterator[str]:
    """Gives a path that TensorFlow can read, for a folder or for a checkpoint's prefix.

    TensorFlow takes a path for a pattern, with no way to escape it, and refuses one that is not
    UTF-8. Such a path is replaced by links, which last until the block ends.
    """
    if not re.search("[][*?\udc80-\udcff]", path):
        yield path
        return
    with tempfile.TemporaryDirectory() as links:
        for file in glob.glob(glob.escape(path)) + glob.glob(f"{glob.escape(path)}.*"):
            os.symlink(os.path.abspath(file), f"{links}/link{file[len(path) :]}")
        yield f"{links}/link"


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Gives a hidden folder in `folder`, or in its nearest parent that exists, for one block.

    It is on the same disk, so a rename puts what is built there in place at once. Making it also
    shows early that `folder` can be written.
    """
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    hidden = existing / f".staging.{os.urandom(4).hex()}.partial"
    try:
        hidden.mkdir()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from None
    try:
        yield hidden
    finally:
        shutil.rmtree(hidden, ignore_errors=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` once the block ends without an error."""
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
    """Returns the first free name of the form NAME.earlier-N."""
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
    """Stops if an output would replace an input, or any other file without `overwrite`."""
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
