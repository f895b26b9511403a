"""A scan as one HTML page, which loads nothing and runs nothing."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness.boxes import Floats
from harness.findings.finding import Finding, tally
from harness.records.codes import EXPLANATIONS
from harness.records.tiles import TiledDataset, View
from harness.rules.anchor_fit import Coverage, place_boxes
from harness.specs.resizers import Resizer
from harness.text import plural, short_path
from harness.tools.pages import jpeg_url, render
from harness.tools.scan.previews import preview
from harness.tools.scan.survey import Survey, SurveyedSplit
from harness.tools.scan.tables import class_table, describe_coverage

_SEVERITIES = ("error", "warning", "note")
_PICTURES_PER_CODE = 8
_ROWS_PER_CODE = 500
_SAMPLES = 8
_THUMBNAIL_SIDE = 320

_SIDE_EDGES = (8, 16, 32, 64, 128, 256, 512)
_SHAPES = ("under 1:4", "1:4 to 1:2", "1:2 to 2:3", "near square", "3:2 to 2:1", "2:1 to 4:1")
_SHAPE_EDGES = (1 / 4, 1 / 2, 2 / 3, 3 / 2, 2, 4)
_COUNTS = ("none", "1", "2 to 4", "5 to 9", "10 to 24", "25 to 100", "over 100")
_COUNT_EDGES = (1, 2, 5, 10, 25, 101)
_LISTED_SIZES = 7


class RecordCard(NamedTuple):
    place: str
    filename: str
    message: str
    picture: str | None  # its address
    caveat: str


class Section(NamedTuple):
    """All the findings of one code."""

    code: str
    severity: str
    total: int
    summary: str
    advice: str
    general: list[Finding]
    cards: list[RecordCard]
    rows: list[Finding]  # the records that have no card
    left_out: int


class Bar(NamedTuple):
    label: str
    total: int
    marked: int = 0  # of the total


class Histogram(NamedTuple):
    title: str
    note: str
    bars: list[Bar]


def render_page(survey: Survey, coverage: Coverage | None) -> str:
    report, datasets = survey.report(), [split.dataset for split in survey.splits]
    return render(
        "scan/page.html",
        paths=survey.plan.paths,
        report=report,
        tally=tally(survey.grouped()),
        skipped=sum(int((~dataset.usable).sum()) for dataset in datasets),
        sections=_sections(survey),
        classes=class_table(survey),
        charts=_size_charts(survey.splits),
        coverage=coverage and describe_coverage(coverage),
        anchor_charts=_anchor_charts(coverage, survey.splits[0].names) if coverage else [],
        samples=_samples(survey),
    )


def _sections(survey: Survey) -> list[Section]:
    by_kind: dict[tuple[int, str], list[Finding]] = defaultdict(list)
    for finding in survey.grouped():
        by_kind[_SEVERITIES.index(finding.severity), finding.code].append(finding)
    sections = []
    for (rank, code), findings in sorted(by_kind.items()):
        records = [finding for finding in findings if finding.record is not None]
        shared = [fault for fault in survey.shared if fault.summary in findings]
        records += [member for fault in shared for member in fault.members]
        general = [finding for finding in findings if finding.record is None]
        summary, _, advice = EXPLANATIONS.get(code, "").partition("\n\n")
        cards = [
            _card(survey, f.file or "", f.record or 0, f.message)
            for f in records[:_PICTURES_PER_CODE]
        ]
        rows = records[len(cards) :][:_ROWS_PER_CODE]
        count, left_out = len(records) or len(general), len(records) - len(cards) - len(rows)
        sections.append(
            Section(code, _SEVERITIES[rank], count, summary, advice, general, cards, rows, left_out)
        )
    return sections


def _samples(survey: Survey) -> list[RecordCard]:
    """Boxes in the wrong place break no rule, so a person should see a few."""
    cards = []
    for split in survey.splits:
        dataset = split.examples(survey.plan.tiling)
        ids = np.flatnonzero(dataset.usable & (dataset.records["box_count"] > 0))
        wanted = min(len(ids), max(1, _SAMPLES // len(survey.splits)))
        for record_id in ids[np.linspace(0, len(ids) - 1, wanted).astype(int)].tolist():
            file, number = dataset.locate(record_id)
            boxes, view = plural(len(dataset.instances(record_id)), "box"), None
            if isinstance(dataset, TiledDataset):
                view = dataset.view(record_id)
                boxes += f" in {view}"
            cards.append(_card(survey, file.path, number, boxes, view))
    return cards


def _card(
    survey: Survey, path: str, number: int, message: str, view: View | None = None
) -> RecordCard:
    file = survey.files[path]
    reader = next(reader for reader in survey.plan.readers if path in reader.paths)
    drawn = preview(file.frame(number), reader.label_map, longest_side=_THUMBNAIL_SIDE, view=view)
    picture = jpeg_url(drawn.picture) if drawn else None
    place = f"{short_path(path)}, record {number}"
    return RecordCard(
        place, file.index.filename(number), message, picture, drawn.caveat if drawn else ""
    )


def _size_charts(splits: Sequence[SurveyedSplit]) -> list[Histogram]:
    datasets = [split.dataset for split in splits]
    sizes = sum((Counter(dataset.sizes) for dataset in datasets), Counter[tuple[int, int]]())
    if not sizes:
        return []
    bars = [Bar(f"{w} x {h}", count) for (h, w), count in sizes.most_common(_LISTED_SIZES)]
    if others := sizes.total() - sum(bar.total for bar in bars):
        bars.append(Bar(f"{len(sizes) - len(bars):,} others", others))
    counts = np.concatenate([dataset.records["box_count"][dataset.usable] for dataset in datasets])
    charts = [
        Histogram("Image sizes", "width x height, in pixels", bars),
        Histogram("Boxes per image", "images", _binned(counts, _COUNT_EDGES, _COUNTS)),
    ]
    placed = [place_boxes(dataset, Resizer()) for dataset in datasets if dataset.box_count]
    if not placed:
        return charts
    corners = np.concatenate([boxes.corners for boxes in placed])
    heights, widths = np.maximum(corners[:, 2:] - corners[:, :2], 1e-6).T
    shapes = _binned(widths / heights, _SHAPE_EDGES, (*_SHAPES, "over 4:1"))
    note = "side of a square of equal area, in stored pixels"
    return [
        *charts,
        Histogram("Box sizes", note, _by_side(np.sqrt(widths * heights))),
        Histogram("Box shapes", "width to height", shapes),
    ]


def _anchor_charts(found: Coverage, names: dict[int, str]) -> list[Histogram]:
    sides, classes, unmatched = found.placed.sides, found.placed.classes, found.unmatched
    missed = {bar.label: bar.total for bar in _by_side(sides[unmatched])}
    by_size = [bar._replace(marked=missed[bar.label]) for bar in _by_side(sides)]
    totals, misses = Counter(classes.tolist()), Counter(classes[unmatched].tolist())
    worst = sorted(totals, key=lambda number: -misses[number] / totals[number])[: len(by_size)]
    by_class = [Bar(names.get(n, f"class {n}"), totals[n], misses[n]) for n in worst]
    return [
        Histogram("By size", "pixels after resizing; the unmatched are in red", by_size),
        Histogram("By class", "the worst first; the unmatched are in red", by_class),
    ]


def _by_side(sides: Floats) -> list[Bar]:
    between = [f"{low} to {high}" for low, high in itertools.pairwise(_SIDE_EDGES)]
    labels = [f"under {_SIDE_EDGES[0]}", *between, f"{_SIDE_EDGES[-1]} and over"]
    return _binned(sides, _SIDE_EDGES, labels)


def _binned(values: Floats, edges: Sequence[float], labels: Sequence[str]) -> list[Bar]:
    counts = np.bincount(np.searchsorted(edges, values, side="right"), minlength=len(labels))
    return [Bar(label, int(count)) for label, count in zip(labels, counts, strict=True)]
