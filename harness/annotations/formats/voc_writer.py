"""Writing Pascal VOC: an XML file for each image, and a PNG of its objects' masks."""

import json
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image

from harness.annotations.writing.items import CONTROLS, EDGES, LabelledImage, Writer, rounded
from harness.annotations.writing.xml_text import XML_DECLARATION, add_children, xml_text

_VOID = 255
# VOC's colours: a value's bits go in turn to red, green and blue, from the highest bit down.
_PALETTE = [
    sum((value >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
    for value in range(256)
    for channel in range(3)
]


class VocWriter(Writer):
    title = "Pascal VOC"
    image_folder = "JPEGImages"
    lacks = frozenset({"keypoint", "area"})
    unwritable = f"{EDGES}|{CONTROLS}"

    def start(self) -> None:
        self._listed = self.open("ImageSets/Main/default.txt")
        self._segmented: list[str] = []
        names = dict.fromkeys(["background", *(each.name for each in self.classes.values())])
        self._values = {name: value for value, name in enumerate(names)}
        # CVAT and Datumaro take the classes from here. Their labelmap.txt cannot hold a colon.
        self.write("dataset_meta.json", json.dumps({"labels": list(names)}, indent=2) + "\n")

    def add(self, image: LabelledImage) -> Iterator[str]:
        stem, root = Path(image.name).stem, Element("annotation")
        has_masks = any(item.mask for item in image.objects)
        add_children(root, folder=self.image_folder, filename=image.name)
        add_children(root, size={"width": image.size[1], "height": image.size[0], "depth": 3})
        add_children(root, segmented=int(has_masks))
        for item in image.objects:
            fields = {
                "name": self.classes[item.class_id].name,
                "pose": "Unspecified",
                "truncated": int(item.is_truncated),
                "difficult": int(item.is_difficult),
                "bndbox": dict(
                    zip(("xmin", "ymin", "xmax", "ymax"), item.corners(image.size), strict=True)
                ),
            }
            fields |= {"iscrowd": 1} if item.is_crowd else {}
            fields |= {} if item.score is None else {"score": rounded(item.score, 4)}
            add_children(root, object=fields)
        self.write(f"Annotations/{stem}.xml", XML_DECLARATION + xml_text(root))
        self._listed.write(f"{stem}\n")
        if has_masks:
            yield from self._add_masks(image, stem)

    def _add_masks(self, image: LabelledImage, stem: str) -> Iterator[str]:
        """Gives each pixel the number of its object, and of its class. Small masks are in front."""
        objects, classes = np.zeros((2, *image.size), np.uint8)
        masks = [
            (item.mask, number, self._values[self.classes[item.class_id].name])
            for number, item in enumerate(image.objects, 1)
            if item.mask
        ]
        for mask, number, value in sorted(masks, key=lambda entry: -entry[0].pixels.sum()):
            if max(number, value) < _VOID:
                objects[mask.window][mask.pixels], classes[mask.window][mask.pixels] = number, value
        for mask, number, value in masks:
            if max(number, value) >= _VOID:
                yield f"Pascal VOC has no mask for an object or a class after the {_VOID - 1}th"
            elif (objects[mask.window][mask.pixels] != number).any():
                yield "Pascal VOC gives a pixel to one object, so a mask loses what another covers"
        for folder, values in (("SegmentationObject", objects), ("SegmentationClass", classes)):
            picture = Image.fromarray(values)
            picture.putpalette(_PALETTE)
            picture.save(self.path(f"{folder}/{stem}.png"))
        self._segmented.append(stem)

    def finish(self) -> None:
        if self._segmented:
            lines = "".join(f"{stem}\n" for stem in self._segmented)
            self.write("ImageSets/Segmentation/default.txt", lines)
