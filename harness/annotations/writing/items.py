"""What a format's writer is given, and what every writer can do."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, TextIO

import numpy as np

from harness.annotations.outlines import Bitmap, Size
from harness.images.masks import MaskWindow
from harness.records.example import Box

# Readers take the spaces off a name's ends.
EDGES = r"^[\s\ufeff\u200b]|[\s\0\ufeff\u200b]\Z|[\ud800-\udfff]"
CONTROLS = r"[\0-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]"
# What the readers and the tools call an object's flags, by our name for each.
FLAGS = {"is_crowd": "iscrowd", "is_difficult": "difficult", "is_truncated": "truncated"}


class Point(NamedTuple):
    """A labelled keypoint, in fractions of the upright image."""

    column: int  # its id in the label map
    y: float
    x: float
    is_hidden: bool = False


class LabelledObject(NamedTuple):
    class_id: int
    box: Box  # in fractions of the upright image
    mask: MaskWindow | None = None
    keypoints: Sequence[Point] = ()
    score: float | None = None
    is_suggestion: bool = False  # Its class is then marked, and 0 stands for no object.
    is_crowd: bool = False
    is_difficult: bool = False
    is_truncated: bool = False
    area: float = 0.0  # in square pixels, if it is known

    def flags(self) -> list[str]:
        return [name for field, name in FLAGS.items() if getattr(self, field)]

    def corners(self, size: Size) -> list[float]:
        """Returns xmin, ymin, xmax and ymax in pixels."""
        ymin, xmin, ymax, xmax = self.box
        return [*in_pixels(ymin, xmin, size), *in_pixels(ymax, xmax, size)]


class LabelledImage(NamedTuple):
    name: str
    data: bytes  # the file
    size: Size  # upright
    objects: Sequence[LabelledObject]


class WrittenClass(NamedTuple):
    """A class with its names as the format holds them."""

    name: str
    keypoints: dict[int, str]  # by column


class Writer(contextlib.ExitStack):
    """Writes one format's annotations, an image at a time. Leaving it closes its files.

    An image comes with the name of its file, and a suggestion with the id of its marked class.
    """

    title: ClassVar[str]
    how_to_open: ClassVar[str] = ""
    image_folder: ClassVar[str] = "images"
    lacks: frozenset[str] = frozenset()  # "mask", "keypoint", "score", "flag" or "area"
    unwritable: ClassVar[str] = EDGES  # matches the characters that a name cannot have

    def __init__(
        self, folder: Path, classes: dict[int, WrittenClass], *, are_predictions: bool
    ) -> None:
        super().__init__()
        self.folder, self.classes, self.are_predictions = folder, classes, are_predictions

    @classmethod
    def spelled(cls, name: str) -> str:
        """Returns a name with a code, such as \\u0009, for each character that it cannot have."""
        return re.sub(cls.unwritable, lambda found: f"\\u{ord(found[0]):04x}", name)

    def start(self) -> None:
        """Writes what comes before the first image."""

    def add(self, image: LabelledImage) -> Iterator[str] | None:
        """Writes an image's annotations. It may yield a sentence for each thing that changes."""
        raise NotImplementedError

    def finish(self) -> None:
        """Writes what comes after the last image."""

    def path(self, name: str) -> Path:
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def open(self, name: str) -> TextIO:
        return self.enter_context(self.path(name).open("w", encoding="utf-8", newline=""))

    def write(self, name: str, text: str) -> None:
        self.path(name).write_bytes(text.encode())

    def keypoint_names(self) -> list[str]:
        names = (name for each in self.classes.values() for name in each.keypoints.values())
        return list(dict.fromkeys(names))


def rounded(value: float, digits: int = 3) -> float:
    """Rounds off the error of a record's 32-bit fractions, so that whole pixels are ints."""
    value = round(float(value), digits)
    return int(value) if value.is_integer() else value


def in_pixels(y: float, x: float, size: Size) -> list[float]:
    """Returns x and y."""
    return [rounded(float(x) * size[1]), rounded(float(y) * size[0])]


def cropped(pixels: Bitmap, top: int = 0, left: int = 0) -> MaskWindow | None:
    """Returns a mask without the empty rows and columns around it, or None if it is empty."""
    rows, columns = np.flatnonzero(pixels.any(1)).tolist(), np.flatnonzero(pixels.any(0)).tolist()
    if not rows:
        return None
    window = (
        slice(top + rows[0], top + rows[-1] + 1),
        slice(left + columns[0], left + columns[-1] + 1),
    )
    return MaskWindow(window, pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy())


def whole(mask: MaskWindow, size: Size) -> Bitmap:
    pixels = np.zeros(size, bool)
    pixels[mask.window] = mask.pixels
    return pixels


def runs_by_rows(pixels: Bitmap) -> list[int]:
    """Returns the lengths of the runs along a mask's rows, outside first."""
    starts = np.flatnonzero(np.diff(pixels.ravel(), prepend=False))
    return [int(length) for length in np.diff([0, *starts, pixels.size])]
