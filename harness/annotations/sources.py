"""Finding out which format a source is in, and reading the wanted split of it."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.annotations.classes import complete_classes
from harness.annotations.conventions import LARGEST_FRACTION
from harness.annotations.files import start_of
from harness.annotations.finder import ImageFinder
from harness.annotations.folders import Folder, folded, is_image, split_kind, words_of
from harness.annotations.formats import FORMATS, AnnotationFormat, FormatName, foreign, png_masks
from harness.annotations.image_lookup import find_images, one_for_each_image
from harness.annotations.mask_files import add_png_masks
from harness.annotations.remarks import inconsistent
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Place, Sample
from harness.annotations.splits import Splits, choose_file
from harness.findings.fault import identify
from harness.findings.finding import Finding, HarnessError, errors_in, stop
from harness.text import plural, short_path

_SNIFFED_FILES = 200  # of each suffix
_LISTED_KINDS = 8
_TITLES = ", ".join(format.title for format in FORMATS.values())
_TINY = inconsistent(
    "this image's boxes look like fractions, but the others' are pixels, so it is read as pixels",
    "write pixels throughout",
)


@dataclass
class Reading:
    """One source's samples."""

    path: Path
    title: str  # of the format
    annotations: AnnotationSet  # of every split
    chosen: list[Sample]  # those of the wanted split; none if it has no such split
    splits: list[str]  # that could have been chosen
    images: ImageFinder
    no_split: HarnessError | None  # why the wanted split cannot be chosen


def read_source(
    request: Request, split: str | None, name: FormatName | None, *, may_differ: bool = False
) -> Reading:
    """Reads a source. If its format `may_differ` from the named one, that is only preferred."""
    notes: list[Finding] = []
    if name and may_differ and _is_in_another(request, name):
        name = None
    format, files = _identify(request, name, notes)
    try:
        if format.is_one_file:
            annotations, split = _read_one_of(files, format, request, split, notes)
        else:
            annotations = format.read(files, request)
    except HarnessError as error:  # The notes may show that the wrong files were read.
        raise HarnessError(*notes, *error.findings) from None
    annotations.findings += notes
    complete_classes(annotations, request.label_map)
    everyone = annotations.samples
    wanting = [s for s in everyone if s.name and not s.image and not _has_no_image(s)]
    find_images(wanting, request.images, is_set=format.is_one_file)

    splits, names, no_split = Splits(annotations, request, format), [], None
    try:
        chosen = splits.choose(split) if split else everyone
    except HarnessError as error:
        if error.findings[0].code != "split-not-found":
            raise
        # A file or a folder may be one split, as its name says.
        title = f"{request.path.name} {files[0].stem if format.is_one_file else ''}"
        names = splits.names() or list(filter(split_kind, words_of(folded(title))))[-1:]
        chosen, no_split = everyone, error
    if not split and (
        request.path.is_dir() or annotations.split_paths or any(s.split for s in chosen)
    ):
        names = splits.names()
        splits.notice_overlaps()
        if annotations.split_paths and request.path.is_file():
            splits.notice_the_unlisted()
    wanted = set(chosen)
    others = [sample for sample in everyone if sample not in wanted]
    annotations.samples = chosen = one_for_each_image(chosen)
    _notice_fractions(annotations)
    if request.outlines:
        add_png_masks(chosen, request)
    _notice_fractions(replace(annotations, samples=others, findings=[]))  # They may be corrections.
    annotations.samples = chosen + others
    annotations.findings += splits.findings
    chosen = [] if no_split else chosen
    return Reading(request.path, format.title, annotations, chosen, names, request.images, no_split)


def _is_in_another(request: Request, name: FormatName) -> bool:
    """Tells whether a source shows some other format, and not this one."""
    if not request.path.is_dir():
        return _kind_of(request.path) not in (None, FORMATS[name])
    files = Folder(request.path).files
    if name == "png_masks":
        return not png_masks.files_among(files, request)
    found = _kinds_among(files)
    return bool(found) and FORMATS[name] not in found


def _has_no_image(sample: Sample) -> bool:
    return any(finding.code == "image-missing" for finding in errors_in(sample.findings))


def _read_one_of(
    files: Sequence[Path],
    format: AnnotationFormat,
    request: Request,
    split: str | None,
    notes: list[Finding],
) -> tuple[AnnotationSet, str | None]:
    """Reads one split's file, and the others' too, for their classes and any shared images."""
    files = [file for file in files if _kind_of(file) == format] or files
    file, named, others = choose_file(files, request, split, notes)
    annotations = format.read([file], request)
    if not any(sample.split for sample in annotations.samples):
        for sample in annotations.samples:
            sample.split = named
        split = named or split
    has_ids = any(annotations.classes.values())
    for other, its_split in others.items():
        with contextlib.suppress(HarnessError):  # Its faults show when it is packed itself.
            found = format.read([other], replace(request, outlines=None, is_other_split=True))
            for sample in found.samples if split else []:
                sample.split = its_split
                annotations.samples.append(sample)
            annotations.classes |= {} if has_ids else found.classes
            annotations.keypoints = found.keypoints | annotations.keypoints
    return annotations, split


def _kind_of(path: Path) -> AnnotationFormat | foreign.Foreign | None:
    start, suffix = start_of(path) if path.is_file() else "", path.suffix.lower()
    formats = sorted(FORMATS.values(), key=lambda format: suffix not in format.suffixes)
    return foreign.recognize(start) or next((f for f in formats if f.looks_like(start)), None)


def _identify(
    request: Request, name: FormatName | None, notes: list[Finding]
) -> tuple[AnnotationFormat, list[Path]]:
    """Returns the format, and the files that may be in it."""
    path = request.path
    if not path.is_dir():
        return FORMATS[name] if name else _format_of_file(path), [path]
    files = (request.root if request.root.path == path else Folder(path)).files
    found = _kinds_among(files)
    ours = [format for format in FORMATS.values() if format in found]
    if not (format := FORMATS[name] if name else next(iter(ours), None)):
        for kind, file in found.items():
            if isinstance(kind, foreign.Foreign):
                raise kind.refusal(file)
        if masks := png_masks.files_among(files, request):
            return FORMATS["png_masks"], masks
        remedy = f"fix: name a folder or a file in one of these formats: {_TITLES}"
        message = f"no annotations are here; {_contents(files)}"
        raise stop("source-not-recognized", message, remedy, file=str(path))
    if not (own := [file for file in files if file.suffix.lower() in format.suffixes]):
        message = f"no {format.title} files are here; {_contents(files)}"
        remedy = "fix: check the path, or --source_format"
        raise stop("source-not-recognized", message, remedy, file=str(path))
    if unread := [f"{k.title} ({short_path(str(f))})" for k, f in found.items() if k != format]:
        message = f"it also holds annotations that are not read: {', '.join(unread)}"
        advice = ["or: choose with --source_format"] if set(ours) - {format} else []
        notes.append(Place(str(path)).assumed(message, *advice))
    return format, own


def _kinds_among(files: Sequence[Path]) -> dict[AnnotationFormat | foreign.Foreign, Path]:
    """Returns the formats that are among these files, with the first file of each."""
    by_suffix = defaultdict(list)
    for file in files:
        by_suffix[file.suffix.lower()].append(file)
    found: dict[AnnotationFormat | foreign.Foreign, Path] = {}
    suffixes = {suffix for format in FORMATS.values() for suffix in format.suffixes}
    suffixes -= set(png_masks.SUFFIXES)  # Only its place tells a mask from a photograph.
    for suffix in sorted(by_suffix.keys() & {*suffixes, *foreign.SUFFIXES}):
        for file in by_suffix[suffix][:: max(1, len(by_suffix[suffix]) // _SNIFFED_FILES)]:
            kind = _kind_of(file)
            if kind and (isinstance(kind, foreign.Foreign) or suffix in kind.suffixes):
                found.setdefault(kind, file)
    return found


def _contents(files: Sequence[Path]) -> str:
    kinds = defaultdict(list)
    for file in files:
        kinds["image" if is_image(file) else f"{file.suffix.lower() or 'other'} file"].append(file)
    listed = [
        f"{plural(len(paths), kind)} ({short_path(str(paths[0]))}{', ...' * (len(paths) > 1)})"
        for kind, paths in sorted(kinds.items(), key=lambda kind: -len(kind[1]))
    ]
    more = ", and others" if len(listed) > _LISTED_KINDS else ""
    return f"it has {', '.join(listed[:_LISTED_KINDS]) or 'no files'}{more}"


def _format_of_file(path: Path) -> AnnotationFormat:
    """Tells a format by content, or else by suffix, so that its reader can say what is wrong."""
    if isinstance(kind := _kind_of(path), foreign.Foreign):
        raise kind.refusal(path)
    by_suffix = [format for format in FORMATS.values() if path.suffix.lower() in format.suffixes]
    if kind or (by_suffix and path.suffix.lower() != ".txt"):
        return kind or by_suffix[0]
    with open(path, "rb") as file:
        what = identify(file.read(2**8)) or "of an unknown kind"
    remedy = f"name a folder or a file in one of these formats: {_TITLES}"
    if "zip" in what:
        remedy = "unpack it or, if it is a spreadsheet, save it as CSV"
    message = f"this file is {what}, and holds no annotations that can be read"
    raise stop("source-not-recognized", message, f"fix: {remedy}", file=str(path))


def _notice_fractions(annotations: AnnotationSet) -> None:
    """Detects fractions of the image in a format that is meant for pixels."""
    samples = [sample for sample in annotations.samples if sample.in_pixels and sample.objects]
    small = [s for s in samples if all(max(item.box) <= LARGEST_FRACTION for item in s.objects)]
    if small and len(small) == len(samples):
        for sample in samples:
            sample.in_pixels = False
        message = "no coordinate is much above 1, so they are read as fractions, not as pixels"
        annotations.findings.append(samples[0].place.assumed(message))
        return
    for sample in small:
        if any(value % 1 for item in sample.objects for value in item.box):
            sample.remarks.add(sample.place, _TINY)
