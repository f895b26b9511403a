"""What surrounds every call: it borrows the caller's process, and gives it back as it was."""

import contextlib
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextvars import ContextVar

from harness.findings.finding import WrongCall
from harness.findings.reporter import Reporter
from harness.findings.system import system_failure
from harness.reporters.terminal import TERMINAL
from harness.runtime import process, signals
from harness.storage import cache

# TensorFlow reads these as it loads.
TENSORFLOW_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",  # Whatever matters becomes a finding.
    "TF_ENABLE_ONEDNN_OPTS": "1",
}
# Importing TensorFlow sets these, some through the packages that Keras finds installed.
_SET_ON_IMPORT = (
    "ENABLE_RUNTIME_UPTIME_TELEMETRY", "HDF5_PLUGIN_PATH", "KMP_DUPLICATE_LIB_OK",
    "KMP_INIT_AT_FORK", "LD_LIBRARY_PATH", "TF2_BEHAVIOR", "TPU_ML_PLATFORM",
    "TPU_ML_PLATFORM_VERSION",
)  # fmt: skip
# Importing TensorFlow and tracing make millions of objects, which the default sweeps too often.
_GC_THRESHOLD = 200_000, 20, 20

_reporter: ContextVar[Reporter] = ContextVar("reporter", default=TERMINAL)


@contextlib.contextmanager
def call_scope(command: str, reporter: Reporter | None) -> Iterator[Reporter]:
    """Yields the reporter to use. Whatever the system refuses becomes a HarnessError.

    A signal first unwinds the call, which lets a run save. It then goes to the caller's handler.
    """
    if not isinstance(reporter, Reporter | None):
        raise WrongCall(f"reporter must be a harness.Reporter, not {reporter!r}")
    reporter = reporter or default_reporter()
    cache.forget()
    try:
        with tuned_process, process.borrowed(), forwarding_logs(reporter), signals.raising():
            yield reporter
        return
    except signals.Interrupted as interruption:
        number = interruption.number
    except Exception as error:
        if failure := system_failure(error, f"harness {command}"):
            raise failure from None
        raise
    signal.raise_signal(number)
    raise KeyboardInterrupt  # Their handler has returned, and this call has no result to give.


def default_reporter() -> Reporter:
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        from harness.reporters.notebook import NotebookReporter

        return NotebookReporter()
    return TERMINAL


@contextlib.contextmanager
def forwarding_logs(reporter: Reporter) -> Iterator[None]:
    """Sends the log's notices, which come from the cache and the buckets, to `reporter`."""
    token = _reporter.set(reporter)
    try:
        with _forwarding:
            yield
    finally:
        _reporter.reset(token)


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _reporter.get().info(record.getMessage())


@process.SharedChange
def _forwarding(undo: contextlib.ExitStack) -> None:
    logger = logging.getLogger("harness")
    undo.callback(setattr, logger, "handlers", logger.handlers)
    undo.callback(setattr, logger, "propagate", logger.propagate)
    undo.callback(logger.setLevel, logger.level)
    logger.handlers, logger.propagate = [_Forwarder()], False
    logger.setLevel(logging.INFO)


@process.SharedChange
def tuned_process(undo: contextlib.ExitStack) -> None:
    """Sets TensorFlow's variables and tunes the collector. Other variables are left alone."""
    for name in (*TENSORFLOW_ENVIRONMENT, *_SET_ON_IMPORT):
        if name in os.environ:
            undo.callback(os.environ.update, {name: os.environ[name]})
        else:
            undo.callback(os.environ.pop, name, None)
    for name, value in TENSORFLOW_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    undo.callback(gc.set_threshold, *gc.get_threshold())
    gc.set_threshold(*_GC_THRESHOLD)
