"""Writing COCO JSON, in the folders that CVAT and Datumaro look in."""

import json
import shutil
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from harness.annotations.outlines import Size
from harness.annotations.writing.items import (
    LabelledImage,
    LabelledObject,
    Writer,
    in_pixels,
    rounded,
    whole,
)


class CocoWriter(Writer):
    title = "COCO JSON"

    def start(self) -> None:
        self._file = self.open("annotations/instances_default.json")
        # The annotations come after all the images, so they wait in a file.
        self._waiting = self.enter_context(self.path(".waiting").open("w+"))
        self._images = self._objects = 0
        categories = [
            {"id": number, "name": name, "supercategory": ""}
            | ({"keypoints": list(points.values()), "skeleton": []} if points else {})
            for number, (name, points) in self.classes.items()
        ]
        self._file.write(f'{{"info": {{}}, "licenses": [],\n"categories": {json.dumps(categories)}')
        self._file.write(',\n"images": [')

    def add(self, image: LabelledImage) -> None:
        self._images += 1
        height, width = image.size
        fields = {"id": self._images, "file_name": image.name, "width": width, "height": height}
        self._file.write("," * (self._images > 1) + f"\n{json.dumps(fields)}")
        for item in image.objects:
            self._objects += 1
            fields = {"id": self._objects, "image_id": self._images}
            fields |= self._fields(item, image.size)
            self._waiting.write("," * (self._objects > 1) + f"\n{json.dumps(fields)}")

    def finish(self) -> None:
        self._file.write('\n],\n"annotations": [')
        self._waiting.seek(0)
        shutil.copyfileobj(self._waiting, self._file)
        self._file.write("\n]}\n")

    def _fields(self, item: LabelledObject, size: Size) -> dict[str, Any]:
        left, top, right, bottom = item.corners(size)
        area = item.mask.pixels.sum() if item.mask else (right - left) * (bottom - top)
        fields: dict[str, Any] = {
            "category_id": item.class_id,
            "bbox": [left, top, rounded(right - left), rounded(bottom - top)],
            "area": rounded(item.area or area),
            "iscrowd": int(item.is_crowd),
            "segmentation": [],
        }
        if item.mask:
            runs = coco_mask.encode(np.asfortranarray(whole(item.mask, size), np.uint8))
            fields["segmentation"] = {"size": list(size), "counts": runs["counts"].decode()}
        if columns := self.classes[item.class_id].keypoints:
            points = {
                p.column: [*in_pixels(p.y, p.x, size), 1 if p.is_hidden else 2]
                for p in item.keypoints
            }
            fields["keypoints"] = [value for n in columns for value in points.get(n, [0, 0, 0])]
            fields["num_keypoints"] = len(points)
        if flags := [name for name in item.flags() if name != "iscrowd"]:
            fields["attributes"] = dict.fromkeys(flags, True)
        if item.score is not None:
            fields["score"] = rounded(item.score, 4)
        return fields
