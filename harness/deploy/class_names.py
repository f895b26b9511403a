"""The label map that names a model's classes."""

import contextlib
from pathlib import Path

from harness.config.document import Field, parse
from harness.config.label_map import read_label_map
from harness.config.paths import resolve
from harness.config.source import Source
from harness.deploy import layout
from harness.findings.finding import Finding, HarnessError, ReportFindings, errors_in


def label_map_of(config: Field) -> Path | None:
    readers = [*(config / "eval_input_reader").items()[:1], config / "train_input_reader"]
    files = (file for reader in readers for file in resolve(reader / "label_map_path").files)
    return next(map(Path, files), None)


def find_label_map(model: Path) -> Path | None:
    """Ours lies in the export. One from the OD API has only the path in its config."""
    export = model.resolve().parent
    for path in (model / layout.LABEL_MAP, export / layout.LABEL_MAP):
        if path.is_file():
            return path
    with contextlib.suppress(HarnessError):
        return label_map_of(parse(Source.read(export / layout.CONFIG)).root)
    return None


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
