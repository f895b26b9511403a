"""harness show"""

import argparse
import json
import sys

import numpy as np
from PIL import Image
from rich.color import Color
from rich.style import Style
from rich.text import Text

from harness.api.show import ShownRecord, show_record
from harness.cli import flags
from harness.findings.finding import GroupingRenderer, errors_in, tally
from harness.reporters.terminal import TERMINAL, console
from harness.text import short_path
from harness.tools.scan.tables import feature_lines

_PAINTED_SIDE = 96


def paint(picture: Image.Image) -> None:
    """Each character cell shows two pixels, one above the other."""
    terminal = console(sys.stdout)
    has_colours = terminal.color_system in ("256", "truecolor") and not terminal.no_color
    if not (has_colours and terminal.encoding.startswith("utf")):
        return
    picture = picture.copy()
    picture.thumbnail((min(_PAINTED_SIDE, terminal.width), _PAINTED_SIDE))
    rows = np.asarray(picture).tolist()
    for upper, lower in zip(rows[::2], rows[1::2], strict=False):
        line = Text(no_wrap=True)
        for top, bottom in zip(upper, lower, strict=True):
            line.append("▀", Style(color=Color.from_rgb(*top), bgcolor=Color.from_rgb(*bottom)))
        terminal.print(line)


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("file", type=flags.path, metavar="FILE")
    parser.add_argument(
        "--record", type=flags.whole_number(0), required=True, metavar="N", help="counted from 0"
    )
    parser.add_argument("--out", type=flags.path, metavar="PNG", help="save the picture")
    flags.add_label_map(parser, "name and check the classes by this label map")
    flags.add_pipeline(parser, "use this config's label map, box limit and resizer")
    flags.add_overwrite(parser)
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    flags.require_one_source_of_classes(args)
    record, picture = show_record(
        args.file,
        args.record,
        label_map=args.label_map,
        pipeline=args.pipeline,
        overrides=args.overrides,
        out=args.out,
        overwrite=args.overwrite,
        on_record=_print_json if args.format == "json" else _print_text,
        reporter=TERMINAL,
    )
    if picture and not args.out and args.format == "text":
        if sys.stdout.isatty():
            paint(picture)
        TERMINAL.info("Add --out FILE.png to save the picture.")
    return int(bool(errors_in(record.findings)))


def _print_json(record: ShownRecord) -> None:
    place = {"file": record.file, "record": record.number, "offset": record.offset}
    findings = [finding.to_json() for finding in record.findings]
    print(json.dumps({**place, "features": record.features, "findings": findings}, indent=2))


def _print_text(record: ShownRecord) -> None:
    fate = "a run skips it" if errors_in(record.findings) else "a run uses it"
    TERMINAL.result(
        f"{short_path(record.file)}, record {record.number} (byte {record.offset})",
        "",
        *feature_lines(record.features),
        *GroupingRenderer("--format json").lines(record.findings),
        f"{tally(record.findings)}; {fate}",
    )
