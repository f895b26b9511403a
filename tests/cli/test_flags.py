"""The command line only converts text, and api/ refuses a wrong value under the flag's name."""

import argparse
import os
import pickle

import pytest

import harness
from harness.cli.flags import parse_number
from tests.cli.test_suggestions import parser_of
from tests.support import run

HELP = "help", "helpfull", argparse.SUPPRESS
# The least that each command takes. None of these files exists.
NEEDED = {
    "train": "--pipeline a",
    "lint": "a",
    "doctor": "--pipeline a",
    "eval": "--model_dir a",
    "report": "a",
    "export": "--model_dir a --out b",
    "predict": "a --model b",
    "scan": "a",
    "show": "a --record 0",
    "repair": "a --out b",
    "pack": "a --out b --eval_fraction 0.5",
    "init": "a",
    "batches": "--pipeline a",
    "replay": "--model_dir a --step 1",
    "demo": "",
    "explain": "",
}


def wrong_values(action):
    if action.type is parse_number:
        return ["many", "", "-9999999999", "99999999999", "nan"]
    if action.dest == "set":  # It is judged against the config.
        return []
    return ["", "nonsense"] if action.choices or action.metavar.startswith("{") else [""]


@pytest.mark.parametrize("command", [*NEEDED, "train --checkpoint_dir c"])
def test_a_wrong_value_of_any_flag_exits_2_and_names_it(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command, *others = command.split()
    for action in parser_of(command)._actions:
        for flag in action.option_strings[:1] if action.dest not in HELP else []:
            for value in ["maybe"] if action.nargs == 0 else wrong_values(action):
                outcome = run(command, *NEEDED[command].split(), *others, f"{flag}={value}")
                assert (outcome.code, flag in outcome.err) == (2, True), (flag, value, outcome.err)
    assert os.listdir() == []


@pytest.mark.parametrize("command", NEEDED)
def test_every_switch_takes_true_and_false_and_the_last_counts(command):
    parser, needed = parser_of(command), NEEDED[command].split()
    for action in parser._actions:
        if action.nargs == 0 and action.dest not in HELP and action.help != argparse.SUPPRESS:
            [flag] = action.option_strings
            assert parser.parse([*needed, f"{flag}=True"])[action.dest] is True
            assert parser.parse([*needed, flag, f"{flag}=false"]) == parser.parse(needed)


def test_a_flag_with_an_optional_value_is_a_switch_too():
    assert parser_of("export").parse(["--out=a", "--tflite=false"])["tflite"] is False
    assert parser_of("init").parse(["--pretrained=true"]) == {"pretrained": True}


def test_a_positional_argument_has_the_name_that_help_gives_it():
    assert run("lint", "").err.startswith("harness lint: CONFIG must be a path, and is empty")


def test_python_names_the_keyword_and_the_error_can_cross_processes():
    with pytest.raises(harness.HarnessError) as raised:
        harness.train("a", steps=0)
    assert str(pickle.loads(pickle.dumps(raised.value))).startswith("steps must be a whole number")
