"""Finding a CSV file's header, and what each of its columns holds."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.annotations.files import is_number
from harness.annotations.remarks import tidy
from harness.annotations.samples import Place
from harness.findings.finding import Finding, HarnessError

# By role: the names of its column, without case, spaces or marks, the surest first.
_NAMES = {
    role: names.split()
    for role, names in {
        "filename": "filename imagefilename imagename imagepath filepath imagefile image file "
        "path img imgname imgpath fname frame imageid",
        "class": "class classname label labelname category categoryname celltype objectclass "
        "name type object classid labelid categoryid",
        "xmin": "xmin x1 left minx bboxxmin bboxx bboxleft roix1 xtl x0 x",
        "ymin": "ymin y1 top miny bboxymin bboxy bboxtop roiy1 ytl y0 y",
        "xmax": "xmax x2 right maxx bboxxmax roix2 xbr",
        "ymax": "ymax y2 bottom maxy bboxymax roiy2 ybr",
        "x centre": "xcenter centerx xcentre centrex cx xc",
        "y centre": "ycenter centery ycentre centrey cy yc",
        "box width": "bboxwidth boxwidth bboxw w",
        "box height": "bboxheight boxheight bboxh h",
        "width": "imagewidth imgwidth width",
        "height": "imageheight imgheight height",
        "box": "bbox box boundingbox bboxes boxes boundingboxes boxesstring bboxxywh bboxxyxy "
        "bboxcxcywh xywh xyxy cxcywh",
        "split": "split subset set",
    }.items()
}
CORNERS = ("xmin", "ymin", "xmax", "ymax")
SIZED = ("xmin", "ymin", "box width", "box height")
CENTRED = ("x centre", "y centre", "box width", "box height")
OUTLINE = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")

_VAGUE_CLASSES = ("name", "type", "object")
_NO_CLASSES = "id index confidence conf score prob probability track trackid angle rotation area "
_NO_CLASSES += "note notes comment comments source depth date iscrowd isgroupof difficult occluded "
_NO_CLASSES += "truncated istruncated pose annotator"
_OTHER_UNIT = re.compile(r"%|[(\[]\s*(percent|pct|[cmµ]?m|in(ch(es)?)?|pt)\s*[)\]]", re.IGNORECASE)
_DELIMITERS = ",;\t| "
_TITLE_ROWS = 20
_USUAL_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"


class TableRow(NamedTuple):
    line: int
    cells: list[str]
    last_line: int


class TableHeader(NamedTuple):
    delimiter: str
    line: int
    cells: list[str]
    columns: dict[str, int]  # by role
    box_roles: tuple[str, ...] = CORNERS

    @property
    def is_one(self) -> bool:
        found = self.columns.keys() & {"filename", *CORNERS, *CENTRED[:2]}
        return len(found) > 2 or self.has_box_in_one_cell

    @property
    def has_box_in_one_cell(self) -> bool:
        return self.columns.keys() & {"filename", "box", *CORNERS, *CENTRED} == {"filename", "box"}


def rows_of(text: str, delimiter: str) -> Iterator[TableRow]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        if any(cells := [cell.strip().strip("\ufeff\u200b") for cell in cells]):
            yield TableRow(line, cells, reader.line_num)
        line = reader.line_num + 1


def find_header(text: str) -> TableHeader:
    """Finds the row near the top, and the delimiter, that give the most known names."""
    best = TableHeader(",", 1, [], {})
    for delimiter in _DELIMITERS:
        try:
            for line, cells, _ in itertools.islice(rows_of(text[: 2**16], delimiter), _TITLE_ROWS):
                names = [tidy(cell) for cell in cells]
                columns = {
                    role: names.index(known[0])
                    for role, candidates in _NAMES.items()
                    if (known := [name for name in candidates if name in names])
                }
                if len(columns) > len(best.columns):
                    best = TableHeader(delimiter, line, cells, columns)
        except csv.Error:
            continue
    return best


def settled(
    header: TableHeader, rows: Sequence[TableRow], file: str, notes: list[Finding]
) -> TableHeader:
    """Returns the header with only the columns that will be read. Any guess goes into `notes`."""
    place, names = Place(file, header.line), [tidy(cell) for cell in header.cells]
    columns = dict(header.columns)
    is_name_free = "name" in names and columns.get("class") != names.index("name")
    if "filename" not in columns and is_name_free:
        columns["filename"] = names.index("name")
    roles = _box_roles(columns, names, place, notes)
    columns = {r: n for r, n in columns.items() if r in roles or r not in (*CORNERS, *CENTRED)}
    if missing := [role for role in ("filename", *roles) if role not in columns]:
        found = f"the header has {', '.join(header.cells)}"
        found = found if len(header.columns) > 1 else "it has no header"
        message = f"there is no column for {', '.join(missing)}: {found}"
        raise HarnessError(place.invalid(message, f"name the columns, as in {_USUAL_HEADER}"))
    if twice := [header.cells[n] for n in columns.values() if names.count(names[n]) > 1]:
        raise HarnessError(place.invalid(f'two columns are named "{twice[0]}"', "remove one"))
    if other := [cell for role in roles if _OTHER_UNIT.search(cell := header.cells[columns[role]])]:
        message = f'the column "{other[0]}" is not in pixels, nor in fractions from 0 to 1'
        raise HarnessError(place.invalid(message, "convert it, and take the unit out of its name"))
    header = header._replace(columns=columns, box_roles=roles)
    _find_class(header, rows, place, notes)
    return header


def _box_roles(
    columns: dict[str, int], names: list[str], place: Place, notes: list[Finding]
) -> tuple[str, ...]:
    if set(OUTLINE) <= set(names) and names[columns["xmin"]] == "x1":
        columns |= {name: names.index(name) for name in OUTLINE}
        return OUTLINE
    if "xmax" not in columns and {"x0", "y0", "x1", "y1"} <= set(names):
        columns |= zip(CORNERS, map(names.index, ("x0", "y0", "x1", "y1")), strict=True)
    if "xmax" in columns or "ymax" in columns:
        return CORNERS
    if "box width" not in columns and {"width", "height"} <= set(names):
        message = "there is no xmax, so width and height are read as the box's, not the image's"
        notes.append(place.assumed(message))
        for side in ("width", "height"):
            columns[f"box {side}"] = names.index(side)
            if columns[side] == names.index(side):
                del columns[side]
    if "box width" not in columns:
        return CORNERS
    if "xmin" not in columns and "x centre" in columns:
        return CENTRED
    if "xmin" in columns and names[columns["xmin"]] == "x":
        remedy = "fix: name them xmin and ymin or, if they are its centre, x_center and y_center"
        message = "x and y are read as the box's top left corner"
        notes.append(place.assumed(message, remedy, severity="warning"))
    return SIZED


def _find_class(
    header: TableHeader, rows: Sequence[TableRow], place: Place, notes: list[Finding]
) -> None:
    def may_be_classes(column: int, name: str) -> bool:
        if not name or name.startswith("unnamed") or name in _NO_CLASSES.split():
            return False
        values = {row.cells[column] for row in rows if column < len(row.cells)} - {""}
        return bool(values) and not any(is_number(v) and not v.isdigit() for v in values)

    names, columns = [tidy(cell) for cell in header.cells], header.columns
    taken = set(columns.values())
    spare = [n for n, name in enumerate(names) if n not in taken and may_be_classes(n, name)]
    remedy = 'name the column of classes "class"'
    if "class" not in columns and len(spare) > 1:
        listed = ", ".join(header.cells[n] for n in spare)
        raise HarnessError(place.invalid(f"there is no column for class, unless: {listed}", remedy))
    if "class" not in columns and spare:
        columns["class"] = spare[0]
        message = f'the column "{header.cells[spare[0]]}" is read as the class, as no other can be'
        notes.append(place.assumed(message, f"fix: {remedy}", severity="warning"))
    elif "class" in columns and names[columns["class"]] in _VAGUE_CLASSES and spare:
        message = f'the column "{header.cells[columns["class"]]}" is read as the class'
        notes.append(place.assumed(message, f"fix: if it is not, {remedy}"))
