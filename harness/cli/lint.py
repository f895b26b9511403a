"""harness lint"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from harness.api.lint import lint_files
from harness.cli import flags
from harness.findings.finding import (
    Finding,
    GroupingRenderer,
    WrongCall,
    annotation,
    fix_line,
    tally,
)
from harness.reporters.terminal import TERMINAL
from harness.rules.catalogue import CODES
from harness.rules.context import LintOptions
from harness.text import plural


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument(
        "configs", nargs="+", type=flags.path, metavar="CONFIG", help="a config, or a label map"
    )
    flags.add_gpus(parser, "the replicas that the run will have (default: 1)")
    parser.add_switch("--data", "also read the records' index")
    parser.add_switch("--fix", "mend the errors and warnings that have a fix, in place")
    parser.add_switch("--diff", "show what --fix would change")
    parser.add_switch("--strict", "exit 1 on warnings too")
    parser.add_argument(
        "--ignore",
        type=_codes,
        action="extend",
        default=[],
        metavar="CODE,...",
        help="leave these findings out",
    )
    flags.add_set(parser)
    flags.add_resizer_fix(parser)
    parser.add_argument(
        "--format", choices=("text", "json", "github"), default="text", help="default: text"
    )


def run(args: argparse.Namespace) -> int:
    if args.fix and args.diff:
        raise WrongCall("--fix writes the edits and --diff only shows them; give one")
    if args.overrides and (args.fix or args.diff):
        raise WrongCall("fixes are for the file as it is saved, so leave --set out")
    findings, fixes, diff = lint_files(
        args.configs,
        LintOptions(args.gpus or 1, read_data=args.data, resizer_fix=args.resizer_fix or "pad"),
        TERMINAL,
        overrides=args.overrides,
        ignored=args.ignore,
        fixing="fix" if args.fix else "diff" if args.diff else None,
    )
    if args.format == "json":
        report: dict[str, Any] = {"findings": [finding.to_json() for finding in findings]}
        if args.fix:
            report["fixed"] = [finding.to_json() for finding in fixes]
        print(json.dumps(report | ({"diff": diff} if args.diff else {}), indent=2))
    elif args.diff:
        if sys.stdout.isatty():
            TERMINAL.diff(diff)
        else:
            sys.stdout.write(diff)  # For a program to read, tabs and line ends stay as they are.
        TERMINAL.info(*(fix_line("would fix", finding) for finding in fixes), _summary(findings))
    elif args.format == "github":
        TERMINAL.info(*(fix_line("fixed", finding) for finding in fixes))
        TERMINAL.result(*map(annotation, findings))
    else:
        if fixes:
            TERMINAL.result(*(fix_line("fixed", finding) for finding in fixes), "")
        TERMINAL.result(*GroupingRenderer("--format json").lines(findings))
        TERMINAL.info(_summary(findings, None if args.fix or args.overrides else args.configs))
    failing = ("error", "warning") if args.strict else ("error",)
    return int(any(finding.severity in failing for finding in findings))


def _summary(findings: list[Finding], offer_fixes_in: list[Path] | None = None) -> str:
    files = set(map(str, offer_fixes_in or ()))
    fixable = sum(bool(f.fix and f.severity != "note" and f.file in files) for f in findings)
    offer = f"; --fix mends {plural(fixable, 'finding')}" if fixable else ""
    return tally(findings) + offer


def _codes(text: str) -> list[str]:
    codes = [code.strip() for code in text.split(",")]
    if unknown := [code for code in codes if code not in CODES]:
        raise argparse.ArgumentTypeError(f"there is no code {unknown[0]!r}; see harness explain")
    return codes
