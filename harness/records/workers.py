"""Spreading work over the cores, in order, with only a few chunks in memory at a time."""

import contextlib
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from multiprocessing import resource_tracker
from typing import TypeVar

from harness.findings.finding import stop

Chunk = TypeVar("Chunk")
Output = TypeVar("Output")

# Starting a process takes about as long as checking this much.
_BYTES_WORTH_A_WORKER = 8 * 2**20
_CHUNKS_PER_WORKER = 3
_IDLE_SECONDS = 60  # so that no worker outlives a command that was killed


def workers_for(total_bytes: int, wanted: int | None) -> int:
    """Returns the `wanted` number, or else as many cores as there is enough work for."""
    if wanted or total_bytes < 2 * _BYTES_WORTH_A_WORKER:
        return wanted or 1
    import loky

    return min(int(loky.cpu_count()), total_bytes // _BYTES_WORTH_A_WORKER)


def map_in_order(
    work: Callable[[Chunk], Output], chunks: Iterable[Chunk], workers: int
) -> Generator[Output, None, None]:
    if workers == 1:
        yield from map(work, chunks)
        return
    # Unlike multiprocessing, loky neither forks a process that may hold TensorFlow's threads, nor
    # runs the caller's script again.
    import loky

    pool = loky.ProcessPoolExecutor(
        workers,
        timeout=_IDLE_SECONDS,
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
        env={"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
    )
    pending: deque[Future[Output]] = deque()
    try:
        for chunk in chunks:
            with _deaf_to_interrupts():
                pending.append(pool.submit(work, chunk))
            if len(pending) >= workers * _CHUNKS_PER_WORKER:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor:
        message = "a process that was checking images died, most likely for lack of memory"
        raise stop("worker-stopped", message, "fix: run this again with fewer --workers") from None
    finally:
        for future in pending:
            future.cancel()
        pool.shutdown()


@contextlib.contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Blocks Ctrl-C. A worker started here inherits that, and so finishes its imports."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
