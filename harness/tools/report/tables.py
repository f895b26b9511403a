"""The tables and sentences that the terminal and the page both show."""

from typing import NamedTuple

from harness.evaluation.metrics.names import MAP, headline
from harness.findings.render import plural
from harness.tools.report.analysis import MAP_50, Analysis, ClassScore
from harness.tools.report.result import Report, RunReport

# By their keys in JSON.
ERROR_KINDS = {
    "wrong_class": ("wrong class", "on an object of another class"),
    "poor_box": ("poor box", "the right class, at an IoU from 0.1 to 0.5"),
    "class_and_box": ("class and box", "both of those"),
    "duplicate": ("duplicate", "on an object that is found already"),
    "background": ("background", "on no labelled object"),
    "missed": ("missed", "an object with no detection near it"),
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
    """Without records, they are those that the run logged."""
    if not (found := run.analysis):
        name, value = headline(run.metrics)
        return {"mAP" if name == MAP else name: value, "mAP@.50": run.metrics.get(MAP_50)}
    return {"mAP": found.map, "mAP@.50": found.map_50, "mAP on training images": found.training_map}


def weakest_first(found: Analysis) -> list[ClassScore]:
    """Of the classes that have objects to find."""
    return sorted((row for row in found.classes if row.objects), key=lambda row: row.ap or 0)


def ranking(report: Report, mark: str) -> str:
    """Says what marks the best of a row, or why nothing does."""
    return mark if report.is_comparable else "not ranked, as they are not from the same records"


def side_by_side(report: Report) -> list[Row]:
    """A row's best is None if its values are all alike, or if they cannot be ranked."""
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
