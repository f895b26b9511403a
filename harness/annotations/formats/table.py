"""CSV: a row for each box, under a header that names the columns."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from harness.annotations.conventions import (
    LARGEST_FRACTION,
    fit_only_as_centres,
    fit_only_as_corners,
    fits,
)
from harness.annotations.files import Numbers, read_text
from harness.annotations.folders import folded
from harness.annotations.formats.table_header import (
    CENTRED,
    CORNERS,
    OUTLINE,
    SIZED,
    TableHeader,
    TableRow,
    find_header,
    rows_of,
    settled,
)
from harness.annotations.outlines import Polygon
from harness.annotations.remarks import (
    ENCLOSED,
    assumed,
    left_out,
    require_upright,
    tidy,
    with_fields,
)
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Object, Place, Sample, declared_size
from harness.findings.finding import Finding, HarnessError

_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_BETWEEN_BOXES = re.compile(r"[\]};|]|\)\s*,\s*\(")
_KEY = re.compile(r"(\w+)['\"]?\s*[:=]")
_NO_BOX = re.compile(r"[\[\](){}\s]*|no[_ ]?box|nan|none|null", re.IGNORECASE)
# What the column's name or the cell's keys end in.
_ORDERS = {
    CENTRED: "(cxcy|xcyc|xcenterycenter|centerxcentery)(wh|widthheight)",
    SIZED: "(xy|xminymin|x1y1|lefttop)(wh|widthheight)",
    CORNERS: "xyxy|xminyminxmaxymax|x1y1x2y2|x0y0x1y1|lefttoprightbottom",
}
_FEW = 5  # Under this many, widths and heights may all exceed x and y by chance.
_NAME_IT = (
    "name the column bbox_xywh for a corner, a width and a height; bbox_xyxy for two corners; "
    "or bbox_cxcywh for a centre, a width and a height"
)
_HARMLESS = ("id", "index", "unnamed0", "depth", "source", "folder")
# A spreadsheet that did not split the columns saves each row as one cell.
_ONE_CELL = re.compile(r'^"(.*)"[,;\t]*$', re.MULTILINE)
DITTO = re.compile(r"""["”“„″〃^]|''|,,|-+ ?["”„] ?-+|-ii-|ditto|dito|idem|do\.|same as above""")
FORMULA = re.compile(r"'*[-+=@]")  # An apostrophe before it makes it text in a spreadsheet.
_OPEN_IMAGES_ID = re.compile(r"/[mg]/\w+")
_DESCRIPTION = re.compile(r'^"?(/[mg]/\w+)"?[,;\t](.*)', re.MULTILINE)

_ABOVE = left_out("line", "it stands above the header", severity="note")
_SPLIT_OF_IMAGE = assumed(
    "this row has no split, and gets that of its image's other rows", "fill it in", "warning"
)


def _split_box_column(
    header: TableHeader, rows: Sequence[TableRow], place: Place, notes: list[Finding]
) -> tuple[TableHeader, list[TableRow]]:
    """Returns the table with a row for each box, and four new first columns for its numbers."""
    column = header.columns["box"]
    texts = [row.cells[column] if column < len(row.cells) else "" for row in rows]
    new_rows = [
        row._replace(cells=[*box, *row.cells])
        for row, text in zip(rows, texts, strict=True)
        for box in _boxes(text)
    ]
    columns = {role: n + 4 for role, n in header.columns.items()}
    header = header._replace(cells=["", "", "", "", *header.cells], columns=columns)
    keys = {"".join(_KEY.findall(part)) for text in texts for part in text.split("}")} - {""}
    orders = {_named_order(name) for name in keys or [header.cells[columns["box"]]]}
    if keys and (len(orders) > 1 or None in orders):
        message = "the keys of its boxes are not those of one known order"
        raise HarnessError(place.invalid(message, "write x, y, width and height, in that order"))
    roles = orders.pop() or _shown_order(header, new_rows, place, notes)
    header.cells[:4] = [role.replace("centre", "center") for role in roles]
    columns |= {role: n for n, role in enumerate(roles)}
    return header, new_rows


def _boxes(text: str) -> list[list[str]]:
    """Splits a cell into boxes. What is no box is kept whole, to be refused with its row."""
    if _NO_BOX.fullmatch(text):
        return [[""] * 4]
    for parts in ([text], _BETWEEN_BOXES.split(text)):
        boxes = [numbers for part in parts if (numbers := _NUMBER.findall(part))]
        if {len(box) for box in boxes} == {4}:
            return boxes
    return [[text, "", "", ""]]


def _named_order(name: str) -> tuple[str, ...] | None:
    letters = re.sub(r"[\W_]", "", name.casefold())
    return next((k for k, ending in _ORDERS.items() if re.search(f"({ending})$", letters)), None)


def _shown_order(
    header: TableHeader, rows: Sequence[TableRow], place: Place, notes: list[Finding]
) -> tuple[str, ...]:
    """Finds the one order that the numbers allow, or refuses."""
    sized = [(list(map(float, r.cells[:4])), _size(header, r)) for r in rows if r.cells[3]]
    name = header.cells[header.columns["box"]]
    corners = sum(third > x and fourth > y for (x, y, third, fourth), _ in sized)
    spills = sum(not fits((y, x, y + h, x + w), size) for (x, y, w, h), size in sized)
    in_pixels = not sized or any(max(box) > LARGEST_FRACTION for box, _ in sized)
    if in_pixels and corners <= 0.9 * len(sized):
        message = f'"{name}" is read as x, y, width and height, as it cannot be two corners'
        notes.append(place.assumed(message))
        return SIZED
    if spills > len(sized) / 10 and all(fits((y, x, b, r), s) for (x, y, r, b), s in sized):
        notes.append(place.assumed(f'"{name}" is read as two corners: only then do the boxes fit'))
        return CORNERS
    is_cocos = name == "bbox" and header.cells[header.columns["filename"]] == "image_id"
    if in_pixels and is_cocos and len(sized) < _FEW:
        message = '"bbox" is read as x, y, width and height, as in COCO and on Kaggle, though '
        message += "these numbers could be two corners"
        notes.append(place.assumed(message, f"fix: {_NAME_IT}", severity="warning"))
        return SIZED
    message = f'the numbers in "{name}" do not show whether they are two corners, or give a size'
    raise HarnessError(place.invalid(message, _NAME_IT))


def _size(header: TableHeader, row: TableRow) -> tuple[float, float]:
    """Returns the image's height and width, which are endless where the row does not say."""
    columns = (header.columns.get(side, len(row.cells)) for side in ("height", "width"))
    texts = ("".join(row.cells[n : n + 1]) for n in columns)
    height, width = (
        float(text if _NUMBER.fullmatch(text) else 0) or float("inf") for text in texts
    )
    return height, width


def looks_like(start: str) -> bool:
    return find_header(start).is_one or find_header(_unwrapped(start)).is_one


def read(files: Sequence[Path], request: Request) -> AnnotationSet:
    annotations, file = AnnotationSet(declares_classes=False), str(files[0])
    header, rows = _read_rows(files[0], annotations)
    columns = [header.columns[role] for role in header.box_roles]
    texts = (row.cells[n] for row in rows for n in columns if n < len(row.cells))
    table = _Table(header, Numbers(texts, dots_may_group=header.delimiter != ","), request)
    cells = [(Place(file, row.line), row.cells, table.by_role(row.cells)) for row in rows]
    splits: dict[str, set[str]] = {}
    for _, _, row in cells if "split" in header.columns else []:
        splits.setdefault(row["filename"], set()).update(
            [folded(row["split"])] * bool(row["split"])
        )
    samples: dict[tuple[str, str], Sample] = {}
    sample = None
    for place, texts_of_row, row in cells:
        name, split = row["filename"], folded(row.get("split", ""))
        if not name or DITTO.fullmatch(folded(name)):
            message = "this row names no image" + (f", only the ditto mark {name}" if name else "")
            finding = place.invalid(message, "fill it in, or remove the row")
            if sample:  # It most likely goes on from the row above, whose image would lack a box.
                sample.findings.append(finding)
            else:
                samples[split, f"\0{place.line}"] = Sample.unreadable(finding)
            continue
        inherited = next(iter(splits[name])) if not split and len(splits.get(name, ())) == 1 else ""
        if (key := (split or inherited, name)) not in samples:
            samples[key] = Sample(place, name, split=key[0])
        sample = samples[key]
        if inherited:
            sample.remarks.add(place, _SPLIT_OF_IMAGE)
        try:
            table.add_row(sample, place, texts_of_row, row)
        except ValueError as error:
            sample.findings.append(place.invalid(str(error), "correct or remove this row"))
    annotations.samples = list(samples.values())
    if header.box_roles == SIZED:
        _check_sizes(annotations.samples, Place(file, header.line))
    _name_open_images_classes(annotations, files[0], request)
    annotations.classes = {i.name: None for s in annotations.samples for i in s.objects if i.name}
    return annotations


def _check_sizes(samples: Sequence[Sample], place: Place) -> None:
    for fit, reading, names in (
        (fit_only_as_corners, "width and height may be its far corner", "xmax and ymax"),
        (fit_only_as_centres, "x and y may be its centre", "x_center and y_center"),
    ):
        if fit(samples):
            message = f"the box's {reading}: only then does every box fit in its image"
            remedy = f"if so, give them columns named {names}; if not, clip the boxes to the images"
            raise HarnessError(place.invalid(message, remedy))


def _unwrapped(text: str) -> str:
    return _ONE_CELL.sub(lambda row: row[1].replace('""', '"'), text)


def _read_rows(path: Path, annotations: AnnotationSet) -> tuple[TableHeader, list[TableRow]]:
    text, notes = read_text(path, annotations.findings), annotations.findings
    if not (header := find_header(text)).is_one and find_header(_unwrapped(text)).is_one:
        header = find_header(text := _unwrapped(text))
        message = "there are quotes around each whole row, which are taken off"
        notes.append(Place(str(path), header.line).assumed(message))
    rows: list[TableRow] = []
    lines = text.split("\n")
    try:
        for row in rows_of(text, header.delimiter):
            if row.line < header.line and not re.match("(?i)sep=", row.cells[0]):
                annotations.remarks.add(Place(str(path), row.line), _ABOVE)
            # A header comes again where files are joined end to end.
            elif row.line > header.line and row.cells != header.cells:
                rows.append(row)
                if row.last_line > row.line and _has_swallowed_a_row(row, header, lines):
                    raise _open_quote(Place(str(path), row.line))
    except csv.Error:  # A cell has grown past the module's limit.
        line = (rows[-1].last_line if rows else header.line) + 1
        raise _open_quote(Place(str(path), line)) from None
    if header.has_box_in_one_cell:
        header, rows = _split_box_column(header, rows, Place(str(path), header.line), notes)
    else:
        header.columns.pop("box", None)
    return settled(header, rows, str(path), notes), rows


def _has_swallowed_a_row(row: TableRow, header: TableHeader, lines: Sequence[str]) -> bool:
    """Tells an unclosed quote from a note of several lines, which do not look like rows."""
    own = lines[row.line - 1 : row.last_line]
    if sum(line.count(header.delimiter) >= len(header.cells) - 1 for line in own) > 1:
        return True
    return any(
        "\n" in cell if n in header.columns.values() else _has_row(cell, header.delimiter)
        for n, cell in enumerate(row.cells)
    ) or len(row.cells) != len(header.cells)


def _has_row(cell: str, delimiter: str) -> bool:
    lines = cell.split("\n")
    return len(lines) > 1 and any(
        line.count(delimiter) >= 4 and any(map(str.isdigit, line)) for line in lines
    )


def _open_quote(place: Place) -> HarnessError:
    message = "a quote opens on this line and is not closed, so it takes in the rows below"
    remedy = "close or remove it; if it is a ditto mark, write the value out"
    return HarnessError(place.invalid(message, remedy))


class _Table:
    def __init__(self, header: TableHeader, numbers: Numbers, request: Request) -> None:
        self._header, self._numbers, self._request = header, numbers, request
        self._others = {
            n: name or f"column {n + 1}"
            for n, name in enumerate(header.cells)
            if n not in header.columns.values() and tidy(name) not in _HARMLESS and (name or n)
        }

    def by_role(self, cells: list[str]) -> dict[str, str]:
        columns = self._header.columns.items()
        row = {role: cells[n] if n < len(cells) else "" for role, n in columns}
        for role in ("filename", "class"):
            if row.get(role, "").startswith("'") and FORMULA.match(row[role]):
                row[role] = row[role][1:]
        return row

    def add_row(self, sample: Sample, place: Place, cells: list[str], row: dict[str, str]) -> None:
        header, read = self._header, self._numbers.read
        if any(cells[len(header.cells) :]):
            raise ValueError(
                f"this row has {len(cells)} cells, and the header has {len(header.cells)}; "
                f'a name or a number may hold a "{header.delimiter}" with no quotes around it'
            )
        if len(cells) < len(header.cells) and header.delimiter in cells:
            raise ValueError("two quotes, such as ditto marks, join two of its cells into one")
        if row.get("box") == row[header.box_roles[0]] != "":  # It could not be split.
            raise ValueError(f'its box is "{row["box"]}", not four numbers')
        for role in ("class", "split"):
            if DITTO.fullmatch(folded(row.get(role, ""))):
                raise ValueError(f"its {role} is the ditto mark {row[role]}, not written out")
        size = declared_size(*(read(row.get(side) or "0", side) for side in ("height", "width")))
        if size and sample.size and size != sample.size:
            message = "width and height must be the image's, and differ from its earlier row's"
            raise ValueError(message)
        sample.size = sample.size or size
        if not any(row.get(role) for role in ("class", *header.box_roles)):
            return  # an image with nothing in it
        values, shapes = [read(row[role], role) for role in header.box_roles], []
        x, y, third, fourth = values[:4]
        box = y, x, fourth, third
        if header.box_roles == SIZED:
            box = y, x, y + fourth, x + third
        elif header.box_roles == CENTRED:
            box = y - fourth / 2, x - third / 2, y + fourth / 2, x + third / 2
        elif header.box_roles == OUTLINE:
            sample.remarks.add(place, ENCLOSED)
            box = (shapes := [Polygon(values)])[0].bounds()
        others = {name: cells[n] for n, name in self._others.items() if n < len(cells)}
        if not shapes:
            require_upright(others)
        item = with_fields(sample, Object(place, row.get("class", ""), box), others)
        self._request.add(sample, item, shapes)


def _name_open_images_classes(annotations: AnnotationSet, path: Path, request: Request) -> None:
    """Replaces Open Images' ids, such as /m/01g317, with the names that another file gives."""
    objects = [item for sample in annotations.samples for item in sample.objects]
    ids = {item.name for item in objects}
    if not ids or not all(map(_OPEN_IMAGES_ID.fullmatch, ids)):
        return
    if request.label_map and ids <= request.label_map.ids.keys():
        return
    files = [f for f in request.root.files if re.search(r"class.*\.csv$", folded(f.name))]
    names: dict[str, str] = {}
    for file in (file for file in files if file != path):
        lines = _DESCRIPTION.findall(read_text(file, annotations.findings))
        names |= {key: name.strip(' "') for key, name in lines if key in ids and name.strip(' "')}
    place = objects[0].place
    if missing := sorted(ids - names.keys()):
        message = f"nothing gives a name to {missing[0]}, so the class keeps that id as its name"
        remedy = "fix: put Open Images' class-descriptions-boxable.csv beside this file"
        annotations.findings.append(place.assumed(message, remedy, severity="warning"))
    firsts: dict[str, str] = {}
    for key, name in sorted(names.items()):
        if firsts.setdefault(name, key) != key:  # Two classes must not become one.
            names[key] = f"{name} ({key})"
    for sample in annotations.samples:
        sample.objects = [i._replace(name=names.get(i.name, i.name)) for i in sample.objects]
