"""A record's instance masks, with their checks: from their headers alone, and from their pixels.

Their faults count only where masks are read, so a detector of boxes loses no record to them.
"""

import contextlib
import enum
import hashlib
import io
import math
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from PIL import Image

from harness.boxes import to_pixels
from harness.findings.fault import Fault, errors_among, identify
from harness.findings.finding import Finding
from harness.images.decoding import decode_grey, open_png
from harness.specs.resizers import Size
from harness.text import plural

MASK_KEY = "image/object/mask"
# A box is often drawn a little inside its outline, and both are rounded.
BOX_MARGIN = 2
LEAST_INSIDE = 0.5  # of a mask's pixels, or it is not the mask of that box

Mask = npt.NDArray[np.bool_]

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_START = struct.Struct(">12x4sII")  # the first chunk's name, the width and the height


class MaskKind(enum.IntEnum):
    """Named and numbered as in a reader's `mask_type`."""

    NONE = 0
    NUMERICAL_MASKS = 1
    PNG_MASKS = 2

    @classmethod
    def of(cls, mask_type: int) -> "MaskKind":
        return cls(mask_type or cls.NUMERICAL_MASKS)  # Its 0 is DEFAULT.


class StoredMasks(NamedTuple):
    kind: MaskKind = MaskKind.NONE
    values: Sequence[Any] = ()  # a PNG for each box, or every pixel of every mask
    size: Size = (0, 0)  # the image's
    digest: int = 0  # of 64 bits

    def decode(self, row: int) -> Mask:
        """Decodes one mask to [height, width]. Its header must have passed."""
        if self.kind is MaskKind.PNG_MASKS:
            return decode_grey(self.values[row]) > 0
        pixels = math.prod(self.size)
        values = np.array(self.values[row * pixels : (row + 1) * pixels], np.float32)
        return values.reshape(self.size) > 0


def read_masks(feature: Any, size: Size, boxes: int) -> tuple[StoredMasks, list[Fault]]:
    """Reads a record's masks and checks their headers, without decoding them."""
    stored = feature.WhichOneof("kind")
    if not (stored and (values := getattr(feature, stored).value)):
        return StoredMasks(), []
    digest = int.from_bytes(hashlib.sha256(feature.SerializeToString()).digest()[:8], "little")
    if stored == "bytes_list":
        faults = _miscounted(len(values), boxes) or _one_each(
            (row, *fault) for row, data in enumerate(values) if (fault := _png_fault(data, size))
        )
        return StoredMasks(MaskKind.PNG_MASKS, values, size, digest), faults
    count, rest = divmod(len(values), math.prod(size))
    if stored != "float_list":
        faults = [Fault("mask-undecodable", f"{MASK_KEY} holds integers, not PNGs or floats")]
    elif rest:
        message = (
            f"{MASK_KEY} holds {len(values):,} numbers, where masks of {size[1]} x {size[0]} "
            f"pixels for its boxes take {boxes * math.prod(size):,}"
        )
        faults = [Fault("mask-wrong-size", message)]
    else:
        faults = _miscounted(count, boxes)
    return StoredMasks(MaskKind.NUMERICAL_MASKS, values, size, digest), faults


def check_masks(masks: StoredMasks, boxes: Iterable[tuple[int, Sequence[float]]]) -> list[Fault]:
    """Decodes the mask of each box, which comes with its row. Their headers must have passed."""
    if not masks.kind:
        return []
    return _one_each(
        (row, *fault) for row, box in boxes if (fault := _pixel_fault(masks, row, box))
    )


def as_png(mask: Mask) -> bytes:
    """Encodes a mask at one bit a pixel, which is several times quicker than at eight."""
    output = io.BytesIO()
    Image.fromarray(mask).save(output, "PNG")
    return output.getvalue()


def hidden_mask(png: bytes) -> tuple[Mask, str] | None:
    """Finds a mask that a PNG holds and its grey values do not show, and names where it is."""
    with contextlib.suppress(Exception):  # A damaged one has its own fault.
        shown, image = decode_grey(png) > 0, open_png(png)
        if shown.any() and not shown.all():
            return None
        if image.mode in ("LA", "RGBA"):
            alpha = np.asarray(image.getchannel("A")) > 0
            if alpha.any() and not alpha.all():
                return alpha, "the alpha channel"
            image = image.convert("RGB")
        values = np.asarray(np.atleast_3d(np.asarray(image)).any(-1))
        if values.any() and not (values.all() or shown.any()):
            return values, "values that are 0 as 8-bit grey"
    return None


def is_its_box(mask: Mask, box: Sequence[float]) -> bool:
    """Tells whether a mask is a filled rectangle with its box's edges."""
    if not mask.any():
        return False
    top, left, bottom, right = extent = _extent(mask)
    edges = to_pixels(box, mask.shape)
    return bool(mask[top:bottom, left:right].all() and (abs(edges - extent) <= BOX_MARGIN).all())


def masks_are_boxes(count: int, file: str) -> Finding:
    return Finding(
        code="masks-fill-boxes",
        severity="warning",
        message=f"every mask is its box, filled in ({plural(count, 'mask')} checked)",
        file=file,
        details=(
            "a model of masks would learn rectangles, and its mask scores would not show it",
            "fix: unless the objects are upright rectangles, draw outlines, or train on boxes",
        ),
    )


def _miscounted(masks: int, boxes: int) -> list[Fault]:
    code = "mask-missing" if masks < boxes else "mask-surplus"
    message = f"its masks and its boxes differ in number: {masks} and {boxes}"
    return [Fault(code, message)] if masks != boxes else []


def _png_fault(data: bytes, size: Size) -> tuple[str, str] | None:
    if not data:
        return "mask-missing", "holds no bytes"
    if not data.startswith(_PNG_SIGNATURE):
        what = identify(data) or f"of no known format (it starts {data[:8].hex(' ')})"
        damage = "has a damaged PNG header" if "PNG" in what else f"is {what}, not a PNG image"
        return "mask-undecodable", damage
    chunk, width, height = _PNG_START.unpack_from(data.ljust(_PNG_START.size))
    if chunk != b"IHDR" or len(data) < _PNG_START.size:
        return "mask-undecodable", "has a damaged PNG header"
    if (height, width) == size:
        return None
    code = "mask-transposed" if (width, height) == size else "mask-wrong-size"
    return code, f"is {width} x {height} pixels, and the image is {size[1]} x {size[0]}"


def _pixel_fault(masks: StoredMasks, row: int, box: Sequence[float]) -> tuple[str, str] | None:
    try:
        mask = masks.decode(row)
    except Exception as error:  # Pillow's readers raise all kinds on damaged bytes.
        damage = "cut short" if "truncated" in str(error).lower() else f"damaged ({error})"
        return "mask-undecodable", f"has PNG data that is {damage}"
    is_flat = not mask.any() or mask.all()
    if is_flat and masks.kind is MaskKind.PNG_MASKS and (hidden := hidden_mask(masks.values[row])):
        pixels = plural(int(hidden[0].sum()), "pixel")
        return (
            "mask-wrong-channel",
            f"has its {pixels} in {hidden[1]}, which training does not read",
        )
    if not mask.any():
        if min(np.subtract(box[2:], box[:2]) * mask.shape) <= 2 * BOX_MARGIN:
            return "mask-too-thin", "has no pixel above 0, in a very thin box; it is used as it is"
        return "mask-empty", "has no pixel above 0"
    if (inside := fraction_inside(mask, box)) >= LEAST_INSIDE:
        return None
    # Its shape cannot show this if the image is square, or if the mask is a flat list.
    can_be_transposed = masks.kind is MaskKind.NUMERICAL_MASKS or len(set(masks.size)) == 1
    if can_be_transposed and _is_drawn_around(mask.reshape(masks.size[::-1]).T, box):
        return "mask-transposed", "fits its box only with x and y swapped"
    return "mask-outside-box", f"has {1 - inside:.0%} of its pixels outside its box"


def fraction_inside(mask: Mask, box: Sequence[float]) -> float:
    edges = to_pixels(box, mask.shape)
    top, left = np.maximum(np.floor(edges[:2]) - BOX_MARGIN, 0).astype(int)
    bottom, right = (np.ceil(edges[2:]) + BOX_MARGIN).astype(int)
    return float(np.count_nonzero(mask[top:bottom, left:right]) / np.count_nonzero(mask))


def _extent(mask: Mask) -> tuple[int, int, int, int]:
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    return rows[0], columns[0], rows[-1] + 1, columns[-1] + 1


def _is_drawn_around(mask: Mask, box: Sequence[float]) -> bool:
    edges = to_pixels(box, mask.shape)
    slack = BOX_MARGIN + np.tile(edges[2:] - edges[:2], 2) / 10
    return bool((np.abs(edges - _extent(mask)) <= slack).all())


def _one_each(found: Iterable[tuple[int, str, str]]) -> list[Fault]:
    """Makes a fault for each code from rows, codes and complaints. Errors hide warnings."""
    by_code: dict[str, list[str]] = {}
    for row, code, complaint in found:
        by_code.setdefault(code, []).append(f"mask {row} {complaint}")
    faults = [
        Fault(code, first + (f"; likewise {len(others)} more" if others else ""))
        for code, (first, *others) in by_code.items()
    ]
    return errors_among(faults) or faults
