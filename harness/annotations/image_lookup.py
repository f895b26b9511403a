"""Giving each sample its image file, or an error that lists the files of that name."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.annotations.finder import ImageFinder, Match
from harness.annotations.folders import folded, is_image, parts_of, stem_of, telling_names
from harness.annotations.remarks import assumed, inconsistent
from harness.annotations.samples import Place, Sample
from harness.findings.finding import Finding, errors_in
from harness.text import plural, short_path

_LISTED = 4
_UPLOADED = assumed("this image is found by the name that it had before it was uploaded")
_REPEATED = inconsistent(
    "this image has an earlier entry too, and gets the boxes of both",
    "keep one entry or, if they are two images, give each its own name",
)


def name_image(
    sample: Sample, written: str, field: str, images: ImageFinder, folder: str = ""
) -> None:
    """Names the image of a file that holds one sample, and writes the image's name in `field`.

    `folder` is where the file says that the image is, if it says so apart from the name.
    """
    path = Path(sample.place.file)
    sample.name = written or path.stem
    if stem_of(sample.name) != stem_of(path.stem) and (own := images.find(path.stem, path)):
        # Files get renamed, and the name inside stays. Annotation tools go by the file's name.
        sample.name = path.stem
        message = f'{field} says "{written}", but {own[0].name} has this file\'s name, and is used'
        finding = sample.place.assumed(message, severity="warning")
        named = images.find(written, path)
        if named and not path.with_name(named[0].stem + path.suffix).exists():
            # That image is there too, and has no file of its own.
            message = f"this could be of {named[0].name}, as {field} says, or of {own[0].name}"
            finding = sample.place.invalid(message, f"correct {field}, or rename this file")
        sample.findings.append(finding)
    elif (
        len(parts_of(sample.name)) == 1 and images.knows(folder) and not images.in_same_place(path)
    ):
        sample.name = f"{folder}/{sample.name}"


def find_images(samples: Iterable[Sample], images: ImageFinder, *, is_set: bool = False) -> None:
    """Gives each sample the one photograph that its path can mean, or else an error."""
    matches: dict[Sample, Match] = {}
    rivals: set[tuple[str, str]] = set()  # folders that one annotation could not choose between
    strict: set[str] = set()  # contexts with an image in a folder of the annotation's own name
    for sample in samples:
        file = Path(sample.place.file)
        match = images.match(sample.name, file, sample.split, is_set=is_set, loosely=True)
        if not match.is_loose:
            strict.add(match.context)
        if len(match.paths) == 1:
            matches[sample] = match
        else:
            sample.findings.append(_refusal(sample, match, images))
            rivals.update(
                (match.context, images.pattern_of(path)) for path in match.paths[:_LISTED]
            )
    doubted = _in_passed_folders(matches, images) | _in_others_folders(matches)
    doubted |= _out_of_place(matches, images)
    doubted |= {s for s, m in matches.items() if m.is_loose and m.context in strict}
    doubted |= {
        s for s, m in matches.items() if (m.context, images.pattern_of(m.paths[0])) in rivals
    }
    for sample, match in matches.items():
        if sample in doubted and not match.is_literal:
            sample.findings.append(_refusal(sample, match._replace(paths=[]), images))
            continue
        [sample.image] = match.paths
        if match.was_uploaded:
            sample.remarks.add(sample.place, _UPLOADED)
        if is_image(Path(match.name)) and parts_of(match.name)[-1] != folded(sample.image.name):
            message = f'there is no "{sample.name}", so {short_path(str(sample.image))} is used'
            sample.findings.append(sample.place.assumed(message))


def _in_passed_folders(matches: dict[Sample, Match], images: ImageFinder) -> set[Sample]:
    """Doubts old/b.jpg for b.xml, if a.xml means images/a.jpg and not old/a.jpg."""
    alike: dict[str, dict[Sample, str]] = defaultdict(dict)
    for sample, match in matches.items():
        alike[match.context][sample] = images.pattern_of(match.paths[0])
    doubted = set()
    for patterns in alike.values():
        used, passed = set(patterns.values()), set[str]()
        for sample, pattern in patterns.items() if len(used) > 1 else []:
            passed |= (used & images.patterns_with(matches[sample].paths[0])) - {pattern}
        doubted |= {sample for sample, pattern in patterns.items() if pattern in passed}
    return doubted


def _out_of_place(matches: dict[Sample, Match], images: ImageFinder) -> set[Sample]:
    """Doubts plots/b.jpg for labels/b.xml, if labels/a.xml means images/a.jpg."""
    paired = {match.context for match in matches.values() if match.is_paired}
    return {
        sample
        for sample, match in matches.items()
        if match.context in paired
        and not (match.is_paired or images.pictures.is_filed_as_photograph(match.paths[0]))
    }


def _in_others_folders(matches: dict[Sample, Match]) -> set[Sample]:
    """Doubts a sample that names another folder, where others call that folder by its name."""
    folders = {sample: os.path.dirname(match.paths[0]) for sample, match in matches.items()}
    names = {f: telling_names(parts_of(os.path.abspath(f))) for f in set(folders.values())}
    named = {f for sample, f in folders.items() if names[f][-1:] == (matches[sample].folder,)}
    return {
        sample
        for sample, folder in folders.items()
        if folder in named and matches[sample].folder not in ("", *names[folder])
    }


def pair_files(files: Sequence[Path], images: ImageFinder) -> dict[Path, list[Path]]:
    """Maps each photograph to the files that are named after it, which may be none.

    A photograph that one of them may mean, as well as another, is left out.
    """
    # Other files of that name lie about, so those in the images' own places are taken if any are.
    files = [path for path in files if images.in_same_place(path)] or files
    find_images(samples := [Sample(Place(str(path)), path.stem) for path in files], images)
    pairs: dict[Path, list[Path]] = {image: [] for image in images.images}
    for path, sample in zip(files, samples, strict=True):
        if sample.image:
            pairs.setdefault(sample.image, []).append(path)
        else:
            for image in images.find(path.stem, path):
                if pairs.get(image) == []:
                    del pairs[image]
    return pairs


def missing_image(sample: Sample, images: ImageFinder) -> Finding:
    """Returns the error for a sample that a reader could not pair with an image."""
    return _refusal(sample, images.match(sample.name, Path(sample.place.file)), images)


def _refusal(sample: Sample, match: Match, images: ImageFinder) -> Finding:
    if len(match.paths) > 1:
        listed = " or ".join(short_path(str(path)) for path in match.paths[:_LISTED])
        more = f", or {len(match.paths) - _LISTED:,} others" if match.paths[_LISTED:] else ""
        remedy = "name its folder with --images, write its whole path, or move the others away"
        return sample.place.invalid(f'"{sample.name}" could be {listed}{more}', remedy)
    message = f'there is no image "{sample.name}" for it under {os.path.abspath(images.root.path)}'
    others = [
        f"{short_path(str(path))} is not used: it is {what}"
        for path, what in images.namesakes(match.name, _LISTED)
    ]
    remedy = "fix: put it there, or name the images' folder with --images"
    return sample.place.finding("error", "image-missing", message, *others, remedy)


def one_for_each_image(samples: Iterable[Sample]) -> list[Sample]:
    owners: dict[str, Sample] = {}
    kept = []
    for sample in samples:
        first = owners.setdefault(os.path.abspath(sample.image), sample) if sample.image else sample
        if first is not sample and _is_same_entry(first, sample):
            if first.name == sample.name:
                first.remarks.add(sample.place, _REPEATED)
            first.objects += sample.objects
            first.findings += sample.findings
            for remark, (place, count) in sample.remarks.seen.items():
                first.remarks.add(place, remark, count)
            continue
        if first is not sample:
            # Either could be the rightful owner, so neither is trusted.
            for one, other in ((first, sample), (sample, first)):
                file, line = short_path(other.place.file), other.place.line
                where = f"{file}:{line}" if line else file
                message = f"{short_path(str(sample.image))} is also claimed by {where}"
                one.findings.append(one.place.invalid(message, "give each image one annotation"))
        kept.append(sample)
    return kept


def _is_same_entry(first: Sample, second: Sample) -> bool:
    """Tells whether one file names an image twice, as with a.jpg and A.JPG in a CSV file."""
    names = {os.path.normpath(folded(s.name).replace("\\", "/")) for s in (first, second)}
    return first.place.file == second.place.file and len(names) == 1 and first.size == second.size


def unannotated(
    chosen: Sequence[Sample], used: set[str], images: ImageFinder
) -> tuple[list[Finding], int]:
    """Reports and counts the images among the chosen ones that are not `used`, by absolute path."""
    others = set(map(os.path.abspath, [*images.pictures.masks, *images.pictures.previews]))
    folders = sorted({Path(os.path.abspath(s.image)).parent for s in chosen if s.image})
    left = [p for f in folders for p in sorted(f.iterdir()) if str(p) not in used and is_image(p)]
    left = [path for path in left if not (path.name.startswith(".") or str(path) in others)]
    if not left or any(errors_in(s.findings) and not s.image for s in chosen):
        return [], 0  # An annotation that cannot be read may be theirs.
    message = f"{plural(len(left), 'image')} with no annotation will not be packed"
    detail = f"the first is {left[0].name}; to pack one as background, list it with no box"
    place = Place(str(left[0].parent))
    return [place.finding("note", "image-not-annotated", message, detail)], len(left)
