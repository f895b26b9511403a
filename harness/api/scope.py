"""What surrounds every call: it borrows the caller's process, and gives it back as it was."""

import contextlib
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator

from harness.findings.finding import WrongCall
from harness.findings.reporter import Reporter
from harness.findings.system import system_failure
from harness.reporters.terminal import TERMINAL
from harness.runtime import process, signals
from harness.storage import remembered

# TensorFlow reads these as it loads.
TENSORFLOW_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",  # Whatever matters becomes a finding.
    "TF_ENABLE_ONEDNN_OPTS": "1",
}
# Importing TensorFlow and tracing make millions of objects, which the default sweeps too often.
GC_THRESHOLD = 200_000, 20, 20


@contextlib.contextmanager
def call_scope(command: str, reporter: Reporter | None) -> Iterator[Reporter]:
    """Yields the reporter to use. Whatever the system refuses becomes a HarnessError.

    A signal first unwinds the call, which lets a run save. It then goes to the caller's handler.
    """
    if not isinstance(reporter, Reporter | None):
        raise WrongCall(f"reporter must be a harness.Reporter, not {reporter!r}")
    reporter = reporter or default_reporter()
    remembered.forget()
    try:
        with _tuned_process(), process.borrowed(), forwarding_logs(reporter), signals.raising():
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
    """The cache and the buckets are reached from everywhere, so their few notices are logged."""

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            reporter.info(record.getMessage())

    logger = logging.getLogger("harness")
    handlers, propagates, level = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [Forwarder()], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagates
        logger.setLevel(level)


@contextlib.contextmanager
def _tuned_process() -> Iterator[None]:
    """Importing TensorFlow sets variables of its own, and those are put back too."""
    environment, threshold = dict(os.environ), gc.get_threshold()
    os.environ.update(TENSORFLOW_ENVIRONMENT | environment)
    gc.set_threshold(*GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*threshold)
        for name in os.environ.keys() - environment:
            del os.environ[name]
        os.environ.update(environment)
