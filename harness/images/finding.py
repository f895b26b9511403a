"""Finding image files: which names are images', and every file below a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

# HEIC cannot be read. It is listed so that a folder from a phone is not passed over in silence.
IMAGE_SUFFIXES = frozenset(
    [
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff"),
        *(".jp2", ".j2k", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif"),
    ]
)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def files_below(
    folder: Path,
    on_error: Callable[[OSError], None],
    is_skipped: Callable[[Path], bool] = lambda _: False,
) -> Iterator[Path]:
    """Lists every file that is not hidden, in order. It follows links, to each folder once.

    `is_skipped` is asked about each subfolder.
    """
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        visible = (name for name in sorted(folders) if not name.startswith("."))
        folders[:] = [name for name in visible if not is_skipped(Path(parent, name))]
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))
