"""The label map that names a model's classes."""

import contextlib
from dataclasses import replace
from pathlib import Path

from harness.config.document import Document, Field, parse
from harness.config.label_map import read_label_map
from harness.config.paths import resolve
from harness.config.schema import active, chosen
from harness.config.source import Source
from harness.deploy import layout
from harness.deploy.formats import ExportFormat
from harness.deploy.label_lists import LABELS, count_classes, names_by_line
from harness.findings.finding import Finding, HarnessError, ReportFindings, errors_in
from harness.specs.architectures import ARCHITECTURES
from harness.text import plural


def label_map_of(config: Field) -> Path | None:
    readers = [*(config / "eval_input_reader").items()[:1], config / "train_input_reader"]
    files = (file for reader in readers for file in resolve(reader / "label_map_path").files)
    return next(map(Path, files), None)


def find_label_map(model: Path) -> Path | None:
    """Ours lies in the export. One from the OD API has the path in its config, or an app's list."""
    export = model.resolve().parent
    for path in (model / layout.LABEL_MAP, export / layout.LABEL_MAP):
        if path.is_file():
            return path
    named = label_map_of(config.root) if (config := config_beside(model)) else None
    return named or (export / LABELS if (export / LABELS).is_file() else None)


def config_beside(model: Path) -> Document | None:
    with contextlib.suppress(HarnessError):
        return parse(Source.read(model.resolve().parent / layout.CONFIG))
    return None


def names_of_export(
    format: ExportFormat, model: Path, given: Path | None, report: ReportFindings
) -> dict[int, str]:
    """Reads them from the file that the user gave, else from the model, else from beside it."""
    count = format.num_classes(model)
    if not given and (packed := format.labels(model)).strip():
        if not (misfit := _misfit(model, count_classes(packed, is_packed=True), count)):
            return names_by_line(packed, is_packed=True)
        report([misfit])
    config = config_beside(model)
    if count is None and config and chosen(config.message.model) in ARCHITECTURES:
        count = active(config.message.model).num_classes
    labels = given or find_label_map(model)
    return read_names_or_list(labels, model, report, count, is_given=bool(given))


def read_names_or_list(
    labels: Path | None,
    model: Path,
    report: ReportFindings,
    num_classes: int | None = None,
    *,
    is_given: bool = False,
) -> dict[int, str]:
    """From a label map, which people also save as .txt, or from an app's list."""
    if not labels or labels.suffix.lower() != ".txt" or "{" in (text := Source.read(labels).text):
        return read_names(labels, model, report)
    if not (misfit := _misfit(labels, count_classes(text), num_classes)):
        return names_by_line(text)
    if is_given:
        raise HarnessError(replace(misfit, severity="error"))
    report([misfit])
    return {}


def _misfit(labels: Path, listed: int | None, num_classes: int | None) -> Finding | None:
    if listed is None or not num_classes or listed == num_classes:
        return None
    return Finding(
        code="label-count-differs",
        severity="warning",
        message=f"this list has {plural(listed, 'name')}, and the model has "
        f"{plural(num_classes, 'class')}, so the list is not used",
        file=str(labels),
        details=(
            "a list names classes by their lines, so one missing or extra line shifts all after it",
            "fix: give --label_map the label map that the model was trained with, or a list with "
            "a line for each class; write ??? for a class that is not used",
        ),
    )


def read_names(label_map: Path | None, model: Path, report: ReportFindings) -> dict[int, str]:
    if not label_map:
        warning = Finding(
            code="class-names-missing",
            severity="warning",
            message="no label map was found, so classes will go by number",
            file=str(model),
            details=("fix: name one with --label_map",),
        )
        report([warning])
        return {}
    parsed, findings = read_label_map(label_map)
    if parsed is None:
        raise HarnessError(*errors_in(findings))
    return parsed.names
