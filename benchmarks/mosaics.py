"""Makes 12-megapixel mosaics of BCCD's photographs, with their boxes in a CSV for harness pack.

python -m benchmarks.mosaics FOLDER
"""

import csv
import itertools
import math
import sys
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

from benchmarks.measuring import SHARED

VOC = SHARED / "bccd" / "voc"
_WIDTH, _HEIGHT = 640, 480
_COLUMNS, _ROWS = 6, 7  # 3840 x 3360
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def write(folder: Path, split: str, columns: int = _COLUMNS, rows: int = _ROWS) -> Path:
    """Writes a split's images and CSV, and returns the CSV. Places that are left stay grey."""
    names = (VOC / "ImageSets" / "Main" / f"{split}.txt").read_text().split()
    folder.mkdir(parents=True, exist_ok=True)
    count, lines = math.ceil(len(names) / (columns * rows)), []
    for number in range(count):
        file = f"{split}-{number}.jpg"
        mosaic = Image.new("RGB", (columns * _WIDTH, rows * _HEIGHT), (200, 200, 200))
        places = itertools.product(range(rows), range(columns))
        for name, (row, column) in zip(names[number::count], places, strict=False):
            left, top = column * _WIDTH, row * _HEIGHT
            with Image.open(VOC / "JPEGImages" / f"{name}.jpg") as image:
                mosaic.paste(image, (left, top))
            for each in ElementTree.parse(VOC / "Annotations" / f"{name}.xml").iter("object"):
                x0, y0, x1, y1 = (int(each.findtext(f"bndbox/{key}", "")) for key in _CORNERS)
                if x1 > x0 and y1 > y0:
                    box = left + x0, top + y0, left + x1, top + y1
                    lines.append([file, *mosaic.size, each.findtext("name"), *box])
        mosaic.save(folder / file, quality=95)
    with open(labels := folder / "labels.csv", "w", newline="") as out:
        csv.writer(out).writerows([["filename", "width", "height", "class", *_CORNERS], *lines])
    return labels


if __name__ == "__main__":
    out = Path(sys.argv[1])
    for path in (
        write(out / "train", "trainval"),
        write(out / "test", "test"),
        write(out / "singles", "test", 1, 1),
    ):
        print(f"Wrote {path}")
