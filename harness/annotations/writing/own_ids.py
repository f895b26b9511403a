"""The label map that lies in a set that we wrote, since most formats hold no class ids."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from harness.annotations.files import read_text
from harness.annotations.folders import data_root
from harness.annotations.request import Request
from harness.annotations.samples import AnnotationSet
from harness.annotations.suggestions import is_suggested
from harness.config.label_map import LabelMap, read_label_map
from harness.findings.finding import HarnessError

OWN_IDS_NAME = "class_ids.pbtxt"
_REVIEW = "# A review, which only corrects earlier sources. Its records had boxes of the ids:"


def own_label_map(source: Path) -> LabelMap | None:
    """Reads the label map of the set that a folder or an annotation file is, if it has one."""
    if not (path := data_root(source) / OWN_IDS_NAME).is_file():
        return None
    label_map, findings = read_label_map(path)
    if not label_map:
        raise HarnessError(*findings)
    return label_map


def review_line(class_ids: Iterable[int]) -> str:
    """Returns the comment that marks a review's label map."""
    return " ".join([_REVIEW, *map(str, sorted(class_ids))]) + "\n"


def reviewed_classes(source: Path) -> set[str] | None:
    """Returns the classes that a review's records had boxes of, or None for any other source."""
    if not (label_map := own_label_map(source)):
        return None
    text = read_text(data_root(source) / OWN_IDS_NAME, [])
    if not (line := re.search(rf"{re.escape(_REVIEW)}(.*)", text)):
        return None
    return {name for number, name in label_map.names.items() if str(number) in line[1].split()}


def is_review(source: Path, annotations: AnnotationSet) -> bool:
    """Returns whether `report --to` wrote a set. A tool's export may keep only its suggestions."""
    names = {item.name for sample in annotations.samples for item in sample.objects}
    return reviewed_classes(source) is not None or any(map(is_suggested, names))


def restore_names(
    annotations: AnnotationSet, request: Request, spelled: Callable[[str], str]
) -> None:
    """Gives back each name that its format could not hold, if a label map has it."""
    maps = list(filter(None, (own_label_map(request.path), request.label_map)))
    known = {name for each in maps for name in each.ids}
    known |= {name for each in maps for points in each.keypoints.values() for _, name in points}
    if not (originals := {spelled(name): name for name in known if spelled(name) not in known}):
        return

    def original(name: str) -> str:
        return originals.get(name, name)

    for sample in annotations.samples:
        sample.objects = [
            item._replace(
                name=original(item.name),
                keypoints=tuple(p._replace(name=original(p.name)) for p in item.keypoints),
            )
            for item in sample.objects
        ]
    annotations.classes = {original(name): n for name, n in annotations.classes.items()}
    annotations.keypoints = {
        original(name): list(map(original, points))
        for name, points in annotations.keypoints.items()
    }
