"""harness show"""

import sys
from typing import Any

import numpy as np
from PIL import Image
from rich.color import Color
from rich.style import Style
from rich.text import Text

from harness.api.show import ShownRecord, show_record
from harness.cli import flags
from harness.findings.finding import errors_in, grouped_lines, tally
from harness.reporters.terminal import TERMINAL, console
from harness.text import short_path
from harness.tools.scan.tables import feature_lines

_PAINTED_SIDE = 96


def paint(picture: Image.Image) -> None:
    """Draws a picture in the terminal, with two pixels in each character cell."""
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
    parser.text("file", "FILE", "a record file")
    parser.number("--record", "counted from 0", required=True)
    parser.text("--out", "PNG", "save the picture")
    parser.text("--label_map", "FILE", "name and check the classes by this label map")
    flags.add_pipeline(parser, "use this config's label map, box limit, resizer and tiles")
    parser.number("--tile", "the tile to draw, row by row from 0 (default: the fullest)")
    flags.add_overwrite(parser)
    flags.add_format(parser)


def run(format: str, **options: Any) -> int:
    on_record = _print_json if format == "json" else _print_text
    record, picture = show_record(**options, on_record=on_record, reporter=TERMINAL)
    if picture and "out" not in options and format == "text":
        if sys.stdout.isatty():
            paint(picture)
        TERMINAL.info("Add --out FILE.png to save the picture.")
    return int(bool(errors_in(record.findings)))


def _print_json(record: ShownRecord) -> None:
    place = {"file": record.file, "record": record.number, "offset": record.offset}
    findings = [finding.to_json() for finding in record.findings]
    flags.print_json({**place, "features": record.features, "findings": findings})


def _print_text(record: ShownRecord) -> None:
    fate = "a run skips it" if errors_in(record.findings) else "a run uses it"
    TERMINAL.result(
        f"{short_path(record.file)}, record {record.number} (byte {record.offset})",
        "",
        *feature_lines(record.features),
        *grouped_lines(record.findings),
        f"{tally(record.findings)}; {fate}",
    )
