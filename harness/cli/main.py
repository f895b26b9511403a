"""The `harness` and `train` commands: run a command, and turn its end into an exit code."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from harness.cli.flags import Parser, WrongCall
from harness.config.overrides import OverrideError
from harness.findings.finding import HarnessError, stop
from harness.findings.render import GroupingRenderer
from harness.findings.terminal import say, show
from harness.runs import signals

_COMMANDS = {
    "train": "Check a config, patch it, train, and evaluate.",
    "lint": "Check configs before a long run.",
    "eval": "Compute a checkpoint's COCO metrics.",
    "export": "Write a model to deploy.",
    "predict": "Run an export on images.",
    "scan": "Check every record, pixels included.",
    "show": "Print one record, and draw it as training will see it.",
    "repair": "Write mended copies of record files.",
    "pack": "Make records from Pascal VOC, COCO, YOLO or CSV annotations.",
    "init": "Write a config that suits some records.",
    "batches": "List the records of each training step.",
    "replay": "Rebuild the batch of a past step, and draw it.",
    "demo": "Draw a small data set with a few bad records, and train on it.",
    "explain": "Explain a finding's code.",
}


def main(argv: Sequence[str] | None = None) -> int:
    name, *words = list(sys.argv[1:] if argv is None else argv) or [""]
    if name in _COMMANDS:
        return _run(name, f"harness {name}", words)
    if name == "--version":
        from importlib import metadata  # It would add a fifth to every lint.

        show(f"detection-harness {metadata.version('detection-harness')}")
        return 0
    usage = ["usage: harness COMMAND [--help]", ""]
    usage += [f"  {command:<8}{summary}" for command, summary in _COMMANDS.items()]
    if name in ("-h", "--help", "help"):
        show(*usage)
        return 0
    say(*([f"harness: there is no command {name!r}"] if name else []), *usage)
    return 2


def train() -> int:
    return _run("train", "train", sys.argv[1:])


def _run(name: str, prog: str, words: Sequence[str]) -> int:
    prepare_process()
    parser = Parser(prog, _COMMANDS[name])
    try:
        with signals.raising():
            command = importlib.import_module(f"harness.cli.{name}")
            command.add_flags(parser)
            return int(command.run(parser.parse(words)))
    except (WrongCall, OverrideError) as error:
        say(f"{prog}: {error}")
        return 2
    except signals.Interrupted as interruption:
        say(f"Stopped by {interruption}.")
        return interruption.exit_code
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except HarnessError as error:
        return _fail(error)
    except OSError as error:
        remedy = "fix: check the path, its permissions and the free space, then run this again"
        file = os.fsdecode(error.filename) if error.filename else None
        return _fail(stop("file-unwritable", error.strerror or str(error), remedy, file=file))


def _fail(error: HarnessError) -> int:
    say(*GroupingRenderer("harness lint --data --format json").lines(error.findings)[:-1])
    return 1


def prepare_process() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Whatever matters becomes a finding.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")  # Else TensorFlow imports Keras 3 as well.
    # Importing TensorFlow and tracing make millions of objects, which the default sweeps too often.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)  # Nor is a last sweep of them worth waiting for.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # for a name that the locale lacks
