"""One YOLO text file: a class number, a centre and a size on each line."""

import re
from pathlib import Path

from harness.findings.finding import HarnessError
from harness.tools.pack.samples import Object, Place, Sample
from harness.tools.pack.text import Numbers, read_text

_LINE = re.compile(r"\s*\d+([.,]0*)?([\s;,]+[-+.,\deE]+){4,}\s*$")
_HIGHEST_CLASS = 99_999


def looks_like_yolo(start: str) -> bool:
    return any(_LINE.match(line[:200]) for line in start.splitlines()[:5])


def read_labels(path: Path, names: dict[int, str], has_keypoints: bool) -> Sample:
    sample = Sample(Place(str(path)), "", in_pixels=False)
    try:
        lines = [_cells(line) for line in read_text(path, sample.findings).split("\n")]
    except HarnessError as error:
        sample.findings += error.findings
        return sample
    numbers = Numbers(cell for cells in lines for cell in cells)
    for line, cells in enumerate(lines, 1):
        place = Place(str(path), line)
        try:
            if cells:
                values = [numbers.read(cell, f"value {n}") for n, cell in enumerate(cells, 1)]
                sample.objects.append(
                    _object(values[:5] if has_keypoints else values, place, names)
                )
        except ValueError as error:
            sample.findings.append(place.invalid(str(error), "correct or remove this line"))
    return sample


def _cells(line: str) -> list[str]:
    cells = re.split(r",?[\s;]+", line.partition("#")[0].strip(" \t;,\xa0"))
    return [cell for cell in (cells[0].split(",") if len(cells) == 1 else cells) if cell]


def _object(values: list[float], place: Place, names: dict[int, str]) -> Object:
    number, *rest = values
    if len(rest) == 4:
        x, y, width, height = rest
        box = y - height / 2, x - width / 2, y + height / 2, x + width / 2
    elif len(rest) >= 6 and len(rest) % 2 == 0:  # an outline, as for segmentation
        box = min(rest[1::2]), min(rest[::2]), max(rest[1::2]), max(rest[::2])
    else:
        raise ValueError(f"it has {len(values)} values, not: class, x, y, width, height")
    if not (number.is_integer() and 0 <= number <= _HIGHEST_CLASS):
        raise ValueError(f"its class is {number:g}, not a whole number from 0")
    if names and int(number) not in names:
        raise ValueError(f"class {number:g} has no name; the names run from 0 to {max(names)}")
    return Object(place, names.get(int(number), f"{number:.0f}"), box)
