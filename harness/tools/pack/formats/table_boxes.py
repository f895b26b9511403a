"""A CSV's boxes that are written in one cell, such as "[8, 6, 20, 20]"."""

import re
from collections.abc import Sequence

from harness.findings.finding import Finding, HarnessError
from harness.tools.pack.corners import LARGEST_FRACTION, fits
from harness.tools.pack.formats.table_header import CENTRED, CORNERS, SIZED, Header, Row
from harness.tools.pack.samples import Place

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


def spread(
    header: Header, rows: Sequence[Row], place: Place, notes: list[Finding]
) -> tuple[Header, list[Row]]:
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
    header: Header, rows: Sequence[Row], place: Place, notes: list[Finding]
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


def _size(header: Header, row: Row) -> tuple[float, float]:
    """Returns the image's height and width, which are endless where the row does not say."""
    columns = (header.columns.get(side, len(row.cells)) for side in ("height", "width"))
    texts = ("".join(row.cells[n : n + 1]) for n in columns)
    height, width = (
        float(text if _NUMBER.fullmatch(text) else 0) or float("inf") for text in texts
    )
    return height, width
