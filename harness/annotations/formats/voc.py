"""Pascal VOC: an XML file for each image."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.annotations.files import Numbers
from harness.annotations.image_lookup import name_image
from harness.annotations.outlines import Polygon, polygon, rectangle, turned
from harness.annotations.remarks import (
    ENCLOSED,
    ROTATED,
    left_out,
    notice_unused,
    require_upright,
    with_fields,
)
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Object, Place, Sample, declared_size
from harness.annotations.xml_files import Element, read_tree
from harness.findings.finding import Finding, HarnessError

_CORNERS = ("ymin", "xmin", "ymax", "xmax")
_ROTATED = ("cx", "cy", "w", "h", "angle")
_ABOUT_IMAGE = ("folder", "filename", "path", "source", "owner", "size", "segmented", "object")
_NOT_VOC = left_out("XML file", "it has no <annotation>")


def looks_like(start: str) -> bool:
    return bool(re.search(r"<(\w+:)?annotation[\s>]", start, re.IGNORECASE))


def read(files: Sequence[Path], request: Request) -> AnnotationSet:
    annotations = AnnotationSet()
    for path in files:
        if sample := _read_file(path, request):
            annotations.samples.append(sample)
        else:
            annotations.remarks.add(Place(str(path)), _NOT_VOC)
    return annotations


def _read_file(path: Path, request: Request) -> Sample | None:
    findings: list[Finding] = []
    try:
        tree = read_tree(path, findings)
    except HarnessError as error:
        return Sample.unreadable(*error.findings)
    if not (found := [element for element in tree.walk() if element.tag == "annotation"]):
        return None
    annotation = found[0]
    sample = Sample((annotation.all("filename") or found)[0].place, "", findings=findings)
    numbers = Numbers(e.text for e in annotation.walk() if e.tag in _CORNERS or e.tag in _ROTATED)
    try:
        # The official files' <source> has an <annotation> of plain text.
        if others := [element for element in found[1:] if element.children]:
            raise ValueError(f"it holds {len(others) + 1} <annotation> blocks, not one")
        name, folder = annotation.value("filename"), annotation.all("folder")
        name_image(sample, name, "<filename>", request.images, folder[0].text if folder else "")
        for size in annotation.all("size")[:1]:
            sides = (numbers.read(size.value(tag) or "0", tag) for tag in ("height", "width"))
            sample.size = declared_size(*sides)
    except ValueError as error:
        findings.append(sample.place.invalid(str(error), "correct the file"))
    notice_unused(sample.remarks, sample.place, annotation.fields(), _ABOUT_IMAGE)
    for element in annotation.walk():
        if element.tag == "object":
            try:
                _add_object(sample, element, numbers, request)
            except ValueError as error:
                findings.append(
                    element.place.invalid(str(error), "correct or remove this <object>")
                )
    return sample


def _add_object(sample: Sample, element: Element, numbers: Numbers, request: Request) -> None:
    place, fields = element.place, _fields(element)
    shapes = [_polygon(child, numbers) for child in element.all("polygon") if child.value("x1")]
    # Its parts have boxes of their own, further in.
    boxes = element.all("bndbox") or element.all("robndbox")
    if len(boxes) > 1 or not (boxes or len(shapes) == 1):
        raise ValueError(f"this object has {len(boxes) or 'no'} <bndbox>, and needs one")
    if shapes:
        del fields["polygon"]
    if not boxes:
        sample.remarks.add(place, ENCLOSED)
        box = shapes[0].bounds()
    elif boxes[0].tag == "bndbox":
        top, left, bottom, right = (numbers.read(boxes[0].value(t), f"<{t}>") for t in _CORNERS)
        box = top, left, bottom, right
        notice_unused(sample.remarks, place, boxes[0].attributes | boxes[0].fields(), _CORNERS)
        require_upright({} if shapes else boxes[0].attributes | boxes[0].fields())
        degrees = numbers.read(fields.pop("cvat rotation", "") or "0", "its rotation")
    else:  # roLabelImg's
        x, y, w, h, angle = (numbers.read(boxes[0].value(tag), f"<{tag}>") for tag in _ROTATED)
        box, degrees = (y - h / 2, x - w / 2, y + h / 2, x + w / 2), math.degrees(angle)
    if boxes:
        del fields[boxes[0].tag]
        if degrees:
            sample.remarks.add(place, ROTATED)
            box = (outline := turned(rectangle(box), degrees)).bounds()
            shapes = shapes or [outline]
    if not shapes:
        require_upright(fields)
    item = with_fields(sample, Object(place, element.value("name"), box), fields)
    request.add(sample, item, shapes)


def _fields(element: Element) -> dict[str, Any]:
    """Returns an object's fields but its name, with those that CVAT puts under <attributes>."""
    fields = {key: text for key, text in element.attributes.items() if key != "id"}
    fields |= element.fields()
    for tag in ("difficult", "truncated"):
        element.value(tag)  # which refuses two that differ
    for group in element.all("attributes"):
        for attribute in group.all("attribute"):
            name = attribute.value("name")
            fields["cvat rotation" if name == "rotation" else name] = attribute.value("value")
            fields.pop("attributes", None)
    if fields.get("type") in ("bndbox", "robndbox"):
        del fields["type"]
    fields.pop("name", None)
    return fields


def _polygon(element: Element, numbers: Numbers) -> Polygon:
    """Reads a polygon as Roboflow writes it: <x1>, <y1>, <x2> and so on."""
    texts = {child.tag: child.text for child in element.children}
    tags = (f"{axis}{n}" for n in range(1, len(texts) // 2 + 1) for axis in "xy")
    return polygon([numbers.read(texts.get(tag, ""), f"<{tag}>") for tag in tags])
