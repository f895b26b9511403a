"""A report as one HTML page, which loads nothing and runs nothing."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from harness.boxes import to_xywh
from harness.evaluation.analysis.confusion import as_matrix
from harness.evaluation.analysis.errors import Verdict
from harness.text import plural
from harness.tools.pages import jpeg_url, render
from harness.tools.report import text
from harness.tools.report.analysis import Analysis, BadImage, ClassScore, Doubt, RecordPlace, Split
from harness.tools.report.precision_recall import precision_by_recall
from harness.tools.report.result import RunReport
from harness.tools.report.text import Report

Points = Sequence[tuple[float, float]]

WIDTH, HEIGHT = 420, 230
LEFT, RIGHT, TOP, BOTTOM = 56, 400, 12, 204
_FRAME = {
    "WIDTH": WIDTH,
    "HEIGHT": HEIGHT,
    "LEFT": LEFT,
    "RIGHT": RIGHT,
    "TOP": TOP,
    "BOTTOM": BOTTOM,
}

_MOST_POINTS = 150
_MOST_DOTS = 30
_TICKS = 4
_PICTURE_SIDE, _CLOSE_UP_SIDE = 640, 320
_CLOSE_UP_CONTEXT = 3  # times the box's longer side
# The pictures of the doubts hold this many pixels at most, so more doubts get smaller ones.
_CLOSE_UP_PIXELS, _LEAST_CLOSE_UP_SIDE = 100 * _CLOSE_UP_SIDE**2, 100
_DRAWN_DOUBTS = _CLOSE_UP_PIXELS // _LEAST_CLOSE_UP_SIDE**2
_MOST_BOXES, _MOST_CAPTIONS = 100, 12


class Line(NamedTuple):
    label: str
    colour: int
    points: Points
    has_dots: bool


class Chart(NamedTuple):
    title: str
    note: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marker: float | None  # an vertical line


def chart(
    title: str,
    note: str,
    series: Mapping[str, Points],
    marker: float | None = None,
    *,
    zooms: bool = False,
    top: float = -math.inf,
) -> Chart | None:
    """Lays out a chart, if it has points. With `zooms`, values far above 0 fill the height.

    The y axis reaches at least `top`.
    """
    thinned = {label: _thinned(points) for label, points in series.items()}
    if not (every := [point for points in thinned.values() for point in points]):
        return None
    xs, ys = zip(*every, strict=True)
    x_ticks = _ticks(0, max(xs))
    y_ticks = _ticks(min(ys) if zooms and min(ys) > max(ys) / 2 else min(0, *ys), max(top, *ys))

    def across(x: float) -> float:
        return round(float(np.interp(x, (x_ticks[0], x_ticks[-1]), (LEFT, RIGHT))), 1)

    def up(y: float) -> float:
        return round(float(np.interp(y, (y_ticks[0], y_ticks[-1]), (BOTTOM, TOP))), 1)

    lines = [
        Line(label, colour, [(across(x), up(y)) for x, y in points], len(points) <= _MOST_DOTS)
        for colour, (label, points) in enumerate(thinned.items())
        if points
    ]
    x_labels = [(across(x), f"{x:,.10g}") for x in x_ticks]
    y_labels = [(up(y), f"{y:.4g}") for y in y_ticks]
    return Chart(title, note, lines, x_labels, y_labels, None if marker is None else across(marker))


def _thinned(points: Points) -> Points:
    """Returns means of neighbours, so that a long run's page is small and its loss is readable."""
    if len(points) <= _MOST_POINTS:
        return points
    return [tuple(part.mean(0)) for part in np.array_split(np.array(points), _MOST_POINTS)]


def _ticks(low: float, high: float) -> list[float]:
    """Returns round numbers, from at most `low` to at least `high`."""
    if high - low <= 1e-6 * abs(high):
        low, high = min(low, 0), max(high, 0) or 1
    least = (high - low) / (_TICKS + 1)
    unit = 10.0 ** math.floor(math.log10(least))
    gap = next(unit * n for n in (1, 2, 5, 10) if unit * n >= least * 0.999)
    first, last = math.floor(low / gap + 1e-6), math.ceil(high / gap - 1e-6)
    return [n * gap for n in range(first, last + 1)]


class DrawnBox(NamedTuple):
    kind: str  # right, wrong or missed
    caption: str
    x: float
    y: float
    width: float
    height: float


class ImageCard(NamedTuple):
    place: RecordPlace
    message: str
    url: str
    size: tuple[int, int]  # width and height
    boxes: list[DrawnBox]


class Cell(NamedTuple):
    total: int
    shade: float  # its fraction of its row
    is_right: bool


def render_page(report: Report) -> str:
    runs = report.runs
    return render(
        "report/page.html",
        report=report,
        tables=text,
        frame=_FRAME,
        compared=[
            chart(
                "mAP",
                "by step",
                {f"{n}. {r.model_dir}": r.curves.map for n, r in enumerate(runs, 1)},
            )
        ],
        curves_of=_curves,
        scores_of=_scores,
        matrix_of=_matrix,
        worst_of=lambda found: [_worst(found, image) for image in found.worst_images],
        class_curve_of=_class_curve,
        doubts_of=lambda found: _close_ups(found.doubts[:_DRAWN_DOUBTS]),
        most_captions=_MOST_CAPTIONS,
    )


def _curves(run: RunReport) -> list[Chart | None]:
    curves = run.curves
    losses = {"training": curves.training_loss, "evaluation": curves.evaluation_loss}
    return [
        chart("mAP", "by step; the vertical line is this checkpoint", {"": curves.map}, run.step),
        chart("Loss", "by step; compare trends, not levels", losses, zooms=True),
        chart("Learning rate", "by step", {"": curves.learning_rate}),
    ]


def _scores(found: Analysis) -> Chart | None:
    rows = found.by_score
    series = {
        "precision": [(row.score, row.precision) for row in rows if row.recall],
        "recall": [(row.score, row.recall) for row in rows],
        "F1": [(row.score, row.f1) for row in rows],
    }
    note = "by the lowest score kept, at IoU 0.5; the vertical line is the best F1"
    return chart("Precision, recall and F1", note, series, found.threshold.score)


def _class_curve(found: Analysis, row: ClassScore) -> Chart | None:
    points = precision_by_recall(found.judged, row.id)
    note = f"AP@.50 {text.number(row.ap_50)}, {plural(row.objects, 'object')}"
    return chart(row.name, note, {"": points}, row.recall, top=1)


def _matrix(found: Analysis) -> tuple[list[str], list[list[Cell]], int]:
    """Returns the classes' names, the cells, and how many classes share the last name."""
    present = {n: found.names[n] for pair in found.confusion for n in pair if n}
    shown, hidden, table = as_matrix(found.confusion, present)
    names = [present[n] for n in shown] + ([f"the other {hidden}"] if hidden else [])
    cells = [
        [
            Cell(n, n / max(sum(counts), 1), row == column < len(shown))
            for column, n in enumerate(counts)
        ]
        for row, counts in enumerate(table)
    ]
    return names, cells, hidden


def _worst(found: Analysis, bad: BadImage) -> ImageCard:
    image, judged = found.evaluation.images[bad.record_id], found.by_image[bad.record_id]
    picture = _picture(found.evaluation, bad.record_id)
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    is_wrong, not_found = judged.mistakes(found.threshold.score)
    is_right = (judged.verdicts == Verdict.RIGHT) & (judged.scores >= found.threshold.score)
    detections, truth, size = image.detections, image.truth, picture.size

    def detected(kind: str, rows: np.ndarray) -> list[DrawnBox]:
        return [
            _box(
                kind,
                f"{found.names[judged.classes[n]]} {judged.scores[n]:.2f}",
                detections.boxes[n],
                size,
            )
            for n in np.flatnonzero(rows)[:_MOST_BOXES]
        ]

    missed = [
        _box("missed", found.names[truth.classes[n]], truth.boxes[n], size)
        for n in np.flatnonzero(not_found)[:_MOST_BOXES]
    ]
    boxes = [*detected("right", is_right), *detected("wrong", is_wrong), *missed]
    message = f"{bad.wrong:,} wrong, {bad.not_found:,} not found"
    return ImageCard(bad.place, message, jpeg_url(picture), size, boxes)


def _close_ups(doubts: Sequence[Doubt]) -> list[ImageCard]:
    """Draws each doubt, and decodes each image once."""
    side = min(math.isqrt(_CLOSE_UP_PIXELS // len(doubts)), _CLOSE_UP_SIDE)
    by_image: dict[RecordPlace, list[int]] = defaultdict(list)
    for number, doubt in enumerate(doubts):
        by_image[doubt.place].append(number)
    cards: dict[int, ImageCard] = {}
    for numbers in by_image.values():
        picture = _picture(doubts[numbers[0]].split, doubts[numbers[0]].suspect.record_id)
        cards |= {number: _close_up(doubts[number], picture, side) for number in numbers}
    return [cards[number] for number in range(len(doubts))]


def _close_up(doubt: Doubt, picture: Image.Image, side: int) -> ImageCard:
    size = np.array(picture.size[::-1])
    corners = np.reshape(doubt.suspect.box, (2, 2)) * size
    sides = np.minimum(max(_CLOSE_UP_CONTEXT * np.ptp(corners, axis=0).max(), 64), size).astype(int)
    start = np.clip(corners.mean(0) - sides / 2, 0, size - sides).astype(int)
    height, width = np.maximum(sides * side // sides.max(), 1).tolist()
    (top, left), (bottom, right) = start.tolist(), (start + sides).tolist()
    picture = picture.resize((width, height), box=(left, top, right, bottom))
    kind = "wrong" if doubt.suspect.kind == "unlabelled" else "missed"
    box = _box(kind, "", ((corners - start) / sides).ravel(), picture.size)
    return ImageCard(doubt.place, doubt.message, jpeg_url(picture), picture.size, [box])


def _picture(split: Split, record_id: int) -> Image.Image:
    return Image.fromarray(split.dataset.pixels(record_id))


def _box(kind: str, caption: str, corners: np.ndarray, size: tuple[int, int]) -> DrawnBox:
    return DrawnBox(kind, caption, *to_xywh(corners, size[::-1]).round(1).tolist())
