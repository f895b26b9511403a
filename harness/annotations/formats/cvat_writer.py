"""Writing CVAT for images 1.1. An object's box, mask and points are one group."""

import json
from typing import Any
from xml.etree.ElementTree import Element

from harness.annotations.outlines import Size
from harness.annotations.writing.items import (
    CONTROLS,
    EDGES,
    FLAGS,
    LabelledImage,
    LabelledObject,
    Writer,
    in_pixels,
    rounded,
    runs_by_rows,
)
from harness.annotations.writing.xml_text import (
    XML_DECLARATION,
    add_children,
    add_element,
    xml_text,
)


class CvatWriter(Writer):
    title = "CVAT XML"
    how_to_open = (
        'In CVAT, make a task from images/, paste labels.json under "Raw", and upload '
        'annotations.xml as "CVAT 1.1".'
    )
    lacks = frozenset({"area"})
    unwritable = f"{EDGES}|{CONTROLS}"

    def start(self) -> None:
        self._images = self._groups = 0
        attributes = [_attribute(name, "checkbox", "false") for name in FLAGS.values()]
        attributes += [_attribute("score", "text", "")] if self.are_predictions else []
        kinds = {each.name: "any" for each in self.classes.values()}
        kinds |= {name: "points" for name in self.keypoint_names() if name not in kinds}
        labels: list[dict[str, Any]] = [
            {"name": name, "type": kind, "attributes": attributes if kind == "any" else []}
            for name, kind in kinds.items()
        ]
        # A task takes no labels from the file that is uploaded to it.
        self.write("labels.json", json.dumps(labels, indent=2) + "\n")
        for label in labels:
            label["attributes"] = {"attribute": label["attributes"]}
        meta = Element("meta")
        add_children(meta, task={"mode": "annotation", "labels": {"label": labels}})
        self._file = self.open("annotations.xml")
        self._file.write(
            f"{XML_DECLARATION}<annotations>\n<version>1.1</version>\n{xml_text(meta)}"
        )

    def add(self, image: LabelledImage) -> None:
        about = {"id": self._images, "name": image.name}
        element = add_element(
            Element("annotations"), "image", **about, width=image.size[1], height=image.size[0]
        )
        for item in image.objects:
            self._add_object(element, item, image.size)
        self._file.write(xml_text(element))
        self._images += 1

    def finish(self) -> None:
        self._file.write("</annotations>\n")

    def _add_object(self, image: Element, item: LabelledObject, size: Size) -> None:
        name, point_names = self.classes[item.class_id]
        source = "auto" if self.are_predictions else "manual"
        shared = {"label": name, "source": source, "occluded": 0, "z_order": 0}
        if item.mask or item.keypoints:
            self._groups += 1
            shared["group_id"] = self._groups
        corners = dict(zip(("xtl", "ytl", "xbr", "ybr"), item.corners(size), strict=True))
        box = add_element(image, "box", **shared, **corners)
        for flag in item.flags():
            add_element(box, "attribute", name=flag).text = "true"
        if item.score is not None:
            add_element(box, "attribute", name="score").text = str(rounded(item.score, 4))
        if item.mask:
            (rows, columns), (height, width) = item.mask.window, item.mask.pixels.shape
            runs = ", ".join(map(str, runs_by_rows(item.mask.pixels)))
            place = {"left": columns.start, "top": rows.start, "width": width, "height": height}
            add_element(image, "mask", **shared, rle=runs, **place)
        for point in item.keypoints:
            own = {"label": point_names[point.column], "occluded": int(point.is_hidden)}
            x, y = in_pixels(point.y, point.x, size)
            add_element(image, "points", **shared | own, points=f"{x},{y}")


def _attribute(name: str, kind: str, default: str) -> dict[str, Any]:
    return {
        "name": name,
        "mutable": False,
        "input_type": kind,
        "default_value": default,
        "values": [default],
    }
