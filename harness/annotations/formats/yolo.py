"""YOLO: a text file for each image, with a class number, a centre and a size on each line."""

import contextlib
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.annotations.conventions import check_units, with_area
from harness.annotations.files import Numbers, cells_of, read_text, start_of
from harness.annotations.finder import ImageFinder
from harness.annotations.folders import Folder, split_kind, words_in
from harness.annotations.formats import foreign
from harness.annotations.formats.yolo_settings import (
    YAML_SUFFIXES,
    Settings,
    class_names,
    is_name_list,
    read_settings,
)
from harness.annotations.image_lookup import missing_image, pair_files
from harness.annotations.outlines import Polygon
from harness.annotations.remarks import CONFIDENCE, KEYPOINTS, assumed, left_out, unused
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Keypoint, Object, Place, Remark, Sample
from harness.findings.finding import HarnessError
from harness.text import plural, short_path

_LINE = re.compile(r"\s*\d+([.,]0*)?[\s;,]+[-+.\d][-+.,;\deE\s]*$")
_HIGHEST_CLASS = 99_999
_SURVEYED_FILES = 200
_FEW_LINES = 3

_ADD_SHAPE = "if it is a box and keypoints, put kpt_shape: [count, 2 or 3] in data.yaml"
_OUTLINE = assumed("this line is read as an outline, and gets the box around it", _ADD_SHAPE)
_UNSURE_OUTLINE = assumed(
    "this line is read as an outline, though all lines would fit a box and keypoints too",
    _ADD_SHAPE,
    "warning",
)
_POSE = assumed("there is no kpt_shape, but this line is read as a box and keypoints", _ADD_SHAPE)
_TRACKED = assumed(
    "this line is read as a box, a confidence and a track id, and not as a triangle", "", "warning"
)
_BACKGROUND = Remark(
    "image-not-annotated", "note", "this image has no text file, and is packed as background"
)
_UNPAIRED = left_out("text file", "it lies among the labels, but has no image and no box")


def looks_like(start: str) -> bool:
    lines = (line[:200] for line in start.strip().splitlines()[:5])
    return any(_LINE.match(line) and len(cells_of(line)) > 4 for line in lines)


def read(files: Sequence[Path], request: Request) -> AnnotationSet:
    """Reads a sample for each image, since one with no text file is background."""
    annotations = AnnotationSet()
    settings = read_settings(request, annotations.findings)
    is_whole = request.path.suffix.lower() in YAML_SUFFIXES
    if is_whole and not request.images.images and os.path.isdir(settings.base):
        request.root = Folder(Path(os.path.normpath(settings.base)))  # Its `path` leads away.
        request.images = ImageFinder(request.root, is_given=False)
    names = class_names(settings, request, annotations.findings)
    annotations.split_paths = {} if settings.is_above else settings.split_paths()
    texts = request.root.files if is_whole else files
    texts = [p for p in texts if p.suffix.lower() == ".txt" or p == request.path]
    texts = [p for p in texts if not is_name_list(p) and p.suffix.lower() not in YAML_SUFFIXES]
    pairs = _chosen_pairs(texts, request, annotations, is_whole=is_whole)
    uses = Counter(pairs.values())
    folders = {text.parent for text in uses if text}
    strays = []
    for path in (path for path in texts if path not in uses):
        if looks_like(start := start_of(path)):
            strays.append(path)
        elif start.strip() and path.parent in folders - {request.root.path} and not _is_list(path):
            annotations.remarks.add(Place(str(path)), _UNPAIRED)

    lines = _Lines.surveying([*filter(None, uses), *strays], names, settings, request)
    for image, text in pairs.items():
        sample = lines.read(text) if text else Sample(Place(str(image)), "", in_pixels=False)
        sample.image, sample.name = image, image.name
        if not text:
            sample.remarks.add(sample.place, _BACKGROUND)
        annotations.samples.append(sample)
    for stray in strays:
        annotations.samples.append(sample := lines.read(stray))
        sample.findings.append(missing_image(sample, request.images))
    used = {item.name for sample in annotations.samples for item in sample.objects}
    annotations.classes = {name: number + 1 for number, name in names.items()}
    annotations.classes = annotations.classes or {name: int(name) + 1 for name in used}
    # A class with fewer keypoints than kpt_shape has empty names for the rest.
    annotations.keypoints = {n: list(filter(None, points)) for n, points in lines.keypoints.items()}
    check_units(annotations)
    return annotations


def _is_list(path: Path) -> bool:
    return any(map(split_kind, words_in(path, [])))


def _chosen_pairs(
    texts: Sequence[Path], request: Request, annotations: AnnotationSet, *, is_whole: bool
) -> dict[Path, Path | None]:
    pairs = _pair(texts, request)
    part = Path(os.path.abspath(request.root.path if is_whole else request.path))
    # A folder where nothing is annotated holds plots, or a test set: not background.
    annotated = {image.parent for image, text in pairs.items() if text}
    for folder, count in Counter(p.parent for p in pairs if p.parent not in annotated).items():
        if Path(os.path.abspath(folder)).is_relative_to(part):
            message = "nothing in this image's folder is annotated, so it is left out"
            remark = Remark("image-not-annotated", "note", message, omits="unannotated image")
            annotations.remarks.add(Place(str(folder)), remark, count)
    if part.is_file():
        annotated = set()
    return {image: text for image, text in pairs.items() if text or image.parent in annotated}


def _pair(texts: Sequence[Path], request: Request) -> dict[Path, Path | None]:
    """Maps each image to its text file. Of several, it takes the first that holds boxes."""
    pairs: dict[Path, Path | None] = {}
    for image, own in pair_files(texts, request.images).items():
        labels = [text for text in own if looks_like(start_of(text))] if own[1:] else []
        pairs[image] = next(iter(labels or own), None)
    return pairs


@dataclass
class _Lines:
    """How a set's lines are read. What follows a box may be keypoints, scores, or an outline."""

    names: dict[int, str]
    settings: Settings
    request: Request
    pose: tuple[int, int] | None  # as kpt_shape
    keypoints: dict[str, list[str]]
    has_outlines: bool = False
    may_be_pose: bool = False

    @classmethod
    def surveying(
        cls, files: Sequence[Path], names: dict[int, str], settings: Settings, request: Request
    ) -> "_Lines":
        lines = cls(names, settings, request, settings.keypoint_shape(), {})
        found = set()
        for cells, values in _sound_lines(files[:: max(1, len(files) // _SURVEYED_FILES)]):
            lines.has_outlines |= len(values) > 6 and not _is_tracked(cells, values)
            found.add(tuple(values))
        if lines.pose:
            lines._check_shape(list(found))
        elif len({len(values) for values in found}) == 1 and len(min(found)) > 6:
            lines._infer_shape(list(found))
        return lines

    def _check_shape(self, lines: Sequence[Sequence[float]]) -> None:
        """Refuses a kpt_shape of x and y alone, for lines that have each point's visibility."""
        assert self.pose
        count, step = self.pose
        flagged = [line for line in lines if _has_flags(line) and any(line[7::3])]
        if step == 2 and len(flagged) > sum(any(line[5:]) for line in lines) / 2:
            shape = f"kpt_shape: [{(len(flagged[0]) - 5) // 3}, 3]"
            message = f"kpt_shape is [{count}, 2], but the lines fit {shape}, since every third "
            message += "value after the box is a visibility of 0, 1 or 2"
            raise HarnessError(self.settings.place.invalid(message, f"write {shape}"))

    def _infer_shape(self, lines: Sequence[Sequence[float]]) -> None:
        """Tells keypoints from outlines, in lines of one length with no kpt_shape."""
        extra = len(lines[0]) - 5
        if all(map(_has_flags, lines)):
            self.pose = extra // 3, 3
        elif extra % 2 == 0 and all(map(_box_holds_points, lines)):
            self.may_be_pose = not all(map(_is_turned_box, lines))
            is_plain = len(lines) >= _FEW_LINES and sum(map(_has_size, lines)) > len(lines) / 2
            is_meant = self.request.wants_keypoints or (is_plain and not self.request.outlines)
            self.pose = (extra // 2, 2) if self.may_be_pose and is_meant else None

    def read(self, path: Path) -> Sample:
        sample = Sample(Place(str(path)), path.stem, in_pixels=False)
        try:
            text = read_text(path, sample.findings)
        except HarnessError as error:
            sample.findings += error.findings
            return sample
        lines = [cells_of(line) for line in text.split("\n")]
        numbers = Numbers(cell for cells in lines for cell in cells)
        for line, cells in enumerate(lines, 1):
            place = Place(str(path), line)
            try:
                if cells:
                    values = [numbers.read(cell, f"value {n}") for n, cell in enumerate(cells, 1)]
                    self._add(sample, place, cells, values)
            except ValueError as error:
                if kind := foreign.recognize(start_of(path)):
                    raise kind.refusal(path) from None
                sample.findings.append(place.invalid(str(error), "correct or remove this line"))
        return sample

    def _add(self, sample: Sample, place: Place, cells: list[str], values: list[float]) -> None:
        number, *rest = values
        if len(rest) < 4 or (len(rest) > 6 and len(rest) % 2 and not self.pose):
            raise ValueError(
                f"it has {len(values)} values, not: class, x, y, width, height"
                + ("; nor a class and an outline's x and y" if len(rest) > 4 else "")
            )
        name, points = self._name(number), []
        is_tracked = _is_tracked(cells, values) and (rest[5] > 1 or not self.has_outlines)
        if len(rest) > 5 and not (self.pose or is_tracked):
            if self.may_be_pose or not self.request.outlines:
                sample.remarks.add(place, _UNSURE_OUTLINE if self.may_be_pose else _OUTLINE)
            outline = Polygon(rest)
            self.request.add(sample, Object(place, name, outline.bounds()), [outline])
            return
        x, y, width, height, *extra = rest
        if self.pose and extra:
            count, step = self.pose
            if not 0 <= len(extra) - count * step <= 2:  # A confidence and a track id may follow.
                needed = f"{count * step} for kpt_shape [{count}, {step}]"
                raise ValueError(f"its box is followed by {len(extra)} values, not the {needed}")
            if not self.settings.values.get("kpt_shape"):
                sample.remarks.add(place, _POSE)
            if self.request.wants_keypoints:
                points = self._keypoints(int(number), name, extra)
            else:
                sample.remarks.add(place, KEYPOINTS)
            extra = extra[count * step :]
        elif is_tracked:
            sample.remarks.add(place, _TRACKED)
        for value in extra[:1]:
            if not (0 <= value <= 1 or value.is_integer()):
                raise ValueError(
                    f"its box is followed by {value:g}, not a confidence or a track id"
                )
            sample.remarks.add(place, CONFIDENCE if value <= 1 else unused("track id or angle"))
        if extra[1:]:
            if not extra[1].is_integer():
                raise ValueError(
                    f"it ends in {extra[1]:g}, which is not a track id: check kpt_shape"
                )
            sample.remarks.add(place, unused("track id"))
        box = y - height / 2, x - width / 2, y + height / 2, x + width / 2
        if self.pose and any(rest[4:]):
            box = with_area(box, sample, place)
        self.request.add(sample, Object(place, name, box), keypoints=points)

    def _name(self, number: float) -> str:
        if not (number.is_integer() and 0 <= number <= _HIGHEST_CLASS):
            raise ValueError(f"its class is {number:g}, not a whole number from 0")
        if self.names and int(number) not in self.names:
            raise ValueError(f"class {number:g} has no name; there are {len(self.names)}, from 0")
        return self.names.get(int(number), f"{number:.0f}")

    def _keypoints(self, number: int, name: str, values: list[float]) -> list[Keypoint]:
        assert self.pose
        count, step = self.pose
        if name not in self.keypoints:
            given = self.settings.keypoint_names(number, name)
            if given and len(given) != count:
                where = short_path(self.settings.place.file)
                raise ValueError(f"{where} has {plural(len(given), 'name')} for {count} keypoints")
            self.keypoints[name] = given or self.request.keypoint_names(name, count)
        points = []
        for n, point in enumerate(self.keypoints[name]):
            x, y, *flag = values[n * step : (n + 1) * step]
            if flag and flag[0] not in (0, 1, 2):
                raise ValueError(f"a keypoint's visibility is {flag[0]:g}, not 0, 1 or 2")
            # With no flag, an unlabelled point is written as 0 0, or below that.
            if flag[0] if flag else max(x, y) > 0:
                points.append(Keypoint(point, y, x, flag == [1]))
        return points


def _sound_lines(files: Sequence[Path]) -> Iterator[tuple[list[str], list[float]]]:
    for path in files:
        with contextlib.suppress(HarnessError, ValueError):  # Reading it for good will say why.
            lines = [cells for line in read_text(path, []).split("\n") if (cells := cells_of(line))]
            numbers = Numbers(cell for cells in lines for cell in cells)
            for cells in lines:
                yield cells, [numbers.read(cell, "") for cell in cells]


def _is_tracked(cells: list[str], values: list[float]) -> bool:
    return len(values) == 7 and cells[6].isdigit() and values[6] >= 1 and 0 <= values[5] <= 1


def _has_flags(values: Sequence[float]) -> bool:
    return len(values) > 7 and len(values) % 3 == 2 and {*values[7::3]} <= {0, 1, 2}


def _is_turned_box(values: Sequence[float]) -> bool:
    """Tells whether a line has four corners whose diagonals halve each other, as in OBB."""
    return len(values) == 9 and all(
        abs(values[n] + values[n + 4] - values[n + 2] - values[n + 6]) < 0.005 for n in (1, 2)
    )


def _has_size(values: Sequence[float]) -> bool:
    """Tells whether a line's second pair is too far from the others to be an outline's corner."""
    _, x, y, width, height, *points = values
    reach = max(math.dist((x, y), point) for point in zip(points[::2], points[1::2], strict=True))
    return math.dist((x, y), (width, height)) > 2 * reach


def _box_holds_points(values: Sequence[float]) -> bool:
    _, x, y, width, height, *points = values
    pairs = zip(points[::2], points[1::2], strict=True)
    inside = (abs(a - x) <= width * 0.6 and abs(b - y) <= height * 0.6 for a, b in pairs if a > 0)
    return all(inside)
