"""Where the images of a set that we wrote came from, since it keeps them all in one folder."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.annotations.files import read_bytes
from harness.storage.files import write_text

_NAME = ".origins"
_DEEPEST = 3  # folders, as in images/train/


def write_origins(folder: Path, origins: dict[str, str]) -> None:
    """Stores each image's earlier path by its path from `folder`."""
    write_text(folder / _NAME, json.dumps(origins, indent=0))


def original_paths(images: Iterable[Path]) -> Iterator[str]:
    """Yields each image's whole path, or the one that it had before we wrote it into a set."""
    by_folder: dict[Path, dict[str, str]] = {}
    for image in (Path(os.path.abspath(image)) for image in images):
        found = image.as_posix()
        for folder in image.parents[:_DEEPEST]:
            if folder not in by_folder:
                file = folder / _NAME
                by_folder[folder] = json.loads(read_bytes(file)) if file.is_file() else {}
            if by_folder[folder]:
                found = by_folder[folder].get(image.relative_to(folder).as_posix(), found)
        yield found
