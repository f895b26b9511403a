"""Looking through a data set's folders, and the names that its paths are compared by."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from harness.findings.finding import stop
from harness.findings.system import advice
from harness.images.finding import files_below
from harness.images.finding import is_image as is_image

# Images and their annotations lie at the same place in two such folders.
PARALLEL_FOLDERS = ("images", "labels", "jpegimages", "annotations")

# Such words say what a folder holds, and not which part of the set it is.
ANNOTATION_WORD = re.compile(r"annotations?|annots?|anns?|labels?|label_\d|xmls?", re.IGNORECASE)
_PHOTO_WORD = re.compile(r"(jpe?g|png)?(images?|imgs?)|photos?|pictures?|pics?|frames?|rgb|image_2")
_PLAIN_WORD = re.compile(r"data(sets?)?|files|jpe?gs?|pngs?|jsons?|txts?|b?box(es)?")
_VERSIONED = re.compile(r"(.+)[-_. ]v(?:er|ersion)?[-_ ]?\d+(?:[._]\d+)*")  # labels_v2
_USUAL_SPLIT = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<trainval>trainval)|(?P<val>val(?:id|idation)?|eval)"
    r"|(?P<test>test(?:ing)?)|(?P<dev>dev))\d*",
    re.IGNORECASE,
)


def folded(name: str) -> str:
    """Normalises a name, since Windows ignores letter case and macOS stores accents apart."""
    return unicodedata.normalize("NFC", name).casefold()


def stem_of(name: str) -> str:
    """Returns a path's last part, without an image's suffix. Other dots are part of the name."""
    path = Path(name.replace("\\", "/"))
    return folded(path.stem if is_image(path) else path.name)


def parts_of(path: str | Path) -> list[str]:
    """Splits a path from any system into folded parts, without "." and ".."."""
    return [part for part in re.split(r"[/\\]", folded(str(path))) if part.strip(".")]


def split_kind(name: str) -> str | None:
    """Returns "val" for valid or val2017, and so on, or None for a name that is no split's."""
    return match.lastgroup if (match := _USUAL_SPLIT.fullmatch(name)) else None


def words_in(path: Path, folders: list[str]) -> list[str]:
    """Lists the names that a file goes by, from its outermost folder to its own last word."""
    stem = folded(path.stem)
    words = [*folders, stem, *re.split(r"[\W_]+", stem)]
    return [
        w for word in words for w in (word, word.rstrip("0123456789")) if w == word or split_kind(w)
    ]


def words_of(name: str) -> list[str]:
    return [word for word in re.split(r"[\W_]+", name) if word]


@lru_cache(maxsize=2**12)
def holds_photographs(folder: str) -> bool:
    """Tells whether a folded name is that of a folder of images, such as train_imgs."""
    words = [folder, *(word.rstrip("0123456789") for word in words_of(folder))]
    return any(map(_PHOTO_WORD.fullmatch, words))


@lru_cache(maxsize=2**12)
def telling_name(folder: str) -> str:
    """Returns the part of a name that says which images it has: "cam1" for cam1_labels."""

    def is_plain(word: str) -> bool:
        return any(kind.fullmatch(word) for kind in (_PHOTO_WORD, ANNOTATION_WORD, _PLAIN_WORD))

    words = [] if is_plain(folder) else [word for word in words_of(folder) if not is_plain(word)]
    return "_".join((word.isalpha() and split_kind(word)) or word for word in words)


def telling_names(folders: Iterable[str]) -> tuple[str, ...]:
    """Returns the telling names of the folders that are not splits."""
    return tuple(name for name in map(telling_name, folders) if name and not split_kind(name))


@lru_cache(maxsize=2**12)
def tags_of(folders: tuple[str, ...]) -> frozenset[str]:
    """Returns the names that these folders go by: val2017 also goes by val."""
    return frozenset(telling_names(folders)).union(*(split_tags([name]) for name in folders))


def split_tags(folders: Sequence[str]) -> set[str]:
    """Returns the names of the innermost folder that is a split."""
    for name in reversed(folders):
        if words := [word for word in words_of(telling_name(name)) if split_kind(word)]:
            return {*words, *filter(None, map(split_kind, words))}
    return set()


def with_cameras(folders: Iterable[str]) -> list[str]:
    """Returns the telling names, and rgb and image_2 too, which are not thermal or image_3."""

    def camera(name: str) -> str:
        return "rgb" if name == "image_2" or "rgb" in words_of(name) else ""

    return [own for name in folders if (own := "".join(telling_names([name])) or camera(name))]


def unversioned(folder: str) -> str:
    """Returns "labels" for labels_v2, whose number is the annotations' version and no camera's."""
    match = _VERSIONED.fullmatch(folder)
    return match[1] if match else folder


def unnumbered(names: Iterable[str]) -> set[str]:
    return {re.sub(r"\d+", "0", name) for name in names}


class Folder:
    """Listed only once, and only if that is needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._names: dict[str, list[str]] = {}

    @cached_property
    def files(self) -> list[Path]:
        """Lists every file that is not hidden, in order. It follows links."""
        return list(_walk(self.path))

    def names_above(self, file: str | Path) -> list[str]:
        """Returns the folded names of the folders that lead from this one to a file."""
        if (parent := os.path.dirname(file)) not in self._names:
            steps = Path(os.path.relpath(parent or os.curdir, self.path)).parts
            self._names[parent] = [folded(step) for step in steps]
        return self._names[parent]


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        message, remedy = f"cannot list it: {error.strerror}", f"fix: {advice(error)}"
        raise stop("file-unreadable", message, remedy, file=str(error.filename))

    return files_below(folder, refuse, lambda path: path.name == "__MACOSX")


def data_root(path: Path) -> Path:
    """Returns the folder that should hold the images too."""
    folder = path if path.is_dir() else path.parent
    whole = Path(os.path.abspath(folder))
    for steps_up, part in enumerate([whole, whole.parent], 1):
        if ANNOTATION_WORD.fullmatch(part.name):
            return Path(os.path.normpath(folder.joinpath(*[os.pardir] * steps_up)))
    return folder
