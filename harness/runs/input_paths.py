"""The files behind a config, a checkpoint or an export, which no output may replace."""

import glob
from collections.abc import Iterator
from pathlib import Path

from harness.config.document import parse
from harness.config.paths import path_fields, resolve
from harness.config.source import Source
from harness.runs.checkpoints import run_folder_of
from harness.storage.files import is_url

_OF_A_RUN = (
    *("run.json", "metrics.jsonl", "findings.jsonl", "history.jsonl", "hardest.json", "patch.diff"),
    *("pipeline*.config", "*.pbtxt", "checkpoint", "ckpt-*", "*/ckpt-*", "best*/best.json"),
    *("*/events.out.*", "console.log", "tracking.json", "tuning.json"),
)
_OF_AN_EXPORT = "export.json", "pipeline.config", "label_map.pbtxt", "labelmap.txt"


def of_config(source: Source) -> Iterator[Path]:
    """Yields the config's own file, and the local records, label maps and weights that it names."""
    yield Path(source.path)
    for field in path_fields(parse(source).root):
        for file in () if is_url(field.value) else resolve(field).files:
            yield from _with_prefix(Path(file))


def of_checkpoint(prefix: Path) -> Iterator[Path]:
    """Yields the checkpoint's files, and those that its run keeps."""
    yield from _with_prefix(prefix)
    folder = run_folder_of(prefix)
    for pattern in _OF_A_RUN:
        yield from folder.glob(pattern)


def of_model(model: Path) -> Iterator[Path]:
    """Yields an exported model's files, and those beside it that describe it."""
    yield from (model, *model.rglob("*"))
    yield from (model.absolute().parent / name for name in _OF_AN_EXPORT)


def _with_prefix(path: Path) -> Iterator[Path]:
    yield path
    for ending in (".index", ".data-*"):
        yield from path.parent.glob(glob.escape(path.name) + ending)
