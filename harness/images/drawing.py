"""Drawing boxes, masks, keypoints and captions on images."""

import colorsys
import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from harness.boxes import to_xyxy
from harness.images.masks import patches
from harness.structures import Detections, Instances
from harness.text import printable

Pixels = npt.NDArray[np.uint8]

_SHORTEST, _LONGEST = 320, 800  # of a picture's long side, so that its labels can be read
_GOLDEN_TURN = 0.618034
_GAP = 6
_MOST_LABELS = 100  # on a picture that was scaled down, as more would hide it
_FARTHEST_POINT = 10  # in images. One that is farther off is not drawn.
_BAND_PIXELS = 2**24
_MASK_OPACITY = 110  # of 255

_FONT_SIZE, _MARGIN = 18, 5

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_ALPHABETS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_IDEOGRAPHS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc")
_FIRST_IDEOGRAPH = "\u2e80"


class _Band(NamedTuple):
    """Some rows of a picture, or all of them."""

    picture: Image.Image
    top: int
    size: tuple[int, int]  # the whole picture's height and width

    def row(self, y: float) -> float:
        return y // 1 - self.top


def draw_boxes(
    pixels: Pixels,
    objects: Instances | Detections,
    names: dict[int, str],
    *,
    keep_size: bool = False,
    edges: Sequence[tuple[int, int]] = (),
) -> Pixels:
    """Does `picture_of`, and returns [height, width, 3]."""
    return np.asarray(picture_of(pixels, objects, names, keep_size=keep_size, edges=edges))


def picture_of(
    pixels: Pixels,
    objects: Instances | Detections,
    names: dict[int, str],
    *,
    keep_size: bool = False,
    edges: Sequence[tuple[int, int]] = (),
    tile_side: int | None = None,
) -> Image.Image:
    """Draws on `pixels` of [height, width, 3], with earlier objects over later ones.

    `edges` are pairs of keypoints to join. Lines and labels suit the image, or one of its tiles.
    """
    picture = Image.fromarray(pixels)
    side = max(picture.size)
    scale = 1 if keep_size else min(max(side, _SHORTEST), _LONGEST) / side
    width, height = (max(1, round(side * scale)) for side in picture.size)
    if scale != 1:  # Even at the same size, it would copy an image that may be very large.
        picture = picture.resize((width, height))
    unit = round(min(side, tile_side or side) * scale)
    is_crowded = scale < 1 and len(objects) > _MOST_LABELS
    _draw(_Band(picture, 0, (height, width)), objects, names, unit, edges, is_crowded=is_crowded)
    return picture


def draw_in_place(
    pixels: Pixels, objects: Detections, names: dict[int, str], tile_side: int | None = None
) -> None:
    """Turns `pixels` into their `picture_of` at the same size, with no copy of the whole."""
    height, width = size = pixels.shape[0], pixels.shape[1]
    unit, rows = min(max(size), tile_side or max(size)), max(1, _BAND_PIXELS // width)
    # A keypoint can be anywhere, and a label is within two lines of its box.
    reach = np.inf if objects.keypoints is not None else 4 * _font_size(unit)
    spans = objects.boxes[:, ::2].clip(0, 1) * height
    starts, ends = spans.min(1) - reach, spans.max(1) + reach
    for top in range(0, height, rows):
        band = _Band(Image.fromarray(pixels[top : top + rows]), top, size)
        _draw(band, objects[(starts < top + rows) & (ends > top)], names, unit)
        pixels[top : top + rows] = np.asarray(band.picture)


def _font_size(unit: int) -> int:
    return max(11, unit // 45)


def _draw(
    band: _Band,
    objects: Instances | Detections,
    names: dict[int, str],
    unit: int,
    edges: Sequence[tuple[int, int]] = (),
    *,
    is_crowded: bool = False,
) -> None:
    """Draws lines and labels that suit a picture whose long side is `unit`."""
    if objects.masks is not None:
        _tint(band, objects)
    pen, font = ImageDraw.Draw(band.picture), font_for(names.values(), _font_size(unit))
    line = 1 if is_crowded else max(2, unit // 400)
    for row in reversed(range(len(objects))):
        left, top, right, bottom = to_xyxy(objects.boxes[row], band.size).tolist()
        class_id = int(objects.classes[row])
        suffix = f" {objects.scores[row]:.0%}" if isinstance(objects, Detections) else ""
        colour = _colour(class_id)
        x, y = max(0.0, left), max(0.0, top)
        corners = x, band.row(y), max(x, right), band.row(max(y, bottom))
        pen.rectangle(corners, outline=colour, width=line)
        if is_crowded:
            continue
        label = printable(names[class_id]) + suffix
        *_, text_width, text_height = pen.textbbox((0, 0), label, font=font)
        x = max(0.0, min(x, band.size[1] - text_width - 4))
        y = band.row(max(0.0, y - text_height - 1))
        pen.rectangle((x, y, x + text_width + 4, y + text_height + 1), fill=colour)
        pen.text((x + 2, y), label, fill="black", font=font)
    if objects.keypoints is not None:
        _mark(band, objects, line + 1, edges)


def _mark(
    band: _Band, objects: Instances | Detections, radius: int, edges: Sequence[tuple[int, int]]
) -> None:
    """Draws keypoints in a colour for each number, which shows a swapped left and right."""
    pen = ImageDraw.Draw(band.picture)
    is_shown = (np.abs(objects.keypoints) < _FARTHEST_POINT).all(-1)  # which NaN is not
    if isinstance(objects, Detections):
        is_shown &= objects.keypoint_scores > 0
    for row in reversed(range(len(objects))):
        places = [[x, band.row(y)] for y, x in (objects.keypoints[row] * band.size).tolist()]
        shown = {number: places[number] for number in np.flatnonzero(is_shown[row]).tolist()}
        for start, end in edges:
            if start in shown and end in shown:
                pen.line(shown[start] + shown[end], _colour(int(objects.classes[row])), radius - 1)
        for number, (x, y) in shown.items():
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), _colour(number), "black")


def _tint(band: _Band, objects: Instances | Detections) -> None:
    """Tints each mask, with a white rim that tells touching objects of one class apart."""
    picture = band.picture
    for row in reversed(range(len(objects))):
        if isinstance(objects, Detections):
            [((rows, columns), pixels)] = patches(objects[row : row + 1], band.size)
            corner, mask = (columns.start, rows.start), Image.fromarray(pixels)
        else:
            whole = Image.fromarray(objects.masks[row] > 0)
            corner, mask = (0, 0), whole.resize(band.size[::-1], Image.Resampling.NEAREST)
        if extent := mask.getbbox():
            left, top, right, bottom = extent
            mask = mask.crop((left - 1, top - 1, right + 1, bottom + 1)).convert("L")
            place = int(corner[0] + left - 1), int(corner[1] + top - 1) - band.top
            shade = mask.point([0] * 255 + [_MASK_OPACITY])
            picture.paste(_colour(int(objects.classes[row])), place, shade)
            picture.paste("white", place, mask.filter(ImageFilter.FIND_EDGES))


def beside_truth(
    pixels: Pixels,
    detections: Detections,
    truth: Instances,
    names: dict[int, str],
    min_score: float,
    most: int,
    edges: Sequence[tuple[int, int]] = (),
) -> Pixels:
    """Draws detections on the left, and the ground truth on the right. A `most` of 0 is all."""
    shown = detections[detections.scores > min_score][: most or None]
    return tile(
        [draw_boxes(pixels, side, names, edges=edges) for side in (shown, truth)], columns=2
    )


def tile(pictures: Sequence[Pixels], columns: int) -> Pixels:
    height, width = (max(picture.shape[axis] for picture in pictures) + _GAP for axis in (0, 1))
    rows = -(-len(pictures) // columns)
    sheet = np.full((rows * height - _GAP, columns * width - _GAP, 3), 255, np.uint8)
    for number, picture in enumerate(pictures):
        top, left = number // columns * height, number % columns * width
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return sheet


def _colour(class_id: int) -> tuple[int, ...]:
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(class_id * _GOLDEN_TURN % 1, 0.6, 1))


def captioned(picture: Pixels, text: str) -> Pixels:
    text, width = printable(text), picture.shape[1]
    length = ImageFont.load_default(_FONT_SIZE).getlength(text)
    size = max(1.0, _FONT_SIZE * min(1, (width - 4 * _MARGIN) / max(length, 1)))
    strip = Image.new("RGB", (width, _FONT_SIZE + 2 * _MARGIN), "white")
    ImageDraw.Draw(strip).text((_MARGIN, _MARGIN), text, "black", ImageFont.load_default(size))
    return np.concatenate([np.asarray(strip), picture])


def font_for(texts: Iterable[str], size: int) -> Font:
    """Chooses a font that has these characters. Pillow's own has no accents or other scripts."""
    highest = max("".join(texts), default="")
    if highest.isascii():
        return _first_installed((), size)
    files = _IDEOGRAPHS + _ALPHABETS if highest >= _FIRST_IDEOGRAPH else _ALPHABETS
    return _first_installed(files, size)


@functools.cache
def _first_installed(files: tuple[str, ...], size: int) -> Font:
    for file in files:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(file, size)
    return ImageFont.load_default(size)
