"""Writing LabelMe: a JSON file beside each image. An object's shapes are one group."""

import base64
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.annotations.outlines import Size
from harness.annotations.writing.items import (
    EDGES,
    LabelledImage,
    LabelledObject,
    Writer,
    in_pixels,
    rounded,
)
from harness.records.masks import as_png

_VERSION = "5.4.0"  # the first with mask shapes


class LabelMeWriter(Writer):
    title = "LabelMe JSON"
    how_to_open = "In LabelMe, open the folder images/."
    lacks = frozenset({"area"})
    unwritable = rf"^_(?=_ignore__\Z)|{EDGES}"

    def add(self, image: LabelledImage) -> None:
        shapes = [
            shape
            for number, item in enumerate(image.objects, 1)
            for shape in self._shapes(item, number, image.size)
        ]
        fields: dict[str, Any] = {
            "version": _VERSION,
            "flags": {},
            "shapes": shapes,
            "imagePath": image.name,
            "imageData": None,
            "imageHeight": image.size[0],
            "imageWidth": image.size[1],
        }
        self.write(f"images/{Path(image.name).stem}.json", json.dumps(fields, indent=2) + "\n")

    def _shapes(self, item: LabelledObject, number: int, size: Size) -> Iterator[dict[str, Any]]:
        name, point_names = self.classes[item.class_id]

        def shape(label: str, kind: str, points: list[Any], flags: list[str]) -> dict[str, Any]:
            return {
                "label": label,
                "points": points,
                "group_id": number if item.mask or item.keypoints else None,
                "description": "",
                "shape_type": kind,
                "flags": dict.fromkeys(flags, True),
            }

        corners = item.corners(size)
        score = {} if item.score is None else {"score": rounded(item.score, 4)}
        yield shape(name, "rectangle", [corners[:2], corners[2:]], item.flags()) | score
        if item.mask:
            rows, columns = item.mask.window
            first_and_last = [[columns.start, rows.start], [columns.stop - 1, rows.stop - 1]]
            png = base64.b64encode(as_png(item.mask.pixels)).decode()
            yield shape(name, "mask", first_and_last, []) | {"mask": png}
        for point in item.keypoints:
            flags = ["occluded"] if point.is_hidden else []
            yield shape(
                point_names[point.column], "point", [in_pixels(point.y, point.x, size)], flags
            )
