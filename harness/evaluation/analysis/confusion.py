"""The confusion matrix: which class each object was taken for."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from harness.evaluation.metrics.scored_image import MATCHING_IOU, ScoredImage
from harness.images.drawing import Pixels, font_for

NOTHING = 0  # as the true class of a false alarm, and as the detected class of a miss

Confusion = Counter[tuple[int, int]]  # by true class, then detected class

_MOST_CLASSES = 20
_LONGEST_NAME = 24
_GREEN, _RED = (20, 130, 70), (200, 50, 40)
_MARGIN = 12


def count_confusion(images: Iterable[ScoredImage], threshold: float) -> Confusion:
    """Counts pairs of classes. Detections over `threshold` take the nearest free object in turn."""
    counts: Confusion = Counter()
    for image in images:
        confident = int((image.detections.scores > threshold).sum())
        image = image._replace(detections=image.detections[:confident])
        pairs, is_free = image.pairs(MATCHING_IOU, crowds=True), image.is_required
        excused = set(pairs.detections[~is_free[pairs.objects]].tolist())
        # Where objects overlap, one of the detected class is the likelier meaning.
        pairs = pairs._replace(overlaps=pairs.overlaps + image.are_alike(pairs))
        claims = pairs.where(is_free[pairs.objects]).claimed()
        true_classes, is_free[[*claims.values()]] = image.truth.classes.tolist(), False
        for row, detected in enumerate(image.detections.classes.tolist()):
            if row in claims:
                counts[true_classes[claims[row]], detected] += 1
            elif row not in excused:
                counts[NOTHING, detected] += 1
        counts.update((missed, NOTHING) for missed in image.truth.classes[is_free].tolist())
    return counts


class Matrix(NamedTuple):
    """Rows are true classes: those shown, then the rest as one if there are any, then nothing."""

    shown: list[int]
    hidden: int
    table: list[list[int]]


def as_matrix(counts: Confusion, names: dict[int, str]) -> Matrix:
    shown = _worth_showing(counts, names)
    hidden = len(names) - len(shown)
    return Matrix(shown, hidden, _table(counts, shown, hidden))


def draw_confusion(counts: Confusion, names: dict[int, str], threshold: float) -> Pixels:
    """Draws the matrix. A cell's shade is its fraction of its row."""
    shown, hidden, table = as_matrix(counts, names)
    # The number tells apart names that are cut short, or that the font has no letters for.
    labels = [f"{class_id}: {_shortened(names[class_id])}" for class_id in shown]
    title = [f"Rows: truth. Columns: detections over {threshold:g}, at IoU 0.5."]
    if hidden:
        labels.append(f"(the other {hidden})")
        title.append(f"The {len(shown)} classes with most mistakes.")
    return _draw(table, [*labels, "(no object)"], [*labels, "(missed)"], title)


def _worth_showing(counts: Confusion, names: dict[int, str]) -> list[int]:
    mistakes: Counter[int] = Counter()
    for (true, detected), count in counts.items():
        if true != detected:
            mistakes.update({true: count, detected: count})
    worst = sorted(names, key=lambda n: (-mistakes[n], -counts[n, n]))
    return sorted(worst[:_MOST_CLASSES])


def _table(counts: Confusion, shown: list[int], hidden: int) -> list[list[int]]:
    size = len(shown) + bool(hidden) + 1
    places = {class_id: place for place, class_id in enumerate(shown)} | {NOTHING: size - 1}
    table = [[0] * size for _ in range(size)]
    for (true, detected), count in counts.items():
        # Where the other classes meet each other, only their mix-ups count.
        if true in places or true != detected:
            table[places.get(true, len(shown))][places.get(detected, len(shown))] += count
    return table


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _draw(table: list[list[int]], rows: list[str], columns: list[str], title: list[str]) -> Pixels:
    font = font_for(rows, 16 if len(rows) <= 10 else 13)
    widest_count = font.getlength(str(max(map(max, table))))
    cell = max(400 // len(rows), int(widest_count) + 8, 30)
    label_width = int(max(map(font.getlength, rows + columns))) + _MARGIN
    left, top = _MARGIN + label_width, _MARGIN + 24 * len(title) + label_width
    width = max(left + cell * len(rows), _MARGIN + int(max(map(font.getlength, title)))) + _MARGIN
    picture = Image.new("RGB", (width, top + cell * len(rows) + _MARGIN), "white")
    pen = ImageDraw.Draw(picture)
    for number, line in enumerate(title):
        pen.text((_MARGIN, _MARGIN + 24 * number), line, "black", font)
    for place, (row_label, column_label) in enumerate(zip(rows, columns, strict=True)):
        pen.text((left - 6, top + cell * (place + 0.5)), row_label, "black", font, "rm")
        strip = Image.new("RGB", (label_width, cell), "white")
        ImageDraw.Draw(strip).text((6, cell / 2), column_label, "black", font, "lm")
        picture.paste(strip.rotate(90, expand=True), (left + cell * place, top - label_width))
    for row, row_counts in enumerate(table):
        for column, count in enumerate(row_counts):
            x, y = left + cell * column, top + cell * row
            shade = 0.1 + 0.9 * count / sum(row_counts) if count else 0
            hue = _GREEN if row == column and row < _MOST_CLASSES else _RED
            fill = tuple(round(255 + (channel - 255) * shade) for channel in hue)
            pen.rectangle((x, y, x + cell, y + cell), fill, outline="lightgray")
            if count:
                ink = "white" if shade > 0.7 else "black"
                pen.text((x + cell / 2, y + cell / 2), str(count), ink, font, "mm")
    return np.asarray(picture)
