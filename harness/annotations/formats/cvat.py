"""CVAT's own XML, for images or for video: one file, with a shape for each object."""

import re
from collections.abc import Sequence
from pathlib import Path

from harness.annotations.files import Numbers
from harness.annotations.folders import folded
from harness.annotations.grouping import Drawing
from harness.annotations.outlines import Runs, ellipse, polygon, rectangle, turned
from harness.annotations.remarks import (
    NO_AREA,
    ROTATED,
    left_out,
    notice_unused,
    parse_bool,
    unused,
    with_fields,
)
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Keypoint, Object, Sample, declared_size
from harness.annotations.xml_files import Element, read_parts
from harness.findings.finding import HarnessError

_GEOMETRY = {
    "box": ("ytl", "xtl", "ybr", "xbr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("height", "width", "top", "left"),
    "polygon": (),
    "points": (),
    "skeleton": (),
}
_READ = {"label", "points", "rle", "rotation", "group_id", "frame", "outside"}
_READ |= {"source", "z_order", "keyframe", "id"}  # harmless
_READ |= {name for names in _GEOMETRY.values() for name in names}
_ABOUT_IMAGE = ("id", "name", "width", "height", "subset", "task_id")
_EXPORT_AGAIN = "correct it, or export it again as CVAT for images 1.1"


def looks_like(start: str) -> bool:
    pattern = r"<annotations[\s>].*<(version|meta|image|track)[\s>]"
    return bool(re.search(pattern, start, re.IGNORECASE | re.DOTALL))


def read(files: Sequence[Path], request: Request) -> AnnotationSet:
    annotations, video = AnnotationSet(), _Video(request)
    not_objects = set()  # the labels of tags, lines and keypoints
    for part in read_parts(files[0], annotations.findings):
        if part.tag == "meta":
            _read_labels(part, annotations)
            video.sizes = [element for element in part.walk() if element.tag == "original_size"]
        elif part.tag == "image":
            annotations.samples.append(_read_image(part, request))
        elif part.tag == "track":
            video.add(part)
        elif part.tag != "version":
            annotations.remarks.add(part.place, unused(part.tag))
        for shape in part.children if part.tag in ("image", "track") else []:
            if shape.tag in ("tag", "points", "polyline", "cuboid"):
                not_objects.add((shape.attributes | part.attributes).get("label", ""))
    annotations.samples += video.finish()
    if all(sample.split == "default" for sample in annotations.samples):  # No subset was chosen.
        for sample in annotations.samples:
            sample.split = ""
    for name in not_objects:  # Any that has an object too comes back as a class that is used.
        annotations.classes.pop(name, None)
    return annotations


def _read_labels(meta: Element, annotations: AnnotationSet) -> None:
    for label in (element for element in meta.walk() if element.tag == "label"):
        name, parent, kind = (
            str(label.fields().get(key) or "") for key in ("name", "parent", "type")
        )
        if parent:  # a point of a skeleton
            annotations.keypoints.setdefault(parent, []).append(name)
        elif name and kind not in ("tag", "points", "polyline", "cuboid", "skeleton"):
            annotations.classes[name] = None


def _read_image(image: Element, request: Request) -> Sample:
    if not (name := image.attributes.get("name")):
        return Sample.unreadable(image.place.invalid("this <image> has no name", _EXPORT_AGAIN))
    drawing = _start(image, name, image.attributes, request)
    notice_unused(drawing.sample.remarks, image.place, image.attributes, _ABOUT_IMAGE)
    for shape in image.children:
        _draw(drawing, shape)
    drawing.finish()
    return drawing.sample


def _start(element: Element, name: str, size: dict[str, str], request: Request) -> Drawing:
    sample = Sample(element.place, name, split=folded(element.attributes.get("subset", "")))
    try:
        sides = (Numbers([]).read(size.get(side) or "0", side) for side in ("height", "width"))
        sample.size = declared_size(*sides)
    except ValueError as error:
        sample.findings.append(element.place.invalid(str(error), _EXPORT_AGAIN))
    return Drawing(sample, request)


class _Video:
    """A track has a shape for every frame that it is on, interpolated ones too."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._frames: dict[int, Drawing] = {}
        self.sizes: list[Element] = []

    def add(self, track: Element) -> None:
        if len(self.sizes) > 1:
            message = "this file has the tracks of several videos, whose frames have the same names"
            raise HarnessError(track.place.invalid(message, "export it as CVAT for images 1.1"))
        size = {child.tag: child.text for each in self.sizes for child in each.children}
        shared = {k: v for k, v in track.attributes.items() if k in ("label", "group_id")}
        for shape in track.children:
            if shape.tag == "track":
                message = "this skeleton's points are tracks of their own, which are not read"
                raise HarnessError(shape.place.invalid(message, "export it as CVAT for images 1.1"))
            if not re.fullmatch(r"[0-9]{1,9}", shape.attributes.get("frame", "")):
                raise HarnessError(shape.place.invalid("this shape has no frame", _EXPORT_AGAIN))
            if parse_bool(shape.attributes.get("outside", "")):  # The object has left.
                continue
            if (frame := int(shape.attributes["frame"])) not in self._frames:
                self._frames[frame] = _start(track, f"frame_{frame:06}", size, self._request)
            shape.attributes |= shared
            _draw(self._frames[frame], shape)

    def finish(self) -> list[Sample]:
        for drawing in self._frames.values():
            drawing.finish()
        return [self._frames[frame].sample for frame in sorted(self._frames)]


def _draw(drawing: Drawing, shape: Element) -> None:
    sample = drawing.sample
    if shape.tag == "tag":
        sample.remarks.add(shape.place, unused("tag"))
    elif parse_bool(shape.attributes.get("outside", "")):
        sample.remarks.add(shape.place, left_out(f"<{shape.tag}>", "it is marked as outside"))
    elif shape.tag == "polyline":
        sample.remarks.add(shape.place, left_out("<polyline>", NO_AREA))
    elif shape.tag not in _GEOMETRY and "label" not in shape.attributes:
        sample.remarks.add(shape.place, unused(shape.tag))
    elif shape.tag not in _GEOMETRY:
        message = f"a <{shape.tag}> is not read, so its object would be background"
        sample.findings.append(shape.place.invalid(message, "draw it as a box or a polygon"))
    else:
        try:
            _add_shape(drawing, shape)
        except ValueError as error:
            remedy = f"correct or remove this <{shape.tag}>"
            sample.findings.append(shape.place.invalid(str(error), remedy))


def _add_shape(drawing: Drawing, shape: Element) -> None:
    given, place = shape.attributes, shape.place
    name, group = given.get("label", ""), given.get("group_id", "").lstrip("0")
    fields = {key: value for key, value in given.items() if key not in _READ}
    fields |= {each.attributes.get("name", ""): each.text for each in shape.all("attribute")}
    keys = [*_GEOMETRY[shape.tag], "rotation"]
    texts = [({"rotation": "0"} | given).get(key, "") for key in keys]
    numbers = Numbers(texts)
    *values, degrees = map(numbers.read, texts, keys)
    if shape.tag == "points":
        is_hidden = bool(parse_bool(fields.pop("occluded", "")))
        notice_unused(drawing.sample.remarks, place, fields)
        places = _points(shape)
        labels = [f"{name}_{n + 1}" for n in range(len(places))] if places[1:] else [name]
        points = [Keypoint(n, y, x, is_hidden) for n, (x, y) in zip(labels, places, strict=True)]
        drawing.add_points(place, group, name, points)
        return
    item = with_fields(drawing.sample, Object(place, name, (0, 0, 0, 0)), fields)
    if shape.tag == "box":
        box = values[0], values[1], values[2], values[3]
        if degrees:
            drawing.sample.remarks.add(place, ROTATED)
            drawing.add_shape(item, group, turned(rectangle(box), degrees))
        else:
            drawing.add_box(item._replace(box=box), group)
    elif shape.tag == "ellipse":
        drawing.add_shape(item, group, turned(ellipse(*values), degrees))
    elif shape.tag == "polygon":
        drawing.add_shape(item, group, polygon([v for point in _points(shape) for v in point]))
    elif shape.tag == "mask":
        height, width, top, left = map(int, values)
        counts = [
            numbers.read(text, "a run") for text in re.findall(r"[^\s,]+", given.get("rle", ""))
        ]
        drawing.add_shape(item, group, Runs(counts, height, width, (top, left)))
    elif joints := _joints(shape):
        drawing.add_skeleton(item, group, joints)
    else:
        drawing.sample.remarks.add(place, left_out("<skeleton>", "none of its points is in view"))


def _joints(skeleton: Element) -> list[Keypoint]:
    return [
        Keypoint(given.get("label", ""), y, x, bool(parse_bool(given.get("occluded", ""))))
        for joint in skeleton.all("points")
        if not parse_bool((given := joint.attributes).get("outside", ""))
        for x, y in _points(joint)
    ]


def _points(shape: Element) -> list[tuple[float, float]]:
    pairs = [pair.split(",") for pair in shape.attributes.get("points", "").split(";") if pair]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise ValueError('its points must be written as "x,y;x,y"')
    numbers = Numbers([])
    return [(numbers.read(x, "an x"), numbers.read(y, "a y")) for x, y in pairs]
