"""Label Studio's own JSON: one file of tasks, each with an image and its annotations."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness.annotations.folders import folded, is_image
from harness.annotations.grouping import Drawing
from harness.annotations.json_files import (
    EXPORT_AGAIN,
    JsonFile,
    JsonObject,
    as_list,
    as_number,
    as_points,
    as_text,
    entry,
    size_in,
)
from harness.annotations.outlines import Polygon, Runs, ellipse, polygon, rectangle, scaled, turned
from harness.annotations.remarks import (
    NO_AREA,
    ROTATED,
    assumed,
    inconsistent,
    left_out,
    notice_unused,
    unused,
    with_fields,
)
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Keypoint, Object, Place, Sample
from harness.images.decoding import MAX_PIXELS

_KEY = re.compile(r'"(result|predictions|completions)"\s*:\s*\[', re.IGNORECASE)
_GEOMETRY = {
    "rectangle": ("x", "y", "width", "height"),
    "ellipse": ("x", "y", "radiusx", "radiusy"),
    "keypoint": ("x", "y"),
    "polygon": (),
    "brush": (),
}
_ABOUT_REGIONS = ("choices", "textarea", "rating", "taxonomy", "number", "datetime")
_READ = {"points", "closed", "rotation", "format", "rle"}
CHANNELS = 4
CHOICES = ("iscrowd", "difficult", "truncated", "occluded")  # about a region, and read as its flags
OUR_MODEL = "detection-harness"
_DAMAGED = 'a brush region\'s "rle" is incomplete or damaged'


_READ |= {key for keys in _GEOMETRY.values() for key in keys}

_NOT_DONE = left_out(
    "task",
    "nobody has submitted an annotation of it, and predictions are not read",
    severity="note",
)
_OTHER_VERSIONS = left_out(
    "earlier annotation",
    "its task has several, and the ground truth or else the latest is packed",
    "keep one for each task, or mark one as the ground truth",
)
_TURNED_VIEW = assumed(
    "this region was drawn with the image turned on screen, and is read as on the upright image",
    "check it with harness show; old releases saved the turned coordinates",
    "warning",
)
_ERASED = left_out("brush region", "all of it was erased", severity="note")
_SIZES_DIFFER = inconsistent("this task's regions differ in their image's size", "check them")


def looks_like(start: str) -> bool:
    return bool(_KEY.search(start) or re.search(r'"data"\s*:\s*{\s*"image"', start))


def read(files: Sequence[Path], request: Request) -> AnnotationSet:
    annotations, only_task = AnnotationSet(), {}
    file = JsonFile(files[0], annotations.findings)
    for key, place, value in file.members():
        if key:
            only_task[key] = value
        else:
            _add_task(annotations, place, value, request)
    if only_task:
        _add_task(annotations, Place(file.place.file, 1), only_task, request)
    return annotations


def _add_task(annotations: AnnotationSet, place: Place, value: object, request: Request) -> None:
    sample = Sample(place, "", in_pixels=False)
    try:
        task = entry(value, "task")
        given = as_list(task.get("annotations") or task.get("completions"), "annotations")
        if "annotations" not in task:  # Every export has that key, so predict may have written it.
            made = (
                entry(each, "predictions")
                for each in as_list(task.get("predictions"), "predictions")
            )
            given = given or [each for each in made if each.get("model_version") == OUR_MODEL]
        versions = [entry(version, "annotations") for version in given]
        if not (versions := [version for version in versions if not version.get("was_cancelled")]):
            annotations.remarks.add(place, _NOT_DONE)
            return
        _read_data(sample, entry(task.get("data"), "data"))
        versions.sort(key=lambda v: (bool(v.get("ground_truth")), as_text(v.get("updated_at"))))
        if len(versions) > 1:
            sample.remarks.add(place, _OTHER_VERSIONS, len(versions) - 1)
        drawing = Drawing(sample, request)
        regions = _regions(sample, as_list(versions[-1].get("result"), "result"))
        for region in regions:
            is_ours = versions[-1].get("model_version") == OUR_MODEL
            _add_region(drawing, region | ({"origin": "prediction"} if is_ours else {}))
        drawing.finish()
    except ValueError as error:
        # An export is one long line, so the id is what finds the task.
        key = as_text(value.get("id")) if isinstance(value, dict) else ""
        task_name = f"task {key}" if key else "this task"
        sample.findings.append(place.invalid(f"{task_name}: {error}", EXPORT_AGAIN))
    annotations.samples.append(sample)


def _read_data(sample: Sample, data: JsonObject) -> None:
    texts = {key: as_text(value) for key, value in data.items()}
    keys = [key for key, text in texts.items() if is_image(Path(re.sub(r"\?(?!d=).*", "", text)))]
    if len(keys := keys or [key for key in texts if key == "image" and texts[key]]) != 1:
        raise ValueError(f'its "data" names {len(keys) or "no"} images, and needs one')
    sample.name, sample.split = texts[keys[0]], folded(texts.get("split", ""))
    notice_unused(sample.remarks, sample.place, data, (keys[0], "split"))


def _regions(sample: Sample, results: list[object]) -> list[JsonObject]:
    """Joins the results that share an id, since a region's shape and class may come apart."""
    regions: dict[object, JsonObject] = {}
    for number, result in enumerate(entry(result, "result") for result in results):
        kind = as_text(result.get("type")).lower()
        shape = "brush" if kind == "magicwand" else kind.removesuffix("labels")
        value = entry(result.get("value"), "value")
        is_drawn = value.keys() & {"x", "points", "rle", "vertices", "sequence", "imagedataurl"}
        # Choices and texts repeat the geometry of the region that they are about.
        if is_drawn and shape not in (*_GEOMETRY, *_ABOUT_REGIONS) and kind != "labels":
            if "vertices" not in value or value.get("closed"):  # It would be taught as background.
                what = (
                    f"a {shape} region, which is not read" if shape else 'a region with no "type"'
                )
                raise ValueError(f"it has {what}; draw polygons, or use the brush")
            sample.remarks.add(sample.place, left_out(f"{shape} region", NO_AREA))
        elif kind == "choices" and (key := as_text(result.get("id"))) in regions:
            chosen = set(map(as_text, as_list(value.get(kind), kind)))
            regions[key]["flags"] = dict.fromkeys(chosen & set(CHOICES), True)
            if chosen - set(CHOICES):
                sample.remarks.add(sample.place, unused(kind))
        elif shape and shape not in _GEOMETRY:
            sample.remarks.add(sample.place, unused(kind))
        else:
            own = as_text(result.get("id")) or number
            if shape and regions.get(own, {}).get("shape"):  # Converters give every shape one id.
                own = number
            region = regions.setdefault(own, {"names": [], "key": str(own), "flags": {}})
            region["names"] += map(as_text, as_list(value.pop(kind, None), kind))
            region |= {**result, "value": value, "shape": shape} if shape else {}
    for region in regions.values():
        parent = regions.get(as_text(region.get("parentid")), {})
        if "shape" not in region:
            sample.remarks.add(sample.place, unused("labels"))
        elif (region["shape"], parent.get("shape")) == ("brush", "rectangle"):
            # Under a box of its own class, it is that object's mask.
            region["key"] = parent["key"] if parent["names"] == region["names"] else region["key"]
    return [region for region in regions.values() if "shape" in region]


def _add_region(drawing: Drawing, region: JsonObject) -> None:
    sample, place = drawing.sample, drawing.sample.place
    kind, value, names = region["shape"], region["value"], list(dict.fromkeys(region["names"]))
    if len(names) > 1:
        raise ValueError(f"one region has {len(names)} classes: {', '.join(names)}")
    size = size_in(region, "original_height", "original_width")
    if size and sample.size not in (None, size):
        sample.remarks.add(place, _SIZES_DIFFER)
    sample.size, name = sample.size or size, names[0] if names else ""
    if region.get("image_rotation"):
        sample.remarks.add(place, _TURNED_VIEW)
    numbers = [as_number(value.get(key), key) / 100 for key in _GEOMETRY[kind]]  # from percent
    parent = as_text(region.get("parentid") or region.get("parent_id"))
    if kind == "keypoint":
        point = Keypoint(name, numbers[1], numbers[0], "occluded" in region["flags"])
        drawing.add_points(place, parent, name, [point])
        return
    fields = {key: item for key, item in value.items() if key not in _READ} | region["flags"]
    fields |= {"score": region.get("score")} if region.get("origin") == "prediction" else {}
    item = with_fields(
        sample, Object(place, name, (0, 0, 0, 0)), fields | {"meta": region.get("meta")}
    )
    if kind == "brush":
        _add_brush(drawing, item, region, size)
        return
    if kind == "polygon":
        shape = polygon([number / 100 for number in as_points(value.get("points"), "points")])
    elif kind == "ellipse":
        shape = ellipse(*numbers)
    else:
        x, y, width, height = numbers
        shape = rectangle((y, x, y + height, x + width))
    if kind != "polygon" and (degrees := as_number(value.get("rotation") or 0, "rotation")):
        sample.remarks.add(place, ROTATED)
        shape = _turned(shape, degrees, numbers, size)
    elif kind == "rectangle":
        drawing.add_box(item._replace(box=shape.bounds()), region["key"])
        return
    drawing.add_shape(item, region["key"], shape)


def _add_brush(
    drawing: Drawing, item: Object, region: JsonObject, size: tuple[int, int] | None
) -> None:
    if not size:
        raise ValueError('a brush region has no "original_width" and "original_height"')
    if size != drawing.sample.size:
        raise ValueError("its regions differ in their image's size, so a brush region fits none")
    if not (data := as_list(region["value"].get("rle"), "rle")):
        raise ValueError('a brush region has no "rle"')
    (height, width), runs = size, read_brush(data, *size)
    top, left, bottom, right = runs.bounds()
    if top == bottom:
        drawing.sample.remarks.add(item.place, _ERASED)
    else:
        box = top / height, left / width, bottom / height, right / width
        drawing.add_shape(item, region["key"], runs, box)


def _turned(
    shape: Polygon, degrees: float, numbers: list[float], size: tuple[int, int] | None
) -> Polygon:
    """Rotates a shape about its x and y, a rectangle's corner. Angles hold only in pixels."""
    if not size:
        raise ValueError('a rotated region has no "original_width" and "original_height"')
    height, width = size
    pivot = numbers[0] * width, numbers[1] * height
    return scaled(turned(scaled(shape, width, height), degrees, pivot), 1 / width, 1 / height)


def read_brush(data: Sequence[int], height: int, width: int) -> Runs:
    """Returns the pixels that are at least half as opaque as the stroke. Raises ValueError."""
    try:
        bits = f"{int.from_bytes(bytes(data), 'big'):0{8 * len(data)}b}"
    except (TypeError, ValueError):
        raise ValueError(_DAMAGED) from None
    at = 0

    def take(count: int) -> int:
        nonlocal at
        if (at := at + count) > len(bits):
            raise ValueError(_DAMAGED)
        return int(bits[at - count : at], 2)

    total, value_bits = take(32), take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    if total != height * width * CHANNELS or height * width > MAX_PIXELS:
        pixels = f"{total // CHANNELS:,} pixels"
        raise ValueError(f"a brush region has {pixels}, and its image is {width} x {height}")
    ends, values = [0], []
    while ends[-1] < total:
        is_repeated, length = take(1), take(length_bits[take(2)]) + 1
        for step in [length] if is_repeated else [1] * min(length, total - ends[-1]):
            values.append(take(value_bits))
            ends.append(min(ends[-1] + step, total))
    # Alpha is each pixel's last value, so a run sets that of every pixel that ends in it.
    counts = np.diff(np.array(ends) // CHANNELS)
    alphas, counts = np.array(values)[counts > 0], counts[counts > 0]
    is_painted = alphas > alphas.max() / 2
    starts = np.cumsum(counts) - counts
    edges = starts[np.diff(is_painted, prepend=False)]
    return Runs(np.diff([0, *edges, height * width]).tolist(), height, width, (0, 0))
