"""Writing CSV, with the columns that the OD API's tutorials use."""

import csv

from harness.annotations.formats.table import DITTO, FORMULA
from harness.annotations.writing.items import (
    CONTROLS,
    EDGES,
    FLAGS,
    LabelledImage,
    Writer,
    rounded,
)

_COLUMNS = ("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax")


class TableWriter(Writer):
    title = "CSV"
    lacks = frozenset({"mask", "keypoint", "area"})
    unwritable = rf"(?i)^(?=(?:{DITTO.pattern})\Z).|{EDGES}|{CONTROLS}"

    def start(self) -> None:
        others = ["score"] if self.are_predictions else FLAGS.values()
        file = self.open("annotations.csv")
        self._rows = csv.DictWriter(file, [*_COLUMNS, *others], extrasaction="ignore")
        self._rows.writeheader()

    def add(self, image: LabelledImage) -> None:
        about = _as_text(image.name), image.size[1], image.size[0]
        for item in image.objects:
            cells = *about, _as_text(self.classes[item.class_id].name), *item.corners(image.size)
            row = dict(zip(_COLUMNS, cells, strict=True))
            row |= {name: int(name in item.flags()) for name in FLAGS.values()}
            self._rows.writerow(row | {"score": item.score and rounded(item.score, 4)})
        if not image.objects:
            self._rows.writerow(dict(zip(_COLUMNS, about, strict=False)))


def _as_text(name: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{name}" if FORMULA.match(name) else name
