"""Holding keypoints to their objects' boxes, and making a box for those that have none."""

from collections.abc import Sequence

from harness.findings.finding import HarnessError
from harness.records.example import Box
from harness.tools.pack.corners import LARGEST_FRACTION
from harness.tools.pack.remarks import assumed, inconsistent
from harness.tools.pack.samples import AnnotationSet, Keypoint, Object, Place, Sample

_PIXEL = 1 / 500  # as a fraction of an image of unknown size
_NEAR = 0.25  # of a box's longer side: a hand or a tail may reach this far out of it
_FLAT = assumed(
    "the box of these keypoints has no height or no width, and is made one pixel thick",
    "to give it the whole object's box, draw one",
)
_AT_ORIGIN = assumed(
    "this keypoint is at 0, 0, far from its box, and is packed as unlabelled",
    "give it visibility 0",
    "warning",
)
_APART = inconsistent(
    "the keypoints of this object all lie away from its box, and are packed as they are",
    "check that they are this object's",
)


def around_points(points: Sequence[Keypoint]) -> Box:
    ys, xs = [point.y for point in points], [point.x for point in points]
    return min(ys), min(xs), max(ys), max(xs)


def with_area(box: Box, sample: Sample, place: Place) -> Box:
    """Thickens the box of points in one row or column, which would be left out as empty."""
    if box[0] != box[2] and box[1] != box[3]:
        return box
    sample.remarks.add(place, _FLAT)
    edges, in_pixels = list(box), sample.in_pixels and max(box) > LARGEST_FRACTION
    for axis in (0, 1):
        if box[axis] == box[axis + 2]:
            pixel = 1 if in_pixels else 1 / sample.size[axis] if sample.size else _PIXEL
            # Growing towards the origin cannot cross the far edge, wherever that is.
            edges[axis] = max(box[axis] - pixel, 0)
            edges[axis + 2] = edges[axis] + pixel
    return edges[0], edges[1], edges[2], edges[3]


def check_units(annotations: AnnotationSet) -> None:
    """Converts keypoints that are fractions beside boxes in pixels, and refuses other misfits."""
    samples = [s for s in annotations.samples if any(item.keypoints for item in s.objects)]
    for sample in samples:
        sample.objects = [_without_origin(item, sample) for item in sample.objects]
    if not (posed := [(s, item) for s in samples for item in s.objects if item.keypoints]):
        return
    if all(sample.size and _has_fractions(item) for sample, item in posed):
        for sample in samples:
            sample.objects = [_in_pixels(item, sample) for item in sample.objects]
        posed = [(s, item) for s in samples for item in s.objects if item.keypoints]
        message = "no keypoint is much above 1, so they are read as fractions of the image"
        annotations.findings.append(posed[0][1].place.assumed(message))
    astray = [(s, item) for s, item in posed if _has_fractions(item) or _is_apart(item)]
    units = "pixels" if samples[0].in_pixels else "fractions"
    remedy = f"write each keypoint as x and then y, in {units} of the whole image, as its box is"
    if len(astray) > len(posed) / 2:
        message = f"the keypoints of {len(astray):,} of the {len(posed):,} objects that have any "
        message += "lie away from their boxes, so they are in another unit or order"
        raise HarnessError(astray[0][1].place.invalid(message, remedy))
    for sample, item in astray:
        if _has_fractions(item) and any(point.x % 1 or point.y % 1 for point in item.keypoints):
            message = f'the keypoints of this "{item.name}" are fractions, but its box is in pixels'
            sample.findings.append(item.place.invalid(message, remedy))
        elif _is_apart(item):
            sample.remarks.add(item.place, _APART)


def _has_fractions(item: Object) -> bool:
    largest = max(max(point.x, point.y) for point in item.keypoints)
    return 0 < largest <= LARGEST_FRACTION < max(item.box)


def _in_pixels(item: Object, sample: Sample) -> Object:
    assert sample.size
    height, width = sample.size
    return item._replace(
        keypoints=tuple(p._replace(y=p.y * height, x=p.x * width) for p in item.keypoints)
    )


def _without_origin(item: Object, sample: Sample) -> Object:
    """Converters write an unlabelled point as 0, 0, and some give every point one visibility."""
    kept = tuple(p for p in item.keypoints if p.x or p.y or _is_near(p, item.box))
    if len(kept) < len(item.keypoints):
        sample.remarks.add(item.place, _AT_ORIGIN, len(item.keypoints) - len(kept))
    return item._replace(keypoints=kept)


def _is_apart(item: Object) -> bool:
    return not any(_is_near(point, item.box) for point in item.keypoints)


def _is_near(point: Keypoint, box: Box) -> bool:
    top, left, bottom, right = box
    margin = _NEAR * max(bottom - top, right - left)
    return top - margin <= point.y <= bottom + margin and left - margin <= point.x <= right + margin
