"""Numbers in another convention than the format's, held to what the same file says elsewhere."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from harness.annotations.outlines import Runs
from harness.annotations.remarks import assumed, inconsistent
from harness.annotations.samples import AnnotationSet, Keypoint, Object, Place, Sample
from harness.findings.finding import HarnessError
from harness.records.example import Box

LARGEST_FRACTION = 1.5  # No coordinate above this is a fraction of the image.
_STREAKS = 8  # Fewer runs than this say too little of a mask's shape.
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


def as_corners(box: Box) -> Box:
    """Reads the box again, with its width and height as its far corner."""
    return box[0], box[1], box[2] - box[0], box[3] - box[1]


def as_centred(box: Box) -> Box:
    """Reads the box again, with its top left corner as its centre."""
    down, across = (box[2] - box[0]) / 2, (box[3] - box[1]) / 2
    return box[0] - down, box[1] - across, box[0] + down, box[1] + across


def fit_only_as_corners(samples: Sequence[Sample]) -> bool:
    return _overshoots_explained(samples, as_corners) > 0


def fit_only_as_centres(samples: Sequence[Sample]) -> bool:
    """Tells whether many boxes fit only as centres. A few small ones can do so by chance."""
    return _overshoots_explained(samples, as_centred) >= 10


def _overshoots_explained(samples: Sequence[Sample], reading: Callable[[Box], Box]) -> int:
    """Counts the boxes past their images, if over a tenth are and none is in the other reading."""
    sized = [(item.box, s.size) for s in samples for item in s.objects if s.size]
    spills = sum(not fits(box, size) for box, size in sized)
    return spills * (spills > len(sized) / 10 and all(fits(reading(b), size) for b, size in sized))


def fits(box: Box, size: tuple[float, float]) -> bool:
    return -1 <= box[0] <= box[2] <= size[0] + 1 and -1 <= box[1] <= box[3] <= size[1] + 1


def goes_by_rows(runs: Runs, box: Box | None) -> bool:
    """Tells whether the mask fits its box, or is one smooth shape, only if it is read by rows."""
    as_given, by_rows = runs.bounds(), runs._replace(corner=(0, 0)).bounds()
    if box:
        miss, miss_by_rows = (np.abs(np.subtract(b, box)).max() for b in (as_given, by_rows))
        if miss > 2 and miss > 3 * miss_by_rows:
            return True
    # A box may be missing, or made from the streaks, which reach from top to bottom.
    starts, ends = runs.spans()
    if len(starts) < _STREAKS or as_given[2] - as_given[0] < 0.9 * runs.height:
        return False
    return _edge(starts, ends, runs.height) > 4 * _edge(starts, ends, runs.width)


def _edge(starts: NDArray[np.int64], ends: NDArray[np.int64], line: int) -> float:
    """Counts the pixels with no neighbour in the next line, if lines have this length."""
    after = np.cumsum(ends - starts)
    places = np.stack([starts, ends], 1).ravel()
    so_far = np.stack([after - (ends - starts), after], 1).ravel()
    neighbours = np.interp(ends + line, places, so_far) - np.interp(starts + line, places, so_far)
    return float(after[-1] - neighbours.sum())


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
    """Drops the points at 0, 0 that converters write for unlabelled ones."""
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
