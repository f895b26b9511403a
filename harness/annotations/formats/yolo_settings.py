"""What lies beside YOLO's labels: data.yaml, or a list of classes."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from harness.annotations.files import MAX_DEPTH, read_text, too_deep
from harness.annotations.folders import folded, parts_of
from harness.annotations.request import Request
from harness.annotations.samples import Place, SplitPaths
from harness.config.label_map import LabelMap
from harness.findings.finding import Finding, HarnessError
from harness.text import short_path

YAML_SUFFIXES = (".yaml", ".yml")

_NAME_LISTS = ("classes.txt", "_classes.txt", "labels.txt", "names.txt", "obj.names")
_NOT_SPLITS = ("names", "nc", "path", "download", "roboflow", "kpt_shape", "kpt_names", "flip_idx")
_MAX_BYTES = 16 * 2**20  # YAML is slow to read.
_NUMBERED = re.compile(r"\s*(\d{1,5})(?:\s*[:,;.=]\s*|\s+)(\D.*)")


@dataclass
class Settings:
    place: Place
    values: dict[str, Any] = field(default_factory=dict)  # empty if there is no data.yaml
    is_above: bool = False  # It lies outside the folder that was named.

    @property
    def base(self) -> Path:
        folder, given = Path(self.place.file).parent, self.values.get("path")
        return folder / given.replace("\\", "/") if isinstance(given, str) else folder

    def split_paths(self) -> dict[str, SplitPaths]:
        bases = list(dict.fromkeys([self.base, Path(self.place.file).parent]))
        lists = {k: v if isinstance(v, list) else [v] for k, v in self.values.items() if v}
        return {
            key: SplitPaths(self.place, paths, bases)
            for key, paths in lists.items()
            if key not in _NOT_SPLITS and all(isinstance(path, str) for path in paths)
        }

    def keypoint_shape(self) -> tuple[int, int] | None:
        """Returns how many keypoints an object has, and how many numbers each takes."""
        if not (shape := self.values.get("kpt_shape")):
            return None
        texts = [each if isinstance(each, str) else "" for each in shape]
        if not re.fullmatch(r"[1-9][0-9]{0,3} [23]", " ".join(texts)):
            message = "kpt_shape is not a count of keypoints and a 2 or a 3"
            raise HarnessError(self.place.invalid(message, "write it as in kpt_shape: [17, 3]"))
        return int(texts[0]), int(texts[1])

    def keypoint_names(self, number: int, name: str) -> list[str]:
        given = self.values.get("kpt_names")
        names = given.get(str(number)) or given.get(name) if isinstance(given, dict) else given
        return names if isinstance(names, list) and all(isinstance(n, str) for n in names) else []


def is_name_list(path: Path) -> bool:
    return folded(path.name) in _NAME_LISTS or path.suffix in (".names", ".labels")


def read_settings(request: Request, notes: list[Finding]) -> Settings:
    named = [request.path] if request.path.suffix.lower() in YAML_SUFFIXES else []
    others = [path for path in request.root.files if path.suffix.lower() in YAML_SUFFIXES]
    for path in [*named, *sorted(others, key=lambda path: path.stem != "data")]:
        if "names" in (values := _read_yaml(path, notes)):
            settings = Settings(Place(str(path)), values)
            if path not in named:
                _notice_rivals(settings, request, notes)
            return settings
    # One split's folder may be named, of a set whose data.yaml lies further up.
    own = Path(os.path.abspath(request.root.path))
    for path in (p for p in _files_above(own, 2) if p.suffix.lower() in YAML_SUFFIXES):
        with contextlib.suppress(HarnessError):  # It may be nothing to do with us.
            found = Settings(Place(str(path)), _read_yaml(path, []), is_above=True)
            paths = [p for split in found.split_paths().values() for p in split.paths]
            is_ours = any(folded(own.name) in parts_of(p) for p in paths)
            is_ours |= path.stem == "data" and path.parent == own.parent
            if "names" in found.values and is_ours:
                return found
    return Settings(Place(str(request.root.path)))


def _notice_rivals(settings: Settings, request: Request, notes: list[Finding]) -> None:
    """Reports other lists of classes: a folder may hold several sets, or versions of one."""
    own, names = Path(settings.place.file), _checked(settings.values["names"], settings.place)
    files = request.root.files
    text_folders = {path.parent for path in files if path.suffix.lower() == ".txt"}
    labelled = {above for folder in text_folders for above in (folder, *folder.parents)}
    rivals = []
    for path in files:
        with contextlib.suppress(HarnessError):  # It may be nothing to do with us.
            if is_name_list(path):
                listed = _from_lists([path], None, [])
            elif path.suffix.lower() in YAML_SUFFIXES and path != own:
                listed = _checked(_read_yaml(path, []).get("names", []), settings.place)
            else:
                continue
            rivals += [path] if listed and listed != names else []
    for path in rivals:
        if not is_name_list(path) and path.parent != own.parent and path.parent in labelled:
            message = f"its classes differ from those of {short_path(str(path))}"
            raise HarnessError(settings.place.invalid(message, "pack each folder on its own"))
    if rivals:
        message = f"the classes are read from here, but {short_path(str(rivals[0]))} lists others"
        notes.append(settings.place.inconsistent(message, "remove the one that is out of date"))


def _files_above(folder: Path, levels: int) -> Iterator[Path]:
    for parent in folder.parents[:levels]:
        with contextlib.suppress(OSError):
            yield from sorted(parent.iterdir(), key=lambda path: (path.stem != "data", path))


def _read_yaml(path: Path, notes: list[Finding]) -> dict[str, Any]:
    text, depth = read_text(path, notes, _MAX_BYTES), 0
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise too_deep(Place(str(path)))
        # BaseLoader keeps every value as text, so a class named "no" does not become False.
        values = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = Place(str(path), mark.line + 1 if mark else None)
        message = f"this is not valid YAML: {getattr(error, 'problem', error)}"
        raise HarnessError(place.invalid(message, "correct it")) from None
    return {folded(k): v for k, v in values.items()} if isinstance(values, dict) else {}


def class_names(settings: Settings, request: Request, notes: list[Finding]) -> dict[int, str]:
    """Returns the classes' names by number, or none if nothing names them."""
    label_map, root = request.label_map, request.root
    lists = list(filter(is_name_list, root.files))
    is_above = not lists and (settings.is_above or not settings.values)
    if is_above and not settings.values:
        lists = list(filter(is_name_list, _files_above(Path(os.path.abspath(root.path)), 1)))
    place, names = settings.place, {}
    if settings.values and (is_above or not settings.is_above):
        names = _checked(settings.values["names"], place)
        _notice_count(settings, len(settings.values["names"]), notes)
    elif lists:
        place, names = Place(str(lists[0])), _from_lists(lists, label_map, notes)
    is_foreign = is_above and label_map and label_map.ids.keys().isdisjoint(names.values())
    if names and not is_foreign:
        if is_above:
            message = f"the classes are read from this file, outside {short_path(str(root.path))}"
            notes.append(place.assumed(message))
        _notice_merges(names, place, notes)
        _notice_one_line(names, place, notes)
        return names
    if label_map:
        message = "nothing here names the classes, so class N is read as the label map's id N + 1"
        notes.append(Place(str(root.path)).assumed(message))
        return {number - 1: name for number, name in label_map.names.items()}
    message = "there is no data.yaml or classes.txt, so each class is named by its number"
    notes.append(Place(str(root.path)).assumed(message, severity="warning"))
    return {}


def _checked(listed: Any, place: Place) -> dict[int, str]:
    entries = list(listed.items() if isinstance(listed, dict) else enumerate(listed))
    if isinstance(listed, str) or not all(
        re.fullmatch(r"[0-9]{1,5}", str(n)) and isinstance(name, str) for n, name in entries
    ):
        raise HarnessError(place.invalid("names is not a list of classes", "write names: [a, b]"))
    return {int(number): name.strip() for number, name in entries if name.strip()}


def _from_lists(
    lists: Sequence[Path], label_map: LabelMap | None, notes: list[Finding]
) -> dict[int, str]:
    versions = {read_text(path, notes).rstrip(): path for path in lists}
    place = Place(str(lists[0]))
    if len(versions) > 1:
        message = f"this list of classes differs from {list(versions.values())[1]}"
        raise HarnessError(place.invalid(message, "pack each folder on its own"))
    names = _checked(next(iter(versions)).split("\n"), place)
    matches = [_NUMBERED.fullmatch(name) for name in names.values()]
    numbered = {int(match[1]): match[2] for match in matches if match}
    is_known = label_map and set(names.values()) <= label_map.ids.keys()
    if not names or is_known or len(set(numbered.values())) < len(names):
        return names
    if 0 in numbered:
        notes.append(place.assumed("each line is read as a class's number, and then its name"))
        return numbered
    if list(numbered) == list(range(1, len(names) + 1)):
        message = "the lines are numbered from 1, but YOLO counts from 0: the first is class 0"
        remedy = "fix: write only the names, or number them from 0"
        notes.append(place.assumed(message, remedy, severity="warning"))
    return names


def _notice_count(settings: Settings, count: int, notes: list[Finding]) -> None:
    if isinstance(given := settings.values.get("nc"), str) and given != str(count):
        message = f"nc is {given}, but there are {count} names; the names are followed"
        remedy = "correct it, and look for a missing name or one with a comma in it"
        notes.append(settings.place.inconsistent(message, remedy))


def _notice_one_line(names: dict[int, str], place: Place, notes: list[Finding]) -> None:
    """Warns of a single name that looks like a list. A name may hold a comma, so it stays."""
    if len(names) == 1 and re.search(r"[,;|\t]", name := next(iter(names.values()))):
        remedy = "fix: if these are several, give each its own line, or its own entry in names"
        notes.append(place.assumed(f'"{name}" is read as one class', remedy, severity="warning"))


def _notice_merges(names: dict[int, str], place: Place, notes: list[Finding]) -> None:
    firsts: dict[str, int] = {}
    for number, name in names.items():
        if (first := firsts.setdefault(name, number)) != number:
            message = f'classes {first} and {number} are both named "{name}", and become one class'
            notes.append(place.assumed(message))
