"""harness.lint, and the linting and fixing of several files that the command does."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from harness.api import arguments
from harness.api.arguments import Overrides, PathLike
from harness.api.scope import call_scope
from harness.config.source import Source
from harness.findings.finding import Finding, HarnessError, WrongArgument, WrongCall
from harness.findings.reporter import Reporter
from harness.rules import engine
from harness.rules.catalogue import CODES
from harness.rules.context import LintOptions, ResizerFix

Fixing = Literal["fix", "diff"]  # Write the fixes, or only show them.


class LintReport(NamedTuple):
    findings: list[Finding]  # in the files as they now are
    fixes: list[Finding]  # made, or shown in `diff`
    diff: str = ""


def lint(
    pipeline: PathLike, replicas: int = 1, *, data: bool = False, reporter: Reporter | None = None
) -> list[Finding]:
    """Checks a config for a run on `replicas` devices. `data` also reads the records' index."""
    with call_scope("lint", reporter) as reporter:
        replicas = arguments.whole_number("replicas", replicas, 1)
        path = arguments.as_written("pipeline", pipeline)
        return lint_files([path], LintOptions(replicas, read_data=data), reporter).findings


def lint_configs(
    paths: Iterable[Path],
    *,
    gpus: int | None = None,
    data: bool = False,
    fix: bool = False,
    diff: bool = False,
    ignore: Collection[str] = (),
    set: Overrides = None,
    resizer_fix: ResizerFix | None = None,
    reporter: Reporter,
) -> LintReport:
    """Does the work of `harness lint`, whose flags are the keywords."""
    overrides, resizer_fix = arguments.overrides(set), arguments.resizer_fix(resizer_fix)
    options = LintOptions(
        arguments.gpus(gpus) or 1, read_data=data, resizer_fix=resizer_fix or "pad"
    )
    if unknown := [code for code in ignore if code not in CODES]:
        raise WrongArgument("ignore", f"has the unknown code {unknown[0]!r}; see harness explain")
    if fix and diff:
        raise WrongCall("--fix writes the edits and --diff only shows them; give one")
    if overrides and (fix or diff):
        raise WrongCall("fixes are for the file as it is saved, so leave --set out")
    fixing: Fixing | None = "fix" if fix else "diff" if diff else None
    return lint_files(paths, options, reporter, overrides=overrides, ignored=ignore, fixing=fixing)


def lint_files(
    paths: Iterable[Path | str],
    options: LintOptions,
    reporter: Reporter,
    *,
    overrides: Sequence[str] = (),
    ignored: Collection[str] = (),
    fixing: Fixing | None = None,
) -> LintReport:
    """Checks each file. One that cannot be read is a finding, and the others are still checked."""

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
