"""Converters often write a box's far corner or its centre where the format means other numbers."""

from collections.abc import Callable, Sequence

from harness.records.example import Box
from harness.tools.pack.samples import Sample

LARGEST_FRACTION = 1.5  # No coordinate above this is a fraction of the image.


def as_corners(box: Box) -> Box:
    """Reads the box again, with its width and height as its far corner."""
    return box[0], box[1], box[2] - box[0], box[3] - box[1]


def as_centred(box: Box) -> Box:
    """Reads the box again, with its top left corner as its centre."""
    down, across = (box[2] - box[0]) / 2, (box[3] - box[1]) / 2
    return box[0] - down, box[1] - across, box[0] + down, box[1] + across


def fit_only_as_corners(samples: Sequence[Sample]) -> bool:
    return _spills_mended(samples, as_corners) > 0


def fit_only_as_centres(samples: Sequence[Sample]) -> bool:
    """Small boxes fit as centres by chance, so it takes many that do not fit as they are."""
    return _spills_mended(samples, as_centred) >= 10


def _spills_mended(samples: Sequence[Sample], reading: Callable[[Box], Box]) -> int:
    """Counts the boxes past their images, if over a tenth are and none is in the other reading."""
    sized = [(item.box, s.size) for s in samples for item in s.objects if s.size]
    spills = sum(not fits(box, size) for box, size in sized)
    return spills * (spills > len(sized) / 10 and all(fits(reading(b), size) for b, size in sized))


def fits(box: Box, size: tuple[float, float]) -> bool:
    return -1 <= box[0] <= box[2] <= size[0] + 1 and -1 <= box[1] <= box[3] <= size[1] + 1


def overlap(one: Box, other: Box) -> float:
    """Returns their intersection over their union."""
    height = min(one[2], other[2]) - max(one[0], other[0])
    width = min(one[3], other[3]) - max(one[1], other[1])
    if min(height, width) <= 0 or not (shared := height * width):
        return 0.0
    return shared / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)) - shared)
