"""For an image with an EXIF turn: whether it was labelled as stored, or as viewers show it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from harness.boxes import to_pixels
from harness.findings.fault import Fault
from harness.images.decoding import Header
from harness.images.orientation import SIDEWAYS, UPRIGHT
from harness.specs.resizers import Size

_EDGE_SLACK = 0.02
# A file's converter is to blame once this many of its turned records show it, and this fraction.
_FEWEST_SHOWING, _LEAST_SHOWING = 3, 0.1

_CONTRADICTED = Fault(
    "image-exif-ambiguous",
    "it has an EXIF turn and declares its stored size, but its boxes fit only the turned picture, "
    "so they were probably drawn there and divided by the wrong sides",
)
LIKE_THE_OTHERS = Fault(
    "image-exif-ambiguous",
    "it has an EXIF turn and declares its stored size, as do others in this file whose boxes fit "
    "only the turned picture, so its own are probably wrong too",
)


def fits(boxes: Sequence[Sequence[float]], size: Size) -> bool:
    """Tells whether boxes that are in pixels end within an image of this size."""
    return bool((np.reshape(boxes, (-1, 2)) <= np.multiply(size, 1 + _EDGE_SLACK)).all())


def is_shaped_as_turned(header: Header, declared: Size | None) -> bool | None:
    """Tells which of the two pictures a declared size describes. None if it could be either."""
    if header.orientation not in SIDEWAYS or not declared or min(declared) < 1:
        return None
    agreement = (header.height - header.width) * (declared[0] - declared[1])
    return agreement < 0 if agreement else None


def judge_labels(
    header: Header, declared: Size | None, boxes: Sequence[Sequence[float]]
) -> tuple[int, list[Fault]]:
    """Gives the orientation by which a record's labels must turn with its image, and says why."""
    if header.orientation == UPRIGHT:
        return UPRIGHT, []
    tag = f"EXIF orientation {header.orientation}"
    is_turned = is_shaped_as_turned(header, declared)
    if is_turned or not boxes:
        why = "; its declared size shows that it was labelled so" if boxes else ""
        return UPRIGHT, [Fault("image-exif-rotation", f"it is turned upright ({tag}){why}")]
    if is_turned is None or not declared:
        message = f"viewers turn or mirror it ({tag}), and no size shows which way it was labelled"
        return header.orientation, [Fault("image-exif-ambiguous", message)]
    # The usual converter divides an annotation tool's pixels by the size that Pillow reports.
    pixels = to_pixels(boxes, declared).tolist()
    if not fits(pixels, declared) and fits(pixels, (declared[1], declared[0])):
        return header.orientation, [_CONTRADICTED]
    message = f"it declares its stored size, so it is turned upright ({tag}) with its labels"
    return header.orientation, [Fault("image-exif-rotation", message)]


def also_in_doubt(details: npt.NDArray[Any], faults: Sequence[tuple[int, Fault]]) -> list[int]:
    """Lists a file's records that seem labelled as stored, if too many like them cannot be.

    Only a box near the long side's end shows that mistake, so most records hide it.
    """
    showing = sum(fault == _CONTRADICTED for _, fault in faults)
    turned = (number for number, fault in faults if fault.code == "image-exif-rotation")
    others = [number for number in turned if details["label_orientation"][number] != UPRIGHT]
    is_common = showing >= max(_FEWEST_SHOWING, _LEAST_SHOWING * (showing + len(others)))
    return others if is_common else []
