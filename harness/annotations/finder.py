"""Which photograph an annotation's path means.

An annotation gets an image only if its path can mean that image and no other. A name that exists
wins over any other suffix. A different folder in the annotation's own path is a different image.
"""

import filecmp
import itertools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from harness.annotations.folders import (
    Folder,
    folded,
    is_image,
    parts_of,
    split_kind,
    split_tags,
    stem_of,
    tags_of,
    telling_name,
    telling_names,
    unnumbered,
    unversioned,
    with_cameras,
)
from harness.annotations.photographs import Pictures, is_mask_file

# Label Studio puts eight hex digits before the name of an upload, and takes its spaces out.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
_UPLOAD_FOLDER = re.compile(r"(^|.*/)upload(/\d+)?$")
_MACHINE = re.compile(r"^\w\w+:/[^/]*|^\w:")  # a URL's host, or a drive
_ABSOLUTE = re.compile(r"/|\w+:/")
_MASK, _PREVIEW = "taken for a mask", "taken for a preview"
_ELSEWHERE = "in another folder than the annotation means, or has another annotation"


_ByPlace = dict[tuple[str, tuple[str, ...]], list[Path]]  # by stem and telling folders


class Match(NamedTuple):
    paths: list[Path]  # all that it can mean
    name: str  # that they were found by
    is_literal: bool = False  # The path leads there just as it is written.
    was_uploaded: bool = False
    context: str = ""  # Annotations that share this should find their images in one way.
    folder: str = ""  # the innermost telling folder of the annotation's path
    is_paired: bool = False  # It lies beside its annotation file, or in the parallel folder.
    is_loose: bool = False  # It lies outside the folders that have the annotation's own name.


class _Query(NamedTuple):
    written: Path
    folders: list[str]  # of the written path
    annotation: Path
    own: set[str]  # the tags of the annotation's folders, file name and split
    is_named_after_image: bool


class ImageFinder:
    """Finds a photograph though its letter case or suffix has changed, or its set has moved."""

    def __init__(self, root: Folder, *, is_given: bool) -> None:
        self.root = root
        self.is_given = is_given
        self._tagged: dict[str, dict[str, list[Path]]] = {}
        self._patterns: dict[str, set[str]] = {}

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures(self.root)

    @property
    def images(self) -> list[Path]:
        return self.pictures.photographs

    def find(self, name: str, annotation: Path) -> list[Path]:
        """Lists the photographs that a name can mean. It has an image only if there is one."""
        return self.match(name, annotation).paths

    def match(
        self,
        name: str,
        annotation: Path,
        split: str = "",
        *,
        is_set: bool = False,
        loosely: bool = False,
    ) -> Match:
        """Finds the photographs that an annotation's `name` can mean.

        `is_set` says that the annotation file holds a whole set, and not one image. A caller that
        asks `loosely` must hold each match that `is_loose` against the annotation's other matches.
        """
        for tried, was_uploaded in self._readings(name):
            written = Path(tried.replace("\\", "/"))
            is_own = not is_set and stem_of(annotation.stem) == stem_of(tried)
            tags = self._own_tags(annotation, split, with_name=is_set)
            folders = parts_of(_MACHINE.sub("", written.parent.as_posix()))
            query = _Query(written, folders, annotation, tags, is_own)
            literal = self._literal(query)
            strict = literal or self._search(query)
            if paths := strict or (self._outside_own_folders(query) if loosely else []):
                paths = [*paths, *self._originals_of(paths, query)]
                suffix = written.suffix.lower() if is_image(written) else ""
                source = annotation if is_set else annotation.parent
                context = sys.intern(f"{source}\0{written.parent}\0{suffix}\0{split}")
                is_paired = is_own and paths[0] in self.in_same_place(annotation)
                named = () if is_paired else telling_names(query.folders)
                folder = "".join((named or telling_names(self._above(annotation)))[-1:])
                return Match(
                    paths,
                    tried,
                    bool(literal),
                    was_uploaded,
                    context,
                    folder,
                    is_paired,
                    not strict,
                )
        return Match([], name)

    def in_same_place(self, annotation: Path) -> list[Path]:
        """Lists the photographs of a file's name that lie beside it, or in a parallel folder."""
        place = self._place(annotation)
        paths = self._fewest(stem_of(annotation.stem), place)
        return [path for path in paths if self._place(path) == place]

    def knows(self, folder: str) -> bool:
        """Tells whether a folder of photographs has this name, and it is no split's."""
        names = telling_names(parts_of(folder))
        return len(names) == 1 and names[0] in self._known_tags

    def namesakes(self, name: str, most: int) -> list[tuple[Path, str]]:
        """Lists some files of that stem, each with the reason why it is not the image."""
        paths = self._by_stem.get(stem := stem_of(name), [])
        others = (
            (path, _MASK if self.pictures.may_be_mask(path) else _ELSEWHERE)
            for path in paths
            if path not in self.pictures.doubtful
        )
        found = itertools.chain(self._aside_by_stem.get(stem, []), others)
        return list(itertools.islice(found, most))

    @staticmethod
    def pattern_of(image: Path) -> str:
        """Returns an image's folder and suffix, as in /set/images/*.jpg."""
        return sys.intern(f"{os.path.dirname(os.path.abspath(image))}/*{image.suffix.lower()}")

    def patterns_with(self, image: Path) -> set[str]:
        """Returns the patterns that have a photograph of this one's stem."""
        if (stem := folded(image.stem)) not in self._patterns:
            self._patterns[stem] = set(map(self.pattern_of, self._by_stem.get(stem, [])))
        return self._patterns[stem]

    def _readings(self, name: str) -> Iterator[tuple[str, bool]]:
        """Yields the name, then what it may be as a URL, each with whether it was uploaded."""
        yield name, False
        folder, slash, own = (
            unquote(re.sub(r"^.*\?d=|\?.*", "", name)).replace("\\", "/").rpartition("/")
        )
        folder = "" if _UPLOAD_FOLDER.match(folder) else folder + slash
        if folder + own != name:
            yield folder + own, False
        for stem in self._by_upload_name.get(stem_of(bare := _UPLOAD_PREFIX.sub("", own)), []):
            yield f"{folder}{stem}{Path(bare).suffix}", True

    def _bases(self, query: _Query) -> list[Path]:
        """Lists the folders that a relative path may start from."""
        bases = [] if self.is_given else [query.annotation.parent]
        if self.is_given and query.written.is_absolute():
            return []
        # From cam2/boxes.csv, a.jpg and images/a.jpg are cam2's, and not the whole set's.
        is_elsewhere = query.own & self._known_tags and not any(map(telling_name, query.folders))
        if not is_elsewhere and (query.folders or self.is_given):
            bases.append(self.root.path)
        return bases

    def _literal(self, query: _Query) -> list[Path]:
        for path in (base / query.written for base in self._bases(query)):
            if os.path.isfile(path) and path != query.annotation:
                is_photograph = self._is_photograph.get(os.path.abspath(path))
                if is_photograph or (is_photograph is None and not is_mask_file(path)):
                    return [path]
        return []

    def _search(self, query: _Query) -> list[Path]:
        paths = self._possible(query, stem_of(query.written.name))
        if is_image(query.written):
            for spelt in (str, folded):
                name = spelt(query.written.name)
                if named := [path for path in paths if spelt(path.name) == name]:
                    return self._nearest(named, query)
        return self._nearest([path for path in paths if self._can_stand_in(path, query)], query)

    def _outside_own_folders(self, query: _Query) -> list[Path]:
        """Finds images/a.jpg for test.csv, though an unrelated test_images/ has pictures too.

        It does not find train/a.jpg for test.csv, or night/a.jpg for day.csv.
        """

        def is_neutral(image: Path) -> bool:
            tags = self._tags_of(image)
            lacking, others = (query.own & self._known_tags) - tags, tags - query.own - {"trainval"}
            return not {not split_kind(t) for t in lacking} & {not split_kind(t) for t in others}

        if not query.own & self._known_tags:
            return []
        return list(filter(is_neutral, self._search(query._replace(own=set()))))

    def _originals_of(self, found: list[Path], query: _Query) -> list[Path]:
        """Lists the files in images/ that a picture beside its annotation may be a preview of."""
        image, stem = found[0], folded(found[0].stem)
        is_beside = not (found[1:] or query.folders) and image.parent == query.annotation.parent
        if not is_beside or self.pictures.is_filed_as_photograph(image):
            return []
        own = self._place(image)
        places = [own, tuple(filter(split_kind, own))]
        places += [own[:n] + own[n + 1 :] for n, name in enumerate(own) if not split_kind(name)]
        if self.pictures.lies_among_annotations(image):  # Its folder is no home of photographs.
            places += map(self._place, self._by_stem.get(stem, []))
        return [
            other
            for place in dict.fromkeys(places)
            for other in self._filed.get((stem, place), [])
            if (not is_image(query.written) or folded(other.name) == folded(image.name))
            and not self._has_other_annotation(stem, place, query.annotation)
            and not _are_copies(image, other)
        ]

    def _has_other_annotation(self, stem: str, place: tuple[str, ...], annotation: Path) -> bool:
        files = self._other_files.get((stem, place), [])
        return any(file != annotation and file.suffix == annotation.suffix for file in files)

    def _can_stand_in(self, image: Path, query: _Query) -> bool:
        """Accepts a file that only shares the stem, unless it is out of place and mask-like."""
        if image in self.pictures.doubtful:
            return False
        place = self._place(query.annotation)
        is_placed = not is_image(query.written) and self._place(image) == place
        is_chosen = self.is_given and not self._above(image)
        return is_placed or is_chosen or not self.pictures.may_be_mask(image)

    def _possible(self, query: _Query, stem: str) -> list[Path]:
        """Lists the photographs of that stem whose folders do not contradict the annotation's."""
        for base in self._bases(query) if query.folders else []:
            if (key := _folder_key(base / query.written.parent)) in self._folders:
                paths = self._fewest(stem, self._tags_of(self._folders[key]))
                return [path for path in paths if _folder_key(path.parent) == key]
        names = telling_names(query.folders)
        needed = set(itertools.takewhile(self._known_tags.__contains__, reversed(names)))
        splits = split_tags(query.folders)
        needed |= {tag for tag in query.own if not (splits and split_kind(tag))} | splits
        needed &= self._known_tags
        paths = [
            path
            for path in self._fewest(stem, needed)
            if needed <= self._tags_of(path) and not self._contradicts(path, query)
        ]
        # Annotation tools pair files by name, so a path that is written inside is often stale.
        own = self.in_same_place(query.annotation) if query.is_named_after_image else []
        return list(dict.fromkeys([*own, *paths]))

    def _contradicts(self, image: Path, query: _Query) -> bool:
        folders = self._above(image)
        if _ABSOLUTE.match(query.written.as_posix()):  # The annotation may have moved with it.
            folders = [name for name in folders if telling_name(name) not in query.own]
        named = split_tags(query.folders) or split_tags(self._above(query.annotation))
        kinds = [set(map(split_kind, tags)) - {"trainval"} for tags in (split_tags(folders), named)]
        if all(kinds) and kinds[0] != kinds[1]:
            return True
        cameras, meant = with_cameras(folders), with_cameras(query.folders)
        if cameras and meant and cameras[-1] not in meant and meant[-1] not in cameras:
            return True
        ours = telling_names(folders)
        if written := telling_names(query.folders):
            return any(a != b for a, b in zip(reversed(ours), reversed(written), strict=False))
        # The folders of annotations have all sorts of names, but cam2/a.xml is not of cam1/a.jpg.
        located = set(telling_names(map(unversioned, self._above(query.annotation))))
        return bool(unnumbered(located - set(ours)) & unnumbered(set(ours) - located))

    def _nearest(self, paths: list[Path], query: _Query) -> list[Path]:
        """Narrows them by what a path can tell, and by nothing else."""
        if len(paths) > 1 and query.is_named_after_image:
            place = self._place(query.annotation)
            own = [path for path in paths if self._place(path) == place]
            beside = [path for path in own if path.parent == query.annotation.parent]
            usual = list(filter(self.pictures.is_filed_as_photograph, own))
            paths = beside or usual or own or paths
        if len(paths) > 1 and query.folders:
            # The written path may end in the whole of one's path, as when a set has moved.
            whole = [p for p in paths if (above := self._above(p)) == query.folders[-len(above) :]]
            deepest = max((len(self._above(path)) for path in whole), default=0)
            paths = [path for path in whole if len(self._above(path)) == deepest] or paths
        return paths

    def _own_tags(self, annotation: Path, split: str, *, with_name: bool) -> set[str]:
        folders = self._above(annotation)
        name = [folded(annotation.stem)] if with_name else []
        # The most particular split counts: a row's, then the file's, as in test_data/train.csv.
        splits = [tags for names in ([split], name, folders) if (tags := split_tags(names))]
        kinds = set(map(split_kind, splits[0])) if splits else set()
        tags = {tag for tags in splits for tag in tags if {split_kind(tag)} == kinds}
        return tags | set(telling_names([*folders, *name, split]))

    def _above(self, path: Path) -> list[str]:
        return [name for name in self.root.names_above(path) if name.strip(".")]

    def _place(self, path: Path) -> tuple[str, ...]:
        return tuple(filter(None, map(telling_name, self._above(path))))

    def _tags_of(self, image: Path) -> frozenset[str]:
        return tags_of(tuple(self._above(image)))

    def _fewest(self, stem: str, tags: Iterable[str]) -> list[Path]:
        """Returns a short list that has all of that stem with these tags. Videos have many."""
        if len(paths := self._by_stem.get(stem, [])) < 2:
            return paths
        if stem not in self._tagged:
            tagged = self._tagged[stem] = defaultdict(list)
            for path in paths:
                for tag in self._tags_of(path):
                    tagged[tag].append(path)
        return min((self._tagged[stem].get(tag, []) for tag in tags), key=len, default=paths)

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in [*self.images, *sorted(self.pictures.doubtful)]:
            by_stem[folded(path.stem)].append(path)
        return by_stem

    @cached_property
    def _filed(self) -> _ByPlace:
        return self._by_place(filter(self.pictures.is_filed_as_photograph, self.images))

    @cached_property
    def _other_files(self) -> _ByPlace:
        return self._by_place(path for path in self.root.files if not is_image(path))

    def _by_place(self, paths: Iterable[Path]) -> _ByPlace:
        by_place = defaultdict(list)
        for path in paths:
            by_place[folded(path.stem), self._place(path)].append(path)
        return by_place

    @cached_property
    def _aside_by_stem(self) -> dict[str, list[tuple[Path, str]]]:
        by_stem = defaultdict(list)
        for paths, what in ((self.pictures.masks, _MASK), (self.pictures.previews, _PREVIEW)):
            for path in paths:
                by_stem[folded(path.stem)].append((path, what))
        return by_stem

    @cached_property
    def _is_photograph(self) -> dict[str, bool]:
        aside = map(os.path.abspath, [*self.pictures.masks, *self.pictures.previews])
        usable = map(
            os.path.abspath, [*self.images, *self.pictures.doubtful, *self.pictures.named_aside]
        )
        return dict.fromkeys(aside, False) | dict.fromkeys(usable, True)

    @cached_property
    def _folders(self) -> dict[str, Path]:
        """Maps each folder to one of its photographs."""
        by_folder = {os.path.dirname(path): path for path in self.images}
        return {_folder_key(folder): path for folder, path in by_folder.items()}

    @cached_property
    def _known_tags(self) -> set[str]:
        return {tag for image in self._folders.values() for tag in self._tags_of(image)}

    @cached_property
    def _by_upload_name(self) -> dict[str, list[str]]:
        """Maps Label Studio's name for an upload to its stem, unless two would share the name."""
        by_name = defaultdict(list)
        for stem in self._by_stem:
            by_name[re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))].append(stem)
        return {name: stems for name, stems in by_name.items() if len(stems) == 1}


def _are_copies(one: Path, other: Path) -> bool:
    try:
        return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


def _folder_key(folder: str | Path) -> str:
    return folded(os.path.abspath(folder))
