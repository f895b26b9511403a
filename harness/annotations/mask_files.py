"""Masks that are image files: whose each one is, what its pixels say, and which box has which."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as coco_mask

from harness.annotations.folders import folded, telling_name, words_of
from harness.annotations.outlines import Bitmap, Runs, bounds_of
from harness.annotations.photographs import MASK_WORD, Pictures, masked_stem
from harness.annotations.remarks import left_out
from harness.annotations.request import Request
from harness.annotations.samples import Place, Sample
from harness.boxes import iou, to_pixels
from harness.records.example import Box
from harness.text import short_path

_VOID, _VOID_COLOUR = 255, 0xE0E0C0  # VOC draws a band of this around each object.
_MOST_IDS = 64  # Beside values up to this, 255 is void. Beside higher ones, it is one more shade.
_TRIMAP_BACKGROUND = 2
_NUMBERED = re.compile(r"(.+)[-_. ]\d+")
_SAME_BOX = 0.7  # IoU. People draw boxes less tightly than masks.
_MOSTLY = 0.9
_FILLED = 0.4
_UNBOXED = left_out("mask region", "no box is around it", "give it a box, if it is an object")


class Labels(NamedTuple):
    """A mask file's pixels."""

    values: NDArray[np.int64]  # 0 is background; a colour is 0xRRGGBB
    colours: dict[int, int]  # of each value, if the file has a palette or is in colour
    is_in_colour: bool = False


class Region(NamedTuple):
    value: int
    top: int
    left: int
    pixels: Bitmap  # within its box

    @property
    def box(self) -> Box:
        height, width = self.pixels.shape
        return self.top, self.left, self.top + height, self.left + width

    def pieces(self) -> Iterator["Region"]:
        """Yields its connected components."""
        from scipy import ndimage  # which is slow to import

        for piece in regions_of(ndimage.label(self.pixels, np.ones((3, 3)))[0]):
            yield Region(self.value, self.top + piece.top, self.left + piece.left, piece.pixels)


def regions_of(values: NDArray[np.int64]) -> Iterator[Region]:
    """Yields a region for each value but 0, from `values` of [height, width]."""
    from scipy import ndimage

    present = np.union1d(values, [0])
    numbers = np.searchsorted(present, values)
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
        pixels = numbers[rows, columns] == number
        yield Region(int(present[number]), rows.start, columns.start, pixels)


def as_runs(regions: Iterable[Region], size: tuple[int, ...]) -> Runs:
    whole = np.zeros(size, np.uint8, order="F")
    for region in regions:
        top, left, bottom, right = map(int, region.box)
        whole[top:bottom, left:right] |= region.pixels
    return Runs(coco_mask.encode(whole)["counts"].decode(), size[0], size[1])


def read_labels(path: Path) -> Labels:
    """Reads a mask file's values. Raises ValueError with a message for the user."""
    try:
        with Image.open(path) as image:
            is_jpeg = image.format == "JPEG"
            palette = image.getpalette() if image.mode == "P" else []
            is_plain = len(image.getbands()) == 1
            pixels = np.asarray(image if is_plain else image.convert("RGBA")).astype(np.int64)
    except Exception:  # Pillow's readers raise all kinds on damaged bytes.
        raise ValueError("it cannot be decoded") from None
    if not is_plain:
        (red, green, blue), alpha = np.moveaxis(pixels[..., :3], 2, 0), pixels[..., 3]
        colour = red << 16 | green << 8 | blue
        if alpha.min() < alpha.max() and len(np.unique(colour[alpha > 0])) == 1:
            pixels = alpha
        elif is_jpeg or ((red == green) & (green == blue)).all():
            pixels = pixels[..., :3].max(2) * (alpha > 0)
        else:
            values = np.where((colour == _VOID_COLOUR) | (alpha == 0), 0, colour)
            return Labels(values, {v: v for v in np.unique(values).tolist()}, is_in_colour=True)
    rgb = np.reshape(palette or [], (-1, 3)) @ [2**16, 2**8, 1]
    colours = dict(enumerate(rgb.astype(int).tolist()))
    present = np.unique(pixels).tolist()
    if is_jpeg or (not colours and _has_soft_edges(pixels, present)):
        pixels = (pixels > _VOID // 2) * _VOID
    elif "trimap" in folded(path.parent.name) and set(present) <= {1, 2, 3}:
        pixels = (pixels != _TRIMAP_BACKGROUND) * 1  # Oxford Pets: 1 is the animal, 3 its edge.
    elif colours.get(_VOID) == _VOID_COLOUR or (
        present[-1] == _VOID and present[1:] and 0 < present[-2] <= _MOST_IDS
    ):
        pixels = np.where(pixels == _VOID, 0, pixels)
    return Labels(pixels, colours)


def _has_soft_edges(pixels: NDArray[np.int64], present: list[int]) -> bool:
    """Recognises a resized black-and-white mask: it has many greys, and none fills an area."""
    if present[-1] != _VOID or len(present) < 4:
        return False
    corner = pixels[:-1, :-1]
    is_grey = (corner > 0) & (corner < _VOID)
    is_filled = (corner == pixels[1:, :-1]) & (corner == pixels[:-1, 1:])
    return bool(4 * (is_grey & is_filled).sum() < is_grey.sum())


def all_masks(request: Request) -> list[Path]:
    """Lists the masks around the source, and those among the images if they lie elsewhere."""
    masks = request.images.pictures.masks
    if request.images.root is not request.root:
        masks = [*Pictures(request.root).masks, *masks]
    return list({os.path.abspath(mask): mask for mask in masks}.values())


def kind_of(mask: Path, request: Request) -> str:
    """Returns "objects" or "classes", if its folders or name say what the values stand for."""
    own = folded(mask.stem).replace(masked_stem(mask), "")
    names = " ".join([*request.root.names_above(mask), own])
    if re.search(r"object|inst(ance|\b)|panoptic", names):
        return "objects"
    return "classes" if re.search(r"class|semantic", names) else ""


class MaskFiles:
    """Pairs masks with photographs, by the rule for annotations: each has one, or none."""

    def __init__(self, masks: Iterable[Path], request: Request) -> None:
        self._request = request
        self.of: dict[Path, list[Path]] = defaultdict(list)
        self.strays: dict[Path, list[Path]] = {}  # with the photographs that they could be of
        for mask in masks:
            if len(found := self._photographs(mask)) == 1:
                self.of[found[0].absolute()].append(mask)
            else:
                self.strays[mask] = found

    def _photographs(self, mask: Path) -> list[Path]:
        """Finds the images of a.png, a_mask.png, one object's a_1.png, or a mask in a folder a."""
        root, stem = self._request.root, masked_stem(mask)
        folders = [_without_mask_words(name) for name in root.names_above(mask)]
        numbered = _NUMBERED.fullmatch(stem)
        stems = [folded(mask.stem), stem, *(numbered.groups() if numbered else [])]
        for name in dict.fromkeys([*stems, *reversed(root.names_above(mask)[-2:])]):
            # It is looked up as an annotation file in its place would be.
            stand_in = root.path.joinpath(*folders, f"{name}.xml")
            if found := self._request.images.find(name, stand_in):
                return found
        return []


def _without_mask_words(folder: str) -> str:
    return "_".join(
        word for word in words_of(telling_name(folder)) if not MASK_WORD.fullmatch(word)
    )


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
    boxes = np.nan_to_num(boxes, posinf=0, neginf=0)
    try:
        numbered = _as_voc_numbers(masks, regions, boxes)
        owned, unboxed = (numbered, 0) if numbered else _share_out(regions, boxes)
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


def _as_voc_numbers(
    masks: Sequence[Path], regions: list[Region], boxes: NDArray[np.float64]
) -> dict[int, list[Region]]:
    """Gives value N to the Nth object, as VOC does, if each then lies in its box."""
    numbered = {region.value - 1: [region] for region in regions}
    is_vocs = [folded(mask.parent.name) for mask in masks] == ["segmentationobject"]
    if not is_vocs or numbered.keys() != set(range(len(boxes))):
        return {}
    fit = all(_inside(r, boxes[r.value - 1]).sum() >= _MOSTLY * r.pixels.sum() for r in regions)
    return numbered if fit else {}


def _share_out(
    regions: list[Region], boxes: NDArray[np.float64]
) -> tuple[dict[int, list[Region]], int]:
    """Returns each box's regions, and how many no box has. A value may mean an object or a class.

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
    """Tells whether a region's pixels reach across most of a box, as its own object's would."""
    if not iou(region.box, box):
        return False
    top, left, bottom, right = bounds_of(_inside(region, box), (0, 0))
    return bool((bottom - top) * (right - left) >= _FILLED * np.prod(box[2:] - box[:2]))
