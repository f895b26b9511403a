"""Checkpoints in .tar.gz archives, as the model zoo has them. Each is unpacked once."""

import contextlib
import glob
import gzip
import hashlib
import os
import re
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from harness.findings.finding import HarnessError, stop
from harness.storage.cache import cache_folder
from harness.storage.files import staging

MAX_UNPACKED_BYTES = 16 * 2**30

# Exported graphs take most of an archive, and are of no use here. macOS adds ._ files.
_WANTED = re.compile(r"(?!\._|variables\.).*(\.index|\.data-\d+-of-\d+|\.ckpt(-\d+)?|\.config)")


def unpacked(archive: str) -> str:
    """Unpacks a local archive into the cache, and returns the prefix of its checkpoint."""
    status = os.stat(archive)
    identity = os.fsencode(f"{os.path.realpath(archive)} {status.st_size} {status.st_mtime_ns}")
    folder = cache_folder() / "archives" / hashlib.sha256(identity).hexdigest()[:32]
    if not prefix_in(folder):
        with filling(folder) as partial:
            unpack(Path(archive), partial, shown_as=archive)
    return str(prefix_in(folder))


def prefix_in(folder: Path) -> str | None:
    """Returns the prefix of the newest checkpoint in the folder, at any depth.

    MobileDet's archives also hold one from quantized training, which is taken only if it is alone.
    """
    names = glob.glob("**/*.index", root_dir=folder, recursive=True)
    names = names or glob.glob("**/*.ckpt*", root_dir=folder, recursive=True)
    names = [name for name in names if ".data-" not in name and (folder / name).is_file()]
    newest = max(names, key=_rank, default=None)
    return newest and str(folder / newest).removesuffix(".index")


def _rank(name: str) -> tuple[bool, list[int], str]:
    step = [int(number) for number in re.findall(r"\d+", os.path.basename(name))]
    return "uint8" not in Path(name).parts, step, name


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Gives an empty folder that becomes `folder` once the block ends without an error."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with staging(folder.parent) as hidden:
        (partial := hidden / "unpacked").mkdir()
        yield partial
        if not prefix_in(folder):  # Another worker may have been quicker.
            shutil.rmtree(folder, ignore_errors=True)
            try:
                partial.rename(folder)
            except OSError:
                if not prefix_in(folder):
                    raise


def unpack(archive: Path, folder: Path, *, shown_as: str) -> None:
    """Writes the archive's checkpoints and configs. It writes no link, which could lead outside."""
    total = 0
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            for member in tar:
                path = PurePosixPath(member.name.replace("\\", "/"))
                if path.is_absolute() or ".." in path.parts or re.match(r"\w:", member.name):
                    problem = f'it would write "{member.name}", outside its own folder'
                    raise _refused(shown_as, problem, "get the checkpoint from a source you trust")
                if (total := total + member.size) > MAX_UNPACKED_BYTES:
                    problem = f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GB"
                    raise _refused(shown_as, problem, "unpack it yourself, and name the checkpoint")
                if member.isfile() and _WANTED.fullmatch(path.name):
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    source = tar.extractfile(member)
                    assert source
                    with open(folder / path, "wb") as file:
                        shutil.copyfileobj(source, file)
            while stream.read(2**20):  # gzip checks its checksum only at the very end.
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        problem = f"this .tar.gz archive is incomplete or damaged: {error}"
        raise _refused(shown_as, problem, "download it again") from None
    if not prefix_in(folder):
        remedy = "use an archive with model.ckpt.index or checkpoint/ckpt-0.index in it"
        raise _refused(shown_as, "there is no checkpoint in this archive", remedy)


def _refused(archive: str, problem: str, remedy: str) -> HarnessError:
    return stop("checkpoint-unreadable", problem, f"fix: {remedy}", file=archive)
