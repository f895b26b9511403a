"""Reading a pack's sources into one set, with one label map."""

import contextlib
import filecmp
import itertools
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness.annotations import classes
from harness.annotations.finder import ImageFinder
from harness.annotations.folders import Folder, data_root
from harness.annotations.formats import FormatName
from harness.annotations.image_lookup import unannotated
from harness.annotations.outlines import Outlines
from harness.annotations.remarks import gathered
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Place
from harness.annotations.sources import Reading, read_source
from harness.annotations.writing.own_ids import is_review, own_label_map
from harness.config.label_map import LabelMap, spelling
from harness.findings.finding import Finding, HarnessError, stop
from harness.findings.reporter import Reporter
from harness.text import plural, short_path
from harness.tools.pack import renaming
from harness.tools.pack.corrections import corrected, require_reviewed
from harness.tools.pack.new_classes import Doubts, with_new_classes


class Source(NamedTuple):
    path: Path
    images: Path | None
    format: FormatName | None
    # A flag that was given once for several sources may be meant for only some of them.
    shares_images: bool
    shares_format: bool


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What to read, and what to keep of it."""

    sources: list[Source]
    split: str | None
    classes: list[str]  # empty for all
    renames: dict[str, str]
    new_classes: list[str]
    masks: bool
    keypoints: bool


class Merged(NamedTuple):
    annotations: AnnotationSet  # with only the samples to pack
    label_map: LabelMap
    doubts: Doubts
    outlines: Outlines | None
    replaced: int
    omitted: Counter[str]


@contextlib.contextmanager
def merged_sources(
    selection: Selection, given: LabelMap | None, reporter: Reporter
) -> Iterator[Merged]:
    """Gives the set for one block, since its outlines and some images are in temporary files."""
    for source in selection.sources:
        _require_paths(source)
    own_maps = {source.path: own_label_map(source.path) for source in selection.sources}
    with (
        tempfile.TemporaryDirectory(prefix="harness-") as scratch,
        tempfile.TemporaryFile() as file,
    ):
        outlines = Outlines(file) if selection.masks else None

        def read(source: Source, folder: Path | None) -> Reading:
            root, own = Folder(data_root(source.path)), Path(tempfile.mkdtemp(dir=scratch))
            images = ImageFinder(Folder(folder) if folder else root, is_given=bool(folder))
            label_map = given or own_maps[source.path]
            request = Request(
                source.path, root, images, label_map, own, outlines, selection.keypoints
            )
            return read_source(
                request, selection.split, source.format, may_differ=source.shares_format
            )

        readings = [_with_its_images(each, partial(read, each)) for each in selection.sources]
        if readings[0].no_split and all(reading.no_split for reading in readings):
            raise readings[0].no_split
        for number, reading in enumerate(readings):
            _announce(reading, reporter, is_alone=len(readings) == 1)
            for sample in reading.annotations.samples:
                sample.source = number
            if own_map := own_maps[reading.path]:
                _declare(reading.annotations, own_map)
        yield _merged(readings, selection, given, own_maps[readings[0].path], outlines)


def _require_paths(source: Source) -> None:
    path, folder = source.path, source.images
    remedy = f"fix: check the path; the working directory is {Path.cwd()}"
    if not (path.is_dir() or path.is_file()):
        raise stop("path-not-found", "there is no such file or folder", remedy, file=str(path))
    if folder and not folder.is_dir():
        raise stop("path-not-found", "there is no such folder", remedy, file=str(folder))


def _with_its_images(source: Source, read: Callable[[Path | None], Reading]) -> Reading:
    """Reads a source. A shared --images serves the sources that do not bring their own."""
    if not (source.images and source.shares_images):
        return read(source.images)
    try:
        own = read(None)
    except HarnessError:
        return read(source.images)
    mine = _labelled_images(own)
    is_whole = bool(own.annotations.samples) and all(s.image for s in own.annotations.samples)
    if is_whole and own.images.root.path == source.path:
        return own
    try:
        shared = read(source.images)
    except HarnessError:
        if is_whole:
            return own
        raise
    theirs = _labelled_images(shared)
    for place in (place for place in mine if place in theirs):
        if not filecmp.cmp(mine[place], theirs[place], shallow=False):
            both = " or ".join(short_path(str(found[place])) for found in (mine, theirs))
            remedy = "give --images once for each source, in their order"
            raise HarnessError(place[0].invalid(f"this could be of {both}", remedy))
    return own if is_whole and len(mine) > len(theirs) else shared


def _labelled_images(reading: Reading) -> dict[tuple[Place, str], Path]:
    samples = reading.annotations.samples
    return {(s.place, s.name): s.image for s in samples if s.image and s.objects}


def _declare(annotations: AnnotationSet, own_map: LabelMap) -> None:
    """Gives a set that we wrote its class ids back, since most formats hold none."""
    others = [name for name in _in_order(annotations) if name not in own_map.ids]
    annotations.classes = {name: number for number, name in own_map.names.items()}
    annotations.classes |= dict(zip(others, itertools.count(own_map.highest_id + 1)))
    annotations.declares_classes, annotations.about_ids = True, []


def _announce(reading: Reading, reporter: Reporter, *, is_alone: bool) -> None:
    samples = reading.annotations.samples if reading.no_split else reading.chosen
    images, boxes = plural(len(samples), "image"), sum(len(sample.objects) for sample in samples)
    where = reading.title if is_alone else f"{short_path(str(reading.path))} ({reading.title})"
    reporter.info(f"Reading {images} from {where}, with {plural(boxes, 'box')}.")
    if len(reading.splits) > 1 and not reading.no_split:
        reporter.info(f"That is every split; --split picks one of {', '.join(reading.splits)}.")


def _merged(
    readings: Sequence[Reading],
    selection: Selection,
    given: LabelMap | None,
    first_map: LabelMap | None,
    outlines: Outlines | None,
) -> Merged:
    sets, first = [reading.annotations for reading in readings], str(readings[0].path)
    reviews = [is_review(reading.path, reading.annotations) for reading in readings]
    fates = _agree_on_names(readings, selection.renames, given)
    result = corrected(readings, selection.split, reviews)
    whole = AnnotationSet(result.samples, findings=[f for each in sets for f in each.findings])
    whole.findings += result.findings
    for each in sets:
        whole.classes |= dict.fromkeys(each.classes)
        for name, points in each.keypoints.items():
            whole.keypoints[name] = list(dict.fromkeys([*whole.keypoints.get(name, []), *points]))
    bare = _unannotated(readings)
    omitted = Counter({"unannotated image": sum(bare.values())})
    omitted["out-of-split image"] = result.in_other_splits
    omitted["unmatched review image"] = result.unmatched

    known = [*whole.classes, *(given.ids if given else [])]
    confirmed = list(classes.split_names(selection.new_classes, known))
    base = given or (None if selection.classes or selection.renames else first_map)
    if selection.classes:
        wanted = renaming.by_new_names(selection.classes, fates, known, first)
        omitted["other-class box"] = classes.keep_classes(whole, wanted, given, first).total()
        start, batches = whole, [list(whole.classes)]
        confirmed += whole.classes
    else:  # The first source starts a label map, so its ids do not depend on the later ones.
        start, batches = replace(sets[0], keypoints=whole.keypoints), list(map(_in_order, sets))
        if not base:
            classes.refuse_similar_names(
                start, set(start.classes).difference(first_map.ids if first_map else [])
            )
    require_reviewed(result.replaced, readings, whole.classes, fates)
    label_map, doubts = with_new_classes(
        base or classes.new_label_map(start, with_keypoints=selection.keypoints),
        whole,
        batches,
        set(map(classes.same_name, confirmed)),
        selection.renames,
        with_keypoints=selection.keypoints,
    )

    remarks, left_out = gathered([*(s.remarks for s in sets), *(s.remarks for s in whole.samples)])
    whole.findings += [*remarks, *bare]
    for number, reading in enumerate([] if selection.classes else readings):
        followed = label_map if given or number else None
        whole.findings += classes.about_ids(reading.annotations, followed, str(reading.path))
    return Merged(whole, label_map, doubts, outlines, len(result.replaced), left_out + omitted)


def _agree_on_names(
    readings: Sequence[Reading], renames: dict[str, str], given: LabelMap | None
) -> dict[str, str]:
    """Applies --rename, and spells each class as the label map or its first source does.

    Returns the name that --rename leaves to each of the sources' classes.
    """
    listed, unused_ids = dict(given.ids if given else {}), itertools.count(-1, -1)
    names = [*(name for reading in readings for name in reading.annotations.classes), *listed]
    renaming.require_known(renames, dict.fromkeys(names), str(readings[0].path))
    fates: dict[str, str] = {}
    # A later set that we wrote has the new names, which a swap or a chain would rename again.
    unchained = {old: new for old, new in renames.items() if old not in renames.values()}
    for number, reading in enumerate(readings):
        annotations, is_ours = reading.annotations, number and own_label_map(reading.path)
        if is_ours and (kept := (renames.keys() - unchained.keys()) & annotations.classes.keys()):
            quoted = sorted(f'"{name}"' for name in kept)
            message = f"harness wrote this set, so --rename takes {', '.join(quoted)} as new names"
            annotations.findings.append(Place(str(reading.path)).assumed(message))
        fates = {name: name for name in annotations.classes} | fates
        fates |= (renamed := renaming.rename(annotations, unchained if is_ours else renames))
        classes.join_spellings(annotations, listed)
        listed |= {name: next(unused_ids) for name in annotations.classes if name not in listed}
        for old in renamed:
            if given and old in given.ids and old not in annotations.classes:
                message = (
                    f'"{old}" is renamed, but keeps id {given.ids[old]}, since no id ever moves'
                )
                remedy = "or: to number the classes again, give --label_map a new file"
                annotations.findings.append(Place(str(reading.path)).assumed(message, remedy))
    return fates


def _in_order(annotations: AnnotationSet) -> list[str]:
    ids = annotations.classes
    return sorted(ids, key=lambda name: (ids[name] is None, ids[name], spelling(name), name))


def _unannotated(readings: Sequence[Reading]) -> dict[Finding, int]:
    """Counts the images that no source has. Sources that share a folder give one finding."""
    samples = (sample for reading in readings for sample in reading.annotations.samples)
    used = {os.path.abspath(sample.image) for sample in samples if sample.image}
    found = (unannotated(reading.chosen, used, reading.images) for reading in readings)
    return {finding: count for findings, count in found for finding in findings}
