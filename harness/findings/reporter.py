"""Where a command's words and findings go. Code below `api/` prints nothing."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from harness.findings.finding import ALL_FINDINGS, Finding, GroupingRenderer


class StepStatus(NamedTuple):
    step: int
    text: str  # the loss, the speed and the time left
    is_logged: bool  # one in every `log_every`
    bar_text: str = ""  # shorter, for beside a bar


class Reporter:
    """Receives all output, and shows nothing. A subclass needs only `info` and `result`."""

    def info(self, *lines: str) -> None:
        """Shows progress, logs and findings."""

    def result(self, *lines: str) -> None:
        """Shows what the command was run for."""

    def findings(self, findings: Iterable[Finding], rest_are_in: str = ALL_FINDINGS) -> None:
        self.info(*GroupingRenderer(rest_are_in).lines(findings))

    def diff(self, diff: str) -> None:
        if diff:
            self.result(*(line.rstrip("\r").expandtabs() for line in diff.split("\n")))

    @contextlib.contextmanager
    def progress(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        """Shows a bar until the work is done. Yields a function that advances it."""
        yield lambda _amount: None

    @contextlib.contextmanager
    def steps(self, done: int, total: int | None) -> Iterator[Callable[[StepStatus], None]]:
        """Shows training's progress. `total` is None for a run that goes on until it is stopped."""

        def update(status: StepStatus) -> None:
            if status.is_logged:
                self.info(f"{step_label(status.step, total)}  {status.text}")

        yield update


SILENT = Reporter()


def step_label(step: int | str, total: int | None) -> str:
    return f"step {step}" if total is None else f"step {step}/{total}"


class FindingLog:
    def __init__(
        self,
        reporter: Reporter = SILENT,
        place: str = ALL_FINDINGS,
        earlier: Iterable[dict[str, Any]] = (),
    ) -> None:
        """Starts a log. `place` has the whole list, and `earlier` were reported already."""
        self.reporter, self.place = reporter, place
        self.new: list[Finding] = []  # those that are not among `earlier`
        self._earlier = set(map(_identity, earlier))
        self._by_identity: dict[tuple[object, ...], Finding] = {}
        self._renderer = GroupingRenderer(place)

    @property
    def findings(self) -> list[Finding]:
        return list(self._by_identity.values())

    def knows(self, finding: Finding) -> bool:
        identity = _identity(finding.to_json())
        return identity in self._by_identity or identity in self._earlier

    def report(self, findings: Iterable[Finding]) -> None:
        self.reporter.info(*self._renderer.lines(self.keep(findings)))

    def keep(self, findings: Iterable[Finding]) -> list[Finding]:
        """Logs findings without showing them, and returns those that were new."""
        new = []
        for finding in findings:
            identity = _identity(finding.to_json())
            if identity not in self._by_identity and identity not in self._earlier:
                new.append(finding)
            self._by_identity.setdefault(identity, finding)
        self.new += new
        return new


def _identity(entry: dict[str, Any]) -> tuple[object, ...]:
    if "record" in entry:
        return tuple(entry.get(key) for key in ("code", "file", "record", "offset"))
    # A line stands for the config, which may be given by another path when the run resumes.
    place = entry.get("line") or entry.get("file")
    return entry.get("code"), entry.get("message"), place, str(entry.get("details"))
