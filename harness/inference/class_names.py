"""The names of a model's classes and keypoints: from a label map, or from an app's list."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path

from harness.config import messages
from harness.config.document import Document, Field, parse
from harness.config.label_map import read_label_map
from harness.config.paths import resolve
from harness.config.schema import active, chosen
from harness.config.source import Source
from harness.findings.finding import Finding, HarnessError, ReportFindings, errors_in
from harness.inference.manifest import CONFIG, LABEL_MAP, LABELS, KeypointNames, is_as_exported
from harness.inference.runtimes import Runtime
from harness.specs.architectures import ARCHITECTURES, architecture_of
from harness.text import plural, printable

_NO_CLASS = "???"  # the background's line, and that of an id which the label map skips


def label_map_of(config: Field) -> Path | None:
    readers = [*(config / "eval_input_reader").items()[:1], config / "train_input_reader"]
    files = (file for reader in readers for file in resolve(reader / "label_map_path").files)
    return next(map(Path, files), None)


def _find_label_map(model: Path) -> Path | None:
    """Finds the export's own label map, else the one that its config names, else an app's list."""
    export = model.resolve().parent
    for path in (model / LABEL_MAP, export / LABEL_MAP):
        if path.is_file():
            return path
    named = label_map_of(config.root) if (config := config_beside(model)) else None
    return named or (export / LABELS if (export / LABELS).is_file() else None)


def config_beside(model: Path) -> Document | None:
    with contextlib.suppress(HarnessError):
        return parse(Source.read(model.resolve().parent / CONFIG))
    return None


def names_of_export(
    runtime: Runtime, model: Path, given: Path | None, own: dict[int, str], report: ReportFindings
) -> dict[int, str]:
    """Reads class names from the file that the user gave, else the model, else beside it.

    The `own` names of an export's file give way to that export's label map, which users may edit.
    """
    if own and not given and not (model.with_name(LABEL_MAP).is_file() and is_as_exported(model)):
        return own
    count = runtime.num_classes(model)
    if not given and (packed := runtime.labels(model)).strip():
        if not (mismatch := _count_differs(model, _count_classes(packed, is_packed=True), count)):
            return names_by_line(packed, is_packed=True)
        report([mismatch])
    config = config_beside(model)
    if count is None and config and chosen(config.message.model) in ARCHITECTURES:
        count = active(config.message.model).num_classes
    labels = given or _find_label_map(model)
    return read_names_or_list(labels, model, report, count, is_given=bool(given))


def read_names_or_list(
    labels: Path | None,
    model: Path,
    report: ReportFindings,
    num_classes: int | None = None,
    *,
    is_given: bool = False,
) -> dict[int, str]:
    """Reads a label map, which people also save as .txt, or an app's list."""
    if not labels or labels.suffix.lower() != ".txt" or "{" in (text := Source.read(labels).text):
        return read_names(labels, model, report)
    if not (mismatch := _count_differs(labels, _count_classes(text), num_classes)):
        return names_by_line(text)
    if is_given:
        raise HarnessError(replace(mismatch, severity="error"))
    report([mismatch])
    return {}


def _count_differs(labels: Path, listed: int | None, num_classes: int | None) -> Finding | None:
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
            message="no label map was found, so classes are named by their numbers",
            file=str(model),
            details=("fix: name one with --label_map",),
        )
        report([warning])
        return {}
    parsed, findings = read_label_map(label_map)
    if parsed is None:
        raise HarnessError(*errors_in(findings))
    return parsed.names


def keypoint_names(config: messages.Pipeline) -> KeypointNames:
    sets = architecture_of(config.model).keypoint_sets
    return {one.class_id: dict(zip(one.places, one.labels, strict=True)) for one in sets}


def as_lines(names: dict[int, str], num_classes: int, *, background: bool = False) -> str:
    lines = [_NO_CLASS] * background
    for n in range(1, num_classes + 1):
        lines.append(printable(names.get(n, "")).strip() or (_NO_CLASS if names else f"class {n}"))
    return "".join(f"{line}\n" for line in lines)


def names_by_line(text: str, *, is_packed: bool = False) -> dict[int, str]:
    """Returns the names by label map id, which is one more than a TFLite file's class.

    A list that `is_packed` in a model has exactly a line for each class.
    """
    if not is_packed and (names := _by_number(text)):
        return names
    lines = _class_lines(text, is_packed)
    return {n: line for n, line in enumerate(lines, 1) if line not in ("", _NO_CLASS)}


def _count_classes(text: str, *, is_packed: bool = False) -> int | None:
    """Counts the classes in a list. Returns None for numbered lines, which may skip some."""
    return len(_class_lines(text, is_packed)) if is_packed or not _by_number(text) else None


def _class_lines(text: str, is_packed: bool) -> list[str]:
    lines = [line.strip() for line in text.rstrip().splitlines()]
    if not is_packed and lines and lines[0].strip("_").lower() in (_NO_CLASS, "background"):
        del lines[0]
    return lines


def _by_number(text: str) -> dict[int, str]:
    """Reads a list whose lines are as Coral's: "0  person"."""
    lines = text.rstrip().splitlines()
    numbered = [re.fullmatch(r"([0-9]{1,9})[:\s]\s*(.+)", line.strip()) for line in lines]
    pairs = [(int(match[1]), match[2]) for match in numbered if match]
    if not pairs or len(pairs) < len(lines) or pairs[0][0] > 1:
        return {}
    return {number + 1 - pairs[0][0]: name for number, name in pairs}
