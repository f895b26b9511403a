"""console.log: all that a run has printed, over all of its starts."""

import contextlib
import datetime
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from harness.findings.finding import ALL_FINDINGS, Finding, HarnessError
from harness.findings.reporter import Reporter, StepStatus
from harness.text import printable

NAME = "console.log"


class _Transcript(Reporter):
    """Holds lines back until it has a file, since a run that is refused must write nothing."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._waiting: list[str] = []

    def info(self, *lines: str) -> None:
        self._waiting += lines
        if self.path and self._waiting:
            waiting, self._waiting = self._waiting, []
            # A full disk is reported by the writes that matter more.
            with contextlib.suppress(OSError), open(self.path, "a", encoding="utf-8") as file:
                file.writelines(f"{printable(line)}\n" for line in waiting)

    result = info


class ConsoleLog(Reporter):
    """Passes everything on to a reporter, and keeps it as plain lines."""

    def __init__(self, reporter: Reporter) -> None:
        self._shown, self._kept = reporter, _Transcript()
        now = datetime.datetime.now().astimezone().isoformat(" ", "seconds")
        self._kept.info(f"=== Started at {now} ===")

    @contextlib.contextmanager
    def kept_in(self, folder: Path) -> Iterator[None]:
        """Appends to the folder's log. An error is added here, as only the caller prints it."""
        self._kept.path = folder / NAME
        self._kept.info()
        try:
            yield
        except HarnessError as error:
            self._kept.findings(error.findings)
            raise
        except Exception:
            self._kept.info(*traceback.format_exc().splitlines())
            raise
        finally:
            self._kept.path = None

    def info(self, *lines: str) -> None:
        self._kept.info(*lines)
        self._shown.info(*lines)

    def result(self, *lines: str) -> None:
        self._kept.result(*lines)
        self._shown.result(*lines)

    def findings(self, findings: Iterable[Finding], rest_are_in: str = ALL_FINDINGS) -> None:
        findings = list(findings)
        self._kept.findings(findings, rest_are_in)
        self._shown.findings(findings, rest_are_in)

    def diff(self, diff: str) -> None:
        self._kept.diff(diff)
        self._shown.diff(diff)

    def progress(self, label: str, total: int) -> Any:
        return self._shown.progress(label, total)

    @contextlib.contextmanager
    def steps(self, done: int, total: int | None) -> Iterator[Callable[[StepStatus], None]]:
        with self._kept.steps(done, total) as keep, self._shown.steps(done, total) as show:

            def update(status: StepStatus) -> None:
                keep(status)
                show(status)

            yield update
