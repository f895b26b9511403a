"""harness explain"""

import argparse
import difflib
import textwrap

from harness.cli import flags
from harness.findings import explanations
from harness.findings.finding import WrongCall
from harness.reporters.terminal import TERMINAL
from harness.rules import catalogue

SECTIONS = {
    **catalogue.EXPLANATIONS,
    "Annotations": explanations.ANNOTATIONS,
    "During a run": explanations.RUN,
    "Evaluation": explanations.EVALUATION,
    "Export": explanations.EXPORT,
    "Prediction": explanations.PREDICT,
}
_BY_CODE = {code: text for section in SECTIONS.values() for code, text in section.items()}


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("code", nargs="?", metavar="CODE", help="leave it out to list every code")
    parser.add_switch("--markdown", "print every explanation as one page")


def run(args: argparse.Namespace) -> int:
    if args.markdown:
        TERMINAL.result(*markdown_page())
    elif args.code is None:
        width = max(map(len, _BY_CODE))
        TERMINAL.result(
            *(f"{code:<{width}}  {_paragraphs(text)[0]}" for code, text in sorted(_BY_CODE.items()))
        )
    else:
        code = args.code.rpartition("[")[2].rstrip("]:").lower().replace("_", "-")
        if code not in _BY_CODE:
            near = difflib.get_close_matches(code, _BY_CODE, 3)
            hint = f"did you mean {' or '.join(near)}?" if near else "harness explain lists them"
            raise WrongCall(f"there is no code {args.code!r}; {hint}")
        TERMINAL.result(code, *_wrapped(_BY_CODE[code], 88))
    return 0


def markdown_page() -> list[str]:
    lines = ["# Rules", "", "Made from the code by `harness explain --markdown > docs/rules.md`."]
    for title, section in SECTIONS.items():
        lines += ["", f"## {title}"]
        for code, text in section.items():
            lines += ["", f"### {code}", *_wrapped(text, 100)]
    return lines


def _paragraphs(text: str) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]


def _wrapped(text: str, width: int) -> list[str]:
    wrap = textwrap.TextWrapper(width, break_on_hyphens=False).wrap
    return [line for paragraph in _paragraphs(text) for line in ["", *wrap(paragraph)]]
