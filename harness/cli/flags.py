"""Flag parsing, and the flags that several commands share."""

import argparse
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from absl.flags import argparse_flags

from harness.api.arguments import MAX_GPUS, MAX_UINT32, MAX_WORKERS
from harness.findings.finding import WrongCall
from harness.rules.context import ResizerFix
from harness.storage.files import is_url
from harness.text import printable


class Parser(argparse_flags.ArgumentParser):  # type: ignore[misc]
    """Takes `_` or `-` between a flag's words, and absl's `--flag=true` for a switch."""

    def __init__(self, prog: str, description: str) -> None:
        self._switches: set[str] = set()
        super().__init__(
            prog=prog, description=description, allow_abbrev=False, inherited_absl_flags=None
        )
        for name in ("--logtostderr", "--alsologtostderr"):  # which logs always do
            self.add_switch(name, argparse.SUPPRESS)

    def add_switch(self, name: str, help: str) -> None:
        self._switches.add(name)
        self.add_argument(name, action="store_true", help=help)

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        args: argparse.Namespace = self.parse_args(
            [w for w in map(self._respelt, words) if w is not None]
        )
        return args

    def error(self, message: str) -> Any:
        self.exit(2, printable(f"{self.prog}: {message}") + f"\nSee {self.prog} --help.\n")

    def _respelt(self, word: str) -> str | None:
        if not (match := re.fullmatch(r"--(\w[\w-]*)(?:=(.*))?", word, re.DOTALL)):
            return word
        name, value = "--" + match[1].replace("-", "_"), match[2]
        if name in self._switches and value and value.lower() in ("true", "1", "false", "0"):
            return name if value.lower() in ("true", "1") else None
        return name if value is None else f"{name}={value}"


def whole_number(lowest: int, highest: int = MAX_UINT32) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not re.fullmatch(r"\d{1,10}", text, re.ASCII) or not lowest <= int(text) <= highest:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {lowest} to {highest}"
            )
        return int(text)

    return convert


def fraction(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")
    return value


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty; is a shell variable unset?")
    if is_url(text):
        raise argparse.ArgumentTypeError("this must be a local path; copy to or from the bucket")
    return Path(os.path.expanduser(text))


def place(text: str) -> Path | str:
    """A path, or an address in a bucket."""
    return text if is_url(text) else path(text)


def add_gpus(parser: Parser, help: str, *aliases: str) -> None:
    parser.add_argument("--gpus", *aliases, type=whole_number(0, MAX_GPUS), metavar="N", help=help)


def add_seed(parser: Parser) -> None:
    parser.add_argument(
        "--seed", type=whole_number(0), metavar="N", help="default: the config's, else 0"
    )


def add_set(parser: Parser) -> None:
    parser.add_argument(
        "--set",
        dest="overrides",
        action="append",
        default=[],
        metavar="PATH=VALUE",
        help="change one field, as in train_config.batch_size=16; repeatable",
    )


def add_resizer_fix(parser: Parser) -> None:
    parser.add_argument(
        "--resizer_fix",
        choices=get_args(ResizerFix),
        help="the remedy for images that cannot share a batch",
    )


def add_format(parser: Parser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text", help="default: text")


def add_pipeline(parser: Parser, help: str, *, required: bool = False) -> None:
    names = "--pipeline", "--pipeline_config_path"
    parser.add_argument(*names, type=path, required=required, metavar="CONFIG", help=help)
    add_set(parser)


def add_label_map(parser: Parser, help: str) -> None:
    parser.add_argument("--label_map", type=path, metavar="FILE", help=help)


def require_one_source_of_classes(args: argparse.Namespace) -> None:
    if args.pipeline and args.label_map:
        raise WrongCall("--pipeline names its own label map; change it with --set")
    if args.overrides and not args.pipeline:
        raise WrongCall("--set changes a config, so it needs --pipeline")


def add_overwrite(parser: Parser) -> None:
    parser.add_switch("--overwrite", "replace files that are already there")


def add_workers(parser: Parser) -> None:
    parser.add_argument(
        "--workers",
        type=whole_number(1, MAX_WORKERS),
        metavar="N",
        help="processes that check images (default: one per core)",
    )
