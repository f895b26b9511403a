"""Which samples are in which split, for every format.

A split is defined by the first of these that knows its name: the annotations themselves, a
settings file, a list of that name, a folder, or lists with that word in their names.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path

from harness.annotations.folders import Folder, folded, split_kind, words_in
from harness.annotations.formats import FORMATS, AnnotationFormat
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Place, Sample
from harness.annotations.split_lists import SampleLookup
from harness.findings.finding import Finding, HarnessError, stop
from harness.text import plural, short_path

Definition = Callable[[], Iterable[Sample]]

_LISTED_SPLITS = 12


class Splits:
    def __init__(
        self, annotations: AnnotationSet, request: Request, format: AnnotationFormat
    ) -> None:
        self._annotations, self._request, self._format = annotations, request, format
        self._members: dict[str, list[Sample]] = {}
        self.findings: list[Finding] = []
        self._lookup = SampleLookup(annotations, request, format, self.findings)

    def names(self) -> list[str]:
        """Lists the names that are clearly splits'. Any folder or list may be asked for too."""
        declared = {sample.split for sample in self._annotations.samples}
        names = {name for name in self._definitions if name in declared or split_kind(name)}
        names -= self._pools
        return sorted(name for name in names if any(s.name for s in self._quietly(name)))

    def choose(self, wanted: str) -> list[Sample]:
        name = _resolve_name(wanted, self._definitions, self._request.path, self.findings)
        if not name or not (chosen := list(dict.fromkeys(self._definitions[name]()))):
            raise _no_such_split(self._request.path, wanted, self.names(), self._places(wanted))
        self._members[name] = chosen
        self.notice_overlaps(name)
        self._notice_the_rest(name)
        return chosen

    def notice_overlaps(self, chosen: str | None = None) -> None:
        """Warns of images that the chosen split shares with another, or that any two share."""
        names = self.names()
        if len(names) < 2 or (chosen and chosen not in names):
            return
        homes: dict[str, dict[str, str]] = defaultdict(dict)  # each image's splits, one of a kind
        shared: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        for name in sorted(names, key=lambda name: name != chosen):
            kind = split_kind(name) or name
            for sample in self._quietly(name):
                if not sample.image:
                    continue
                others = homes[os.path.realpath(sample.image)]
                for other_kind, other in others.items():
                    if chosen in (None, other) and _should_be_apart(kind, other_kind):
                        shared[other, name].append(sample)
                others.setdefault(kind, name)
        for (one, other), samples in shared.items():
            message = f'the splits "{one}" and "{other}" share {plural(len(samples), "image")}'
            first = f"the first is {short_path(str(samples[0].image))}"
            remedy = "fix: keep each image in one split, or scores will be too high"
            place = Place(str(self._request.path))
            self.findings.append(place.finding("warning", "splits-overlap", message, first, remedy))

    def notice_the_unlisted(self) -> None:
        """Warns of images that a settings file does not list. They may be another set's."""
        placed = {s for name in self._annotations.split_paths for s in self._quietly(name)}
        if loose := [s for s in self._annotations.samples if s.objects and s not in placed]:
            message = f"no entry of {short_path(str(self._request.path))} has this image, but it is"
            message += " packed" + (f"; likewise {len(loose) - 1:,} more" if loose[1:] else "")
            remedy = "if it is of another set, choose an entry with --split"
            self.findings.append(loose[0].place.inconsistent(message, remedy))

    def _notice_the_rest(self, chosen: str) -> None:
        placed, place = set(self._members[chosen]), Place(str(self._request.path))
        for name in self.names():
            is_synonym = name.isalpha() and split_kind(name) == (split_kind(chosen) or "")
            if is_synonym and (count := len(set(self._quietly(name)) - set(self._members[chosen]))):
                message = f'"{name}" is read as another split than "{chosen}", '
                message += f"which leaves out {plural(count, 'image')}"
                self.findings.append(
                    place.inconsistent(message, "if they are one, spell it one way")
                )
            placed.update(self._quietly(name))
        if loose := [s for s in self._annotations.samples if s.name and s not in placed]:
            message = f'no split has this image, "{loose[0].name}"'
            message += f"; likewise {len(loose) - 1:,} more" if len(loose) > 1 else ""
            self.findings.append(loose[0].place.finding("note", "annotation-unused", message))

    def _quietly(self, name: str) -> list[Sample]:
        """Returns a split's samples. Its faults are reported only when it is packed itself."""
        if name not in self._members:
            count = len(self.findings)
            try:
                self._members[name] = list(dict.fromkeys(self._definitions[name]()))
            except HarnessError:
                self._members[name] = []
            del self.findings[count:]
        return self._members[name]

    def _places(self, wanted: str) -> str:
        if any(sample.split for sample in self._annotations.samples):
            return "the splits that the annotations name"
        root = short_path(str(self._request.root.path))
        return (
            f"under {root}, a folder {wanted}, a list {wanted}.txt or *_{wanted}.txt, an entry of "
            "data.yaml, a file with that word in its name, and a column of splits"
        )

    @cached_property
    def _definitions(self) -> dict[str, Definition]:
        declared: dict[str, list[Sample]] = defaultdict(list)
        for sample in self._annotations.samples:
            declared[sample.split].append(sample)
        if declared.keys() - {""}:
            return {name: samples.copy for name, samples in declared.items() if name}
        given = self._annotations.split_paths.items()
        settings = {name: partial(self._lookup.at_paths, name, paths) for name, paths in given}
        folders = {name: samples.copy for name, samples in self._by_folder().items()}
        by_name, by_word = self._lists()
        lists = {name: partial(self._lookup.listed, paths) for name, paths in by_name.items()}
        worded = {
            name: partial(self._lookup.listed, paths, follows_flags=False)
            for name, paths in by_word.items()
        }
        if self._format.folders_first:
            return {**worded, **lists, **folders, **settings}
        return {**worded, **folders, **lists, **settings}

    @cached_property
    def _pools(self) -> set[str]:
        """Finds the folders that lists divide, as KITTI's train.txt and val.txt do training/."""
        lists = self._lists()[0]
        if self._format.folders_first or any(s.split for s in self._annotations.samples):
            return set()
        kinds = set(filter(None, map(split_kind, lists)))
        return {
            name for name in self._by_folder() if name not in lists and split_kind(name) in kinds
        }

    def _by_folder(self) -> dict[str, list[Sample]]:
        by_folder = defaultdict(list)
        for sample in self._annotations.samples:
            names = self._request.root.names_above(sample.place.file)
            # Where annotations are sorted into splits, the images' folders do not count.
            if sample.image and not any(map(split_kind, names)):
                names = [*names, *self._request.images.root.names_above(sample.image)]
            for name in set(names) - {os.pardir}:
                by_folder[name].append(sample)
        return by_folder

    def _lists(self) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
        """Groups the lists by their whole names, and by the last word in them that is a split's."""
        usual, of_masks, elsewhere, by_word = (defaultdict[str, list[Path]](list) for _ in range(4))
        wants_masks = self._request.outlines or self._format is FORMATS["png_masks"]
        for path in self._lookup.texts:
            folders, stem = self._request.root.names_above(path), folded(path.stem)
            if not folders or folders[-1] in ("main", "imagesets"):
                usual[stem].append(path)
            elif folders[-2:] == ["imagesets", "segmentation"] and wants_masks:
                of_masks[stem].append(path)  # Only some of VOC's images have masks.
            elif "imagesets" in folders:
                continue  # VOC's lists for its other tasks
            else:
                elsewhere[stem].append(path)
            if words := list(filter(split_kind, words_in(path, []))):
                by_word[words[-1]].append(path)
        named = {name: paths for name, paths in elsewhere.items() if split_kind(name)}
        return named | usual | of_masks, by_word


def _should_be_apart(kind: str, other: str) -> bool:
    return kind != other and {kind, other} not in ({"trainval", "train"}, {"trainval", "val"})


def _no_such_split(path: Path, wanted: str, known: list[str], places: str) -> HarnessError:
    listed = ", ".join([*known[:_LISTED_SPLITS], "..."] if len(known) > _LISTED_SPLITS else known)
    remedy = f"use one of: {listed}" if known else "leave --split out; --eval_fraction makes one"
    message = f'these annotations define no split "{wanted}"'
    return stop(
        "split-not-found", message, f"fix: {remedy}", f"looked for: {places}", file=str(path)
    )


def _resolve_name(
    wanted: str, names: Iterable[str], path: Path, notes: list[Finding]
) -> str | None:
    """Returns the split of that name or, failing that, the only one of its kind."""
    if folded(wanted) in (names := set(names)):
        return folded(wanted)
    kind = split_kind(wanted) if wanted.isalpha() else None
    alike = [name for name in names if kind and split_kind(name) == kind]
    # val2017 also goes by val.
    if len(alike := [name for name in alike if name.isalpha()] or alike) != 1:
        return None
    notes.append(Place(str(path)).assumed(f'there is no split "{wanted}", so "{alike[0]}" is used'))
    return alike[0]


def choose_file(
    files: Sequence[Path], request: Request, wanted: str | None, notes: list[Finding]
) -> tuple[Path, str, dict[Path, str]]:
    """Chooses among the files of a format in which each is a whole data set, and often a split.

    Gives the file to read, its split if its name gives that, and the files of the other splits.
    """
    path = request.path
    folder = Folder(path if path.is_dir() else path.parent)
    words = {file: words_in(file, folder.names_above(file)) for file in files}
    # The last such word is the most telling, as in test_data/train.csv.
    own = {f: kinds[-1] for f, found in words.items() if (kinds := [*filter(split_kind, found)])}
    known = sorted({word for found in words.values() for word in found if split_kind(word)})
    every_word = (word for found in words.values() for word in found)
    name = _resolve_name(wanted, every_word, path, notes) if wanted else None
    if wanted and not name and len(files) > 1:
        where = f"a file or folder with that word in its name, among {plural(len(files), 'file')}"
        raise _no_such_split(path, wanted, known, where)
    named = [file for file in files if name in words[file]]
    named = [file for file in named if own.get(file) == name] or named or list(files)

    def preferred(candidates: list[Path]) -> list[Path]:
        """Picks the wanted kind, since COCO keeps captions, keypoints and boxes side by side."""
        word = "keypoints" if request.wants_keypoints else "instances"
        return [file for file in candidates if word in words[file]] or candidates

    if len(candidates := preferred(named)) > 1:
        listed = ", ".join(short_path(str(file)) for file in candidates[:6])
        remedy = "fix: name one file"
        remedy += f", or add --split {'|'.join(known)}" if known and not wanted else ""
        message = f"there are {len(candidates)} sets of annotations here: {listed}"
        raise stop("source-not-recognized", message, remedy, file=str(path))
    if passed := [file.name for file in named if file != candidates[0]]:
        message = f"this file is read, and not {', '.join(passed[:6])}"
        notes.append(Place(str(candidates[0])).assumed(message))
    others = preferred([file for file in own if file not in named])
    return candidates[0], name or "", {file: own[file] for file in others}
