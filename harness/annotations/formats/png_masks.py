"""Masks with no other annotations: a folder of PNG files, or CVAT's "Segmentation mask" export."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from harness.annotations.classes import is_placeholder
from harness.annotations.files import read_text
from harness.annotations.folders import folded, stem_of, telling_names
from harness.annotations.mask_files import (
    Labels,
    MaskFiles,
    Region,
    all_masks,
    as_runs,
    kind_of,
    read_labels,
    regions_of,
)
from harness.annotations.photographs import MASK_WORD, masked_stem
from harness.annotations.remarks import assumed
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Object, Place, Sample
from harness.findings.finding import Finding
from harness.text import short_path

SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".jpg", ".jpeg")

_NAME_LISTS = ("labelmap.txt", "class_names.txt", "classes.txt", "labels.txt", "_classes.csv")
_COLOURED = re.compile(r"([^:#][^:]*):(\d+),(\d+),(\d+)(:.*)?")  # CVAT's name:r,g,b:parts:actions
_VALUED = re.compile(r"(\d{1,5})\s*[,:]\s*([^\d\s].*)")  # Roboflow's "1, cat"
_WHITE = 255
_PIECES = assumed(
    "this mask does not tell objects apart, so each connected region is packed as one",
    "if objects touch or are cut in two, give each its own value, in a folder named instances",
    "warning",
)
_BY_OBJECT = assumed(
    "every mask's values run from 1 without a gap, so each value is read as one object",
    "if they are classes, list their names in classes.txt",
    "warning",
)
_NUMBERED = assumed(
    "nothing names the masks' values, so each class is named by its value",
    "list the names in classes.txt, with background first",
    "warning",
)


@dataclass
class _Names:
    by_value: dict[int, str] = field(default_factory=dict)
    by_colour: dict[int, str] = field(default_factory=dict)

    def of(self, value: int, labels: Labels) -> str | None:
        if self.by_colour and labels.colours:
            return self.by_colour.get(labels.colours.get(value, 0))
        return None if labels.is_in_colour else self.by_value.get(value)


def files_among(files: Sequence[Path], request: Request) -> list[Path]:
    masks = {mask.absolute() for mask in all_masks(request)}
    return [path for path in files if path.absolute() in masks]


def read(files: Sequence[Path], request: Request) -> AnnotationSet:
    annotations = AnnotationSet()
    masks = MaskFiles(files_among(files, request), request)
    names = _read_names(request, annotations.findings)
    plain = [mask for own in masks.of.values() for mask in own if not kind_of(mask, request)]
    listed = [name for value, name in names.by_value.items() if value and not is_placeholder(name)]
    annotations.classes = {name: number for number, name in enumerate(listed, 1)}
    reader = _Reader(request, names, listed, _survey(plain, has_classes=len(listed) > 1))
    for image, own in masks.of.items():
        sample = Sample(Place(str(own[0])), image.name, image=image)
        try:
            reader.add_objects(sample, own)
        except ValueError as error:
            sample.findings.append(sample.place.invalid(str(error), "correct or remove this mask"))
        annotations.samples.append(sample)
    # The lookup then says why these have no image.
    annotations.samples += [Sample(Place(str(mask)), masked_stem(mask)) for mask in masks.strays]
    return annotations


def _read_names(request: Request, notes: list[Finding]) -> _Names:
    """Reads the classes' names from a list beside the masks, or else from the label map."""
    files = {folded(path.name): path for path in reversed(request.root.files)}
    if not (path := next((files[name] for name in _NAME_LISTS if name in files), None)):
        names = _Names(dict(request.label_map.names) if request.label_map else {})
        # An earlier pack of these masks named each class by its value, whatever its id.
        is_numbered = all(re.fullmatch(r"\d+|#\w{6}", name) for name in names.by_value.values())
        return _Names() if is_numbered else names
    lines = [line.strip() for line in read_text(path, notes).split("\n")]
    lines = [line for line in lines if line and not line.startswith("#") and line != "__ignore__"]
    if rows := [row for line in lines if (row := _VALUED.fullmatch(line))]:
        return _Names({int(row[1]): row[2] for row in rows})
    names = _Names()
    for number, line in enumerate(lines):
        if row := _COLOURED.fullmatch(line):
            lines[number] = row[1]
            names.by_colour[int(row[2]) << 16 | int(row[3]) << 8 | int(row[4])] = row[1]
    has_background = names.by_colour or (lines and is_placeholder(lines[0]))
    names.by_value = dict(enumerate(lines, 0 if has_background else 1))
    return names


def _survey(masks: Sequence[Path], *, has_classes: bool) -> str:
    """Returns what the values stand for where no folder says, or "" if there is only one value."""
    seen, has_gaps = set[int](), False
    for mask in masks:
        with contextlib.suppress(ValueError):  # Reading it for good will say why.
            values = np.setdiff1d(read_labels(mask).values, [0]).tolist()
            seen.update(values)
            has_gaps |= values != list(range(1, len(values) + 1))
    if len(seen) < 2 and not (has_classes and seen != {_WHITE}):
        return ""
    return "classes" if has_classes or has_gaps else "objects"


@dataclass
class _Reader:
    request: Request
    names: _Names
    classes: list[str]
    usual_kind: str

    def add_objects(self, sample: Sample, masks: Sequence[Path]) -> None:
        """Adds the masks' objects to a sample. Raises ValueError with a message for the user."""
        kinds = {mask: kind_of(mask, self.request) for mask in masks}
        of_objects = [mask for mask in masks if kinds[mask] == "objects"]
        of_classes = [mask for mask in masks if kinds[mask] == "classes"]
        classes = read_labels(of_classes[0]) if of_objects and of_classes else None
        folders = [mask.parent for mask in masks]
        seen = set()
        for mask in of_objects or masks:
            labels, place = read_labels(mask), Place(str(mask))
            sample.size = size = labels.values.shape[0], labels.values.shape[1]
            if classes and classes.values.shape != size:
                raise ValueError(f"its size differs from that of {short_path(str(of_classes[0]))}")
            if (kind := kinds[mask] or self.usual_kind) == "objects" and not kinds[mask]:
                sample.remarks.add(place, _BY_OBJECT)
            is_one_object = folders.count(mask.parent) > 1  # Then each object has a file.
            for region in regions_of(labels.values):
                if kind == "classes" or classes:
                    name = self._class_of(region, classes or labels, sample)
                else:
                    name = self._folder_class(mask, sample.name)
                    _refuse_inverted(region, size)
                if is_placeholder(name) and name in self.names.by_value.values():
                    continue  # CVAT's background may have any colour.
                if not (is_whole := kind == "objects" or is_one_object):
                    sample.remarks.add(place, _PIECES)
                for part in [region] if is_whole else region.pieces():
                    if (key := (part.box, part.pixels.tobytes())) in seen:
                        raise ValueError(f"{short_path(str(mask))} has one of its objects again")
                    seen.add(key)
                    self.request.add(sample, Object(place, name, part.box), [as_runs([part], size)])

    def _class_of(self, region: Region, classes: Labels, sample: Sample) -> str:
        """Returns the class that most of a region's pixels have."""
        top, left, bottom, right = map(int, region.box)
        under = classes.values[top:bottom, left:right][region.pixels]
        values, counts = np.unique(under, return_counts=True)
        value = int(values[counts.argmax()])
        called = f"#{value:06x}" if classes.is_in_colour else str(value)
        if (name := self.names.of(value, classes)) is not None:
            return name
        if len(self.classes) == 1 and value == _WHITE:
            return self.classes[0]
        if not value or (self.classes and called not in self.classes):
            raise ValueError(f"an object has the value {called}, which no class has")
        sample.remarks.add(sample.place, _NUMBERED)
        return called

    def _folder_class(self, mask: Path, image: str) -> str:
        """Returns "cat" for masks/cat/a.png beside images/a.jpg, or "" if no folder is a class."""
        folders = self.request.root.names_above(mask)
        if len(folders) < 2 or not MASK_WORD.fullmatch(folders[-2]):
            return ""
        if folders[-1] == stem_of(image):
            return ""
        is_class = telling_names(folders[-1:]) and not self.request.images.knows(folders[-1])
        return mask.parent.name if is_class else ""


def _refuse_inverted(region: Region, size: tuple[int, int]) -> None:
    pixels = region.pixels
    is_all_round = pixels.shape == size and pixels[[0, -1]].all() and pixels[:, [0, -1]].all()
    if is_all_round and not pixels.all():
        raise ValueError("its whole edge is marked, so its background is probably not black")
