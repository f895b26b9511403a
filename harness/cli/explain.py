"""harness explain"""

import difflib
import textwrap

from harness.cli import flags
from harness.findings import explanations
from harness.findings.finding import WrongCall
from harness.reporters.terminal import TERMINAL
from harness.rules import catalogue
from harness.text import table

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
    parser.text("code", "CODE", "leave it out to list every code", nargs="?")
    parser.switch("--markdown", "print every explanation as one page")


def run(code: str | None = None, markdown: bool = False) -> int:
    if markdown:
        TERMINAL.result(*markdown_page())
    elif code is None:
        rows = [(name, _paragraphs(text)[0]) for name, text in sorted(_BY_CODE.items())]
        TERMINAL.result(*table(rows, left=2))
    else:
        name = code.rpartition("[")[2].rstrip("]:").lower().replace("_", "-")
        if name not in _BY_CODE:
            near = difflib.get_close_matches(name, _BY_CODE, 3)
            hint = f"did you mean {' or '.join(near)}?" if near else "harness explain lists them"
            raise WrongCall(f"there is no code {code!r}; {hint}")
        TERMINAL.result(name, *_wrapped(_BY_CODE[name], 88))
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
