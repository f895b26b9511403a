"""A run folder in a bucket. The run works in a local copy, and pushes what has changed.

A bucket can neither append nor lock. Checkpoints go up data first and index last, so a kill leaves
no half of one, and a lease that the run keeps renewing takes the place of the lock.
"""

import contextlib
import hashlib
import json
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from harness.findings.finding import HarnessError, stop
from harness.findings.render import render
from harness.findings.reporter import SILENT, Reporter
from harness.runs.checkpoint_files import checkpoints_in
from harness.runs.folder import RunFolder
from harness.storage.cache_folder import cache_folder, scratch_folder
from harness.storage.files import rename_aside
from harness.storage.remote import download, reaching
from harness.storage.urls import is_url

_LEASE = ".lease"
_PUSH_SECONDS, _LEASE_SECONDS = 60, 180


def fetch(url: str, target: Path, is_wanted: Callable[[str], bool]) -> None:
    with reaching(url) as (system, root):
        for path in system.find(root):
            name = path.removeprefix(root.rstrip("/")).lstrip("/")
            if name and not name.endswith("/") and ".." not in name.split("/") and is_wanted(name):
                with contextlib.suppress(FileNotFoundError):  # A live run has just pruned it.
                    download(system, path, target / name)


def snapshot(url: str) -> Path:
    """For reading: a copy of a remote run, without TensorBoard's events."""
    folder = scratch_folder(cache_folder())
    fetch(url, folder, lambda name: not name.startswith(("train/", "eval/", ".")))
    return folder


class Mirror:
    def __init__(self, url: str, reporter: Reporter = SILENT) -> None:
        self.reporter = reporter
        self.url = url.rstrip("/")
        self.path = cache_folder() / "runs" / hashlib.sha256(self.url.encode()).hexdigest()[:32]
        self._home = f"{socket.gethostname()}:{self.path}"
        self._lock = filelock.FileLock(f"{self.path}.lock", timeout=0)
        self._renewing, self._is_released = threading.Lock(), threading.Event()
        self._token = uuid.uuid4().hex
        self._pushed: dict[str, tuple[int, int]] = {}
        self._pushed_at = 0.0

    def claim(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise self._busy("this machine") from None
        lease = self._read_lease()
        left = lease.get("time", 0) + _LEASE_SECONDS - time.time()
        if left > 0 and lease.get("home") != self._home:  # If it is ours, its run has died.
            self._lock.release()
            raise self._busy(lease.get("host"), f"or: if it was killed, try again in {left:.0f} s")
        self._write_lease()
        threading.Thread(target=self._keep_lease, daemon=True).start()
        self._clear_local_copy()
        fetch(self.url, self.path, lambda name: name != _LEASE)
        self._pushed = self._stamps()

    def _busy(self, host: object, *details: str) -> HarnessError:
        message = f"another run, on {host}, is training in this folder"
        remedy = "fix: pass another --model_dir, or stop that run"
        return stop("run-folder-busy", message, remedy, *details, file=self.url)

    def _clear_local_copy(self) -> None:
        valued = [*checkpoints_in(self.path)[-1:], *sorted(self.path.glob("best*/*.index"))]
        names = [path.relative_to(self.path).as_posix().removesuffix(".index") for path in valued]
        with reaching(self.url) as (system, root):
            unpushed = [name for name in names if not system.exists(f"{root}/{name}.index")]
        if unpushed:
            kept = rename_aside(self.path)
            self.reporter.info(
                f"{unpushed[0]} of an earlier run is not in {self.url}, but is in {kept}."
            )
        shutil.rmtree(self.path, ignore_errors=True)
        self.path.mkdir()

    def _keep_lease(self) -> None:
        """An evaluation or a stall can outlast it."""
        while not self._is_released.wait(_PUSH_SECONDS):
            with contextlib.suppress(HarnessError):  # The next push reports it.
                self._renew_lease()

    def _renew_lease(self) -> None:
        with self._renewing:
            if self._read_lease().get("token") != self._token:
                message = "another run has taken this folder over, so this one writes no more to it"
                remedy = "fix: use another --model_dir"
                raise stop("run-folder-busy", message, remedy, file=self.url)
            self._write_lease()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._pushed_at > _PUSH_SECONDS

    def push(self) -> None:
        self._pushed_at = time.monotonic()
        self._renew_lease()
        stamps = self._stamps()
        if "run.json" in self._pushed.keys() - stamps:  # Following that would empty the bucket.
            message = f"the run's local copy, {self.path}, has been removed"
            remedy = "fix: run the same command to go on; clear the cache only between runs"
            raise stop("file-changed", message, remedy, file=self.url)
        changed = [name for name, stamp in stamps.items() if self._pushed.get(name) != stamp]
        with reaching(self.url) as (system, root):
            for name in sorted(changed, key=_upload_order):
                system.makedirs(f"{root}/{name}".rpartition("/")[0], exist_ok=True)
                system.put_file(str(self.path / name), f"{root}/{name}")
                self._pushed[name] = stamps[name]
            for name in sorted(self._removed(stamps), key=_upload_order, reverse=True):
                with contextlib.suppress(FileNotFoundError):
                    system.rm_file(f"{root}/{name}")
                del self._pushed[name]

    def _removed(self, stamps: dict[str, tuple[int, int]]) -> set[str]:
        """A best checkpoint leaves the bucket only when best/ has another, or it was set aside."""
        gone = {name for name in self._pushed.keys() - stamps if not name.startswith("best.")}
        if any(self.path.glob("best*/*.index")):
            return gone
        return {name for name in gone if not name.startswith("best/")}

    def release(self) -> None:
        """If the last push fails, the local copy stays."""
        try:
            self.push()
            with self._renewing, reaching(self.url) as (system, root):
                system.rm_file(f"{root}/{_LEASE}")
            shutil.rmtree(self.path, ignore_errors=True)
        finally:
            self._is_released.set()
            self._lock.release()

    def _stamps(self) -> dict[str, tuple[int, int]]:
        files = (path for path in self.path.rglob("[!.]*") if path.is_file())
        found = ((file.relative_to(self.path).as_posix(), file.stat()) for file in files)
        return {name: (status.st_size, status.st_mtime_ns) for name, status in found}

    def _read_lease(self) -> dict[str, Any]:
        with (
            reaching(self.url) as (system, root),
            contextlib.suppress(FileNotFoundError, ValueError),
        ):
            return dict(json.loads(system.cat_file(f"{root}/{_LEASE}")))
        return {}

    def _write_lease(self) -> None:
        lease = {"token": self._token, "host": socket.gethostname(), "home": self._home}
        with reaching(self.url) as (system, root):
            system.makedirs(root, exist_ok=True)
            system.pipe_file(f"{root}/{_LEASE}", json.dumps(lease | {"time": time.time()}).encode())


def _upload_order(name: str) -> tuple[int, int, str]:
    """run.json marks the folder as ours; an index, and then a list of them, vouch for the rest.

    A best that was set aside is whole before best/ is overwritten, and best/ is whole before
    metrics.jsonl says that its evaluation is done.
    """
    groups = (name == "run.json", name.startswith("best."), name.startswith("best/"), True)
    is_data = not name.endswith((".index", "checkpoint", "best.json"))
    return groups.index(True), (is_data, name.endswith(".index"), True).index(True), name


class _MirroredFolder(RunFolder):
    def __init__(self, mirror: Mirror) -> None:
        super().__init__(mirror.path, mirror.url)
        self._mirror = mirror

    def push(self, *, only_if_due: bool = False) -> None:
        """A bucket that is away for a while is no reason to lose a run."""
        if only_if_due and not self._mirror.is_due:
            return
        try:
            self._mirror.push()
        except HarnessError as error:
            if error.findings[0].code != "remote-unavailable":
                raise
            head, *_ = render(error.findings[0])
            self._mirror.reporter.info(
                head.replace("error", "warning", 1), "   = the run goes on, and tries again", ""
            )


@contextlib.contextmanager
def opened_folder(
    model_dir: Path | str, reporter: Reporter = SILENT, *, writes: bool
) -> Iterator[RunFolder]:
    if not is_url(name := str(model_dir)):
        yield RunFolder(Path(model_dir))
    elif not writes:
        yield RunFolder(snapshot(name), name)
    else:
        mirror = Mirror(name, reporter)
        mirror.claim()
        try:
            yield _MirroredFolder(mirror)
        except BaseException:
            with contextlib.suppress(HarnessError):  # It must not hide why the run stopped.
                _release(mirror)
            raise
        _release(mirror)


def _release(mirror: Mirror) -> None:
    try:
        mirror.release()
    except HarnessError:
        mirror.reporter.info(
            f"{mirror.url} is not up to date. Before running again, copy {mirror.path} there."
        )
        raise
