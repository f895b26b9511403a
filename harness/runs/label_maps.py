"""A run folder's copies of its label maps, which keep the class names with the weights.

run.json's `label_maps` gives, for each path that the run's config has named, the name of its copy.
"""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from harness.config.document import Field, parse
from harness.config.paths import KEYPOINT_MAP, path_fields, resolve
from harness.config.source import Source
from harness.config.syntax import quote
from harness.findings.reporter import Reporter
from harness.storage.files import replacing
from harness.text import short_path


def read_label_maps(source: Source) -> dict[str, bytes]:
    """Returns each label map's bytes by its path in the config, training's first."""
    found = ((field.value, resolve(field).files) for field in label_map_fields(source))
    return {path: Path(files[0]).read_bytes() for path, files in found if files}


def name_copies(folder: Path, contents: dict[str, bytes], kept: dict[str, str]) -> dict[str, str]:
    """Chooses each copy's name, sparing the user's own label maps. `kept` are the copies so far."""
    names: dict[bytes, str] = {}
    for content in dict.fromkeys(contents.values()):
        others = (f"label_map.run{number or ''}.pbtxt" for number in itertools.count())
        names[content] = next(
            name
            for name in itertools.chain(["label_map.pbtxt"], others)
            if name not in names.values()
            and (name in kept.values() or not os.path.lexists(folder / name))
        )
    return {path: names[content] for path, content in contents.items()}


def write_copy(copy: Path, content: bytes, steps_done: int) -> None:
    if copy.exists():
        if copy.read_bytes() == content:
            return
        earlier = copy.with_suffix(f".until-{steps_done}.pbtxt")
        if steps_done and not earlier.exists():  # Else the one in between trained no saved step.
            copy.rename(earlier)
    with replacing(copy) as file:
        file.write(content)


def with_copies(source: Source, copies: dict[str, Path], reporter: Reporter) -> Source:
    """Names the copy of each label map that is gone."""
    edits, reasons = [], {}
    for field in label_map_fields(source):
        if (copy := _copy_for(field, copies)) and not resolve(field).files:
            reasons[f"{field.value} is gone"] = copy
            edits.append(field.assign(quote(str(copy))))
    for reason, copy in reasons.items():
        reporter.info(f"{reason}, so the run's copy is read in its place: {short_path(str(copy))}")
    return source.edited(edits) if edits else source


def _copy_for(field: Field, copies: dict[str, Path]) -> Path | None:
    # The run knows absolute paths, and the user's own config may give a relative one.
    resolved = resolve(field)
    paths = (field.value, resolved.absolute, *resolved.tried)
    return next((copies[path] for path in paths if path in copies), None)


def label_map_fields(source: Source) -> Iterator[Field]:
    fields = path_fields(parse(source).root)
    return (field for field in fields if field.name in ("label_map_path", KEYPOINT_MAP))
