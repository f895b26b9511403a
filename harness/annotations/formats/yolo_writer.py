"""Writing YOLO text as Ultralytics reads it: boxes, outlines, or boxes with keypoints."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from harness.annotations.outlines import Bitmap, Size
from harness.annotations.writing.items import LabelledImage, LabelledObject, Writer
from harness.boxes import to_pixels

_NO_VALIDATION = "val:  # Ultralytics needs other images here before it trains.\n"


class YoloWriter(Writer):
    title = "YOLO text"
    image_folder = "images/train"

    def start(self) -> None:
        # Ultralytics allows no gap in the numbers, and one count of keypoints for all classes.
        self._numbers = {class_id: number for number, class_id in enumerate(self.classes)}
        self._count = max((len(each.keypoints) for each in self.classes.values()), default=0)
        self.lacks = frozenset({"score", "flag", "area", *(["mask"] if self._count else [])})
        settings: dict[str, Any] = {
            "names": {self._numbers[n]: each.name for n, each in self.classes.items()}
        }
        if self._count:
            settings["kpt_shape"] = [self._count, 3]
            settings["kpt_names"] = {
                self._numbers[n]: [*points.values(), *[""] * (self._count - len(points))]
                for n, (_, points) in self.classes.items()
            }
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        self.write("data.yaml", f"train: {self.image_folder}\n{_NO_VALIDATION}{text}")

    def add(self, image: LabelledImage) -> Iterator[str]:
        lines = []
        for item in image.objects:
            values = (f"{v:.8f}".rstrip("0").rstrip(".") for v in self._values(item, image.size))
            lines.append(f"{self._numbers[item.class_id]} {' '.join(values)}\n")
            if item.mask:
                rows, columns = item.mask.window
                around = rows.start, columns.start, rows.stop, columns.stop
                if np.abs(to_pixels(item.box, image.size) - around).max() > 0.01:
                    yield "YOLO text has no box beside an outline, so it becomes the mask's own box"
        self.write(f"labels/train/{Path(image.name).stem}.txt", "".join(lines))

    def _values(self, item: LabelledObject, size: Size) -> list[float]:
        if item.mask:
            rows, columns = item.mask.window
            corners = outline_of(item.mask.pixels) + np.array([columns.start, rows.start])
            return list((corners / size[::-1]).ravel())
        ymin, xmin, ymax, xmax = item.box
        values = [(xmin + xmax) / 2, (ymin + ymax) / 2, xmax - xmin, ymax - ymin]
        points = {p.column: (p.x, p.y, 1 if p.is_hidden else 2) for p in item.keypoints}
        for column in self.classes[item.class_id].keypoints:
            values += points.get(column, (0, 0, 0))
        return values + [0] * (4 + 3 * self._count - len(values))


def outline_of(pixels: Bitmap) -> np.ndarray:
    """Returns [corners, 2], x and y of one polygon that runs along the edges of a mask's pixels.

    Lines of no width lead to its holes and its other parts, and back.
    """
    ys, xs = np.nonzero(np.diff(np.diff(np.pad(pixels, 1), axis=0), axis=1))
    # Along each row and each column, the corners pair up as the ends of edges.
    by_column = np.lexsort((ys, xs))
    above_or_below = np.empty_like(by_column)
    above_or_below[by_column] = by_column[np.arange(len(xs)) ^ 1]
    partners, seen = above_or_below.tolist(), set[int]()
    path, starts = list[int](), list[int]()
    for start in (corner for corner in range(len(xs)) if corner not in seen):
        corner = start
        while corner not in seen:
            seen.update(edge := (corner, corner ^ 1))
            path += edge
            corner = partners[corner ^ 1]
        path.append(start)
        starts.append(start)
    path = [*path, *starts[-2::-1]][:-1]
    return np.stack([xs[path], ys[path]], 1)
