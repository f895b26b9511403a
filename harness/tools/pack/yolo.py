"""YOLO: a text file for each image, with a class number, a centre and a size on each line."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from harness.config.label_map import LabelMap
from harness.findings.finding import Finding, HarnessError
from harness.findings.render import plural
from harness.tools.pack.folders import (
    ImageFinder,
    data_root,
    folded,
    folder_names,
    stem_of,
    usual_splits,
)
from harness.tools.pack.samples import (
    AnnotationSet,
    Numbers,
    Object,
    Place,
    Sample,
    no_such_split,
    read_text,
)

_PARALLEL_FOLDERS = ("images", "labels", "jpegimages", "annotations")

_NAME_LISTS = ("classes.txt", "_classes.txt", "labels.txt", "names.txt", "obj.names")
_OWN_PATH = "\0"  # the key under which the settings keep their file's path

_LINE = re.compile(r"\s*\d+([.,]0*)?([\s;,]+[-+.,\deE]+){4,}\s*$")
_HIGHEST_CLASS = 99_999


def read_yolo(
    source_path: Path,
    files: Sequence[Path],
    split: str | None,
    images: ImageFinder,
    label_map: LabelMap | None,
) -> AnnotationSet:
    """`files` are all those of the data set, of which `source_path` may be a part."""
    annotations = AnnotationSet("YOLO text", [], {})
    root = data_root(source_path)
    settings = _read_settings(source_path, files, annotations.findings)
    names = _class_names(settings, files, label_map, annotations.findings)
    texts = [p for p in files if p.suffix.lower() == ".txt" and folded(p.name) not in _NAME_LISTS]
    lists = {folded(path.stem): path for path in texts if usual_splits([path.stem])}
    is_settings = source_path.suffix.lower() in (".yaml", ".yml")
    part = Path(os.path.abspath(root if is_settings else source_path))
    texts = [path for path in texts if Path(os.path.abspath(path)).is_relative_to(part)]
    pairs = _pair(texts, root, images)
    # A folder where nothing is annotated holds plots, or a test set: not background.
    annotated = {image.parent for image, text in pairs.items() if text}
    for folder, count in Counter(p.parent for p in pairs if p.parent not in annotated).items():
        if Path(os.path.abspath(folder)).is_relative_to(part) and not split:
            message = f"nothing here is annotated, so {plural(count, 'image')} will not be packed"
            place = Place(str(folder))
            annotations.findings.append(place.finding("note", "image-not-annotated", message))
    if part.is_file():
        annotated = set()
    pairs = {image: text for image, text in pairs.items() if text or image.parent in annotated}
    paired = set(pairs.values())
    strays = [p for p in texts if p not in paired and looks_like_yolo(read_text(p, []))]
    folders = (name for path in [*pairs, *strays] for name in folder_names(path, root))
    annotations.splits = usual_splits([*folders, *lists, *map(str, settings)])

    def sample(image: Path | None, text: Path | None) -> Sample:
        found = _read_labels(text, names, "kpt_shape" in settings) if text else None
        found = found or Sample(Place(str(image)), "", in_pixels=False)
        found.image, found.name = image, image.name if image else Path(found.place.file).stem
        return found

    entries = [*pairs.items(), *((None, stray) for stray in strays)]
    samples = {image or text: sample(image, text) for image, text in entries if image or text}
    annotations.samples = list(samples.values())
    used = {item.name for found in annotations.samples for item in found.objects}
    annotations.classes = {name: number + 1 for number, name in names.items()} or {
        name: int(name) + 1 for name in used
    }
    if split:
        annotations.samples = list(
            _in_split(split, samples, root, settings, lists, annotations.findings)
        )
        if not annotations.samples:
            raise no_such_split(source_path, split, annotations.splits)
    if bare := [s for s in annotations.samples if s.image and pairs[s.image] is None]:
        message = f"{plural(len(bare), 'image')} with no text file will be packed as background"
        annotations.findings.append(bare[0].place.finding("note", "image-not-annotated", message))
    return annotations


def _pair(texts: Sequence[Path], root: Path, images: ImageFinder) -> dict[Path, Path | None]:
    """Each image and its text file: beside it, or at the same place in a parallel folder."""

    def key(path: Path, base: Path) -> tuple[str, ...]:
        folders = (name for name in folder_names(path, base) if name not in _PARALLEL_FOLDERS)
        return *folders, folded(path.stem)

    by_key = {key(path, root): path for path in texts}
    pairs = {p: by_key.get(key(p, images.root if images.is_given else root)) for p in images.images}
    if not any(pairs.values()):  # The folders have names of their own, so go by the files' names.
        for text in texts:
            if len(found := images.find(text.stem, text)) == 1 and not pairs.get(found[0]):
                pairs[found[0]] = text
    return pairs


def _in_split(
    split: str,
    samples: dict[Any, Sample],
    root: Path,
    settings: dict[Any, Any],
    lists: dict[str, Path],
    notes: list[Finding],
) -> Iterator[Sample]:
    named = settings.get(split) or split
    for entry in named if isinstance(named, list) else [named]:
        parts = [folded(part) for part in re.split(r"[/\\]", str(entry)) if part.strip(".")]
        # A path in data.yaml is often another machine's, so only its last telling part counts.
        folder = next((p for p in reversed(parts) if p not in _PARALLEL_FOLDERS), None)
        within = [s for p, s in samples.items() if not folder or folder in folder_names(p, root)]
        if listing := lists.get((folder or "").removesuffix(".txt")) if not within else None:
            yield from _listed(listing, samples, notes)
        yield from within


def _listed(path: Path, samples: dict[Any, Sample], notes: list[Finding]) -> Iterator[Sample]:
    by_stem: dict[str, list[Path]] = {}
    for image in samples:
        by_stem.setdefault(folded(image.stem), []).append(image)
    lines = {line.strip(): n for n, line in enumerate(read_text(path, notes).split("\n"), 1)}
    for line, number in lines.items():
        found = by_stem.get(stem_of(line), [])
        if len(found) > 1:
            found = [p for p in found if p.parent.name == Path(line.replace("\\", "/")).parent.name]
        if len(found) == 1:
            yield samples[found[0]]
        elif line:
            message, remedy = f'"{line}" is not one of the images', "correct or remove this line"
            yield Sample.unreadable(Place(str(path), number).invalid(message, remedy))


def _read_settings(
    source_path: Path, files: Sequence[Path], notes: list[Finding]
) -> dict[Any, Any]:
    candidates = [
        path for path in [source_path, *files] if path.suffix.lower() in (".yaml", ".yml")
    ]
    for path in sorted(candidates, key=lambda p: (p != source_path, p.stem != "data")):
        try:
            # BaseLoader keeps every value as text, so a class named "no" does not become False.
            settings = yaml.load(read_text(path, notes), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            place = Place(str(path), mark.line + 1 if mark else None)
            message = f"this is not valid YAML: {getattr(error, 'problem', error)}"
            raise HarnessError(place.invalid(message, "correct it")) from None
        if isinstance(settings, dict) and "names" in settings:
            return settings | {_OWN_PATH: path}
    return {}


def _class_names(
    settings: dict[Any, Any],
    files: Sequence[Path],
    label_map: LabelMap | None,
    notes: list[Finding],
) -> dict[int, str]:
    lists = [p for p in files if folded(p.name) in _NAME_LISTS or p.suffix in (".names", ".labels")]
    if settings:
        place, listed = Place(str(settings[_OWN_PATH])), settings["names"]
    elif lists:
        versions = {read_text(path, notes).rstrip(): path for path in lists}
        place, listed = Place(str(lists[0])), next(iter(versions)).split("\n")
        if len(versions) > 1:
            message = f"this list of classes differs from {list(versions.values())[1]}"
            raise HarnessError(place.invalid(message, "pack each folder on its own"))
    elif label_map:
        message = "nothing names the classes, so class N is read as the label map's id N + 1"
        notes.append(Place(str(files[0].parent)).assumed(message))
        return {number - 1: name for number, name in label_map.names.items()}
    else:
        message = "there is no data.yaml or classes.txt, so each class is named by its number"
        notes.append(Place(str(files[0].parent)).assumed(message, severity="warning"))
        return {}
    entries = list(listed.items() if isinstance(listed, dict) else enumerate(listed))
    if isinstance(listed, str) or not all(
        re.fullmatch(r"[0-9]{1,5}", str(n)) and isinstance(name, str) for n, name in entries
    ):
        raise HarnessError(place.invalid("names is not a list of classes", "write names: [a, b]"))
    return {int(number): name.strip() for number, name in entries if name.strip()}


def looks_like_yolo(start: str) -> bool:
    return any(_LINE.match(line[:200]) for line in start.splitlines()[:5])


def _read_labels(path: Path, names: dict[int, str], has_keypoints: bool) -> Sample:
    sample = Sample(Place(str(path)), "", in_pixels=False)
    try:
        lines = [_cells(line) for line in read_text(path, sample.findings).split("\n")]
    except HarnessError as error:
        sample.findings += error.findings
        return sample
    numbers = Numbers(cell for cells in lines for cell in cells)
    for line, cells in enumerate(lines, 1):
        place = Place(str(path), line)
        try:
            if cells:
                values = [numbers.read(cell, f"value {n}") for n, cell in enumerate(cells, 1)]
                sample.objects.append(
                    _object(values[:5] if has_keypoints else values, place, names)
                )
        except ValueError as error:
            sample.findings.append(place.invalid(str(error), "correct or remove this line"))
    return sample


def _cells(line: str) -> list[str]:
    cells = re.split(r",?[\s;]+", line.partition("#")[0].strip(" \t;,\xa0"))
    return [cell for cell in (cells[0].split(",") if len(cells) == 1 else cells) if cell]


def _object(values: list[float], place: Place, names: dict[int, str]) -> Object:
    number, *rest = values
    if len(rest) == 4:
        x, y, width, height = rest
        box = y - height / 2, x - width / 2, y + height / 2, x + width / 2
    elif len(rest) >= 6 and len(rest) % 2 == 0:  # an outline, as for segmentation
        box = min(rest[1::2]), min(rest[::2]), max(rest[1::2]), max(rest[::2])
    else:
        raise ValueError(f"it has {len(values)} values, not: class, x, y, width, height")
    if not (number.is_integer() and 0 <= number <= _HIGHEST_CLASS):
        raise ValueError(f"its class is {number:g}, not a whole number from 0")
    if names and int(number) not in names:
        raise ValueError(f"class {number:g} has no name; the names run from 0 to {max(names)}")
    return Object(place, names.get(int(number), f"{number:.0f}"), box)
