"""harness lint"""

import sys
from pathlib import Path
from typing import Any

from harness.api import arguments
from harness.api.lint import lint_configs
from harness.cli import flags
from harness.findings.finding import Finding, fix_line, github_annotation, grouped_lines, tally
from harness.reporters.terminal import TERMINAL
from harness.text import plural


def add_flags(parser: flags.Parser) -> None:
    parser.text("configs", "CONFIG", "a config, or a label map", nargs="+")
    parser.number("--gpus", "the replicas that the run will have (default: 1)")
    parser.switch("--data", "also read the records' index")
    parser.switch("--fix", "edit the files to fix the errors and warnings that have a fix")
    parser.switch("--diff", "show what --fix would change")
    parser.switch("--strict", "exit 1 on warnings too")
    parser.text("--ignore", "CODE,...", "leave these findings out", type=_codes, action="extend")
    flags.add_set(parser)
    flags.add_resizer_fix(parser)
    flags.add_format(parser, "github")


def run(configs: list[str], format: str, strict: bool = False, **options: Any) -> int:
    paths = arguments.paths("configs", configs)
    findings, fixes, diff = lint_configs(paths, **options, reporter=TERMINAL)
    if format == "json":
        report: dict[str, Any] = {"findings": [finding.to_json() for finding in findings]}
        if "fix" in options:
            report["fixed"] = [finding.to_json() for finding in fixes]
        flags.print_json(report | ({"diff": diff} if "diff" in options else {}))
    elif "diff" in options:
        if sys.stdout.isatty():
            TERMINAL.diff(diff)
        else:
            sys.stdout.write(diff)  # For a program to read, tabs and line ends stay as they are.
        edits = [fix_line("would fix", finding) for finding in fixes]
        TERMINAL.info(*(edits or ["--fix would change nothing."]), _summary(findings))
    elif format == "github":
        TERMINAL.info(*(fix_line("fixed", finding) for finding in fixes))
        TERMINAL.result(*map(github_annotation, findings))
    else:
        if fixes:
            TERMINAL.result(*(fix_line("fixed", finding) for finding in fixes), "")
        TERMINAL.result(*grouped_lines(findings))
        TERMINAL.info(_summary(findings, None if "fix" in options or "set" in options else paths))
    failing = ("error", "warning") if strict else ("error",)
    return int(any(finding.severity in failing for finding in findings))


def _summary(findings: list[Finding], offer_fixes_in: list[Path] | None = None) -> str:
    files = set(map(str, offer_fixes_in or ()))
    fixable = sum(bool(f.fix and f.severity != "note" and f.file in files) for f in findings)
    offer = f"; --fix can fix {plural(fixable, 'finding')}" if fixable else ""
    return tally(findings) + offer


def _codes(text: str) -> list[str]:
    return [code.strip() for code in text.split(",")]
