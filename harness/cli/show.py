"""harness show"""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from harness.cli import flags, record_flags
from harness.findings.finding import Finding, HarnessError, WrongCall, errors_in
from harness.findings.render import GroupingRenderer, plural, short_path, tally
from harness.records.cache import RecordFile, open_record_file
from harness.records.fault import errors_among
from harness.records.outputs import is_ours, require_free
from harness.reporters.painting import paint
from harness.reporters.terminal import TERMINAL
from harness.specs.resizers import Resizer, build_resizer
from harness.storage.files import replacing
from harness.tools.scan.plans import Plan, Reader, plan_files, plan_pipeline
from harness.tools.scan.previews import preview, readable_features
from harness.tools.scan.reading import find_files
from harness.tools.scan.record_text import feature_lines
from harness.tools.scan.survey import Split

_MARK = "harness show"
_LONGEST_CANVAS = 2**14


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("file", type=flags.path, metavar="FILE")
    parser.add_argument(
        "--record", type=flags.whole_number(0), required=True, metavar="N", help="counted from 0"
    )
    parser.add_argument("--out", type=flags.path, metavar="PNG", help="save the picture")
    record_flags.add_label_map(parser, "name and check the classes by this label map")
    flags.add_pipeline(parser, "use this config's label map, box limit and resizer")
    record_flags.add_overwrite(parser)
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    record_flags.require_one_source_of_classes(args)
    if args.out and args.out.suffix.lower() != ".png":
        raise WrongCall("--out writes a PNG, so its name must end in .png")
    file, (plan, reader) = _open(args.file), _settings(args)
    if args.record >= (count := len(file.index.records)):
        raise WrongCall(f"{args.file} has {plural(count, 'record')}, from 0 to {count - 1}")
    if args.out:
        overwrite = args.overwrite or is_ours(args.out, f"Software\0{_MARK}")
        require_free([args.out], [file.path, *plan.other_inputs], overwrite=overwrite)

    frame, findings = file.frame(args.record), _findings(file, args.record, reader)
    features = readable_features(frame)
    if args.format == "json":
        place: dict[str, Any] = {"file": file.path, "record": args.record, "offset": frame.offset}
        found = [finding.to_json() for finding in findings]
        print(json.dumps(place | {"features": features, "findings": found}, indent=2))
    else:
        fate = "a run skips it" if errors_in(findings) else "a run uses it"
        TERMINAL.result(f"{short_path(file.path)}, record {args.record} (byte {frame.offset})", "")
        TERMINAL.result(
            *feature_lines(features), *GroupingRenderer("--format json").lines(findings)
        )
        TERMINAL.result(f"{tally(findings)}; {fate}")

    drawn = preview(frame, reader.label_map, resizer=_resizer(plan), max_boxes=reader.max_boxes)
    if drawn is None:
        TERMINAL.info("There is no picture, because no image can be decoded.")
    elif args.out:
        _save(drawn.picture, args.out)
        TERMINAL.info(f"Wrote {args.out}" + (f" ({drawn.caveat})" if drawn.caveat else ""))
    elif args.format == "text":
        if sys.stdout.isatty():
            paint(drawn.picture)
        TERMINAL.info("Add --out FILE.png to save the picture.")
    return int(bool(errors_in(findings)))


def _open(name: Path) -> RecordFile:
    paths, missing = find_files([name])
    if missing:
        raise HarnessError(*missing)
    if len(paths) > 1:
        raise WrongCall(f"{name} matches {len(paths)} files; name one")
    return open_record_file(paths[0], TERMINAL)


def _settings(args: argparse.Namespace) -> tuple[Plan, Reader]:
    if args.pipeline:
        plan = plan_pipeline(args.pipeline, args.overrides)
    else:
        plan = plan_files([], args.label_map)
    if errors_in(plan.findings):
        raise HarnessError(*plan.findings)
    reading_it = (r for r in plan.readers if args.file.resolve() in map(_real, r.paths))
    return plan, next(reading_it, plan.readers[0])


def _resizer(plan: Plan) -> Resizer | None:
    if not plan.model:
        return None
    with contextlib.suppress(ArithmeticError, ValueError):
        resizer = build_resizer(plan.model.image_resizer)
        if all(0 < side <= _LONGEST_CANVAS for side in resizer.padded((1, 1))):
            return resizer
    TERMINAL.info(
        "The resizer gives no usable size, so the image is drawn as stored; see harness lint."
    )
    return None


def _real(path: str) -> Path:
    return Path(path).resolve()


def _findings(file: RecordFile, number: int, reader: Reader) -> list[Finding]:
    dataset = Split.of(reader, [file]).dataset
    faults = [fault for record_id, fault in dataset.faults if record_id == number]
    if dataset.usable[number]:
        faults += dataset.diagnose(number)
    return [dataset.finding(number, fault) for fault in errors_among(faults) or faults]


def _save(picture: Image.Image, path: Path) -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", _MARK)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        picture.save(file, "PNG", pnginfo=notes)
