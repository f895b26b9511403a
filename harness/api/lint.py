"""harness.lint, and the linting and fixing of several files that the command does."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from harness.api import arguments
from harness.api.arguments import PathLike
from harness.api.scope import call_scope
from harness.config.source import Source
from harness.findings.finding import Finding, HarnessError, WrongCall
from harness.findings.reporter import Reporter
from harness.rules import engine
from harness.rules.context import LintOptions

Fixing = Literal["fix", "diff"]  # Write the fixes, or only show them.


class LintReport(NamedTuple):
    findings: list[Finding]  # in the files as they now are
    fixes: list[Finding]  # made, or shown in `diff`
    diff: str = ""


def lint(
    pipeline: PathLike, replicas: int = 1, *, data: bool = False, reporter: Reporter | None = None
) -> list[Finding]:
    """Check a config for a run on `replicas` devices. `data` also reads the records' index."""
    with call_scope("lint", reporter) as reporter:
        replicas = arguments.at_least_one("replicas", replicas)
        path = arguments.as_written("pipeline", pipeline)
        return lint_files([path], LintOptions(replicas, read_data=data), reporter).findings


def lint_files(
    paths: Iterable[Path | str],
    options: LintOptions,
    reporter: Reporter,
    *,
    overrides: Sequence[str] = (),
    ignored: Collection[str] = (),
    fixing: Fixing | None = None,
) -> LintReport:
    """A file that cannot be read is a finding, and the others are still checked."""

    def examine(source: Source, fix: bool = False) -> engine.Linted:
        return engine.lint_source(source, options, fix=fix, ignored=ignored, reporter=reporter)

    def lint_file(path: Path | str) -> LintReport:
        try:
            source = engine.load(path, overrides)
            linted = examine(source, fix=bool(fixing))
            if not linted.fixed:
                return LintReport(linted.findings, [])
            if fixing == "diff":
                diff = linted.source.diff(str(path))
                return LintReport(examine(source).findings, linted.fixed, diff)
            linted.source.save()
            return LintReport(examine(Source.read(path)).findings, linted.fixed)
        except WrongCall:
            raise
        except HarnessError as error:
            return LintReport(list(error.findings), [])

    reports = [lint_file(path) for path in dict.fromkeys(paths)]
    return LintReport(
        list(dict.fromkeys(finding for report in reports for finding in report.findings)),
        [finding for report in reports for finding in report.fixes],
        "".join(report.diff for report in reports),
    )
