"""Work that leaves the training thread."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import tensorflow as tf

_Value = TypeVar("_Value")


class Background:
    """Runs work on daemon threads. With one thread, the work is done in order.

    An executor would do, but that the process could not exit while a thread is stuck on a mount.
    """

    def __init__(self, name: str, threads: int = 1) -> None:
        self._threads = threads
        self._work: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._work = queue.SimpleQueue()
        for _ in range(threads):
            threading.Thread(target=self._serve, name=f"harness-{name}", daemon=True).start()

    def submit(self, work: Callable[[], _Value]) -> Future[_Value]:
        future: Future[_Value] = Future()
        self._work.put((work, future))
        return future

    def close(self) -> None:
        """Ends the threads, once they have done the work that was submitted."""
        for _ in range(self._threads):
            self._work.put(None)

    def _serve(self) -> None:
        with tf.device("CPU:0"):  # A new thread would otherwise take the first GPU.
            for work, future in iter(self._work.get, None):
                try:
                    if future.set_running_or_notify_cancel():
                        future.set_result(work())
                except BaseException as error:  # It is raised again in the thread that waits.
                    future.set_exception(error)
                del work, future  # which may hold a batch
