"""A picture on the terminal."""

import sys

import numpy as np
from PIL import Image
from rich.color import Color
from rich.style import Style
from rich.text import Text

from harness.reporters.terminal import console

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
