"""The `harness` and `train` commands: run a command, and turn its end into an exit code."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence

from harness.api.scope import forwarding_logs, tuned_process
from harness.findings.finding import HarnessError, WrongArgument, WrongCall
from harness.findings.system import system_failure
from harness.reporters.terminal import TERMINAL, GuardedStream, guarded_streams
from harness.runtime import process, signals

_COMMANDS = {
    "train": "Check a config, patch it, train, and evaluate.",
    "sweep": "Train a config many times, to find the values that score best.",
    "lint": "Check configs before a long run.",
    "doctor": "Check the GPUs, and whether a config fits and how long it would take.",
    "eval": "Compute a checkpoint's COCO metrics.",
    "report": "Explain a run's mistakes and what to do next, or compare runs.",
    "export": "Write a model to deploy.",
    "predict": "Run a model on images and videos.",
    "scan": "Check every record, pixels included.",
    "show": "Print one record, and draw it as training will see it.",
    "repair": "Write repaired copies of record files.",
    "pack": "Make records from annotations: Pascal VOC, COCO, YOLO, CVAT and others.",
    "unpack": "Write records as images and annotations, for a labelling tool.",
    "init": "Write a config that suits some records.",
    "batches": "List the records of each training step.",
    "replay": "Rebuild the batch of a past step, and draw it.",
    "demo": "Draw a small data set with a few bad records, and train on it.",
    "explain": "Explain a finding's code.",
}


def main(argv: Sequence[str] | None = None) -> int:
    name, *words = list(sys.argv[1:] if argv is None else argv) or [""]
    if name in _COMMANDS:
        prog = f"harness {name}"
        return _exit_code(prog, lambda output: _run(name, prog, words, output))
    return _exit_code("harness", lambda _output: _answer(name))


def train() -> int:
    return _exit_code("train", lambda output: _run("train", "train", sys.argv[1:], output))


def _answer(name: str) -> int:
    if name == "--version":
        from importlib import metadata  # It would add a fifth to every lint.

        TERMINAL.result(f"detection-harness {metadata.version('detection-harness')}")
        return 0
    usage = ["usage: harness COMMAND [--help]", ""]
    usage += [f"  {command:<8}{summary}" for command, summary in _COMMANDS.items()]
    if name in ("-h", "--help", "help"):
        TERMINAL.result(*usage)
        return 0
    TERMINAL.info(*([f"harness: there is no command {name!r}"] if name else []), *usage)
    return 2


def _run(name: str, prog: str, words: Sequence[str], output: GuardedStream) -> int:
    from harness.cli.flags import Parser  # Imports are quicker once the collector is tuned.

    parser = Parser(prog, _COMMANDS[name])
    with signals.raising(), forwarding_logs(TERMINAL):
        command = importlib.import_module(f"harness.cli.{name}")
        command.add_flags(parser)
        options = parser.parse(words)
        # These may print for long, and have nothing to finish once no one reads, as after `| head`.
        output.stops_command = name == "batches" or (name == "predict" and "out" not in options)
        try:
            return int(command.run(**options))
        except WrongArgument as error:
            raise WrongCall(f"{parser.name_of(error.name)} {error.problem}") from None


def _exit_code(prog: str, command: Callable[[GuardedStream], int]) -> int:
    prepare_process()
    with guarded_streams() as output:
        try:
            code = command(output)
            output.flush()
            if output.error and not isinstance(output.error, BrokenPipeError):
                raise output.error  # The work is done, but results that someone wants are lost.
            return code
        except WrongCall as error:
            TERMINAL.info(f"{prog}: {error}")
            return 2
        except signals.Interrupted as interruption:
            TERMINAL.info(f"Stopped by {interruption}.")
            return interruption.exit_code
        except HarnessError as error:
            return _fail(error)
        except Exception as error:
            if isinstance(error, BrokenPipeError) and error is output.error:
                return 1
            if not (failure := system_failure(error, prog)):
                raise
            return _fail(failure)


def _fail(error: HarnessError) -> int:
    TERMINAL.info(*str(error).split("\n"))
    return 1


def prepare_process() -> None:
    process.own()
    process.apply(tuned_process)
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")  # Else TensorFlow imports Keras 3 as well.
    atexit.register(gc.freeze)  # A last sweep of TensorFlow's objects is not worth waiting for.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # for a name that the locale lacks
