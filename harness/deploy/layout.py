"""An export's folder: what it holds, and putting one in place whole beside the user's files."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from harness.deploy.formats import FORMATS
from harness.findings.finding import Finding, stop
from harness.runtime import signals

CHECKPOINT = "checkpoint"
CONFIG = "pipeline.config"
LABEL_MAP = "label_map.pbtxt"
MANIFEST = "export.json"

_MODELS = [name for format in reversed(FORMATS) for name in format.files]
# In the order of arrival, so that a folder with a SavedModel has all the rest.
_ENTRIES = (MANIFEST, CONFIG, LABEL_MAP, CHECKPOINT, *_MODELS)


def write_manifest(folder: Path, facts: dict[str, Any]) -> None:
    """Its digests tell a later export which files are safe to replace."""
    files = {name: _digest(folder / name) for name in _files_in(folder, _ENTRIES)}
    (folder / MANIFEST).write_text(json.dumps(facts | {"sha256": files}, indent=2) + "\n")


def export_holding(path: Path) -> Path | None:
    """The export that wrote this file or folder."""
    for entry in (path, *path.parents) if path.exists() else ():
        if entry.name in _ENTRIES and (entry.parent / MANIFEST).is_file():
            return entry.parent
    return None


def changes_in(model: Path) -> list[Finding]:
    """A runtime cannot tell damaged weights in a file. TensorFlow can, in a SavedModel."""
    recorded = _recorded_digests(model.parent).get(model.name)
    if not (recorded and model.is_file() and recorded != _digest(model)):
        return []
    warning = Finding(
        code="export-changed",
        severity="warning",
        message=f"this is not the file that was exported: its SHA-256 differs from {MANIFEST}'s",
        file=str(model),
        details=("fix: unless you edited it, it is damaged; copy it again, or export again",),
    )
    return [warning]


def require_apart(out: Path, inputs: Iterable[Path]) -> None:
    """Stops if a new export in `out` would replace something that it is made from."""
    places = [out.resolve() / name for name in _replaced(out, ())]
    for path in inputs:
        if any(map(path.resolve().is_relative_to, places)):
            message = "this is an input of the export, and the export would replace it"
            raise stop("output-exists", message, "fix: choose another --out", file=str(path))


def require_replaceable(out: Path, models: Collection[str], *, overwrite: bool) -> None:
    """`models` are the names that the new export's formats need."""
    if os.path.lexists(out) and not out.is_dir():
        message = "this is not a folder, and an export is one"
        raise stop("output-exists", message, "fix: choose another --out", file=str(out))
    digests = _recorded_digests(out)
    for name in _files_in(out, _replaced(out, models)):
        path = out / name
        if name == MANIFEST and digests:
            continue
        if name not in digests:
            message = "an export needs this place, and harness export did not write what is there"
        elif path.is_symlink() or _digest(path) != digests[name]:
            message = "this file has changed since it was exported, and a new export would lose it"
        else:
            continue
        raise stop(
            "output-exists", message, "fix: choose another --out, or move it", file=str(path)
        )
    if digests and not overwrite:
        remedy = "fix: choose another --out, or pass --overwrite"
        raise stop("output-exists", "an export is already here", remedy, file=str(out))


def publish(built: Path, hidden: Path, out: Path, *, overwrite: bool) -> None:
    """Puts all of `built` in `out`, or leaves `out` as it was."""
    new, old = hidden / "new", hidden / "old"
    shutil.move(built, new)
    models = os.listdir(new)
    require_replaceable(out, models, overwrite=overwrite)  # It may have changed during the export.
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        new.rename(out)
        return
    old.mkdir()
    moves = [(out / name, old / name) for name in reversed(_replaced(out, models))]
    moves += [(new / name, out / name) for name in _ENTRIES]
    with signals.held_back(), contextlib.ExitStack() as undo:
        for source, target in moves:
            if source.exists():
                source.rename(target)
                undo.callback(target.rename, source)
        undo.pop_all()


def _replaced(out: Path, models: Collection[str]) -> list[str]:
    """A model that the user converted stays, unless the new export needs its name."""
    ours = {*models, *(name.partition("/")[0] for name in _recorded_digests(out))}
    return [name for name in _ENTRIES if name in ours or name not in _MODELS]


def _files_in(folder: Path, entries: Collection[str]) -> list[str]:
    """Every file or link under these names."""
    paths = [path for name in entries for path in (folder / name, *(folder / name).glob("**/*"))]
    files = (p for p in paths if p.is_symlink() or (p.exists() and not p.is_dir()))
    return [path.relative_to(folder).as_posix() for path in files]


def _recorded_digests(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / MANIFEST).read_bytes())["sha256"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
