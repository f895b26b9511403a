"""Finding out which format a source is in, and reading it."""

import codecs
import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from harness.config.label_map import LabelMap
from harness.findings.finding import HarnessError, stop
from harness.findings.render import short_path
from harness.records.fault import identify
from harness.tools.pack.coco import read_coco
from harness.tools.pack.folders import ImageFinder, data_root, folded, usual_splits, walk, words_in
from harness.tools.pack.samples import AnnotationSet, Place, no_such_split
from harness.tools.pack.table import looks_like_table, read_table
from harness.tools.pack.voc import read_voc
from harness.tools.pack.yolo import looks_like_yolo, read_yolo

Format = Literal["voc", "coco", "yolo", "csv"]

_SUFFIXES: dict[Format, tuple[str, ...]] = {
    "voc": (".xml",),
    "coco": (".json",),
    "yolo": (".txt", ".yaml", ".yml"),
    "csv": (".csv", ".tsv"),
}
_START_BYTES = 2**13
_SNIFFED_FILES = 200
_COCO_KEY = re.compile(
    r'"(images|annotations|categories|licenses|info)"\s*:\s*[\[{]', re.IGNORECASE
)
_FORMATS = "Pascal VOC XML, COCO JSON, YOLO text or CSV"


def read_annotations(
    path: Path,
    images: ImageFinder,
    *,
    split: str | None = None,
    format: Format | None = None,
    label_map: LabelMap | None = None,
) -> AnnotationSet:
    files = list(walk(path)) if path.is_dir() else [path]
    found = _formats_in(files) if path.is_dir() else [_format_of(path)]
    if not (format := format or next(iter(found), None)):
        remedy = f"fix: name a folder or a file of {_FORMATS}"
        raise stop("source-not-recognized", "no annotations are here", remedy, file=str(path))
    own = [file for file in files if file == path or file.suffix.lower() in _SUFFIXES[format]]
    if not own:
        message, remedy = f"no {format} files are here", "fix: check the path, or --source_format"
        raise stop("source-not-recognized", message, remedy, file=str(path))
    root = data_root(path)
    if format == "voc":
        others = list(walk(root)) if root != path and (split or path.is_dir()) else files
        annotations = read_voc(root, own, others, split, images)
    elif format == "yolo":
        annotations = read_yolo(
            path, files if root == path else list(walk(root)), split, images, label_map
        )
    else:
        annotations = _read_one_of([f for f in own if _is(format, f)] or own, format, path, split)
    if unused := [other for other in found if other != format and path.is_dir()]:
        message = f"it also holds {' and '.join(unused)} annotations, which are not read"
        annotations.findings.append(
            Place(str(path)).assumed(message, "or: choose with --source_format")
        )
    return annotations


def _read_one_of(
    files: Sequence[Path], format: Format, path: Path, split: str | None
) -> AnnotationSet:
    """In these formats a file is a whole data set, and usually a split."""
    words = {file: words_in(file, path if path.is_dir() else path.parent) for file in files}
    named = [file for file in files if split and folded(split) in words[file]]
    splits = usual_splits(word for found in words.values() for word in found)
    if split and not named and (format == "coco" or len(files) > 1):
        raise no_such_split(path, split, splits)
    candidates = named or files
    # COCO itself keeps captions and keypoints beside the boxes.
    candidates = [file for file in candidates if "instances" in words[file]] or candidates
    if len(candidates) > 1:
        listed = ", ".join(short_path(str(file)) for file in candidates[:6])
        remedy = "fix: name one file"
        if splits and not split:
            remedy += f", or add --split {'|'.join(splits)}"
        message = f"there are {len(candidates)} sets of annotations here: {listed}"
        raise stop("source-not-recognized", message, remedy, file=str(path))
    if format == "coco":
        return read_coco(candidates[0])
    annotations = read_table(candidates[0], split, is_that_split=bool(named))
    for other in (file for file in files if file != candidates[0] and usual_splits(words[file])):
        with contextlib.suppress(HarnessError):  # Its faults show when it is packed itself.
            annotations.classes |= read_table(other, None).classes
    return annotations


def _start(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_START_BYTES)
    except OSError:
        return ""  # Its reader will say why.
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return text.replace("\r", "\n").replace("\0", "")


def _is(format: Format, path: Path) -> bool:
    start = _start(path) if path.is_file() else ""
    if format == "voc":
        return bool(re.search(r"<(\w+:)?annotation[\s>]", start, re.IGNORECASE))
    if format == "coco":
        return start.lstrip().startswith("{") and bool(_COCO_KEY.search(start))
    return looks_like_yolo(start) if format == "yolo" else looks_like_table(start)


def _formats_in(files: Sequence[Path]) -> list[Format]:
    found = []
    for format, suffixes in _SUFFIXES.items():
        candidates = [file for file in files if file.suffix.lower() in suffixes]
        step = max(1, len(candidates) // _SNIFFED_FILES)
        if any(_is(format, file) for file in candidates[::step]):
            found.append(format)
    return found


def _format_of(path: Path) -> Format:
    """By content, or else by suffix, so that the format's reader can say what is wrong."""
    formats = sorted(_SUFFIXES, key=lambda format: path.suffix.lower() not in _SUFFIXES[format])
    if format := next((format for format in formats if _is(format, path)), None):
        return format
    if path.suffix.lower() in _SUFFIXES[formats[0]] and path.suffix.lower() != ".txt":
        return formats[0]
    raise _unknown(path)


def _unknown(path: Path) -> HarnessError:
    with open(path, "rb") as file:
        what = identify(file.read(_START_BYTES)) or "of an unknown kind"
    remedy = f"name a folder or a file of {_FORMATS}"
    if "zip" in what:
        remedy = "unpack it or, if it is a spreadsheet, save it as CSV"
    message = f"this file is {what}, and holds no annotations that can be read"
    return stop("source-not-recognized", message, f"fix: {remedy}", file=str(path))
