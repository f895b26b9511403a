"""Looking through a data set's folders."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from harness.findings.finding import stop
from harness.findings.system import advice

IMAGE_SUFFIXES = frozenset(
    [
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp"),
        *(".tif", ".tiff", ".jp2", ".avif", ".heic", ".ppm", ".pgm"),
    ]
)
_NOT_DATA = re.compile(r"\.|__MACOSX$|Segmentation(Class|Object)")
_ANNOTATION_FOLDER = re.compile(r"annotations?|annots?|anns?|labels?|xmls?", re.IGNORECASE)
_USUAL_SPLIT = re.compile(
    r"(train(ing|val)?|val(id|idation)?|eval|test(ing)?|dev)\d*", re.IGNORECASE
)


def folded(name: str) -> str:
    """Windows ignores letter case in file names, and macOS stores accents apart."""
    return unicodedata.normalize("NFC", name).casefold()


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def stem_of(name: str) -> str:
    """A name's last part, less an image's suffix. Other dots are part of the name."""
    path = Path(name.replace("\\", "/"))
    return folded(path.stem if is_image(path) else path.name)


def walk(folder: Path) -> Iterator[Path]:
    """Every file, in order, through links, but for hidden ones and segmentation masks."""

    def refuse(error: OSError) -> None:
        message, remedy = f"cannot list it: {error.strerror}", f"fix: {advice(error)}"
        raise stop("file-unreadable", message, remedy, file=str(error.filename))

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _NOT_DATA.match(name))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def data_root(source: Path) -> Path:
    """The folder that should hold the images too."""
    folder = source if source.is_dir() else source.parent
    whole = Path(os.path.abspath(folder))
    for steps_up, part in enumerate([whole, whole.parent], 1):
        if _ANNOTATION_FOLDER.fullmatch(part.name):
            return Path(os.path.normpath(folder.joinpath(*[os.pardir] * steps_up)))
    return folder


def folder_names(path: Path, root: Path) -> list[str]:
    return [folded(part) for part in Path(os.path.relpath(path, root)).parts[:-1]]


def words_in(path: Path, root: Path) -> set[str]:
    """The names by which --split may pick this file."""
    stem = folded(path.stem)
    words = {stem, *re.split(r"[\W_]+", stem), *folder_names(path, root)}
    return words | {word.rstrip("0123456789") for word in words if _USUAL_SPLIT.fullmatch(word)}


def usual_splits(words: Iterable[str]) -> list[str]:
    return sorted(set(filter(_USUAL_SPLIT.fullmatch, words)))


class ImageFinder:
    """Finds an image whose name has another letter case, suffix or folder than was written."""

    def __init__(self, root: Path, *, is_given: bool) -> None:
        self.root = root
        self.is_given = is_given

    @cached_property
    def images(self) -> list[Path]:
        return list(filter(is_image, walk(self.root)))

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in self.images:
            by_stem[folded(path.stem)].append(path)
        return by_stem

    def find(self, name: str, annotation: Path) -> list[Path]:
        """The best matches: none, one, or several that are as good as each other."""
        written = Path(name.replace("\\", "/"))
        bases = [self.root] if self.is_given else [annotation.parent, self.root]
        if not (self.is_given and written.is_absolute()):
            for base in bases:
                if os.path.isfile(base / written):
                    return [base / written]
        folders = {folded(part) for part in written.parts[:-1]}
        hints = words_in(Path(os.path.abspath(annotation)), Path(os.path.abspath(os.sep)))

        def fit(path: Path) -> tuple[int, ...]:
            own = set(folder_names(path, self.root))
            is_named = folded(path.name) == folded(written.name)
            is_usual = bool(own & {"images", "jpegimages"})
            is_beside = path.parent == annotation.parent
            return len(own & folders), is_beside, len(own & hints), is_named, is_usual

        fits = {path: fit(path) for path in self._by_stem.get(stem_of(name), [])}
        return [path for path, score in fits.items() if score == max(fits.values())]
