"""A run folder in a bucket. The run works in a local copy, and pushes what has changed.

A bucket can neither append nor lock. Checkpoints go up data first and index last, so a kill leaves
no half of one, and a lease that the run keeps renewing takes the place of the lock. Pushes have a
thread of their own, so the run waits for the bucket only at its start and its end.
"""

import contextlib
import hashlib
import json
import os
import queue
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from harness.findings.finding import HarnessError, render, stop
from harness.findings.reporter import SILENT, Reporter
from harness.runs.checkpoints import checkpoints_in
from harness.runs.folder import RunFolder
from harness.runtime import signals
from harness.storage.cache import cache_folder, scratch_folder
from harness.storage.files import is_url, rename_aside
from harness.storage.remote import download, reaching

_LEASE = ".lease"
_OUTAGE = "remote-unavailable"  # A bucket that is away for a while is no reason to lose a run.
_PUSH_SECONDS, _LEASE_SECONDS = 60, 180

Stamps = dict[str, tuple[int, int]]  # each file's size and time, by its name in the folder


def fetch(url: str, target: Path, is_wanted: Callable[[str], bool]) -> None:
    with reaching(url) as (system, root):
        for path in system.find(root):
            name = path.removeprefix(root.rstrip("/")).lstrip("/")
            if name and not name.endswith("/") and ".." not in name.split("/") and is_wanted(name):
                with contextlib.suppress(FileNotFoundError):  # A live run has just pruned it.
                    download(system, path, target / name)


def snapshot(url: str) -> Path:
    """Downloads a copy of a remote run for reading, without TensorBoard's events."""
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
        self._pushing, self._is_wanted = threading.Lock(), threading.Event()
        self._is_closing = threading.Event()
        self._pushed: Stamps = {}
        self.failures: queue.SimpleQueue[Exception] = queue.SimpleQueue()  # of its own thread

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
        threading.Thread(target=self._keep_pushing, daemon=True).start()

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
        """Renews the lease in its own thread, since one upload can outlast the lease."""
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

    def push_soon(self) -> None:
        self._is_wanted.set()

    def _keep_pushing(self) -> None:
        outbox = Path(f"{self.path}.outbox")
        while True:
            self._is_wanted.wait(_PUSH_SECONDS)
            with self._pushing:
                self._is_wanted.clear()
                if self._is_closing.is_set():
                    return
                try:
                    self._renew_lease()
                    self._send(outbox, self._copy_changes(outbox))
                except Exception as error:  # The run's own thread reports it.
                    self.failures.put(error)
                shutil.rmtree(outbox, ignore_errors=True)

    def _copy_changes(self, outbox: Path) -> Stamps:
        """Copies the changes as of one moment, since the run saves and prunes during an upload.

        Logs never rest, so they are copied between two looks that agree on every other file.
        """
        copied: Stamps = {}
        with reaching(self.url):  # for its advice on a full disk
            while True:
                stamps = self._stamps()
                with contextlib.suppress(FileNotFoundError):  # It has just been pruned.
                    for name in self._changed(stamps):
                        if copied.get(name) != stamps[name]:
                            (outbox / name).parent.mkdir(parents=True, exist_ok=True)
                            shutil.copyfile(self.path / name, outbox / name)
                            copied[name] = stamps[name]
                    if _without_logs(stamps) == _without_logs(self._stamps()):
                        return stamps

    def push(self) -> None:
        """Returns when the bucket is up to date. Nothing may write to the folder meanwhile."""
        with self._pushing:
            self._renew_lease()
            self._send(self.path, self._stamps())

    def _changed(self, stamps: Stamps) -> list[str]:
        return [name for name, stamp in stamps.items() if self._pushed.get(name) != stamp]

    def _send(self, folder: Path, stamps: Stamps) -> None:
        if "run.json" in self._pushed.keys() - stamps:  # Following that would empty the bucket.
            message = f"the run's local copy, {self.path}, has been removed"
            remedy = "fix: run the same command to go on; clear the cache only between runs"
            raise stop("file-changed", message, remedy, file=self.url)
        with reaching(self.url) as (system, root):
            for name in sorted(self._changed(stamps), key=_upload_order):
                self._make_folder(system, f"{root}/{name}".rpartition("/")[0])
                system.put_file(str(folder / name), f"{root}/{name}")
                self._pushed[name] = stamps[name]
            for name in sorted(self._removed(stamps), key=_upload_order, reverse=True):
                with contextlib.suppress(FileNotFoundError):
                    system.rm_file(f"{root}/{name}")
                del self._pushed[name]

    def _removed(self, stamps: Stamps) -> set[str]:
        """Returns what to delete. The best goes only if best/ has another, or it was set aside."""
        gone = {name for name in self._pushed.keys() - stamps if not name.startswith("best.")}
        if any(Path(name).match("best*/*.index") for name in stamps):
            return gone
        return {name for name in gone if not name.startswith("best/")}

    def release(self) -> None:
        """Pushes for the last time and frees the folder. If that fails, the local copy stays."""
        self._is_closing.set()
        self.push_soon()  # which ends its thread
        try:
            self.push()
            with self._renewing, reaching(self.url) as (system, root):
                system.rm_file(f"{root}/{_LEASE}")
            shutil.rmtree(self.path, ignore_errors=True)
        finally:
            self._is_released.set()
            self._lock.release()

    def _stamps(self) -> Stamps:
        stamps = {}
        for folder, _, names in os.walk(self.path):
            for file in (Path(folder, name) for name in names):
                if not file.name.startswith(".") and ".tempstate" not in file.name:
                    with contextlib.suppress(FileNotFoundError):  # It has just been pruned.
                        status, name = file.stat(), file.relative_to(self.path).as_posix()
                        stamps[name] = status.st_size, status.st_mtime_ns
        return stamps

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
            self._make_folder(system, root)
            text = json.dumps(lease | {"time": time.time()})
            try:
                system.pipe_file(f"{root}/{_LEASE}", text.encode())
            except FileNotFoundError:
                message = f"there is no bucket named {root.partition('/')[0]}"
                remedy = "fix: correct the address, or create the bucket first"
                raise stop(_OUTAGE, message, remedy, file=self.url) from None

    def _make_folder(self, system: Any, path: str) -> None:
        """Makes a folder only on a disk. On S3 and Azure, that would create a mistyped bucket."""
        if self.url.startswith("file://"):
            system.makedirs(path, exist_ok=True)


def _without_logs(stamps: Stamps) -> Stamps:
    endings = ".jsonl", ".log"
    return {n: s for n, s in stamps.items() if not (n.endswith(endings) or ".tfevents." in n)}


def _upload_order(name: str) -> tuple[int, int, str]:
    """Orders run.json first, as it marks the folder as ours, then data, indexes and their list.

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
        """Asks for a push without waiting, unless `only_if_due`, and reports earlier failures."""
        if not only_if_due:
            self._mirror.push_soon()
        while not self._mirror.failures.empty():
            error = self._mirror.failures.get()
            if not (isinstance(error, HarnessError) and error.findings[0].code == _OUTAGE):
                raise error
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
    """Releases the folder. A signal waits, as the bucket may not have the last checkpoint yet."""
    with signals.held_back(unless_repeated=True):
        try:
            mirror.reporter.info(f"Bringing {mirror.url} up to date.")
            mirror.release()
        except (HarnessError, signals.Interrupted):
            mirror.reporter.info(
                f"{mirror.url} is not up to date. Before running again, copy {mirror.path} there."
            )
            raise
