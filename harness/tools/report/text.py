"""The report on one or more runs, and its tables and sentences for the terminal and the page."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.evaluation.analysis.confusion import as_matrix
from harness.evaluation.metrics.names import MAP, headline
from harness.findings.finding import Finding
from harness.runs.changes import Difference
from harness.text import plural, printable, short_path, table
from harness.tools.report.analysis import MAP_50, Analysis, ClassScore, RecordPlace
from harness.tools.report.result import Curve, RunReport
from harness.tools.report.review import Review

# By their keys in JSON.
ERROR_KINDS = {
    "wrong_class": ("wrong class", "on an object of another class"),
    "poor_box": ("poor box", "the right class, at an IoU from 0.1 to 0.5"),
    "class_and_box": ("class and box", "both of those"),
    "duplicate": ("duplicate", "on an object that is found already"),
    "background": ("background", "on no labelled object"),
    "missed": ("missed", "an object with no detection near it"),
}
_WIDTH = 80
_MOST_CLASSES = 15
_MOST_ROWS = 30
_LISTED = 5
_CURVE_POINTS = 8
_LONGEST_NAME = 32


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    runs: list[RunReport]
    differences: list[Difference]  # between the runs' configs
    findings: list[Finding]
    review: Review | None = None  # with --to

    @property
    def is_comparable(self) -> bool:
        """Returns whether every run was scored on the same images and labels."""
        scored = [run.analysis.evaluation.dataset for run in self.runs if run.analysis]
        return len(scored) == len(self.runs) and len({data.fingerprint for data in scored}) == 1

    def __repr__(self) -> str:
        return "\n".join(report_lines(self))

    def to_json(self) -> dict[str, Any]:
        return {
            **({"review": self.review._asdict()} if self.review else {}),
            "runs": [run.to_json() for run in self.runs],
            "differences": [difference._asdict() for difference in self.differences],
            "findings": [finding.to_json() for finding in self.findings],
        }


class Row(NamedTuple):
    label: str
    values: list[float | None]  # one for each run
    best: float | None


def number(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def heading(run: RunReport) -> str:
    # The OD API numbers its checkpoints in turn, and not by step.
    which = f"at step {run.step:,}" if any(run.curves) else run.checkpoint.name
    text = f"the {'best' if run.is_best else 'newest'} checkpoint, {which}"
    if run.analysis:
        objects = plural(sum(row.objects for row in run.classes), "object")
        text += f", on {plural(len(run.analysis.by_image), 'image')} with {objects}"
    if run.left_out:
        text += f" ({plural(run.left_out, 'training image')} left out)"
    if run.on_training_images:
        text += " (on training images, so the scores are too high)"
    return text


def figures(run: RunReport) -> dict[str, float | None]:
    """Returns the main scores. Without records, they are those that the run logged."""
    if not (found := run.analysis):
        name, value = headline(run.metrics)
        return {"mAP" if name == MAP else name: value, "mAP@.50": run.metrics.get(MAP_50)}
    return {"mAP": found.map, "mAP@.50": found.map_50, "mAP on training images": found.training_map}


def weakest_first(found: Analysis) -> list[ClassScore]:
    """Returns the classes that have objects to find, in order of AP."""
    return sorted((row for row in found.classes if row.objects), key=lambda row: row.ap or 0)


def ranking(report: Report, mark: str) -> str:
    """Says what marks the best of a row, or why nothing does."""
    return mark if report.is_comparable else "not ranked, as their records or classes differ"


def side_by_side(report: Report) -> list[Row]:
    """Returns a row for each score. Its best is None if all are alike or cannot be ranked."""
    columns, signs = [], {"threshold": 0, "mAP on training images": 0}
    for run in report.runs:
        column = figures(run)
        if kept := run.threshold:
            column |= {"threshold": kept.score, "F1": kept.f1}
            column |= {"precision": kept.precision, "recall": kept.recall}
        costs = {f"cost of {ERROR_KINDS[kind][0]}": cost for kind, cost in run.errors.items()}
        signs |= dict.fromkeys(costs, -1)
        columns.append(column | costs | {f"AP of {r.name}": r.ap for r in run.classes if r.objects})
    rows, is_comparable = [], report.is_comparable
    for label in dict.fromkeys(label for column in columns for label in column):
        values, sign = [column.get(label) for column in columns], signs.get(label, 1)
        known = {value for value in values if value is not None}
        is_ranked = is_comparable and sign and len(set(map(number, known))) > 1
        rows.append(Row(label, values, (max if sign > 0 else min)(known) if is_ranked else None))
    return rows


def report_lines(report: Report) -> list[str]:
    sections = _one(report.runs[0]) if len(report.runs) == 1 else _several(report)
    lines = [line for section in sections if section for line in ("", *section)]
    return [printable(line) for line in lines[1:]]


def _one(run: RunReport) -> Iterator[list[str]]:
    scores = (
        f"{name} {number(value)}" for name, value in figures(run).items() if value is not None
    )
    yield [f"{run.model_dir}: {heading(run)}", *filter(None, ["; ".join(scores)])]
    yield _curves(run)
    if found := run.analysis:
        yield from (_classes(found), _errors(found), _scores(found), _confusion(found))
        yield from (_worst_images(found), _doubts(found))
    yield ["Next steps", *_steps(run)]


def _several(report: Report) -> Iterator[list[str]]:
    numbers = [f"run {n}" for n in range(1, len(report.runs) + 1)]
    yield [f"{n}: {r.model_dir}, {heading(r)}" for n, r in zip(numbers, report.runs, strict=True)]
    rows = [
        [
            _short(row.label),
            *(number(v) + " *"[v is not None and v == row.best] for v in row.values),
        ]
        for row in side_by_side(report)
    ]
    scores = _table([["", *(f"{n} " for n in numbers)], *rows[:_MOST_ROWS]])
    yield [
        f"Scores ({ranking(report, '* is the best')})",
        *scores,
        *_rest(len(rows) - _MOST_ROWS, "class"),
    ]
    lines = ["Config lines that differ" if report.differences else "The configs are the same."]
    for path, values in report.differences:
        lines.append(f"  {path}")
        lines += (f"    {n}: {value or '-'}" for n, value in zip(numbers, values, strict=True))
    yield lines
    for name, run in zip(numbers, report.runs, strict=True):
        yield [f"Next steps for {name}", *_steps(run)]


def _curves(run: RunReport) -> list[str]:
    curves = run.curves
    if not (logged := curves.map if len(curves.map) > 1 else curves.training_loss or curves.map):
        return []
    spacing = math.ceil(len(logged) / _CURVE_POINTS)
    steps = sorted(step for step, _ in logged[::-spacing])

    def means(curve: Curve) -> Iterator[str]:
        """Yields each span's mean, since one step's loss is mostly noise."""
        for start, end in zip([0, *steps], steps, strict=False):
            values = [value for step, value in curve if start < step <= end]
            yield number(sum(values) / len(values) if values else None)

    rows = [
        ["step", *(f"{step:,}" for step in steps)],
        ["training loss", *means(curves.training_loss)],
    ]
    for name, curve in {"evaluation loss": curves.evaluation_loss, "mAP": curves.map}.items():
        rows += [[name, *map(number, map(dict(curve).get, steps))]] if curve else []
    return ["Curves", *_table(rows)]


def _classes(found: Analysis) -> list[str]:
    scored = weakest_first(found)
    rows = [
        [
            _short(row.name),
            *map(number, (row.ap, row.ap_50, row.precision, row.recall)),
            f"{row.objects:,}",
            "-" if row.training_boxes is None else f"{row.training_boxes:,}",
        ]
        for row in scored[:_MOST_CLASSES]
    ]
    head = ["", "AP", "AP@.50", "precision", "recall", "objects", "training boxes"]
    lines = [*_table([head, *rows]), *_rest(len(scored) - len(rows), "class")]
    if absent := len(found.classes) - len(scored):
        lines.append(f"  Not scored, with no object to find: {plural(absent, 'class')}.")
    return ["Classes, the weakest first", *lines]


def _errors(found: Analysis) -> list[str]:
    kinds = sorted(found.errors, key=lambda kind: -found.errors[kind])
    rows = [
        [ERROR_KINDS[k][0], number(found.errors[k]), f"{found.error_counts[k]:,}"] for k in kinds
    ]
    head, *lines = _table([["", "cost", "count"], *rows])
    lines = [f"{line}  {ERROR_KINDS[kind][1]}" for line, kind in zip(lines, kinds, strict=True)]
    return ["Errors: what each kind costs in mAP@.50, and its count at the threshold", head, *lines]


def _scores(found: Analysis) -> list[str]:
    best, tenths = found.threshold, found.by_score[10:100:10]
    title = (
        f"Threshold: {best.score:g}, for precision {best.precision:.3f}, "
        f"recall {best.recall:.3f} and F1 {best.f1:.3f}"
    )
    if not best.f1:
        title = f"Threshold: no detection is right at any score, so it stays at {best.score:g}"
    rows: dict[str, list[float | None]] = {
        "score": [row.score for row in tenths],
        "precision": [row.precision if row.recall else None for row in tenths],
        "recall": [row.recall for row in tenths],
        "F1": [row.f1 for row in tenths],
    }
    return [title, *_table([[name, *(number(v, 2) for v in row)] for name, row in rows.items()])]


def _confusion(found: Analysis) -> list[str]:
    present = {n: found.names[n] for pair in found.confusion for n in pair if n}
    if len(present) > _MOST_CLASSES:
        lines = [
            f'  {count:>5,}  "{found.names[true]}" taken for "{found.names[detected]}"'
            for true, detected, count in found.mix_ups[:_MOST_CLASSES]
        ]
        return ["Confusion: the most common mix-ups at the threshold", *(lines or ["  none"])]
    shown, _, matrix = as_matrix(found.confusion, present)
    labels = [*(f"{n} {_short(present[n])}" for n in shown), "no object"]
    rows = [
        [label, *(str(count or ".") for count in counts)]
        for label, counts in zip(labels, matrix, strict=True)
    ]
    title = "Confusion at the threshold: the truth by row, and the detected class by column"
    return [title, *_table([["", *map(str, shown), "missed"], *rows])]


def _worst_images(found: Analysis) -> list[str]:
    lines = [
        f"  {_where(image.place)}: {image.wrong:,} wrong, {image.not_found:,} not found"
        for image in found.worst_images[:_LISTED]
    ]
    return ["Worst images", *lines] if lines else []


def _doubts(found: Analysis) -> list[str]:
    lines = [f"  {_where(doubt.place)}: {doubt.message}" for doubt in found.doubts[:_LISTED]]
    rest = _rest(len(found.doubts) - len(lines), "label")
    return ["Labels that are probably wrong", *lines, *rest] if lines else []


def _steps(run: RunReport) -> Iterator[str]:
    for place, step in enumerate(run.next_steps, 1):
        yield f"  {place}. {step.title}"
        for text in (step.evidence, step.action):
            lines = textwrap.wrap(
                printable(text), _WIDTH - 5, break_long_words=False, break_on_hyphens=False
            )
            yield from (f"     {line}" for line in lines)
        if step.command:  # On one line, so that it can be pasted.
            yield f"       {step.command}"


def _where(place: RecordPlace) -> str:
    name = f', "{place.filename}"' if place.filename else ""
    return f"{short_path(place.file)}, record {place.record}{name}"


def _rest(count: int, noun: str) -> list[str]:
    return [f"  and {plural(count, f'more {noun}')}; see --format json"] if count > 0 else []


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    return table(rows, indent="  ")
