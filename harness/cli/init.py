"""harness init"""

import argparse
import glob
import os
import re
import shlex
from pathlib import Path

from harness.cli import flags, record_flags
from harness.config.source import Source
from harness.findings.finding import HarnessError, WrongCall, errors_in, stop
from harness.findings.render import GroupingRenderer, plural, short_path
from harness.records.cache import open_record_file
from harness.records.dataset import Dataset
from harness.records.outputs import require_free
from harness.reporters.terminal import TERMINAL
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.storage.files import write_text
from harness.tools.init.choices import choose
from harness.tools.init.config_text import fill_template, input_paths
from harness.tools.init.models import MODELS
from harness.tools.pack.classes import LABEL_MAP_NAME
from harness.tools.pack.writing import eval_path
from harness.tools.scan.plans import require_label_map
from harness.tools.scan.reading import find_files


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("files", nargs="+", type=flags.path, metavar="FILE", help="to train on")
    parser.add_argument(
        "--eval",
        nargs="+",
        action="extend",
        type=flags.path,
        metavar="FILE",
        help="to evaluate on (default: those that pack held out)",
    )
    record_flags.add_label_map(parser, f"default: {LABEL_MAP_NAME} beside the records")
    parser.add_argument(
        "--model", choices=MODELS, default=next(iter(MODELS)), help="default: %(default)s"
    )
    parser.add_argument("--checkpoint", type=flags.path, metavar="PREFIX", help="to fine-tune")
    parser.add_argument(
        "--out",
        type=flags.path,
        default=Path("pipeline.config"),
        metavar="CONFIG",
        help="default: %(default)s",
    )
    flags.add_gpus(parser, "the replicas that the run will have (default: 1)")
    record_flags.add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    train = _files(args.files)
    held_out = _files(args.eval) if args.eval else _held_out_beside(train)
    if set(map(os.path.realpath, train)) & set(map(os.path.realpath, held_out)):
        raise WrongCall("a file is named for both training and --eval")
    map_path = args.label_map or _label_map_beside(train[0])
    require_free([args.out], [*train, *held_out, map_path], overwrite=args.overwrite)
    label_map = require_label_map(map_path)[0]
    assert label_map
    data = Dataset(
        [open_record_file(path, TERMINAL) for path in train], label_map, label_map.highest_id
    )
    if not data.box_count:
        remedy = f"fix: see why with {shlex.join(['harness', 'scan', train[0]])} --label_map"
        message = f"none of the {plural(len(data), 'record')} has a usable box"
        raise stop(
            "no-usable-boxes", message, f"{remedy} {shlex.quote(str(map_path))}", file=train[0]
        )

    replicas = args.gpus or 1
    choices = choose(MODELS[args.model], data, replicas, fine_tuning=bool(args.checkpoint))
    values = choices._asdict() | {
        "records": plural(int(data.usable.sum()), "image"),
        "boxes": plural(data.box_count, "box"),
        "num_classes": label_map.highest_id,
        "label_map": os.path.abspath(map_path),
        "train_paths": input_paths(train),
        "eval_paths": input_paths(held_out),
        "checkpoint": args.checkpoint and os.path.abspath(args.checkpoint),
    }
    # Patching puts right what only the checkpoint can tell: its prefix and its kind.
    source = Source.of(fill_template(args.model, values), str(args.out))
    checked = engine.check(
        source, LintOptions(replicas, read_data=True), patch=True, reporter=TERMINAL
    )
    if errors := errors_in(checked.findings):
        TERMINAL.info(f"{args.out} was not written.")
        raise HarnessError(*errors)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    write_text(args.out, checked.context.document.source.text)

    warnings = [finding for finding in checked.findings if finding.severity == "warning"]
    TERMINAL.info(*GroupingRenderer("harness lint --data").lines(warnings))
    if faulty := {record_id for record_id, fault in data.faults if fault.severity != "note"}:
        TERMINAL.info(
            f"{plural(len(faulty), 'training record')} with faults; harness scan names them."
        )
    gpus = [f"--gpus={args.gpus}"] if args.gpus is not None else []
    TERMINAL.result(
        f"Wrote {args.out}: {plural(label_map.highest_id, 'class')}, "
        f"{choices.width} x {choices.height} pixels, batch {choices.batch_size}, "
        f"{plural(choices.steps, 'step')} (about {choices.epochs:,} epochs), "
        f"from {'a checkpoint' if args.checkpoint else 'random weights'}.",
        f"Next: {shlex.join(['train', f'--pipeline={args.out}', *gpus])}",
    )
    return 0


def _files(names: list[Path]) -> list[str]:
    paths, missing = find_files(names)
    if missing:
        raise HarnessError(*missing)
    return paths


def _held_out_beside(train: list[str]) -> list[str]:
    expected = str(eval_path(Path(re.sub(r"-\d+-of-\d+$", "", train[0]))))
    found = find_files([expected])[0] or find_files([f"{glob.escape(expected)}-*-of-*"])[0]
    if found := [path for path in found if path not in train]:
        TERMINAL.info(f"Evaluating on {short_path(expected)}; --eval names other records.")
    else:
        TERMINAL.info("There are no records to evaluate on; --eval names them.")
    return found


def _label_map_beside(record_file: str) -> Path:
    if (path := Path(record_file).with_name(LABEL_MAP_NAME)).exists():
        return path
    message = "there is no label map beside the records"
    raise stop("path-not-found", message, "fix: name it with --label_map", file=str(path))
