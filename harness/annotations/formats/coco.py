"""COCO: one JSON file, with lists of images, annotations and categories."""

import contextlib
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.annotations.classes import is_placeholder
from harness.annotations.conventions import (
    around_points,
    as_centred,
    as_corners,
    check_units,
    fit_only_as_centres,
    fit_only_as_corners,
    goes_by_rows,
    with_area,
)
from harness.annotations.json_files import (
    EXPORT_AGAIN,
    JsonFile,
    JsonObject,
    as_list,
    as_number,
    as_numbers,
    as_text,
    entry,
    size_in,
    text_in,
)
from harness.annotations.outlines import Polygon, Runs, Shape, around, rectangle, turned
from harness.annotations.remarks import (
    ENCLOSED,
    KEYPOINTS,
    OUTLINES,
    ROTATED,
    assumed,
    inconsistent,
    left_out,
    notice_unused,
    require_upright,
    with_fields,
)
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Keypoint, Object, Place, Sample
from harness.boxes import iou
from harness.findings.finding import HarnessError
from harness.records.example import Box

_LISTS = ("images", "annotations", "categories")
_KEY = re.compile(r'"(images|annotations|categories|licenses|info)"\s*:\s*[\[{]', re.IGNORECASE)
_ABOUT_FILE = ("info", "licenses", "license", "type")
_ABOUT_IMAGE = {"id", "file_name", "width", "height", "license", "date_captured", "extra", "path"}
_ABOUT_IMAGE |= {"coco_url", "flickr_url", "url"}
_ABOUT_CATEGORY = ("id", "name", "supercategory", "keypoints", "skeleton", "color")
_READ = {"id", "image_id", "category_id", "bbox", "area", "segmentation", "attributes"}
_READ |= {"keypoints", "num_keypoints"}
_SIDES = ("x", "y", "width", "height"), ("left", "top", "width", "height"), ("x", "y", "w", "h")

_BY_ROWS = "this mask fits its object only if its runs are read by rows; COCO's go by columns"
_APART = inconsistent(
    'this "bbox" is not the box around its "segmentation"; the bbox is packed',
    "check that it is [x, y, width, height], with x and y at the top left",
)
_BRUSHED = assumed(
    'this mask is packed as an object: CVAT marks every mask "iscrowd", crowd or not',
    'to keep a true crowd, give it a checkbox attribute named "crowd" in CVAT',
)
_SLIVER = left_out("polygon", "it has under three corners")


def looks_like(start: str) -> bool:
    is_a_task = re.search(r'"result"\s*:\s*\[', start)  # of Label Studio's
    if is_a_task or start.lstrip().startswith("[") or not _KEY.search(start):
        return False
    # If this is the whole file, it may be only notes, as Label Studio puts beside YOLO text.
    with contextlib.suppress(ValueError, RecursionError):
        return bool(entry(json.loads(start), "").keys() & _LISTS[:2])
    return True


def read(files: Sequence[Path], request: Request) -> AnnotationSet:
    return _Reader(files[0], request).read()


class _Reader:
    def __init__(self, path: Path, request: Request) -> None:
        self._annotations, self._request = AnnotationSet(), request
        self._file = JsonFile(path, self._annotations.findings)
        self._samples: dict[str, Sample] = {}  # by id, as are the next three
        self._categories: dict[str, tuple[Place, JsonObject]] = {}
        self._names: dict[str, str] = {}
        self._used: set[str] = set()
        self._may_be_corners = True  # until a bbox shows that it is not x1, y1, x2, y2
        self._votes: Counter[str] = Counter()
        self._masks: Counter[bool] = Counter()  # by whether their runs go along the rows
        self._first_by_rows: Place | None = None

    def read(self) -> AnnotationSet:
        """Reads the file in two passes, since annotations may come before what they refer to."""
        annotations = self._annotations
        for key, place, value in self._file.members(*_LISTS):
            if key == "images":
                self._add_image(place, value)
            elif self._request.is_other_split and annotations.samples:
                break
            elif key == "categories":
                self._add_category(place, value)
            elif key and key != "annotations":
                notice_unused(annotations.remarks, place, {key: value}, _ABOUT_FILE)
        if self._request.is_other_split:
            return annotations
        if missing := [f'"{name}"' for name in _LISTS[:2] if name not in self._file.keys]:
            message = f"this is not COCO JSON: it has no {' and no '.join(missing)}"
            raise HarnessError(self._file.place.invalid(message, EXPORT_AGAIN))
        for key, place, value in self._file.members(*_LISTS):
            if key == "annotations":
                self._add_annotation(place, value)
        self._declare_classes()
        self._check_runs()
        self._check_boxes()
        self._notice_crowds()
        check_units(annotations)
        return annotations

    def _add_image(self, place: Place, fields: JsonObject) -> None:
        try:
            key, sample = text_in(fields, "id"), Sample(place, _file_name(fields))
            sample.size = size_in(fields, "height", "width")
        except ValueError as error:
            finding = place.invalid(str(error), EXPORT_AGAIN)
            self._annotations.samples.append(Sample.unreadable(finding))
            return
        notice_unused(sample.remarks, place, fields, _ABOUT_IMAGE)
        self._annotations.samples.append(sample)
        if (first := self._samples.setdefault(key, sample)) is not sample:
            message = f'"{first.name}" and "{sample.name}" share id {key}, so their boxes are mixed'
            for twin in (first, sample):
                twin.findings.append(twin.place.invalid(message, "give each image its own id"))

    def _add_category(self, place: Place, fields: JsonObject) -> None:
        try:
            key, name = text_in(fields, "id"), text_in(fields, "name")
            if self._names.setdefault(key, name) != name:
                raise ValueError(f'"{self._names[key]}" and "{name}" share id {key}')
            if self._request.wants_keypoints and fields.get("keypoints"):
                points = [as_text(point) for point in as_list(fields["keypoints"], "keypoints")]
                self._annotations.keypoints[name] = points
        except ValueError as error:
            raise HarnessError(place.invalid(f"category: {error}", EXPORT_AGAIN)) from None
        notice_unused(self._annotations.remarks, place, fields, _ABOUT_CATEGORY)
        self._categories[key] = place, fields

    def _add_annotation(self, place: Place, fields: JsonObject) -> None:
        owner = None
        try:
            if not (owner := self._samples.get(key := text_in(fields, "image_id"))):
                raise ValueError(f'its image_id, {key}, is not among the "images"')
            self._add_object(owner, place, fields)
        except ValueError as error:
            finding = place.invalid(f"annotation {fields.get('id', '?')}: {error}", EXPORT_AGAIN)
            if owner:
                owner.findings.append(finding)
            else:
                self._annotations.samples.append(Sample.unreadable(finding))

    def _add_object(self, sample: Sample, place: Place, fields: JsonObject) -> None:
        name = self._class_of(fields)
        others = {key: value for key, value in fields.items() if key not in _READ}
        if isinstance(attributes := fields.get("attributes"), dict):
            others |= attributes
        elif attributes:
            others["attributes"] = attributes
        shapes = self._shapes(sample, place, fields)
        names = attributes if isinstance(attributes, dict) else {}
        is_cvats = "occluded" in names  # It gives every shape this attribute.
        is_mask = isinstance(fields.get("segmentation"), dict)
        if is_cvats and is_mask and "iscrowd" not in names and others.pop("iscrowd", 0):
            sample.remarks.add(place, _BRUSHED)
        points = []
        if fields.get("keypoints") and self._request.wants_keypoints:
            points = self._keypoints(name, as_numbers(fields["keypoints"], "keypoints"))
        elif fields.get("keypoints"):
            sample.remarks.add(place, KEYPOINTS)
        box = self._box(sample, place, fields, shapes)
        if "rotation" in names and not shapes:  # CVAT's
            degrees = as_number(others.pop("rotation") or 0, "rotation")
            if degrees:
                sample.remarks.add(place, ROTATED)
                box = around(shapes := [turned(rectangle(box), degrees)])
        if not shapes:
            require_upright(others)
        item = with_fields(sample, Object(place, name, box), others)
        if fields.get("keypoints") and self._request.wants_keypoints:
            item = item._replace(area=as_number(fields.get("area") or 0, "area"))
        self._request.add(sample, item, shapes, points)

    def _class_of(self, fields: JsonObject) -> str:
        if not (key := as_text(fields.get("category_id"))):
            return ""
        if key not in self._names:
            raise ValueError(f'its category_id, {key}, is not among the "categories"')
        self._used.add(key)
        return self._names[key]

    def _shapes(self, sample: Sample, place: Place, fields: JsonObject) -> list[Shape]:
        if not (segmentation := fields.get("segmentation")):
            return []
        try:
            shapes = _segmentation(segmentation)
        except ValueError:
            if self._request.outlines or not fields.get("bbox"):
                raise
            sample.remarks.add(place, OUTLINES)
            return []
        whole = [s for s in shapes if not isinstance(s, Polygon) or len(s.points) >= 6]
        if len(whole) < len(shapes) and self._request.outlines:
            sample.remarks.add(place, _SLIVER, len(shapes) - len(whole))
        return whole

    def _box(self, sample: Sample, place: Place, fields: JsonObject, shapes: list[Shape]) -> Box:
        """Returns the bbox or, if that is missing or empty, the box of its outline or keypoints."""
        box = self._given_box(sample, place, fields, shapes) if fields.get("bbox") else None
        is_whole = box is not None and box[0] != box[2] and box[1] != box[3]
        if shapes and isinstance(shapes[0], Runs) and (self._request.outlines or not is_whole):
            self._check_order(sample, place, shapes[0], box if is_whole else None)
        if box and is_whole:
            return box
        if shapes:
            sample.remarks.add(place, ENCLOSED)
            return around(shapes)
        values = as_numbers(fields.get("keypoints"), "keypoints")
        triples = zip(values[::3], values[1::3], values[2::3], strict=False)
        if not (points := [Keypoint("", y, x) for x, y, seen in triples if seen]):
            return box or self._given_box(sample, place, fields, shapes)
        if not (box and any(box)):
            sample.remarks.add(place, ENCLOSED)
            box = around_points(points)
        return with_area(box, sample, place)

    def _given_box(
        self, sample: Sample, place: Place, fields: JsonObject, shapes: list[Shape]
    ) -> Box:
        x, y, third, fourth = _bbox(fields.get("bbox"))
        box, corners = (y, x, y + fourth, x + third), (y, x, fourth, third)
        if not any(box):  # It stands for none.
            return box
        self._may_be_corners &= third > x and fourth > y
        if shapes and isinstance(shapes[0], Polygon):
            readings = [box, corners, as_centred(box)]
            fit, fit_of_corners, fit_if_centred = iou(readings, around(shapes)).tolist()
            if abs(fit - fit_of_corners) > 0.1:
                self._votes["corners" if fit_of_corners > max(fit, 0.9) else "sides"] += 1
            if fit < 0.5 and min(third, fourth) > 2:
                if fit_if_centred > 0.9 > fit_of_corners:
                    raise ValueError(
                        'its "bbox" starts with its centre, as its "segmentation" shows, and not '
                        "with its top left corner"
                    )
                sample.remarks.add(place, _APART)
        elif self._may_be_corners and isinstance(area := fields.get("area"), int | float) and area:
            if _is_near(area, third * fourth):
                self._votes["sides"] += 1
            elif not shapes and _is_near(area, (third - x) * (fourth - y)):
                self._votes["corners"] += 1
        return box

    def _check_order(self, sample: Sample, place: Place, runs: Runs, box: Box | None) -> None:
        if sample.size not in (None, (runs.height, runs.width)):
            return  # Drawing it will say so.
        self._masks[by_rows := goes_by_rows(runs.unpacked(), box)] += 1
        if by_rows:
            self._first_by_rows = self._first_by_rows or place
            raise ValueError(_BY_ROWS)

    def _check_runs(self) -> None:
        """Refuses the file if many masks go by rows, since others may fit either way by chance."""
        if self._first_by_rows and self._masks[True] > self._masks.total() / 10:
            message = f"{_BY_ROWS}; that shows in {self._masks[True]:,} of {self._masks.total():,}"
            remedy = "encode each with pycocotools.mask.encode(numpy.asfortranarray(mask))"
            raise HarnessError(self._first_by_rows.invalid(message, remedy))

    def _notice_crowds(self) -> None:
        objects = [item for sample in self._annotations.samples for item in sample.objects]
        if len(crowds := [item for item in objects if item.is_crowd]) > len(objects) / 2:
            message = f"{len(crowds):,} of the {len(objects):,} objects are marked as crowds, "
            message += "which are not scored"
            remedy = 'fix: if they are single objects, set "iscrowd" to 0, for masks as runs too'
            finding = crowds[0].place.assumed(message, remedy, severity="warning")
            self._annotations.findings.append(finding)

    def _keypoints(self, name: str, values: list[float]) -> list[Keypoint]:
        if name not in self._annotations.keypoints:
            self._annotations.keypoints[name] = self._request.keypoint_names(name, len(values) // 3)
        names = self._annotations.keypoints[name]
        if len(values) != 3 * len(names):
            needed = f'x, y and visibility for each of the {len(names)} that "{name}" has'
            raise ValueError(f'its "keypoints" holds {len(values)} numbers, not {needed}')
        if not set(values[2::3]) <= {0, 1, 2}:
            raise ValueError("a keypoint's visibility is not 0, 1 or 2")
        points = zip(names, values[::3], values[1::3], values[2::3], strict=True)
        return [Keypoint(point, y, x, seen == 1) for point, x, y, seen in points if seen]

    def _declare_classes(self) -> None:
        annotations, classes = self._annotations, self._annotations.classes
        parents = {as_text(fields.get("supercategory")) for _, fields in self._categories.values()}
        for key, (place, fields) in self._categories.items():
            name = self._names[key]
            # Roboflow's first category is the name of the whole set.
            is_root = name in parents and as_text(fields.get("supercategory")) != name
            if key == "0" and key not in self._used and (is_root or is_placeholder(name)):
                why = "only the others' supercategory" if is_root else "the background"
                message = f'category 0, "{name}", has no box and is {why}, so it is not a class'
                annotations.about_ids.append(place.assumed(message))
                continue
            if name in classes:
                message = f'the categories named "{name}" become one class'
                annotations.findings.append(place.assumed(message))
            classes.setdefault(name, int(key) if re.fullmatch(r"0|[1-9][0-9]{0,4}", key) else None)
        if None in classes.values():
            name = next(name for name, number in classes.items() if number is None)
            message = f'the id of "{name}" is not a whole number under 100,000, so all classes are '
            message += "numbered again, in alphabetical order"
            annotations.about_ids.append(self._file.place.assumed(message))
            annotations.classes = dict.fromkeys(classes)
        elif 0 in classes.values():
            message = "category ids start at 0, which is the background's, so each is raised by 1"
            annotations.about_ids.append(self._categories["0"][0].assumed(message))
            annotations.classes = {name: (number or 0) + 1 for name, number in classes.items()}

    def _check_boxes(self) -> None:
        """Detects a bbox that holds two corners, or starts with the centre, as converters write."""
        samples = [sample for sample in self._annotations.samples if sample.objects]
        if not samples:
            return
        place, corners = samples[0].objects[0].place, "[xmin, ymin, xmax, ymax]"
        remedy = "write it as [x, y, width, height]"
        if self._may_be_corners and self._votes["corners"] and not self._votes["sides"]:
            for sample in samples:
                sample.objects = [i._replace(box=as_corners(i.box)) for i in sample.objects]
                sample.remarks.seen.pop(_APART, None)
            message = f'"bbox" is read as {corners}, as "area" or "segmentation" shows it to be'
            finding = place.assumed(message, f"fix: {remedy}", severity="warning")
            self._annotations.findings.append(finding)
            return
        if self._may_be_corners and not self._votes["sides"] and fit_only_as_corners(samples):
            message = f'"bbox" may hold {corners}: only then does every box fit in its image'
            raise HarnessError(place.invalid(message, f"{remedy}, or clip it to the image"))
        if fit_only_as_centres(samples):
            message = '"bbox" may start with the centre: only then does every box fit in its image'
            raise HarnessError(place.invalid(message, f"{remedy}, or clip it to the image"))


def _file_name(fields: JsonObject) -> str:
    """Returns the image's name or, as LVIS gives nothing else, its URL."""
    return as_text(fields.get("file_name") or fields.get("coco_url")) or text_in(
        fields, "file_name"
    )


def _bbox(value: Any) -> list[float]:
    if isinstance(value, dict):
        sides = entry(value, "bbox")
        value = next(([sides[k] for k in keys] for keys in _SIDES if sides.keys() == set(keys)), [])
    if not isinstance(value, list) or len(value) != 4:
        raise ValueError('its "bbox" must be [x, y, width, height]')
    return as_numbers(value, "bbox")


def _segmentation(value: Any) -> list[Shape]:
    if isinstance(value, dict):
        fields = entry(value, "segmentation")
        if len(size := as_numbers(fields.get("size"), "size")) != 2:
            raise ValueError('its "segmentation" has no "size" of [height, width]')
        counts = fields.get("counts")
        runs = counts if isinstance(counts, str) else as_numbers(counts, "counts")
        return [Runs(runs, int(size[0]), int(size[1]))]
    parts = as_list(value, "segmentation")
    parts = parts if isinstance(parts[0], list) else [parts]  # VIA leaves out the outer list.
    if any(len(as_list(part, "segmentation")) % 2 for part in parts):
        raise ValueError('its "segmentation" has a polygon with an odd count of numbers')
    return [Polygon(as_numbers(part, "segmentation")) for part in parts if part]


def _is_near(area: float, expected: float) -> bool:
    return abs(area) < 1e18 and math.isclose(area, expected, rel_tol=0.01)
