"""LabelMe: a JSON file for each image, with a list of shapes. AnyLabeling writes the same."""

import base64
import math
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.annotations.folders import is_image
from harness.annotations.grouping import Drawing
from harness.annotations.image_lookup import name_image
from harness.annotations.json_files import (
    EXPORT_AGAIN,
    JsonFile,
    JsonObject,
    as_points,
    as_text,
    size_in,
)
from harness.annotations.outlines import PixelPatch, Polygon, ellipse, polygon
from harness.annotations.remarks import (
    NO_AREA,
    ROTATED,
    left_out,
    notice_unused,
    parse_bool,
    with_fields,
)
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Keypoint, Object, Place, Sample
from harness.findings.finding import HarnessError

_KEY = re.compile(r'"(shapes"\s*:\s*\[|imagePath"\s*:|imageData"\s*:)', re.IGNORECASE)
_ABOUT_IMAGE = {"imagepath", "imagedata", "imageheight", "imagewidth"}
_ABOUT_IMAGE |= {"version", "linecolor", "fillcolor"}
_READ = ("label", "points", "shape_type", "group_id", "mask", "flags", "line_color", "fill_color")
_POINTS_NEEDED = {"rectangle": (2, 4), "circle": (2,), "point": (1,), "mask": (2,)}

_NOT_LABELME = left_out("JSON file", 'it has no "shapes"')
_IGNORED = left_out("__ignore__ region", "it marks what nobody labelled", severity="note")


def looks_like(start: str) -> bool:
    return bool(_KEY.search(start))


def read(files: Sequence[Path], request: Request) -> AnnotationSet:
    annotations = AnnotationSet()
    for path in files:
        try:
            if sample := _read_file(path, request):
                annotations.samples.append(sample)
            else:
                annotations.remarks.add(Place(str(path)), _NOT_LABELME)
        except HarnessError as error:
            annotations.samples.append(Sample.unreadable(*error.findings))
    return annotations


def _read_file(path: Path, request: Request) -> Sample | None:
    sample, about = Sample(Place(str(path)), ""), {}
    file, drawing = JsonFile(path, sample.findings), Drawing(sample, request)
    for key, place, value in file.members("shapes"):
        if key != "shapes":
            about[key] = value
            continue
        try:
            _add_shape(drawing, place, value)
        except ValueError as error:
            sample.findings.append(place.invalid(str(error), "correct or remove this shape"))
    if "shapes" not in file.keys:
        return None
    drawing.finish()
    notice_unused(sample.remarks, sample.place, about, _ABOUT_IMAGE)
    name_image(sample, as_text(about.get("imagepath")), '"imagePath"', request.images)
    try:
        sample.size = size_in(about, "imageheight", "imagewidth")
        if about.get("imagedata") and not request.images.find(sample.name, path):
            _unpack_image(sample, _bytes(about["imagedata"], "imageData"), request)
    except ValueError as error:
        sample.findings.append(sample.place.invalid(str(error), EXPORT_AGAIN))
    return sample


def _unpack_image(sample: Sample, data: bytes, request: Request) -> None:
    """Writes out the image that LabelMe keeps in its file, as people often pass on only that."""
    suffix = Path(sample.name).suffix if is_image(Path(sample.name)) else ""
    folder = Path(tempfile.mkdtemp(dir=request.scratch))
    sample.image = folder / (Path(sample.place.file).stem + suffix)
    sample.image.write_bytes(data)


def _bytes(text: Any, name: str) -> bytes:
    try:
        return base64.b64decode(text)
    except (TypeError, ValueError):
        raise ValueError(f'its "{name}" is not base64') from None


def _add_shape(drawing: Drawing, place: Place, fields: JsonObject) -> None:
    sample, name = drawing.sample, as_text(fields.get("label"))
    kind = as_text(fields.get("shape_type")).lower() or "polygon"  # The oldest files have none.
    if name == "__ignore__":
        sample.remarks.add(place, _IGNORED)
        return
    if kind in ("line", "linestrip", "points"):
        sample.remarks.add(place, left_out(f'"{kind}" shape', NO_AREA))
        return
    if kind not in ("polygon", "quadrilateral", "rotation", "oriented_rectangle", *_POINTS_NEEDED):
        raise ValueError(f'a "{kind}" shape is not read, so its object would be background')
    points, group = as_points(fields.get("points"), "points"), as_text(fields.get("group_id"))
    if kind in _POINTS_NEEDED and len(points) // 2 not in _POINTS_NEEDED[kind]:
        raise ValueError(
            f"this {kind} has {len(points) // 2} points, not {_POINTS_NEEDED[kind][0]}"
        )
    others = {key: value for key, value in fields.items() if key not in _READ}
    others |= fields["flags"] if isinstance(fields.get("flags"), dict) else {}
    if kind == "point":
        is_hidden = bool(parse_bool(others.pop("occluded", "")))
        notice_unused(sample.remarks, place, others)
        drawing.add_points(place, group, name, [Keypoint(name, points[1], points[0], is_hidden)])
        return
    if kind in ("rotation", "oriented_rectangle"):  # Its corners are turned already.
        sample.remarks.add(place, ROTATED)
        others.pop("direction", None)
    item = with_fields(sample, Object(place, name, (0, 0, 0, 0)), others)
    if kind == "rectangle":  # Its corners come in the order in which they were drawn.
        drawing.add_box(item._replace(box=Polygon(points).bounds()), group)
    elif kind == "circle":
        radius = math.dist(points[:2], points[2:])
        drawing.add_shape(item, group, ellipse(points[0], points[1], radius, radius))
    elif kind == "mask":
        corner = int(points[1]), int(points[0])
        drawing.add_shape(item, group, PixelPatch(_bytes(fields.get("mask"), "mask"), corner))
    else:
        drawing.add_shape(item, group, polygon(points))
