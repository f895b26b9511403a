"""The label map that names an export's classes."""

from pathlib import Path

from harness.config.document import Field
from harness.config.label_map import read_label_map
from harness.config.paths import resolve
from harness.findings.finding import Finding, HarnessError, errors_in


def label_map_of(config: Field) -> Path | None:
    readers = [*(config / "eval_input_reader").items()[:1], config / "train_input_reader"]
    files = (file for reader in readers for file in resolve(reader / "label_map_path").files)
    return next(map(Path, files), None)


def read_names(label_map: Path) -> dict[int, str]:
    parsed, findings = read_label_map(label_map)
    if parsed is None:
        raise HarnessError(*errors_in(findings))
    return parsed.names


def names_missing(place: Path) -> Finding:
    return Finding(
        code="class-names-missing",
        severity="warning",
        message="no label map was found, so classes will go by number",
        file=str(place),
        details=("fix: name one with --label_map",),
    )
