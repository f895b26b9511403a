"""From a detection's small mask, which is relative to its box, to the pixels of the image."""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from harness.structures import Detections

_LEAST_SIDE = 1e-4


class MaskWindow(NamedTuple):
    """A mask, without the empty image around its box."""

    window: tuple[slice, slice]
    pixels: npt.NDArray[np.bool_]


def patches(detections: Detections, size: tuple[int, int]) -> list[MaskWindow]:
    """Scales each mask to its box as the OD API does: bilinearly, corners aligned, above 0.5."""
    found = []
    for box, mask in zip(detections.boxes, detections.masks, strict=True):
        rows, down = _weights(box[0], box[2], mask.shape[0], size[0])
        columns, across = _weights(box[1], box[3], mask.shape[1], size[1])
        found.append(MaskWindow((rows, columns), down @ mask @ across.T > 0.5))
    return found


def pasted(detections: Detections, size: tuple[int, int]) -> npt.NDArray[np.bool_]:
    """Returns [detections, height, width]: a mask of the whole image for each detection."""
    masks = np.zeros((len(detections), *size), bool)
    for mask, patch in zip(masks, patches(detections, size), strict=True):
        mask[patch.window] = patch.pixels
    return masks


def run_lengths(detections: Detections, size: tuple[int, int]) -> list[dict[str, Any]]:
    """Returns each detection's mask in COCO's compressed run-length code, ready for JSON."""
    from pycocotools.mask import frPyObjects

    codes = []
    for patch in patches(detections, size):
        runs = {"size": list(size), "counts": _runs(patch, size)}
        codes.append({"size": list(size), "counts": frPyObjects(runs, *size)["counts"].decode()})
    return codes


def _runs(patch: MaskWindow, size: tuple[int, int]) -> list[int]:
    """Counts the pixels off and on in turn, down each column, without the image around them."""
    (rows, columns), end = patch.window, size[0] * size[1]
    across, down = np.nonzero(np.diff(patch.pixels.T, prepend=False, append=False))
    changes = (across + columns.start) * size[0] + down + rows.start
    places, times = np.unique(changes, return_counts=True)  # A run may go on in the next column.
    return list(np.diff(places[(times == 1) & (places < end)], prepend=0, append=end).tolist())


def _weights(
    start: float, end: float, cells: int, pixels: int
) -> tuple[slice, npt.NDArray[np.float32]]:
    """Returns a box's pixels along one axis, and their interpolation weights, [pixels, cells]."""
    fractions = (np.linspace(0, 1, pixels) - start) / max(end - start, _LEAST_SIDE)
    first, stop = np.searchsorted(fractions, 0), np.searchsorted(fractions, 1, "right")
    distances = np.abs(fractions[first:stop, None] * (cells - 1) - np.arange(cells))
    return slice(first, stop), np.maximum(1 - distances, 0).astype(np.float32)
