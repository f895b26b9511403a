"""CSV: a row for each box, under a header that names the columns."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness.findings.finding import Finding, HarnessError
from harness.tools.pack.folders import folded
from harness.tools.pack.samples import (
    AnnotationSet,
    Numbers,
    Object,
    Place,
    Sample,
    declared_size,
    is_true,
    no_such_split,
    read_text,
)

# By role: the names of its column, without case, spaces or marks, the surest first.
_NAMES = {
    role: names.split()
    for role, names in {
        "filename": "filename imagefilename imagename imagepath filepath imagefile image file "
        "path img imgname imgpath fname frame imageid",
        "class": "class classname label labelname category categoryname celltype objectclass "
        "name type object classid labelid categoryid",
        "xmin": "xmin x1 left minx bboxxmin bboxx bboxleft",
        "ymin": "ymin y1 top miny bboxymin bboxy bboxtop",
        "xmax": "xmax x2 right maxx bboxxmax",
        "ymax": "ymax y2 bottom maxy bboxymax",
        "box width": "bboxwidth boxwidth bboxw",
        "box height": "bboxheight boxheight bboxh",
        "width": "imagewidth imgwidth width",
        "height": "imageheight imgheight height",
        "split": "split subset set",
        "crowd": "iscrowd isgroupof",
        "difficult": "difficult",
        "truncated": "truncated istruncated",
    }.items()
}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SIZED = ("xmin", "ymin", "box width", "box height")
_DELIMITERS = ",;\t| "
_TITLE_ROWS = 20
_USUAL_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"

Row = tuple[int, list[str]]  # its line, and its cells


class _Header(NamedTuple):
    delimiter: str
    line: int
    cells: list[str]
    columns: dict[str, int]  # by role

    @property
    def box_roles(self) -> tuple[str, ...]:
        has_corners = "xmax" in self.columns or "box width" not in self.columns
        return _CORNERS if has_corners else _SIZED


def looks_like_table(start: str) -> bool:
    return len(_find_header(start).columns.keys() & {"filename", *_CORNERS}) > 2


def read_table(path: Path, split: str | None, *, is_that_split: bool = False) -> AnnotationSet:
    """`is_that_split` if the file's name says so, in which case it needs no column of splits."""
    annotations = AnnotationSet("CSV", [], {})
    text = read_text(path, annotations.findings)
    header = _checked(_find_header(text), str(path), annotations.findings)
    try:
        rows = [row for row in _rows(text, header.delimiter) if row[0] > header.line]
    except csv.Error as error:
        message, remedy = f"this is not valid CSV: {error}", "look for a quote that is not closed"
        raise HarnessError(Place(str(path)).invalid(message, remedy)) from None
    columns = [header.columns[role] for role in header.box_roles]
    texts = (cells[n] for _, cells in rows for n in columns if n < len(cells))
    numbers = Numbers(texts, dots_may_group=header.delimiter != ",")
    samples: dict[tuple[str, str], Sample] = {}
    for line, cells in rows:
        if cells == header.cells:  # as when files are joined end to end
            continue
        row = {role: cells[n] if n < len(cells) else "" for role, n in header.columns.items()}
        place, key = Place(str(path), line), (folded(row.get("split", "")), row["filename"])
        if not row["filename"]:
            finding = place.invalid("this row names no image", "fill it in, or remove the row")
            samples[key[0], f"\0{line}"] = Sample.unreadable(finding)
            continue
        sample = samples.setdefault(key, Sample(place, row["filename"]))
        try:
            if any(cells[len(header.cells) :]):
                raise ValueError(
                    f"this row has {len(cells)} cells, and the header has {len(header.cells)}; "
                    f'a name or a number may hold a "{header.delimiter}" with no quotes around it'
                )
            _add_row(sample, row, place, numbers, header.box_roles)
        except ValueError as error:
            sample.findings.append(place.invalid(str(error), "correct or remove this row"))
    annotations.classes = {
        item.name: None for sample in samples.values() for item in sample.objects
    }
    annotations.splits = sorted({name for name, _ in samples if name})
    if is_that_split and not annotations.splits:
        split = None
    if split and folded(split) not in annotations.splits:
        raise no_such_split(path, split, annotations.splits)
    annotations.samples = [
        s for (name, _), s in samples.items() if not split or name == folded(split)
    ]
    return annotations


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        if any(cells := [cell.strip().strip("\ufeff\u200b") for cell in cells]):
            yield line, cells
        line = reader.line_num + 1


def _tidy(name: str) -> str:
    return re.sub(r"[(\[].*?[)\]]|[\W_]", "", name.casefold())  # "X min (px)" is xmin


def _find_header(text: str) -> _Header:
    """The row near the top, and the delimiter, that give the most known names."""
    best = _Header(",", 1, [], {})
    for delimiter in _DELIMITERS:
        try:
            for line, cells in itertools.islice(_rows(text[: 2**16], delimiter), _TITLE_ROWS):
                names = [_tidy(cell) for cell in cells]
                columns = {
                    role: names.index(known[0])
                    for role, candidates in _NAMES.items()
                    if (known := [name for name in candidates if name in names])
                }
                if len(columns) > len(best.columns):
                    best = _Header(delimiter, line, cells, columns)
        except csv.Error:
            continue
    return best


def _checked(header: _Header, file: str, notes: list[Finding]) -> _Header:
    place, columns = Place(file, header.line), header.columns
    names = [_tidy(cell) for cell in header.cells]
    spare = [n for n, name in enumerate(names) if name and n not in columns.values()]
    if (
        "filename" not in columns
        and names.count("name") == 1
        and columns.get("class") != names.index("name")
    ):
        columns["filename"] = names.index("name")
    elif "class" not in columns and len(spare) == 1 and not names[spare[0]].startswith("unnamed"):
        columns["class"] = spare[0]
        notes.append(place.assumed(f'the column "{header.cells[spare[0]]}" is read as the class'))
    if missing := [
        role for role in ("filename", "class", *header.box_roles) if role not in columns
    ]:
        found = (
            f"the header has {', '.join(header.cells)}" if len(columns) > 1 else "it has no header"
        )
        message = f"there is no column for {', '.join(missing)}: {found}"
        raise HarnessError(place.invalid(message, f"name the columns, as in {_USUAL_HEADER}"))
    if twice := [header.cells[n] for n in columns.values() if names.count(names[n]) > 1]:
        raise HarnessError(place.invalid(f'two columns are named "{twice[0]}"', "remove one"))
    return header


def _add_row(
    sample: Sample, row: dict[str, str], place: Place, numbers: Numbers, roles: tuple[str, ...]
) -> None:
    size = declared_size(*(numbers.read(row.get(s) or "0", s) for s in ("height", "width")))
    if size and sample.size and size != sample.size:
        raise ValueError("width and height must be the image's, and differ from its earlier row's")
    sample.size = sample.size or size
    if not any(row[role] for role in ("class", *roles)):
        return  # an image with nothing in it
    left, top, third, fourth = (numbers.read(row[role], role) for role in roles)
    if not row["class"]:
        raise ValueError("this row has no class")
    right, bottom = (third, fourth) if roles == _CORNERS else (left + third, top + fourth)
    marks = (is_true(row.get(role, "")) for role in ("crowd", "difficult", "truncated"))
    sample.objects.append(Object(place, row["class"], (top, left, bottom, right), *marks))
