"""Where sources share an image, the first decides its split, and the last gives its labels."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageChops

from harness.annotations.classes import same_name, some_of
from harness.annotations.folders import split_kind
from harness.annotations.samples import Place, Sample
from harness.annotations.sources import Reading
from harness.annotations.writing.file_names import safe_stem
from harness.annotations.writing.own_ids import reviewed_classes
from harness.findings.finding import Finding, HarnessError
from harness.images.photos import read_photo
from harness.text import plural, short_path
from harness.tools.pack.earlier import digest_of, is_for_evaluation, short_digest
from harness.tools.pack.examples import packed_image

_Key = TypeVar("_Key")
_COMPRESSION_LEVELS = 3  # of 255: the most that JPEG moves the mean of 8 x 8 pixels


class Corrected(NamedTuple):
    samples: list[Sample]  # to pack
    replaced: list[tuple[Sample, Sample]]  # each with the sample that corrects it
    in_other_splits: int
    unmatched: int  # images of a review that no earlier source has
    findings: list[Finding]


def digests_of(images: Mapping[_Key, Path], *, every_one: bool = False) -> dict[_Key, int]:
    """Hashes the images that may be copies, which are those that share a file size."""
    sizes = {key: path.stat().st_size for key, path in images.items() if path.is_file()}
    counts, digests = Counter(sizes.values()), {}
    for key, size in sizes.items():
        if (every_one or counts[size] > 1) and (digest := digest_of(images[key])) is not None:
            digests[key] = digest
    return digests


def corrected(readings: Sequence[Reading], split: str | None, reviews: Sequence[bool]) -> Corrected:
    """Returns the wanted split's samples, each with the labels of the last source that has it.

    `reviews` says which sources are reviews. One mixes training and evaluation images, so after
    an ordinary source it adds none.
    """
    everyone = [sample for reading in readings for sample in reading.annotations.samples]
    chosen = {sample for reading in readings for sample in reading.chosen}
    unsplit = [r.no_split is not None and not any(map(split_kind, r.splits)) for r in readings]
    # Scores stay comparable if images that are in no split only train.
    trains = not is_for_evaluation(split or "")
    packed, pairs, others = dict[Sample, Sample](), list[tuple[Sample, Sample]](), 0
    only_corrects = [is_review and not all(reviews[:n]) for n, is_review in enumerate(reviews)]
    adds = [has_none and not only for has_none, only in zip(unsplit, only_corrects, strict=True)]
    findings, unmatched = list(_about_splits(readings, adds, split, trains)), list[Sample]()
    for copies in _copies(everyone) if readings[1:] else ([sample] for sample in everyone):
        firsts = [sample for sample in copies if sample.source == copies[0].source]
        lasts = [sample for sample in copies if sample.source == copies[-1].source]
        if only_corrects[copies[0].source] and copies[0].image:  # A missing one is an error later.
            unmatched += firsts
            continue
        if not (placed := [sample for sample in copies if not unsplit[sample.source]]):
            wanted = firsts * trains
        elif placed[0] is copies[0]:
            wanted = [sample for sample in firsts if sample in chosen]
        else:
            wanted = firsts * any(s in chosen for s in placed if s.source == placed[0].source)
        others += sum(bool(sample.name) for sample in firsts) - sum(bool(s.name) for s in wanted)
        by_name = {sample.known_as.name: sample for sample in lasts if sample.image}
        if wanted and copies[0].source != lasts[0].source:
            findings += _about_rivals(lasts, {old.known_as.name for old in wanted})
        for old in wanted:
            packed[old] = old
            if old.source != lasts[0].source:
                new = by_name.get(old.known_as.name, lasts[0])
                packed[old] = replace(new, source=old.source, replaces=old.image)
                pairs.append((old, new))
    samples = [packed[sample] for sample in everyone if sample in packed]
    findings += [*_about_pairs(pairs, readings), *_about_namesakes(samples)]
    findings += _about_unmatched(unmatched, samples, readings)
    return Corrected(samples, pairs, others, len(unmatched), findings)


def require_reviewed(
    replaced: Sequence[tuple[Sample, Sample]],
    readings: Sequence[Reading],
    packed: Collection[str],
    renamed: Mapping[str, str],
) -> None:
    """Stops if a review would erase boxes that its reviewer never saw, as --classes can cause."""
    for number, reading in enumerate(readings):
        if (reviewed := reviewed_classes(reading.path)) is None:
            continue
        seen = {same_name(n) for name in reviewed for n in (name, renamed.get(name, name))}
        lost = Counter(
            item.name
            for old, new in replaced
            if new.source == number
            for item in old.objects
            if item.name in packed and same_name(item.name) not in seen
            if all(item.name != other.name for other in new.objects)
        )
        if lost:
            names = some_of([f'"{name}" ({count:,})' for name, count in lost.most_common()])
            message = f"this review would erase boxes of classes that its records lacked: {names}"
            remedy = "draw those boxes in the review too, or pack with the --classes of that time"
            raise HarnessError(Place(str(reading.path)).invalid(message, remedy))


def _copies(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Groups the samples that have the same image, in the order of their sources."""
    images = {sample: sample.image for sample in samples if sample.image}
    digests = digests_of(images)
    firsts: dict[object, Sample] = {}
    originals = {
        sample: firsts.setdefault(digests.get(sample, sample), sample) for sample in samples
    }
    # What was written from records has the bytes that a pack turned or converted, under that name.
    by_stem, converted = defaultdict[str, list[Sample]](list), dict[int, Sample]()
    counts, first_of = Counter[str](), dict[str, Sample]()
    for sample in (first for first in firsts.values() if first.image):
        stem = safe_stem(images[sample].stem)
        stems = {stem, re.sub(r"^[0-9a-f]{8}-|[-_~]\d+$", "", stem)}  # as tools keep names apart
        if namesakes := [s for s in stems if by_stem[s] and by_stem[s][0].source < sample.source]:
            for earlier in (each for s in namesakes for each in _take(by_stem[s], sample.source)):
                digest = short_digest(hashlib.sha256(packed_image(earlier)).digest())
                converted.setdefault(digest, earlier)
        if converted and (original := converted.get(digest_of(images[sample]) or 0)):
            originals[sample] = original if original.source < sample.source else sample
        # A tool may have saved it again. Where a name is common, comparing would be quadratic.
        is_new = originals[sample] is sample and counts[stem] == 1
        first = first_of.setdefault(stem, sample)
        if is_new and first.source < sample.source and _look_same(images[first], images[sample]):
            originals[sample] = first
        counts[stem] += originals[sample] is sample
        by_stem[stem].append(sample)
    groups = defaultdict(list)
    for sample in samples:
        first = originals[sample]
        groups[originals[first]].append(sample)
    return list(groups.values())


def _look_same(first: Path, second: Path) -> bool:
    """Returns whether two images have one size, and differ by no more than compression does."""
    try:
        one, other = (Image.fromarray(read_photo(path, lambda _: None)) for path in (first, second))
    except HarnessError:  # It is named when it is packed.
        return False
    if one.size != other.size:
        return False
    blocks = (image.convert("L").reduce(8) for image in (one, other))
    return int(np.asarray(ImageChops.difference(*blocks)).max()) <= _COMPRESSION_LEVELS


def _take(samples: list[Sample], source: int) -> list[Sample]:
    """Removes and returns those of earlier sources, so that none is converted twice."""
    earlier = [sample for sample in samples if sample.source < source]
    del samples[: len(earlier)]
    return earlier


def _about_splits(
    readings: Sequence[Reading], unsplit: Sequence[bool], split: str | None, trains: bool
) -> Iterator[Finding]:
    for reading, has_none in zip(readings, unsplit, strict=True):
        if reading.no_split:
            message = f'this source has no split "{split}", so it only corrects the others\' labels'
            if has_none and trains:
                message = "this source has no splits, so its images are packed for training, "
                message += "unless another source has them in another split"
            yield Place(str(reading.path)).assumed(message)


def _about_unmatched(
    unmatched: Sequence[Sample], packed: Sequence[Sample], readings: Sequence[Reading]
) -> Iterator[Finding]:
    names = {sample.known_as.stem for sample in packed if sample.image}
    for number, reading in enumerate(readings):
        if own := [sample for sample in unmatched if sample.source == number]:
            place, count = Place(str(reading.path)), plural(len(own), "image")
            message = f"this review has {count} that no earlier source has, and it only corrects"
            why = "a review mixes training and evaluation images, so those are left out"
            other = "or: if they belong to other records, name the review in that pack too"
            new = "or: if they are new, put them in a source of their own, with no suggestions"
            yield place.assumed(message, why, other, new)
            if resaved := [sample for sample in own if sample.known_as.stem in names]:
                message = f"the corrections of {plural(len(resaved), 'image')} are not used: an "
                message += "earlier source has the same name, but another picture"
                first = f"the first is {short_path(str(resaved[0].image))}"
                remedy = "fix: if a tool resized or edited the images, put the original files back"
                yield place.assumed(message, first, remedy, severity="warning")


def _about_rivals(copies: Sequence[Sample], names: set[str]) -> Iterator[Finding]:
    """Warns of a source that corrects one image twice, in different ways."""
    used = next((copy for copy in copies if copy.known_as.name in names), copies[0])
    for copy in (copy for copy in copies if copy.known_as.name not in names):
        if len({frozenset((i.name, i.box) for i in s.objects) for s in (copy, used)}) > 1:
            message = f"these labels are not used: {short_path(str(used.image))} is the same image"
            yield copy.place.inconsistent(message, "keep one of the two")


def _about_pairs(
    pairs: Sequence[tuple[Sample, Sample]], readings: Sequence[Reading]
) -> Iterator[Finding]:
    by_source = defaultdict(list)
    for old, new in pairs:
        by_source[new.source].append((old, new))
    for number, own in by_source.items():
        place, known = Place(str(readings[number].path)), readings[number].annotations.classes
        before, after = (sum(len(s.objects) for s in side) for side in zip(*own, strict=True))
        message = f"this replaces the labels of {plural(len(own), 'image')} of an earlier source: "
        message += f"{plural(before, 'box')} before, and {after:,} now"
        details = [f"the first is {short_path(str(own[0][0].image))}"]
        if emptied := sum(bool(old.objects and not new.objects) for old, new in own):
            details.append(f"packed as background, with no box left: {plural(emptied, 'image')}")
        yield place.assumed(message, *details)
        if bare := sum(_has_keypoints(old) and not _has_keypoints(new) for old, new in own):
            message = f"this gives no keypoints to {plural(bare, 'image')} that had some"
            yield place.inconsistent(message, "correct the labels in a format that holds keypoints")
        # Records that were packed with --classes give a review none of the other classes' boxes.
        lost = Counter(i.name for old, _ in own for i in old.objects if i.name not in known)
        if lost and readings[number].annotations.declares_classes:
            names = some_of([f'"{name}" ({count:,})' for name, count in lost.most_common()])
            message = f"the replaced labels had boxes of classes that this source lacks: {names}"
            remedy = "fix: if those objects are there, label them in this source too"
            yield place.assumed(message, remedy, severity="warning")


def _has_keypoints(sample: Sample) -> bool:
    return any(item.keypoints for item in sample.objects)


def _about_namesakes(samples: Sequence[Sample]) -> list[Finding]:
    firsts: dict[str, Sample] = {}
    named = ((s, firsts.setdefault(s.known_as.name, s)) for s in samples if s.image)
    if not (pairs := [(later, first) for later, first in named if later.source != first.source]):
        return []
    later, first = (short_path(str(sample.known_as)) for sample in pairs[0])
    message = f"{later} has the name of {first} but another picture, so both are packed"
    message += f"; likewise {len(pairs) - 1:,} more" if pairs[1:] else ""
    remedy = "or: if it should correct that image, put the original file in its place"
    return [pairs[0][0].place.assumed(message, remedy)]
