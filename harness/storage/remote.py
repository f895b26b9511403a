"""Files in a bucket. They are copied to the cache, as a request for each record would be slow."""

import contextlib
import errno
import hashlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import fsspec

from harness.findings.finding import HarnessError, stop
from harness.findings.system import NO_ROOM, advice
from harness.storage.cache import cache_folder
from harness.storage.files import SCHEMES, replacing, write_text

_LOGGER = logging.getLogger(__name__)
_PACKAGES = {"gs": "'detection-harness[gcs]'", "s3": "s3fs", "az": "adlfs"}
_CHUNK_BYTES = 2**24


@contextlib.contextmanager
def reaching(url: str) -> Iterator[tuple[Any, str]]:
    """Gives the file system and the path within it, and turns their errors into findings."""
    scheme = url.partition("://")[0]
    if scheme not in SCHEMES or "::" in url:
        remedy = "fix: use gs://, s3://, az:// or a local path"
        raise stop("remote-unavailable", "this kind of address is not read", remedy, file=url)
    try:
        system, path = fsspec.core.url_to_fs(url)
        system.invalidate_cache()
        yield system, path
    except (HarnessError, MemoryError):
        raise
    except ImportError:
        message, remedy = f"{scheme}:// needs another package", f"pip install {_PACKAGES[scheme]}"
        raise stop("remote-unavailable", message, f"fix: {remedy}", file=url) from None
    except Exception as error:  # Each store's library has exceptions of its own.
        remedy = "fix: check the address, your credentials and the network"
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            remedy = f"fix: make room in {cache_folder()}, or set HARNESS_CACHE_DIR to another disk"
        elif isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            remedy = f"fix: {advice(error)}"
        message = f"{type(error).__name__}: {error}"
        raise stop("remote-unavailable", message, remedy, file=url) from None


def matching(pattern: str) -> tuple[str, ...]:
    with reaching(pattern) as (system, path):
        if system.isfile(path):
            return (pattern,)
        found = system.glob(path, detail=True)
    start = pattern.removesuffix(path.lstrip("/"))  # the scheme, as the user wrote it
    files = sorted(name for name, entry in found.items() if entry["type"] == "file")
    return tuple(start + name.lstrip("/") for name in files)


def download(system: Any, path: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with system.open(path, "rb") as source, replacing(target) as file:
        shutil.copyfileobj(source, file, _CHUNK_BYTES)


def local_copy(url: str) -> str:
    """Copies a file to the cache, unless it is unchanged. Files of one folder stay together."""
    parent, _, name = url.rpartition("/")
    target = _folder_for(cache_folder(), parent) / name
    marker = target.with_name(f".{name}.version")
    with reaching(url) as (system, path), filelock.FileLock(f"{marker}.lock"):
        version = str(system.ukey(path))
        if not (target.exists() and marker.exists() and marker.read_text() == version):
            _LOGGER.info(f"Copying {url} ({system.size(path) / 1e6:,.1f} MB) to the cache.")
            download(system, path, target)
            write_text(marker, version)
    return str(target)


def local_checkpoint(prefix: str) -> str | None:
    """Copies a checkpoint to the cache. Returns the copy's prefix, or None if there is none."""
    if not (single := matching(prefix)) and not matching(f"{prefix}.index"):
        return None
    if single:
        return local_copy(prefix)
    for shard in matching(f"{prefix}.data-*"):
        local_copy(shard)
    return local_copy(f"{prefix}.index").removesuffix(".index")


def _folder_for(cache: Path, parent: str) -> Path:
    folder = cache / "remote" / hashlib.sha256(parent.encode()).hexdigest()[:32]
    folder.mkdir(parents=True, exist_ok=True)
    return folder
