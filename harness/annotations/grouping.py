"""Joining what a drawing tool keeps apart: an object's box, its polygons and its keypoints."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from harness.annotations.conventions import around_points, with_area
from harness.annotations.outlines import Shape
from harness.annotations.remarks import ENCLOSED, KEYPOINTS, assumed, left_out
from harness.annotations.request import Request
from harness.annotations.samples import Keypoint, Object, Place, Sample
from harness.boxes import iou
from harness.records.example import Box

_SAME_OBJECT = 0.7  # the IoU of a box and the box around an outline
_MARGIN = 0.1  # of a box's side, by which a click may miss it

_GROUP_THEM = "put it in a group with its object's box (in Label Studio, make that its parent)"
_JOINED = assumed("the shapes of one class in this group are packed as one object")
_DRAWN_TWICE = assumed(
    "this outline has a box of its class around it, and the two are packed as one object"
)
_BY_POSITION = assumed("this keypoint is in no object's group, and goes to the one box around it")
_SKELETON_BY_POSITION = assumed(
    "this skeleton is in no object's group, and goes to the box of its class around it"
)
_SKELETON = assumed(
    "these points have no box, so they are packed as one object with the box around them",
    "to give it the whole object's box, draw one and group them",
)
_ONLY_POINTS = left_out(
    "point", "its image has no box, and is packed as background", "draw a box, or pass --keypoints"
)


@dataclass(eq=False)
class _Drawn:
    item: Object
    group: str
    shapes: list[Shape]  # none, for a plain box
    keypoints: list[Keypoint] = field(default_factory=list)


class Drawing:
    """One image's shapes. A group is any name that they share, or empty."""

    def __init__(self, sample: Sample, request: Request) -> None:
        self.sample, self._request = sample, request
        self._drawn: list[_Drawn] = []
        self._skeletons: list[_Drawn] = []
        self._points: list[_Drawn] = []

    def add_box(self, item: Object, group: str) -> None:
        self._drawn.append(_Drawn(item, group, []))

    def add_shape(self, item: Object, group: str, shape: Shape, box: Box | None = None) -> None:
        """Adds an outline. `box` is the one around it, where it is not in the sample's units."""
        self._drawn.append(_Drawn(item._replace(box=box or shape.bounds()), group, [shape]))

    def add_points(self, place: Place, group: str, name: str, points: list[Keypoint]) -> None:
        """Takes one shape with no area: a point, or several that were drawn as one."""
        self._points.append(_Drawn(Object(place, name, (0, 0, 0, 0)), group, [], points))

    def add_skeleton(self, item: Object, group: str, points: list[Keypoint]) -> None:
        self._skeletons.append(_Drawn(item, group, [], points))

    def finish(self) -> None:
        """Gives the sample its objects."""
        objects = list(self._joined())
        by_group = defaultdict(list)
        for drawn in objects:
            by_group[drawn.group].append(drawn)
        by_group[""] = []
        doubles = set()
        for outline, box in self._drawn_twice(objects):
            self.sample.remarks.add(outline.item.place, _DRAWN_TWICE)
            box.item, box.shapes = _with_marks(box.item, [box, outline]), outline.shapes
            by_group[outline.group] = [box] if outline.group else []
            doubles.add(outline)
        objects = [drawn for drawn in objects if drawn not in doubles]
        objects += self._place_skeletons(objects, by_group)
        objects += self._place_points(objects, by_group)
        for drawn in objects:
            self._request.add(self.sample, drawn.item, drawn.shapes, drawn.keypoints)

    def _joined(self) -> Iterator[_Drawn]:
        parts: dict[object, list[_Drawn]] = defaultdict(list)
        for number, drawn in enumerate(self._drawn):
            parts[(drawn.group, drawn.item.name) if drawn.group else number].append(drawn)
        for members in parts.values():
            boxes = [drawn for drawn in members if not drawn.shapes]
            if len(members) > 1 and len(boxes) <= 1:
                first, shapes = (boxes or members)[0], [s for m in members for s in m.shapes]
                tops, lefts, bottoms, rights = zip(*(m.item.box for m in members), strict=True)
                whole = min(tops), min(lefts), max(bottoms), max(rights)
                item = first.item if boxes else first.item._replace(box=whole)
                self.sample.remarks.add(item.place, _JOINED)
                yield _Drawn(_with_marks(item, members), first.group, shapes)
                continue
            for drawn in members:
                if drawn.shapes and not self._request.outlines:
                    self.sample.remarks.add(drawn.item.place, ENCLOSED)
                yield drawn

    def _drawn_twice(self, objects: Sequence[_Drawn]) -> list[tuple[_Drawn, _Drawn]]:
        """Pairs each outline that is in no group with the box of its class that is its own."""
        sizes = Counter(drawn.group for drawn in self._drawn if drawn.group)
        alone = [drawn for drawn in objects if sizes[drawn.group] <= 1]
        boxes = [drawn for drawn in alone if not drawn.shapes]
        names, corners = np.array([box.item.name for box in boxes]), _boxes_of(boxes)
        is_free, pairs = np.ones(len(boxes), bool), []
        for outline in (drawn for drawn in alone if drawn.shapes and boxes):
            overlaps = iou(corners, outline.item.box)
            overlaps = np.where(is_free & (names == outline.item.name), overlaps, 0)
            if overlaps[best := int(overlaps.argmax())] >= _SAME_OBJECT:
                is_free[best] = False
                pairs.append((outline, boxes[best]))
        return pairs

    def _place_skeletons(
        self, objects: Sequence[_Drawn], by_group: dict[str, list[_Drawn]]
    ) -> list[_Drawn]:
        """Gives each to its box, and returns those that are objects by themselves."""
        loose, alone = [], []
        for skeleton in self._skeletons:
            if len(owners := by_group[skeleton.group]) == 1:
                owners[0].keypoints += skeleton.keypoints
            else:
                loose.append(skeleton)
        free = [drawn for drawn in objects if not drawn.keypoints] if loose else []
        names, boxes = np.array([drawn.item.name for drawn in free], str), _boxes_of(free)
        claims: dict[_Drawn, list[_Drawn]] = {}
        for skeleton in loose:
            held = _held(boxes, skeleton.keypoints, _MARGIN) * (names == skeleton.item.name)
            if held.max(initial=0) > len(skeleton.keypoints) / 2:
                claims[skeleton] = [free[n] for n in np.flatnonzero(held == held.max())]
            else:
                alone.append(self._as_object(skeleton.item, skeleton.keypoints))
        # Where boxes overlap, a skeleton that only one of them holds settles the others.
        for skeleton in sorted(claims, key=lambda skeleton: len(claims[skeleton])):
            if len(owners := [box for box in claims[skeleton] if not box.keypoints]) == 1:
                self.sample.remarks.add(skeleton.item.place, _SKELETON_BY_POSITION)
                owners[0].keypoints += skeleton.keypoints
            elif self._request.wants_keypoints or not owners:
                self._refuse(skeleton.item.place, "skeleton")
        return alone

    def _place_points(
        self, objects: Sequence[_Drawn], by_group: dict[str, list[_Drawn]]
    ) -> list[_Drawn]:
        """Gives each to its box, and returns the objects that those with none make."""
        if not (self._points and self._request.wants_keypoints):
            for shape in self._points:
                remark = KEYPOINTS if objects else _ONLY_POINTS
                self.sample.remarks.add(shape.item.place, remark, len(shape.keypoints))
            return []
        sets: dict[object, list[_Drawn]] = defaultdict(list)
        for number, shape in enumerate(self._points):
            if len(owners := by_group[shape.group]) == 1:
                owners[0].keypoints += shape.keypoints
            else:  # With no box in the image, its single points may all be one object's.
                is_own = objects or len(shape.keypoints) > 1
                sets[shape.group or (number if is_own else None)].append(shape)
        boxes, alone = _boxes_of(objects), []
        for key, shapes in sets.items():
            points = [point for shape in shapes for point in shape.keypoints]
            # Ungrouped points of one name mark several objects, as for counting.
            is_one = key is not None or len({point.name for point in points}) == len(points)
            if len(points) > 1 and is_one and not _held(boxes, points, 0).any():
                alone.append(self._of_points(shapes, points))
                continue
            for shape in shapes:
                for point in shape.keypoints:
                    self._place_point(shape.item.place, point, objects, boxes)
        return alone

    def _place_point(
        self, place: Place, point: Keypoint, objects: Sequence[_Drawn], boxes: NDArray[np.float64]
    ) -> None:
        held = _held(boxes, [point], 0)
        owners = np.flatnonzero(held if held.any() else _held(boxes, [point], _MARGIN))
        if len(owners) == 1:
            self.sample.remarks.add(place, _BY_POSITION)
            objects[owners[0]].keypoints.append(point)
        elif len(owners):
            self._refuse(place, "keypoint")
        else:
            message = f'the point "{point.name}" lies in no box, and a detector needs one to learn'
            remedy = "draw a box around each object; or put one object's points in one group, "
            remedy += "and they get the box around them"
            self.sample.findings.append(place.invalid(message, remedy))

    def _of_points(self, shapes: Sequence[_Drawn], points: list[Keypoint]) -> _Drawn:
        """Makes an object, whose class is the points' label if they have only one."""
        item = shapes[0].item
        if any(shape.item.name != item.name for shape in shapes):
            return self._as_object(item._replace(name=""), points)
        numbered = [p._replace(name=f"{item.name}_{n}") for n, p in enumerate(points, 1)]
        return self._as_object(item, numbered)

    def _as_object(self, item: Object, points: list[Keypoint]) -> _Drawn:
        self.sample.remarks.add(item.place, _SKELETON)
        box = with_area(around_points(points), self.sample, item.place)
        return _Drawn(item._replace(box=box), "", [], points)

    def _refuse(self, place: Place, what: str) -> None:
        message = f"this {what} does not belong to exactly one object, as far as its place shows"
        self.sample.findings.append(place.invalid(message, _GROUP_THEM))


def _with_marks(item: Object, members: Sequence[_Drawn]) -> Object:
    return item._replace(
        is_crowd=any(m.item.is_crowd for m in members),
        is_difficult=any(m.item.is_difficult for m in members),
        is_truncated=any(m.item.is_truncated for m in members),
    )


def _boxes_of(objects: Sequence[_Drawn]) -> NDArray[np.float64]:
    return np.array([drawn.item.box for drawn in objects], float).reshape(-1, 4)


def _held(
    boxes: NDArray[np.float64], points: Sequence[Keypoint], margin: float
) -> NDArray[np.int64]:
    """Counts the points in each box, grown by a fraction of its sides."""
    at = np.array([(point.y, point.x) for point in points])[:, None]
    with np.errstate(all="ignore"):  # The box's own check names what is not finite.
        growth = margin * (boxes[:, 2:] - boxes[:, :2])
        is_in = (boxes[:, :2] - growth <= at) & (at <= boxes[:, 2:] + growth)
    return np.asarray(is_in.all(2).sum(0))
