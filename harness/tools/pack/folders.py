"""Looking through a data set's folders, and giving each sample its image file."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from harness.findings.finding import errors_in, stop
from harness.findings.render import plural, short_path
from harness.findings.system import advice
from harness.tools.pack.samples import AnnotationSet, Place, Sample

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

_LARGEST_FRACTION = 1.5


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


def data_root(path: Path) -> Path:
    """The folder that should hold the images too."""
    folder = path if path.is_dir() else path.parent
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


def attach_images(annotations: AnnotationSet, images: ImageFinder) -> None:
    owners: dict[str, Sample] = {}
    kept = []
    for sample in annotations.samples:
        if sample.name and sample.in_pixels:
            _find(sample, images)
        elif sample.name and not sample.image:
            _missing(sample, images)
        first = owners.setdefault(os.path.abspath(sample.image), sample) if sample.image else sample
        if first is not sample and _is_same_entry(first, sample):
            first.objects += sample.objects
            first.findings += sample.findings
            continue
        if first is not sample:
            # Either could be the rightful owner, so neither is trusted.
            for one, other in ((first, sample), (sample, first)):
                file, line = short_path(other.place.file), other.place.line
                where = f"{file}:{line}" if line else file
                message = f"{short_path(str(sample.image))} is also claimed by {where}"
                one.findings.append(one.place.invalid(message, "give each image one annotation"))
        kept.append(sample)
    annotations.samples = kept


def _is_same_entry(first: Sample, second: Sample) -> bool:
    """As when some rows of a CSV file say a.jpg and others A.JPG."""
    names = {os.path.normpath(folded(s.name).replace("\\", "/")) for s in (first, second)}
    return first.place.file == second.place.file and len(names) == 1 and first.size == second.size


def _find(sample: Sample, images: ImageFinder) -> None:
    found = images.find(sample.name, Path(sample.place.file))
    if len(found) == 1:
        sample.image = found[0]
        if is_image(Path(sample.name)) and not folded(sample.name).endswith(folded(found[0].name)):
            message = f'there is no "{sample.name}", so {short_path(str(found[0]))} is used'
            sample.findings.append(sample.place.assumed(message))
    elif found:
        message = f'"{sample.name}" could be {" or ".join(short_path(str(p)) for p in found[:3])}'
        sample.findings.append(sample.place.invalid(message, "name its folder with --images"))
    else:
        _missing(sample, images)


def _missing(sample: Sample, images: ImageFinder) -> None:
    message = f'there is no image "{sample.name}" for it under {os.path.abspath(images.root)}'
    remedy = "fix: put it there, or name the images' folder with --images"
    sample.findings.append(sample.place.finding("error", "image-missing", message, remedy))


def notice_fractions(annotations: AnnotationSet) -> None:
    """A format that is meant for pixels is sometimes filled with fractions of the image."""
    samples = [sample for sample in annotations.samples if sample.in_pixels and sample.objects]
    values = (value for sample in samples for item in sample.objects for value in item.box)
    if samples and all(value <= _LARGEST_FRACTION for value in values):
        for sample in samples:
            sample.in_pixels = False
        message = "no coordinate is much above 1, so they are read as fractions, not as pixels"
        annotations.findings.append(samples[0].place.assumed(message))


def notice_unannotated(annotations: AnnotationSet) -> None:
    """Images that lie among the annotated ones. Call it only when every split is being packed."""
    used = {os.path.abspath(sample.image) for sample in annotations.samples if sample.image}
    folders = sorted({Path(path).parent for path in used})
    left = [p for f in folders for p in sorted(f.iterdir()) if str(p) not in used and is_image(p)]
    left = [path for path in left if not path.name.startswith(".")]
    if left and not any(errors_in(sample.findings) for sample in annotations.samples):
        message = f"{plural(len(left), 'image')} with no annotation will not be packed"
        detail = f"the first is {left[0].name}; to pack one as background, list it with no box"
        place = Place(str(left[0].parent))
        annotations.findings.append(place.finding("note", "image-not-annotated", message, detail))
