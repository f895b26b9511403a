"""Which samples a path in a list or a settings file means, though it may be another machine's."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from harness.annotations.files import read_text
from harness.annotations.folders import (
    PARALLEL_FOLDERS,
    folded,
    is_image,
    parts_of,
    split_kind,
    stem_of,
)
from harness.annotations.formats import AnnotationFormat
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Place, Sample, SplitPaths
from harness.findings.finding import Finding, HarnessError
from harness.text import short_path

Item = TypeVar("Item")

_ANNOTATION_SUFFIX = re.compile(r"\.(xml|json|txt)$")
_FLAGGED = re.compile(r"(.*\S)\s+(-1|0|1)")  # VOC's lists by class end in a flag.


class _Endings(Generic[Item]):
    """Finds what a path from another machine means, by the longest ending that one of ours has."""

    def __init__(self) -> None:
        self._items: dict[tuple[str, ...], dict[Item, None]] = defaultdict(dict)

    def add(self, parts: Sequence[str], item: Item) -> None:
        for start in range(len(parts)):
            self._items[tuple(parts[start:])][item] = None

    def find(self, parts: Sequence[str], shortest: int = 1) -> dict[Item, None]:
        endings = (tuple(parts[start:]) for start in range(len(parts) - shortest + 1))
        return next((self._items[ending] for ending in endings if ending in self._items), {})


class SampleLookup:
    def __init__(
        self,
        annotations: AnnotationSet,
        request: Request,
        format: AnnotationFormat,
        findings: list[Finding],
    ) -> None:
        self._annotations, self._request, self._format = annotations, request, format
        self._findings = findings
        self._files_under: dict[str, _Endings[Sample]] = {}

    @cached_property
    def texts(self) -> list[Path]:
        own = {sample.place.file for sample in self._annotations.samples}
        files = self._request.root.files
        return [path for path in files if path.suffix.lower() == ".txt" and str(path) not in own]

    @cached_property
    def _under(self) -> dict[str, dict[Sample, None]]:
        """Groups the samples by each folder that holds them, however deep, or their annotations."""
        under: dict[str, dict[Sample, None]] = defaultdict(dict)
        for sample in self._annotations.samples:
            for path in (sample.place.file, sample.image or sample.place.file):
                folder = os.path.abspath(path)
                while (parent := os.path.dirname(folder)) != folder:
                    under[folder := parent][sample] = None
        return dict(under)

    @cached_property
    def _folder_endings(self) -> _Endings[str]:
        endings = _Endings[str]()
        for folder in self._under:
            endings.add(_telling(parts_of(folder)), folder)
        return endings

    def _files_in(self, folder: Path | None) -> _Endings[Sample]:
        """Indexes a folder's samples by their files' paths, or all of them if it holds none."""
        key = os.path.abspath(folder) if folder and os.path.abspath(folder) in self._under else ""
        if key not in self._files_under:
            endings = self._files_under[key] = _Endings[Sample]()
            for sample in self._under[key] if key else self._annotations.samples:
                endings.add(_file_parts(os.path.abspath(sample.image or sample.name)), sample)
                if not self._format.is_one_file:
                    endings.add(_file_parts(os.path.abspath(sample.place.file)), sample)
        return self._files_under[key]

    def listed(self, lists: Iterable[Path], *, follows_flags: bool = True) -> Iterator[Sample]:
        for path in lists:
            # Several years of VOC may lie side by side, each with its own lists.
            above = (p.parent for p in path.parents if folded(p.name) == "imagesets")
            files = self._files_in(next(above, None))
            for number, line in enumerate(read_text(path, self._findings).split("\n"), 1):
                name, flag = _entry(line, files)
                if name and not (follows_flags and flag == "-1"):
                    place = Place(str(path), number)
                    sample = self._one(name, files, place)
                    yield sample if parts_of(name)[1:] else self._unless_namesake(sample, place)

    def _unless_namesake(self, sample: Sample, line: Place) -> Sample:
        """Refuses a training image for KITTI's test.txt, which means the one in testing/."""
        images, listing = self._request.images, Path(line.file)
        if not sample.image or (kind := split_kind(listing.stem)) != "test":
            return sample
        kinds = set(filter(None, map(split_kind, images.root.names_above(sample.image))))
        if kinds and kind not in kinds and (meant := self._test_images.get(stem_of(sample.name))):
            message = f"this line means {short_path(str(meant))}, which is not annotated"
            return Sample.unreadable(line.invalid(message, "pack a split that has annotations"))
        return sample

    @cached_property
    def _test_images(self) -> dict[str, Path]:
        images = self._request.images
        return {
            folded(path.stem): path
            for path in images.images
            if "test" in map(split_kind, images.root.names_above(path))
        }

    def _one(self, name: str, files: _Endings[Sample], place: Place) -> Sample:
        found, folder = files.find(_file_parts(name)), Path(place.file).absolute().parent
        if len(found) > 1:  # Of images with one name, it means the one at or under its own folder.
            near = self._files_in(folder).find(_file_parts(folder / name))
            found = near if len(near) == 1 and next(iter(near)) in found else found
        if len(found) == 1:
            return next(iter(found))
        message = f'"{name}" is not one of the annotated images'
        message = f'"{name}" could be any of {len(found)} images' if found else message
        return Sample.unreadable(place.invalid(message, "correct or remove this line"))

    def at_paths(self, name: str, split: SplitPaths) -> Iterator[Sample]:
        for written in split.paths:
            path = Path(written.replace("\\", "/"))
            # Roboflow writes ../train/images for a folder that lies beside data.yaml.
            undotted = Path(*(part for part in path.parts if part != os.pardir))
            tried = [Path(os.path.abspath(b / p)) for p in (path, undotted) for b in split.bases]
            if is_image(path):
                yield self._one(written, self._files_in(None), split.place)
            elif path.suffix.lower() == ".txt":
                if not (lists := [*filter(os.path.isfile, tried), *self._lists_like(written)]):
                    raise _not_there(name, written, split.place, tried)
                yield from self.listed(lists[:1])
            elif found := self._in_folder(written, tried):
                yield from found
            else:
                raise _not_there(name, written, split.place, tried)

    @cached_property
    def _text_endings(self) -> _Endings[Path]:
        endings = _Endings[Path]()
        for path in self.texts:
            endings.add(parts_of(path), path)
        return endings

    def _lists_like(self, written: str) -> list[Path]:
        return list(found) if len(found := self._text_endings.find(parts_of(written))) == 1 else []

    def _in_folder(self, written: str, tried: list[Path]) -> Iterable[Sample]:
        if exact := next((self._under[str(p)] for p in tried if str(p) in self._under), None):
            return exact
        if not (parts := _telling(parts_of(written))):
            return self._annotations.samples
        # images/val/day must not pass for images/train/day.
        shortest = next((n for n, part in enumerate(reversed(parts), 1) if split_kind(part)), 1)
        folders = self._folder_endings.find(parts, shortest)
        places = {folder: tuple(_telling(parts_of(folder))) for folder in folders}
        depth = min(map(len, places.values()), default=0)
        nearest = [folder for folder, place in places.items() if len(place) == depth]
        if len({places[folder] for folder in nearest}) != 1:
            return []
        members = {sample for folder in nearest for sample in self._under[folder]}
        return sorted(members, key=self._order.__getitem__)

    @cached_property
    def _order(self) -> dict[Sample, int]:
        return {sample: number for number, sample in enumerate(self._annotations.samples)}


def _telling(parts: Iterable[str]) -> list[str]:
    return [part for part in parts if part not in PARALLEL_FOLDERS]


def _file_parts(path: str | Path) -> list[str]:
    *folders, name = parts_of(path) or [""]
    return [*_telling(folders), stem_of(_ANNOTATION_SUFFIX.sub("", name))]


def _entry(line: str, files: _Endings[Sample]) -> tuple[str, str]:
    """Returns the image that a line of a list names, and its flag."""
    line = line.strip().strip('"')
    if not line or files.find(_file_parts(line)):
        return line, ""
    if flagged := _FLAGGED.fullmatch(line):
        return flagged[1], flagged[2]
    return "" if line.startswith("#") else line, ""


def _not_there(name: str, written: str, place: Place, tried: list[Path]) -> HarnessError:
    state = "holds no annotated image" if any(map(os.path.isdir, tried)) else "is not there"
    message = f'the split "{name}" is given as {written}, which {state}'
    looked = ", ".join(dict.fromkeys(short_path(str(path)) for path in tried))
    details = f"looked for {looked}, and any path that ends alike", "fix: correct that path"
    return HarnessError(place.finding("error", "split-not-found", message, *details))
