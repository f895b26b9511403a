"""Giving boxes their masks, from a folder of mask files beside the annotations."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.annotations.mask_files import (
    MaskFiles,
    Region,
    all_masks,
    as_runs,
    kind_of,
    read_labels,
    regions_of,
)
from harness.annotations.outlines import Bitmap, bounds_of
from harness.annotations.remarks import left_out
from harness.annotations.request import Request
from harness.annotations.samples import Place, Sample
from harness.boxes import iou, to_pixels
from harness.text import short_path

_SAME_BOX = 0.7  # IoU. People draw boxes less tightly than masks.
_MOSTLY = 0.9
_FILLED = 0.4
_UNBOXED = left_out("mask region", "no box is around it", "give it a box, if it is an object")


def add_png_masks(samples: Sequence[Sample], request: Request) -> None:
    """Does nothing if the annotations have outlines of their own."""
    wanting = [sample for sample in samples if sample.objects]
    if not wanting or any(item.outline is not None for s in wanting for item in s.objects):
        return
    files = MaskFiles(all_masks(request), request)
    unclear = {path.absolute(): mask for mask, found in files.strays.items() for path in found}
    for sample in wanting if files.of or unclear else []:
        if not sample.image:
            continue
        if masks := files.of.get(sample.image.absolute()):
            # VOC has both, and only those of objects keep neighbours apart.
            masks = [m for m in masks if kind_of(m, request) == "objects"] or masks
            _add(sample, masks, request)
            continue
        message = f"there is no mask file for {short_path(str(sample.image))}"
        if mask := unclear.get(sample.image.absolute()):
            message += f"; {short_path(str(mask))} could be another image's too"
        remedy = "add one with the image's name, in folders that are named as the images' are"
        sample.findings.append(sample.place.invalid(message, remedy))


def _add(sample: Sample, masks: Sequence[Path], request: Request) -> None:
    assert request.outlines
    regions: list[Region] = []
    sizes = set()
    for mask in masks:
        try:
            values = read_labels(mask).values
        except ValueError as error:
            sample.findings.append(Place(str(mask)).invalid(str(error), "replace this mask"))
            return
        regions += regions_of(values)
        sizes.add(values.shape)
    place = Place(str(masks[0]))
    if len(sizes) > 1:
        message = "this image's mask files differ in size"
        sample.findings.append(place.invalid(message, "save each at the image's size"))
        return
    [size] = sizes
    scale = np.divide(size, sample.size or size) if sample.in_pixels else np.array(size)
    boxes = to_pixels([item.box for item in sample.objects], scale)
    try:
        owned, unboxed = _share_out(regions, np.nan_to_num(boxes, posinf=0, neginf=0))
    except ValueError as error:
        remedy = "give each object a value of its own in the mask, or a file of its own"
        sample.findings.append(place.invalid(str(error), remedy))
        return
    if unboxed:
        sample.remarks.add(place, _UNBOXED, unboxed)
    for number, item in enumerate(sample.objects):
        if number in owned:
            key = request.outlines.put([as_runs(owned[number], size)])
            sample.objects[number] = item._replace(outline=key)


def _share_out(
    regions: list[Region], boxes: NDArray[np.float64]
) -> tuple[dict[int, list[Region]], int]:
    """Each box's regions, and how many no box has. A value may be one object's, or a class's.

    Raises ValueError if some pixels could be either of two objects'.
    """
    fitted = _best_fits(regions, boxes)
    # A box that got no value of its own may have its pixels in one that fits its neighbour.
    waiting = [number for number in range(len(boxes)) if number not in fitted.values()]
    owned: dict[int, list[Region]] = defaultdict(list)
    pieces: list[Region] = []
    for n, region in enumerate(regions):
        if n in fitted and not any(_fills(region, boxes[other]) for other in waiting):
            owned[fitted[n]].append(region)
        else:
            pieces += region.pieces()
    free = np.array([number for number in range(len(boxes)) if number not in owned], int)
    fitted = {n: int(free[m]) for n, m in _best_fits(pieces, boxes[free]).items()}
    unboxed, has_piece = 0, set(fitted.values())
    for n, piece in enumerate(pieces):
        near = free[iou(piece.box, boxes[free]) > 0].tolist()
        inside = {number: _inside(piece, boxes[number]) for number in near}
        holders = [m for m in near if inside[m].sum() >= _MOSTLY * piece.pixels.sum()]
        claims = [m for m in near if m not in has_piece and _fills(piece, boxes[m])]
        owners = {*claims, *([fitted[n]] if n in fitted else holders)}
        if len(owners) == 1:
            owned[owners.pop()].append(piece)  # Packing refuses it if it lies mostly outside.
        elif not owners:
            unboxed += 1
        elif np.sum([inside[number] for number in owners], 0).max() > 1:
            top, left, bottom, right = piece.box
            where = f"x {left} to {right}, y {top} to {bottom}"
            raise ValueError(f"the region at {where} could belong to any of {len(owners)} boxes")
        else:
            for number in owners:
                owned[number].append(piece._replace(pixels=inside[number]))
    return owned, unboxed


def _best_fits(regions: Sequence[Region], boxes: NDArray[np.float64]) -> dict[int, int]:
    """Pairs regions with the boxes that are theirs by their bounds, one to one and best first."""
    pairs = []
    for n, region in enumerate(regions):
        overlaps = iou(region.box, boxes)
        pairs += [(-overlaps[m], n, int(m)) for m in np.flatnonzero(overlaps >= _SAME_BOX)]
    fitted, taken = dict[int, int](), set()
    for _, n, m in sorted(pairs):
        if n not in fitted and m not in taken:
            fitted[n] = m
            taken.add(m)
    return fitted


def _inside(region: Region, box: NDArray[np.float64]) -> Bitmap:
    top, left, bottom, right = np.round(box - [region.top, region.left] * 2).clip(0).astype(int)
    pixels = np.zeros_like(region.pixels)
    pixels[top:bottom, left:right] = region.pixels[top:bottom, left:right]
    return pixels


def _fills(region: Region, box: NDArray[np.float64]) -> bool:
    """Whether its pixels in a box reach across most of it, as that box's own object would."""
    if not iou(region.box, box):
        return False
    top, left, bottom, right = bounds_of(_inside(region, box), (0, 0))
    return bool((bottom - top) * (right - left) >= _FILLED * np.prod(box[2:] - box[:2]))
