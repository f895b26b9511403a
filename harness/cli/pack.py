"""harness pack"""

import argparse
import glob
import json
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from harness.cli import flags, record_flags
from harness.config.label_map import LabelMap
from harness.findings.finding import Finding, HarnessError, WrongCall, errors_in, stop
from harness.findings.render import plural, render, tally
from harness.records.outputs import require_free
from harness.reporters.terminal import TERMINAL
from harness.storage.files import write_text
from harness.tools.pack.classes import LABEL_MAP_NAME, check_classes, label_map_text, new_label_map
from harness.tools.pack.folders import ImageFinder, data_root
from harness.tools.pack.pairing import attach_images, notice_shares, notice_unannotated
from harness.tools.pack.samples import Source
from harness.tools.pack.sources import Format, read_source
from harness.tools.pack.writing import Output, Result, eval_path, held_out, write_records
from harness.tools.scan.plans import require_label_map
from harness.tools.scan.tables import ClassTable

_MAX_SHARDS = 256  # All are open at once.
_LISTED = {"error": 20, "warning": 5, "note": 3}


@dataclass
class _Outcome:
    findings: list[Finding] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)  # empty unless they were written
    left_out: int = 0
    label_map_path: Path | None = None
    summary: list[str] = field(default_factory=list)


def add_flags(parser: flags.Parser) -> None:
    def add_path(name: str, metavar: str, help: str, *, required: bool = False) -> None:
        parser.add_argument(name, type=flags.path, metavar=metavar, help=help, required=required)

    parser.add_argument("source", type=flags.path, metavar="SOURCE", help="a folder or a file")
    add_path("--out", "FILE", "the record file to write", required=True)
    add_path("--images", "DIR", "where the images are (default: around SOURCE)")
    record_flags.add_label_map(
        parser, f"followed if it exists, else written (default: {LABEL_MAP_NAME} beside --out)"
    )
    parser.add_argument("--split", metavar="NAME", help="pack one split that the source defines")
    parser.add_argument(
        "--eval_fraction", type=flags.fraction, metavar="F", help="hold this share of images out"
    )
    add_path("--eval_out", "FILE", "where they go (default: --out, with eval for train)")
    parser.add_argument(
        "--seed", type=flags.whole_number(0), metavar="N", help="decides which (default: 0)"
    )
    parser.add_argument(
        "--shards", type=flags.whole_number(1, _MAX_SHARDS), default=1, metavar="N", help="files"
    )
    parser.add_argument("--source_format", choices=get_args(Format), help="default: find out")
    parser.add_argument(
        "--on_bad_record",
        choices=("fail", "skip"),
        default="fail",
        help="on an image with an error, write nothing (the default), or leave it out",
    )
    record_flags.add_overwrite(parser)
    record_flags.add_workers(parser)
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    outputs, outcome = _outputs(args), _Outcome()
    try:
        _pack(args, outputs, outcome)
    except WrongCall:
        raise
    except HarnessError as error:
        outcome.findings += error.findings
    findings = list(dict.fromkeys(outcome.findings))
    if args.format == "json":
        written = {
            "findings": [finding.to_json() for finding in findings],
            "files": [str(path) for output in outcome.outputs for path in output.paths],
            "label_map": str(outcome.label_map_path) if outcome.outputs else None,
            "records": sum(output.records for output in outcome.outputs),
            "boxes": sum(output.boxes.total() for output in outcome.outputs),
            "left_out": outcome.left_out,
        }
        print(json.dumps(written, indent=2))
    else:
        TERMINAL.result(*_grouped(findings), *outcome.summary)
    return int(not outcome.outputs)


def _outputs(args: argparse.Namespace) -> list[Output]:
    if not args.out.name or args.out.is_dir():
        raise WrongCall(f"--out names a file, as in {args.out / 'train.record'}")
    if args.split is not None and not args.split.strip():
        raise WrongCall("--split is empty; is a shell variable unset?")
    if args.eval_fraction == 1:
        raise WrongCall("--eval_fraction 1 leaves nothing to train on")
    if not args.eval_fraction:
        if args.eval_out or args.seed is not None:
            raise WrongCall("--eval_out and --seed need --eval_fraction")
        return [Output(args.out, args.shards)]
    shards = max(1, round(args.shards * args.eval_fraction))
    return [Output(args.out, args.shards), Output(args.eval_out or eval_path(args.out), shards)]


def _pack(args: argparse.Namespace, outputs: list[Output], outcome: _Outcome) -> None:
    paths = [path for output in outputs for path in output.paths]
    map_path = outcome.label_map_path = args.label_map or args.out.with_name(LABEL_MAP_NAME)
    if len({path.resolve() for path in [*paths, map_path]}) <= len(paths):
        raise WrongCall("--out, --eval_out and --label_map must be different files")
    require_free(paths, [args.source], overwrite=args.overwrite)
    given, outcome.findings = require_label_map(map_path if map_path.exists() else None)
    source = _read(args, given)
    label_map = given or new_label_map(source)
    check_classes(source, label_map, str(map_path))
    outcome.findings += source.findings
    inputs = [path for s in source.samples for path in (s.place.file, s.image) if path]
    require_free(paths, inputs, overwrite=args.overwrite)

    def approve(result: Result) -> None:
        outcome.findings += result.findings
        outcome.left_out = result.left_out
        if result.left_out and args.on_bad_record == "fail":
            outcome.summary.append(
                f"Nothing was written: {tally(errors_in(result.findings))}. Mend them, or pass "
                f"--on_bad_record skip to leave out {plural(result.left_out, 'image')}."
            )
            raise HarnessError
        _require_filled(outputs, args.source)
        if not given:
            map_path.parent.mkdir(parents=True, exist_ok=True)
            write_text(map_path, label_map_text(label_map))

    for_eval = held_out(source.samples, args.eval_fraction or 0, args.seed or 0)
    write_records(source.samples, label_map.ids, outputs, for_eval, args.workers, approve, TERMINAL)
    outcome.outputs = outputs
    outcome.summary += _summary(outcome, label_map, is_new=not given)


def _read(args: argparse.Namespace, label_map: LabelMap | None) -> Source:
    remedy = f"fix: check the path; the working directory is {Path.cwd()}"
    if not (args.source.is_dir() or args.source.is_file()):
        raise stop(
            "path-not-found", "there is no such file or folder", remedy, file=str(args.source)
        )
    if args.images and not args.images.is_dir():
        raise stop("path-not-found", "there is no such folder", remedy, file=str(args.images))
    images = ImageFinder(args.images or data_root(args.source), is_given=bool(args.images))
    source = read_source(
        args.source, images, split=args.split, format=args.source_format, label_map=label_map
    )
    attach_images(source, images)
    notice_shares(source)
    TERMINAL.info(f"Reading {plural(len(source.samples), 'image')} from {source.format}.")
    if not args.split:
        notice_unannotated(source)
        if len(source.splits) > 1:
            TERMINAL.info(f"That is every split; --split picks one of {', '.join(source.splits)}.")
    return source


def _require_filled(outputs: list[Output], source: Path) -> None:
    if not any(output.boxes for output in outputs):
        message = "these annotations have no usable box, so nothing was written"
        raise stop("no-usable-boxes", message, "fix: check the path and --split", file=str(source))
    for output in outputs:
        if output.records < output.shards:
            message = f"only {plural(output.records, 'image')} for {plural(output.shards, 'file')}"
            remedy = "fix: use fewer --shards, or another --eval_fraction; nothing was written"
            raise stop("file-empty", message, remedy, file=str(output.path))


def _summary(outcome: _Outcome, label_map: LabelMap, *, is_new: bool) -> Iterator[str]:
    counts = {output.path.name: output.boxes for output in outcome.outputs}
    yield from [*ClassTable.of(label_map.names, counts).lines(), ""]
    for output in outcome.outputs:
        contents = f"{plural(output.records, 'image')}, {plural(output.boxes.total(), 'box')}"
        yield f"Wrote {output.pattern}: {contents}"
        siblings = output.path.parent.glob(f"{glob.escape(output.path.name)}-*-of-*")
        if older := set(siblings) - set(output.paths):
            yield f"  {plural(len(older), 'older shard')} of that name remain; remove them if stale"
    yield f"{'Wrote' if is_new else 'Took the class ids from'} {outcome.label_map_path}"
    if outcome.left_out:
        yield f"Left out {plural(outcome.left_out, 'image')} with errors."
    words = ["harness", "init", outcome.outputs[0].pattern]
    words += [word for output in outcome.outputs[1:] for word in ("--eval", output.pattern)]
    yield f"For a config: {shlex.join([*words, '--label_map', str(outcome.label_map_path)])}"


def _grouped(findings: list[Finding]) -> Iterator[str]:
    seen: Counter[tuple[str, str]] = Counter()
    advised = set()
    for finding in findings:
        seen[finding.severity, finding.code] += 1
        if seen[finding.severity, finding.code] <= _LISTED[finding.severity]:
            yield from [*render(finding, brief=finding.details in advised), ""]
            advised.add(finding.details)
    for (severity, code), count in seen.items():
        if count > _LISTED[severity]:
            yield from [
                f"{severity}[{code}]: {count - _LISTED[severity]:,} more, in --format json",
                "",
            ]
