"""Turns a command's words into keywords. The defaults and the checks are in `api/`."""

import argparse
import contextlib
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from absl.flags import argparse_flags

from harness.api.arguments import RESIZER_FIXES
from harness.findings.reporter import Reporter
from harness.reporters.terminal import TerminalReporter
from harness.text import printable

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_LOG_SWITCHES = "logtostderr", "alsologtostderr"  # absl's; our logs always go there


class Parser(argparse_flags.ArgumentParser):  # type: ignore[misc]
    """Takes `_` or `-` between a flag's words, and `=true` or `=false` after a switch."""

    def __init__(self, prog: str, description: str) -> None:
        self._switches: set[str] = set()
        super().__init__(
            prog=prog,
            description=description,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            inherited_absl_flags=None,
        )
        for name in _LOG_SWITCHES:
            self.switch(f"--{name}", argparse.SUPPRESS)

    def text(self, names: str, metavar: str, help: str, **settings: Any) -> None:
        """Adds a flag or a positional argument. Any aliases follow its name, after spaces."""
        self.add_argument(*names.split(), metavar=metavar, help=help, **settings)

    def number(self, names: str, help: str, metavar: str = "N", **settings: Any) -> None:
        self.text(names, metavar, help, type=parse_number, **settings)

    def choice(self, names: str, choices: Iterable[str], help: str, **settings: Any) -> None:
        self.text(names, f"{{{','.join(choices)}}}", help, **settings)

    def switch(self, name: str, help: str) -> None:
        self._switches.add(name)
        self.add_argument(name, action="store_true", help=help)

    def parse(self, words: Sequence[str]) -> dict[str, Any]:
        """Returns a keyword for each flag that was given."""
        given = vars(self.parse_args(self._normalized(words)))
        return {name: value for name, value in given.items() if name not in _LOG_SWITCHES}

    def name_of(self, keyword: str) -> str:
        """Returns what --help calls a keyword."""
        actions = (action for action in self._actions if action.dest == keyword)
        return next((str([*a.option_strings, a.metavar][0]) for a in actions), keyword)

    def error(self, message: str) -> Any:
        self.exit(2, printable(f"{self.prog}: {message}") + f"\nSee {self.prog} --help.\n")

    def _normalized(self, words: Sequence[str]) -> list[str]:
        kept: list[str] = []
        for place, word in enumerate(words):
            if word == "--":
                return [*kept, *words[place:]]
            if not (match := re.fullmatch(r"--(\w[\w-]*)(?:=(.*))?", word, re.DOTALL)):
                kept.append(word)
                continue
            name, value = "--" + match[1].replace("-", "_"), match[2]
            if value is not None and name not in self._switches:
                kept.append(f"{name}={value}")
            elif value is None or (is_on := parse_bool(value)) is True:
                kept.append(name)
            elif is_on is False:
                kept = [earlier for earlier in kept if earlier != name]
            else:
                self.error(f"{name} must be true or false, not {value!r}")
        return kept


def parse_number(text: str) -> int | float | str:
    """Returns the number in `text`. Other text is returned as it is, for `api/` to refuse."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def parse_bool(text: str) -> bool | str:
    return _BOOLEANS.get(text.lower(), text)


def add_seed(parser: Parser) -> None:
    parser.number("--seed", "default: the config's, else 0")


def add_set(parser: Parser) -> None:
    help = "change one field, as in train_config.batch_size=16; repeatable"
    parser.text("--set", "PATH=VALUE", help, action="append")


def add_pipeline(parser: Parser, help: str, *, required: bool = False) -> None:
    parser.text("--pipeline --pipeline_config_path", "CONFIG", help, required=required)
    add_set(parser)


def add_shortcuts(parser: Parser, default: str = "the config's") -> None:
    """Adds the flags for the settings that people change most."""
    parser.number("--epochs", f"passes over the records, in all (default: {default})")
    parser.number("--lr", f"the peak learning rate (default: {default})", "RATE")
    parser.number("--batch_size", f"images in a step, over all GPUs (default: {default})")
    parser.text("--image_size", "SIZE", f"SIDE or HEIGHTxWIDTH, in pixels (default: {default})")


def add_resizer_fix(parser: Parser) -> None:
    parser.choice("--resizer_fix", RESIZER_FIXES, "the fix for images that cannot share a batch")


def add_overwrite(parser: Parser) -> None:
    parser.switch("--overwrite", "replace files that are already there")


def add_workers(parser: Parser) -> None:
    parser.number("--workers", "processes that check images (default: one per core)")


def add_format(parser: Parser, *others: str) -> None:
    choices = "text", "json", *others
    parser.add_argument("--format", choices=choices, default="text", help="default: text")


def reporter_for(format: str) -> Reporter:
    """Returns a reporter that leaves standard output to the JSON, if there will be any."""
    return TerminalReporter(shows_results=format != "json")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
