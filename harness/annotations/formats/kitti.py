"""KITTI: a text file for each image, with a class and 14 numbers on each line."""

from collections.abc import Sequence
from pathlib import Path

from harness.annotations.files import Numbers, cells_of, is_number, read_text, start_of
from harness.annotations.folders import folded
from harness.annotations.remarks import CONFIDENCE, left_out, notice_unused
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet, Object, Place, Sample
from harness.findings.finding import HarnessError

_NUMBERS = 14  # truncation, occlusion, alpha, the box's 4, and 7 in 3D. A score may follow.
_FILLERS = {0, -1, -10, -1000}  # for what a writer does not know
_DONT_CARE = left_out(
    "DontCare region", "it marks objects that nobody labelled, and is no class", severity="note"
)


def looks_like(start: str) -> bool:
    lines = (_split(cells_of(line[:400])) for line in start.strip().splitlines()[:3])
    return any(name and len(rest) in (_NUMBERS, _NUMBERS + 1) for name, rest in lines)


def read(files: Sequence[Path], request: Request) -> AnnotationSet:
    """Reads the label files, and empty or nearby ones that have an image's name, but not calib/."""
    labels = {path for path in files if path == request.path or looks_like(start_of(path))}
    folders, stems = {path.parent for path in labels}, {path.stem for path in labels}

    def may_be_labels(path: Path) -> bool:
        return path.parent in folders or not (path.stem in stems or start_of(path).strip())

    return AnnotationSet(
        [
            _read_file(path, request)
            for path in files
            if path in labels or (may_be_labels(path) and request.images.find(path.stem, path))
        ]
    )


def _read_file(path: Path, request: Request) -> Sample:
    sample = Sample(Place(str(path)), path.stem)
    try:
        lines = [_split(cells_of(line)) for line in read_text(path, sample.findings).split("\n")]
    except HarnessError as error:
        sample.findings += error.findings
        return sample
    numbers = Numbers(cell for _, cells in lines for cell in cells)
    for line, (name, cells) in enumerate(lines, 1):
        place = Place(str(path), line)
        try:
            if name or cells:
                values = [numbers.read(cell, f"value {n}") for n, cell in enumerate(cells, 2)]
                _add_object(sample, place, name, values, request)
        except ValueError as error:
            sample.findings.append(place.invalid(str(error), "correct or remove this line"))
    return sample


def _split(cells: list[str]) -> tuple[str, list[str]]:
    """Splits a line's cells into the class, which may hold spaces, and the numbers."""
    count = next((n for n, cell in enumerate(cells) if is_number(cell)), len(cells))
    return " ".join(cells[:count]).strip('"'), cells[count:]


def _add_object(
    sample: Sample, place: Place, name: str, values: list[float], request: Request
) -> None:
    if not name and len(values) == _NUMBERS + 1:  # The class is a number.
        name, values = f"{values[0]:g}", values[1:]
    elif len(values) == _NUMBERS + 1 and values[7] > 0 and {*values[8:]} <= _FILLERS:
        # Only as "type 2" does it end in a box and no 3D pose. Otherwise the last is a score.
        name, values = f"{name} {values[0]:g}", values[1:]
    if not name or len(values) not in (_NUMBERS, _NUMBERS + 1):
        raise ValueError(f"it has {len(values)} numbers, not a class and then {_NUMBERS}")
    if folded(name) == "dontcare":
        sample.remarks.add(place, _DONT_CARE)
        return
    truncation, occlusion, alpha, left, top, right, bottom, *in_3d = values[:_NUMBERS]
    if not (occlusion.is_integer() and truncation <= 2 and abs(alpha) <= 10):
        raise ValueError("it does not start with a class, a truncation, an occlusion and an angle")
    is_3d = not {alpha, *in_3d} <= _FILLERS
    notice_unused(sample.remarks, place, {"occluded": occlusion > 0, "3D pose": is_3d})
    if values[_NUMBERS:] not in ([], [1]):
        sample.remarks.add(place, CONFIDENCE)
    request.add(
        sample, Object(place, name, (top, left, bottom, right), is_truncated=truncation > 0)
    )
