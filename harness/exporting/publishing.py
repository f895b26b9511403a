"""Putting a complete export in place, without losing a file of the user's."""

import contextlib
import json
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from harness.findings.finding import stop
from harness.inference.manifest import ENTRIES, FORMAT_FILES, MANIFEST, digest, recorded_digests
from harness.runtime import signals


def write_manifest(folder: Path, facts: dict[str, Any]) -> None:
    """Writes export.json. Its digests tell a later export which files are safe to replace."""
    files = {name: digest(folder / name) for name in _files_in(folder, ENTRIES)}
    (folder / MANIFEST).write_text(json.dumps(facts | {"sha256": files}, indent=2) + "\n")


def require_apart(out: Path, inputs: Iterable[Path]) -> None:
    """Stops if a new export in `out` would replace something that it is made from."""
    places = [out.resolve() / name for name in _replaced(out, ())]
    for path in inputs:
        if any(map(path.resolve().is_relative_to, places)):
            message = "this is an input of the export, and the export would replace it"
            raise stop("output-exists", message, "fix: choose another --out", file=str(path))


def require_replaceable(out: Path, models: Collection[str], *, overwrite: bool) -> None:
    """Stops unless an export that needs the names in `models` can go in `out` with no loss."""
    if os.path.lexists(out) and not out.is_dir():
        message = "this is not a folder, and an export is one"
        raise stop("output-exists", message, "fix: choose another --out", file=str(out))
    digests = recorded_digests(out)
    for name in _files_in(out, _replaced(out, models)):
        path = out / name
        if name == MANIFEST and digests:
            continue
        if name not in digests:
            message = "an export needs this place, and harness export did not write what is there"
        elif path.is_symlink() or digest(path) != digests[name]:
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
    moves += [(new / name, out / name) for name in ENTRIES]
    with signals.held_back(), contextlib.ExitStack() as undo:
        for source, target in moves:
            if source.exists():
                source.rename(target)
                undo.callback(target.rename, source)
        undo.pop_all()


def _replaced(out: Path, models: Collection[str]) -> list[str]:
    """Lists what a new export replaces. A model that the user converted stays, if it can."""
    ours = {*models, *(name.partition("/")[0] for name in recorded_digests(out))}
    return [name for name in ENTRIES if name in ours or name not in FORMAT_FILES]


def _files_in(folder: Path, entries: Collection[str]) -> list[str]:
    """Lists every file or link under these names."""
    paths = [path for name in entries for path in (folder / name, *(folder / name).glob("**/*"))]
    files = (p for p in paths if p.is_symlink() or (p.exists() and not p.is_dir()))
    return [path.relative_to(folder).as_posix() for path in files]
