"""YOLO: which text file belongs to which image, and to which split."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.config.label_map import LabelMap
from harness.findings.finding import Finding
from harness.findings.render import plural
from harness.tools.pack.folders import (
    ImageFinder,
    data_root,
    folded,
    folder_names,
    stem_of,
    usual_splits,
)
from harness.tools.pack.samples import Place, Sample, Source, no_such_split
from harness.tools.pack.text import read_text
from harness.tools.pack.yolo_labels import looks_like_yolo, read_labels
from harness.tools.pack.yolo_names import NAME_LISTS, class_names, read_settings

_PARALLEL_FOLDERS = ("images", "labels", "jpegimages", "annotations")


def read_yolo(
    source_path: Path,
    files: Sequence[Path],
    split: str | None,
    images: ImageFinder,
    label_map: LabelMap | None,
) -> Source:
    """`files` are all those of the data set, of which `source_path` may be a part."""
    source = Source("YOLO text", [], {})
    root = data_root(source_path)
    settings = read_settings(source_path, files, source.findings)
    names = class_names(settings, files, label_map, source.findings)
    texts = [p for p in files if p.suffix.lower() == ".txt" and folded(p.name) not in NAME_LISTS]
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
            source.findings.append(place.finding("note", "image-not-annotated", message))
    if part.is_file():
        annotated = set()
    pairs = {image: text for image, text in pairs.items() if text or image.parent in annotated}
    paired = set(pairs.values())
    strays = [p for p in texts if p not in paired and looks_like_yolo(read_text(p, []))]
    folders = (name for path in [*pairs, *strays] for name in folder_names(path, root))
    source.splits = usual_splits([*folders, *lists, *map(str, settings)])

    def sample(image: Path | None, text: Path | None) -> Sample:
        found = read_labels(text, names, "kpt_shape" in settings) if text else None
        found = found or Sample(Place(str(image)), "", in_pixels=False)
        found.image, found.name = image, image.name if image else Path(found.place.file).stem
        return found

    entries = [*pairs.items(), *((None, stray) for stray in strays)]
    samples = {image or text: sample(image, text) for image, text in entries if image or text}
    source.samples = list(samples.values())
    used = {item.name for found in source.samples for item in found.objects}
    source.classes = {name: number + 1 for number, name in names.items()} or {
        name: int(name) + 1 for name in used
    }
    if split:
        source.samples = list(_in_split(split, samples, root, settings, lists, source.findings))
        if not source.samples:
            raise no_such_split(source_path, split, source.splits)
    if bare := [s for s in source.samples if s.image and pairs[s.image] is None]:
        message = f"{plural(len(bare), 'image')} with no text file will be packed as background"
        source.findings.append(bare[0].place.finding("note", "image-not-annotated", message))
    return source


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
