"""Every command and flag that a message names is one that the real parsers take."""

import ast
import functools
import importlib
import re
import shlex

import pytest

from harness.cli.flags import Parser
from harness.cli.main import _COMMANDS
from tests.support import ROOT

VALUE = "1"  # stands for whatever a message fills in
FLAG = r"(?<![\w-])--[a-z][\w-]*"
COMMAND = rf"(?:\bharness ({'|'.join(_COMMANDS)})|(?<![\w-])(train)(?= --))\b"
# After a command come its flags, and values that cannot be words of the sentence.
ARGUMENTS = rf"(?: (?:{FLAG}(?:=[^\s;,`]+)?|[A-Z\d][A-Z\d.]*\b\.*|json\b))*"
OTHER_PROGRAMS = {
    *("--logdir", "--query-gpu", "--no-deps", "--ntasks-per-node", "--shm-size", "--upgrade"),
    *("--force-reinstall", "--version"),
}


@functools.cache
def parser_of(command):
    parser = Parser(command, "")
    importlib.import_module(f"harness.cli.{command}").add_flags(parser)
    return parser


def flags_of(*commands):
    return {flag for command in commands for flag in parser_of(command)._option_string_actions}


def text_of(node):
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return "".join(map(text_of, node.values)) if isinstance(node, ast.JoinedStr) else VALUE


def texts_in(node):
    """Each string but docstrings, and each list of a command's words. True where it has values."""
    if isinstance(node, ast.List) and node.elts and text_of(node.elts[0]) == "harness":
        is_whole = not any(isinstance(each, ast.Starred) for each in node.elts)
        yield " ".join(map(text_of, node.elts)), is_whole
    elif isinstance(node, ast.Constant | ast.JoinedStr):
        yield text_of(node), isinstance(node, ast.JoinedStr)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


def faults_in(text, is_filled_in, own_commands):
    """`own_commands` can show this text, so a flag that stands alone must be one of theirs."""
    text = " ".join(text.split())
    named = set(own_commands)
    for match in re.finditer(f"{COMMAND}({ARGUMENTS})", text):
        command, words = match[1] or match[2], shlex.split(match[3])
        named.add(command)
        if unknown := set(re.findall(FLAG, match[3])) - flags_of(command):
            yield f"{command} has no {unknown}"
        elif is_filled_in and VALUE in words and not words[-1].startswith("--"):
            try:
                parser_of(command).parse(words)
            except SystemExit:
                yield f"{match[0]} is refused"
    named |= {"train"} if re.search(r"\btrain\b", text) else set()
    if unknown := set(re.findall(FLAG, text)) - flags_of(*named) - OTHER_PROGRAMS:
        yield f"no command here has {unknown}"


def commands_that_show(path):
    name = {"evaluate": "eval"}.get(path.stem, path.stem)
    if path.parent.name == "api" and name in _COMMANDS and name != "demo":
        return [name]
    return [command for command in _COMMANDS if f"/tools/{command}/" in path.as_posix()]


def test_messages_name_only_what_the_parsers_take():
    faults = []
    for path in sorted((ROOT / "harness").rglob("*.py")):
        own = commands_that_show(path) or _COMMANDS
        for text, is_filled_in in texts_in(ast.parse(path.read_text("utf-8"))):
            if not re.fullmatch(
                f"{FLAG}(={VALUE})?", text
            ):  # one word of a command that is being built
                faults += [
                    f"{path}: {fault}: {text}" for fault in faults_in(text, is_filled_in, own)
                ]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    "text",
    [
        "run harness report --model_dir 1",
        "run harness report with --model_dir alone",
        "see the batch with harness replay --step 1; if it recurs",
        "pass --no_such_flag",
    ],
)
def test_a_wrong_suggestion_is_caught(text):
    assert list(faults_in(text, True, ["report"]))
