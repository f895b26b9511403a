"""Writing Pascal VOC: an XML file for each image, and a PNG of its objects' masks."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image

from harness.annotations.writing.items import CONTROLS, EDGES, LabelledImage, Writer, rounded
from harness.annotations.writing.xml_text import XML_DECLARATION, add_children, xml_text

_MOST_VALUES = 254  # 255 is void.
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
        """Gives each pixel the number of its object. The smaller of two is in front."""
        masks = [(n, item.mask) for n, item in enumerate(image.objects, 1) if item.mask]
        values = np.zeros(image.size, np.uint8)
        for number, mask in sorted(masks, key=lambda entry: -entry[1].pixels.sum()):
            if number <= _MOST_VALUES:
                values[mask.window][mask.pixels] = number
        for number, mask in masks:
            if number > _MOST_VALUES:
                yield f"Pascal VOC holds {_MOST_VALUES} masks in an image; the rest are left out"
            elif (values[mask.window][mask.pixels] != number).any():
                yield "Pascal VOC gives a pixel to one object, so a mask loses what another covers"
        picture = Image.fromarray(values)
        picture.putpalette(_PALETTE)
        picture.save(self.path(f"SegmentationObject/{stem}.png"))
